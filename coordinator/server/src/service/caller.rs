//! Who made a request.

use std::net::IpAddr;
use std::sync::Arc;

use rsc_protocol::StreamName;
use tokio::time::Instant;

use crate::auth::{Role, Scope, User};
use crate::budget::{MemoryBudgets, Reservation};
use crate::error::Result;

#[derive(Clone, Default)]
pub(crate) struct Caller {
    /// `None` on a route that needs no user.
    pub(crate) user: Option<Arc<User>>,
    /// The address that quotas count it for. `None` for this node's own request.
    pub(crate) origin: Option<IpAddr>,
}

impl Caller {
    /// Empty on a route that needs no user.
    pub(crate) fn name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    /// Whether a list may show this stream to the caller.
    pub(crate) fn may_read(&self, stream: &StreamName) -> bool {
        self.user.as_ref().is_some_and(|user| user.has(Role::Read, Scope::Stream(stream.as_str())))
    }

    /// An empty reservation that counts for the caller.
    pub(crate) fn open_reservation(&self, memory: &MemoryBudgets) -> Reservation {
        memory.open(self.user.as_ref().map(|user| &*user.name), self.origin)
    }

    /// Reserves `bytes` of the caller's memory, and waits for room if need be.
    pub(crate) async fn reserve(
        &self,
        memory: &MemoryBudgets,
        bytes: usize,
        deadline: Instant,
    ) -> Result<Reservation> {
        let mut reservation = self.open_reservation(memory);
        reservation.resize(bytes, deadline).await?;
        Ok(reservation)
    }
}
