//! Probes Redis from this node on a timer, so that health checks add no load there.

use std::sync::OnceLock;

use rsc_redis::Redis;
use tokio::sync::watch;

use crate::leader::RedisStatus;
use crate::limits;

#[derive(Default)]
pub(crate) struct RedisProbe {
    latest: watch::Sender<RedisStatus>,
    is_cluster: OnceLock<bool>,
}

impl RedisProbe {
    pub(crate) fn watch(&self) -> watch::Receiver<RedisStatus> {
        self.latest.subscribe()
    }

    pub(crate) fn latest(&self) -> RedisStatus {
        self.latest.borrow().clone()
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
            tokio::time::sleep(limits::REDIS_PROBE_EVERY).await;
        }
    }
}
