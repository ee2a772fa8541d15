//! Watches a stream's routing with held requests. Sends never wait for this unless a shard refuses them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use rsc_protocol::ShardIndex;
use rsc_protocol::http::Routing;
use rsc_protocol::limits::MISSING_SHARDS;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::bounds::{CALM_HOLD, FIRST_PAUSE, MAX_PAUSE, URGENT_HOLD};
use crate::transport::{Request, Transport};
use crate::{Error, Result};

/// Says that sends are waiting for the coordinator.
#[derive(Default)]
pub(super) struct Urgency {
    pub(super) wanted: Notify,
    /// Shards that Redis lacks, and that the coordinator has not been told of.
    missing: Mutex<BTreeSet<ShardIndex>>,
}

impl Urgency {
    pub(super) fn note_missing(&self, shard: ShardIndex) {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner).insert(shard);
    }

    /// A shard that stays missing is noted again by its next send.
    fn take_missing(&self) -> impl Iterator<Item = ShardIndex> {
        let missing = std::mem::take(&mut *self.missing.lock().unwrap_or_else(PoisonError::into_inner));
        missing.into_iter().take(MISSING_SHARDS)
    }
}

/// Passes on every routing after `start` and every error, until the stream is deleted.
pub(super) async fn watch(
    transport: Arc<Transport>,
    start: Routing,
    urgent: Arc<Urgency>,
    news: mpsc::Sender<Result<Routing>>,
) {
    let fetch = async |version, hold| {
        let request = Request::stream(&start.stream_prefix, &["producer-routing"]).after(version, hold);
        let request = request.missing(urgent.take_missing());
        transport.attempt::<Routing>(&request, hold + transport.timeout()).await
    };
    let mut version = start.metadata_version;
    let mut pause = FIRST_PAUSE;
    let mut warned = false;
    loop {
        let began = Instant::now();
        let reply = tokio::select! {
            biased;
            // The calm request may be held by a node that has frozen since.
            () = urgent.wanted.notified() => fetch(version, URGENT_HOLD).await,
            reply = fetch(version, CALM_HOLD) => reply,
        };
        let (mut next, mut deleted) = (began + pause, false);
        match &reply {
            Ok(routing) => {
                if routing.metadata_version > version {
                    (version, next) = (routing.metadata_version, began);
                }
                (pause, warned, deleted) = (FIRST_PAUSE, false, routing.incarnation > start.incarnation);
            }
            Err(Error::UnknownStream(_)) => deleted = true,
            Err(error) => {
                pause = MAX_PAUSE.min(pause * 2);
                // One node's failure is routine. By now every node has had its turn.
                if pause == MAX_PAUSE && !std::mem::replace(&mut warned, true) {
                    rsc_shard::warning!(stream = %start.stream_prefix, %error, "sending goes on with the last routing");
                }
            }
        }
        if news.send(reply).await.is_err() || deleted {
            return;
        }
        sleep_until(next).await;
    }
}
