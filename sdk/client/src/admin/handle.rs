//! The handle that every admin call hangs on.

use std::sync::Arc;

use rsc_protocol::KeyLayout;
use rsc_protocol::http::Create;

use crate::error::Result;
use crate::transport::coordinators::Coordinators;

/// The coordinator's API, from [`Client::admin`](crate::Client::admin). It needs no Redis connection.
///
/// A change is retried under one request id, so it acts once. That goes on through an election, and while Redis is
/// slow, until the client's timeout. If its future is dropped, or it fails because the coordinators, their quorum
/// or Redis are down, it may or may not have been made.
#[derive(Clone)]
pub struct Admin {
    pub(super) coordinators: Arc<Coordinators>,
}

impl Admin {
    pub(crate) fn new(coordinators: Arc<Coordinators>) -> Self {
        Self { coordinators }
    }

    /// Fills in the key layout that suits the coordinator's Redis, unless `options` names one.
    pub(super) async fn with_layout(&self, mut options: Create) -> Result<Create> {
        if options.key_layout.is_none() {
            // A shard's key never changes, so a guess would last for the stream's life.
            let clustered = self.coordinators.redis_is_cluster().await?;
            options.key_layout = Some(if clustered { KeyLayout::Balanced } else { KeyLayout::Plain });
        }
        Ok(options)
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
