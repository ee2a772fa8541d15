//! This node's own look at Redis, taken on a timer so that health checks add no load there.

use std::sync::OnceLock;

use rsc_core::State;
use rsc_protocol::StreamName;
use rsc_shard::{Error, Redis, Topology};
use tokio::sync::watch;

use crate::bounds;

#[derive(Default)]
pub(crate) struct RedisProbe {
    /// None until the first look has ended.
    latest: watch::Sender<Option<Result<Topology, Error>>>,
    is_cluster: OnceLock<bool>,
}

impl RedisProbe {
    pub(crate) fn watch(&self) -> watch::Receiver<Option<Result<Topology, Error>>> {
        self.latest.subscribe()
    }

    pub(crate) fn is_cluster(&self) -> Option<bool> {
        self.is_cluster.get().copied()
    }

    pub(crate) async fn run(&self, redis: &Redis) {
        loop {
            let found = redis.diagnose().await;
            let was_down = matches!(*self.latest.borrow(), Some(Err(_)));
            match &found {
                Ok(topology) => {
                    self.is_cluster.get_or_init(|| topology.is_cluster);
                    if was_down {
                        tracing::info!("Redis is back");
                    }
                }
                Err(error) if !was_down => {
                    tracing::warn!(%error, "Redis is down; changes to shards wait for it")
                }
                Err(_) => {}
            }
            self.latest.send_replace(Some(found));
            tokio::time::sleep(bounds::REDIS_PROBE_EVERY).await;
        }
    }
}

/// The streams whose `minReplicas` one of their primaries cannot meet, each with the reason.
pub(crate) fn short_of_replicas(state: &State, redis: &Topology) -> Vec<(StreamName, String)> {
    let problems = state.streams().streams.into_iter().filter_map(|stream| {
        let (name, wanted) = (&stream.stream_prefix, stream.settings.replicas());
        redis.primaries.iter().find_map(|primary| primary.cannot_confirm(wanted))?;
        let cause = state.routing(name, None).ok()?.shards.iter().find_map(|shard| {
            redis.primaries.get(redis.slots.primary_of(shard.redis_slot)?)?.cannot_confirm(wanted)
        })?;
        Some((name.clone(), format!("sends cannot finish, as its minReplicas is {wanted} and {cause}")))
    });
    problems.collect()
}
