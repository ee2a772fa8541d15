//! Watches a stream's routing with long polls. Sends wait for it only if a shard refuses them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use rsc_protocol::ShardIndex;
use rsc_protocol::http::Routing;
use rsc_protocol::limits::MISSING_SHARDS;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::coordinators::Coordinators;
use super::request::Request;
use crate::error::{Error, Result};
use crate::limits::{ROUTING_BACKOFF, ROUTING_FAILURES_TO_WARN, ROUTING_HOLD, URGENT_ROUTING_HOLD};

/// How the driver asks for fresh routing, when sends are waiting for it.
#[derive(Default)]
pub(crate) struct RefreshRequests {
    pub(crate) wanted: Notify,
    /// Shards that Redis lacks, and that the coordinator has not been told of.
    missing: Mutex<BTreeSet<ShardIndex>>,
}

impl RefreshRequests {
    pub(crate) fn note_missing(&self, shard: ShardIndex) {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner).insert(shard);
    }

    /// A shard that stays missing is noted again by its next send.
    fn take_missing(&self) -> impl Iterator<Item = ShardIndex> {
        let missing = std::mem::take(&mut *self.missing.lock().unwrap_or_else(PoisonError::into_inner));
        missing.into_iter().take(MISSING_SHARDS)
    }
}

/// Passes on every routing after `start` and every error, until the stream is deleted.
pub(crate) async fn watch_routing(
    coordinators: Arc<Coordinators>,
    start: Routing,
    refresh: Arc<RefreshRequests>,
    updates: mpsc::Sender<Result<Routing>>,
) {
    let fetch = async |version, hold| {
        let request = Request::stream(&start.stream_prefix, &["producer-routing"]).after(version, hold);
        let request = request.missing(refresh.take_missing());
        coordinators.attempt::<Routing>(&request, hold + coordinators.timeout()).await
    };
    let mut version = start.metadata_version;
    let mut failures = 0u32;
    loop {
        let began = Instant::now();
        let reply = tokio::select! {
            biased;
            // The long poll may be held by a node that has frozen since.
            () = refresh.wanted.notified() => fetch(version, URGENT_ROUTING_HOLD).await,
            reply = fetch(version, ROUTING_HOLD) => reply,
        };
        let (mut next, mut deleted) = (began + ROUTING_BACKOFF.delay(failures), false);
        match &reply {
            Ok(routing) => {
                if routing.metadata_version > version {
                    (version, next) = (routing.metadata_version, began);
                }
                (failures, deleted) = (0, routing.incarnation > start.incarnation);
            }
            Err(Error::UnknownStream(_)) => deleted = true,
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == ROUTING_FAILURES_TO_WARN {
                    rsc_redis::warning!(stream = %start.stream_prefix, %error, "sending goes on with the last routing");
                }
            }
        }
        if updates.send(reply).await.is_err() || deleted {
            return;
        }
        sleep_until(next).await;
    }
}
