//! This node's own look at Redis, taken on a timer so that health checks add no load there.

use std::sync::OnceLock;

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
            let found = redis.topology().await;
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
