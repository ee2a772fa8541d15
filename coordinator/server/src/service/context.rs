//! One try of a request on the node that leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_core::{Answer, Leader, Op, Rejection, State};
use rsc_protocol::shard::GroupRef;
use rsc_protocol::{GroupName, ShardIndex, StreamName};
use tokio::time::Instant;

use super::caller::Caller;
use super::coordinator::Coordinator;
use crate::budget::Reservation;
use crate::error::Result;
use crate::leader::Leadership;
use crate::limits;

pub(crate) struct LeaderContext {
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) leadership: Arc<Leadership>,
    pub(crate) caller: Caller,
    /// The same for every repeat of a change, and for nothing else. `None` if the request is no change.
    pub(crate) idempotency_key: Option<String>,
    /// The latest that the answer, also an error, can be made and still reach the client.
    pub(crate) deadline: Instant,
    /// Until when the request may wait for a change.
    pub(crate) hold_until: Instant,
}

impl LeaderContext {
    pub(crate) fn idempotency_key(&self) -> &str {
        self.idempotency_key.as_deref().unwrap_or_default()
    }

    /// After this, the replica holds every change that was acknowledged before it.
    pub(crate) async fn confirm_leadership(&self) -> Result<()> {
        self.leadership.confirm(self.deadline).await
    }

    pub(crate) async fn read_linearizable<T>(
        &self,
        view: impl FnOnce(&State) -> Result<T, Rejection>,
    ) -> Result<T> {
        self.leadership.read_linearizable(self.deadline, view).await
    }

    /// A linearizable read that also has the leader's memory and its clock.
    pub(crate) async fn read_with_leader<T>(
        &self,
        view: impl FnOnce(&State, &Leader, Duration) -> Result<T, Rejection>,
    ) -> Result<T> {
        self.confirm_leadership().await?;
        Ok(self.leadership.state.with(|state, local| view(state, &local.leader, local.now()))??)
    }

    /// For a read that follows this request's own write, or whose next step Redis checks.
    pub(crate) fn read_stale<T>(&self, view: impl FnOnce(&State) -> Result<T, Rejection>) -> Result<T> {
        self.leadership.state.read_stale(view)
    }

    /// A group on each shard that Redis should have.
    pub(super) async fn group_refs(
        &self,
        (stream, group): (&StreamName, &GroupName),
    ) -> Result<BTreeMap<ShardIndex, GroupRef>> {
        Ok(self.read_linearizable(|state| state.group_refs(stream, group)).await?.into_iter().collect())
    }

    /// Makes the change once, however often the request is repeated, and waits until Redis has it.
    pub(crate) async fn commit(&self, op: Op) -> Result<Answer> {
        self.leadership.change(op, self.idempotency_key.clone(), self.deadline).await
    }

    pub(crate) async fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.caller.reserve(&self.coordinator.memory, bytes, self.deadline).await
    }

    /// When to start nothing more, so that what was started ends in time.
    pub(super) fn last_start(&self) -> Instant {
        let now = Instant::now();
        now + (self.deadline - now) / 3
    }

    /// When a request that asks Redis about every shard must answer with what it has so far.
    pub(crate) fn inspection_deadline(&self) -> Instant {
        (self.deadline - 2 * limits::MARGIN).min(Instant::now() + limits::INSPECTION_TIMEOUT)
    }
}
