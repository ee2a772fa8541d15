//! The I/O with which a shard's driver relays its group's outputs.

use std::sync::Arc;
use std::time::Instant;

use rsc_logic::producer::CallError;
use rsc_logic::source::Request;
use rsc_protocol::StreamName;
use rsc_protocol::shard::RelayOutcome;
use rsc_shard::Shards;
use tokio::sync::watch;

use super::routings::Known;
use super::shard_reader::ShardReader;
use super::shared::is_final;
use crate::error::call_error;

/// Sends one request for the outbox of `stream`, and gives the reader its answer.
pub(super) async fn relay(shard: &Arc<ShardReader>, shards: &Shards, stream: StreamName, request: Request) {
    let failed = |error: rsc_redis::Error| -> CallError {
        shard.shared.metrics.redis_errors.increment(1);
        let failure = call_error(&error);
        if is_final(&error) {
            shard.shared.fail(error.into());
        }
        failure
    };
    match request {
        Request::Relay(call, relay) => {
            let answer = shards.relay(&relay).await.map_err(failed);
            if answer.as_ref().is_ok_and(|relayed| relayed.outcome == RelayOutcome::NoGuard) {
                shard.shared.routings.follow(&stream).note_missing(call.shard());
            }
            shard.with_reader(|reader, now| reader.on_relayed(now, &stream, call, answer));
        }
        Request::Update(update) => {
            let answer = shards.update_source(&update).await.map_err(failed);
            shard.with_reader(|reader, now| reader.on_source_updated(now, &stream, answer));
        }
    }
    if let Some((cause, _)) = shard.with_reader(|reader, now| reader.output_blocker(now))
        && let Some(suppressed) = shard.shared.warnings.outputs.admit(Instant::now())
    {
        rsc_redis::warning!(group = %shard.shared.group, shard = %shard.lease().key, suppressed, "{cause}");
    }
}

/// Keeps a reader told of the routings, from when it first asks for one.
#[derive(Default)]
pub(super) struct RoutingFeed(Option<watch::Receiver<Known>>);

impl RoutingFeed {
    pub(super) fn want(&mut self, shard: &ShardReader, stream: &StreamName) {
        let routings = &shard.shared.routings;
        routings.follow(&shard.shared.stream);
        routings.follow(stream).wanted.notify_one();
        self.0.get_or_insert_with(|| routings.known.subscribe()).mark_changed();
    }

    /// Waits for a change, and passes it on. Cancel-safe.
    pub(super) async fn pass_on(&mut self, shard: &Arc<ShardReader>) {
        let Some(known) = &mut self.0 else { return std::future::pending().await };
        known.changed().await.expect("the consumer outlives its shards' drivers");
        let known = known.borrow_and_update().clone();
        shard.with_reader(|reader, now| {
            for (stream, (routing, error)) in known {
                if let Some(routing) = routing {
                    reader.on_routing(&routing);
                    if stream == shard.shared.stream {
                        reader.set_min_replicas(routing.replicas());
                    }
                }
                error.into_iter().for_each(|cause| reader.on_routing_error(now, &stream, cause));
            }
        });
    }
}
