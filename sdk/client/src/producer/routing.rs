//! Watches a stream's routing with held requests. Sends never wait for this unless a shard refuses them.

use std::sync::Arc;

use rsc_protocol::http::Routing;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::bounds::{CALM_HOLD, FIRST_PAUSE, MAX_PAUSE, URGENT_HOLD};
use crate::transport::{Request, Transport};
use crate::{Error, Result};

/// Passes on every routing after `start` and every error, until the stream is deleted. `urgent` says that
/// sends are waiting for news.
pub(super) async fn watch(
    transport: Arc<Transport>,
    start: Routing,
    urgent: Arc<Notify>,
    news: mpsc::Sender<Result<Routing>>,
) {
    let fetch = async |version, hold| {
        let request = Request::stream(&start.stream_prefix, &["producer-routing"]).after(version, hold);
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
            () = urgent.notified() => fetch(version, URGENT_HOLD).await,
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
                    tracing::warn!(stream = %start.stream_prefix, %error, "sending goes on with the last routing");
                }
            }
        }
        if news.send(reply).await.is_err() || deleted {
            return;
        }
        sleep_until(next).await;
    }
}
