//! Runs the requests of [`rsc_protocol::shard`] on Redis.
//!
//! Each is one script, or for a fetch one pipeline, so Redis decides it and this side only encodes and
//! decodes. All are safe to repeat and to cancel.

mod append;
mod browse;
mod buckets;
mod count;
mod existing;
mod fetch;
mod letters;
mod losses;
mod manage;
mod own;
mod packed;
mod row;
mod scripts;
mod survey;
mod usage;

pub use buckets::{Audited, SEGMENT, bucket_key, segment_key};
pub use existing::{ExistingGroup, ExistingKey};
pub use manage::Trimmed;
pub use scripts::{guard_key, letters_key, writer_script};

use rsc_protocol::ShardKey;
use rsc_redis::{Error, ErrorKind, Redis, Watch};

use crate::limits;

/// The shards in one Redis deployment. Clones share their connections.
///
/// Every request is safe to repeat, and every method is cancel-safe: a dropped request may still run.
#[derive(Debug, Clone)]
pub struct Shards {
    redis: Redis,
}

impl Shards {
    /// Uses the connections of `redis`.
    pub fn new(redis: Redis) -> Self {
        Self { redis }
    }

    /// The deployment.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// Watches a shard's bell, which rings on an append, a seal or opening, a fence and a deletion. Rings
    /// can be lost, and a plain `XADD` makes none, so a reader also fetches now and then unprompted.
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

    /// Runs `work` on a shard, and waits until the replicas that are in sync have all that it saw or wrote
    /// there. A slow or dead replica does not fail it. A failover does, since it may discard just that.
    pub async fn outside_failover<T>(
        &self,
        key: &ShardKey,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.redis.outside_failover(&scripts::call(&scripts::TOUCH, key), work).await
    }
}

/// Refuses a counter that Lua would round.
fn exact(counter: u64) -> Result<u64, Error> {
    if counter > limits::MAX_COUNTER {
        return Err(Error::new(ErrorKind::Invalid, format_args!("the counter {counter} is above 2^53")));
    }
    Ok(counter)
}

/// Runs `work`, and names the shard in its error.
async fn on_shard<T>(key: &ShardKey, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    work.await.map_err(|error| match error.kind() {
        // Redis does not say which key it means. Every script reads both before it writes.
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
