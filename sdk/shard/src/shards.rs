//! The handle through which every request is made.

use std::sync::Arc;

use rsc_protocol::ShardKey;
use rsc_redis::{Error, ErrorKind, Redis, Watch};

use crate::keys::guard_key;
use crate::scripts;
use crate::secret::KnownSecrets;

/// The shards in one Redis deployment. Clones share their connections.
///
/// Every request is safe to repeat (one with a stage's outputs is then denied), and every method is cancel-safe: a dropped request may still run.
#[derive(Debug, Clone)]
pub struct Shards {
    pub(crate) redis: Redis,
    pub(crate) secrets: Arc<KnownSecrets>,
}

impl Shards {
    /// Uses the connections of `redis`.
    pub fn new(redis: Redis) -> Self {
        Self { redis, secrets: Arc::default() }
    }

    /// The deployment.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// Watches a shard's Pub/Sub channel, which is notified of an append, a seal or opening, a fence and a deletion.
    /// Notifications can be lost, and a plain `XADD` sends none, so a reader must also poll now and then.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn watch(&self, key: &ShardKey) -> Watch {
        self.redis.watch(&guard_key(key))
    }

    /// The clock of a shard's server, in milliseconds since 1970. Each server is asked at most once in 2 s.
    pub async fn time(&self, key: &ShardKey) -> Result<u64, Error> {
        self.redis.time(&scripts::call(&scripts::TIME, key)).await
    }

    /// Runs `work` on a shard, then waits until the in-sync replicas have everything that it read or wrote there. A
    /// slow or dead replica is no error. A failover is one, since it may discard exactly that.
    pub async fn with_failover_check<T>(
        &self,
        key: &ShardKey,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.redis.with_failover_check(&scripts::call(&scripts::TOUCH, key), work).await
    }
}

/// Runs `work`, and names the shard in its error.
pub(crate) async fn on_shard<T>(
    key: &ShardKey,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    work.await.map_err(|error| match error.kind() {
        // Redis does not say which key it means. Every script reads both keys before it writes, so nothing has
        // changed.
        ErrorKind::WrongType => {
            let guard = guard_key(key);
            let problem = format_args!(
                "shard `{key}` must be a stream and its guard `{guard}` a hash; rename or delete the one that \
                 is not"
            );
            error.about(problem).before_sending()
        }
        _ => error.about(format_args!("shard `{key}`")),
    })
}
