//! Calls to Redis on behalf of a request, within its deadline.

use rsc_core::Deployment;
use rsc_protocol::ShardIndex;
use rsc_redis::{ErrorKind, Topology};
use tokio::time::{Instant, sleep, timeout_at};

use super::context::LeaderContext;
use crate::error::{Error, Result};
use crate::limits;

pub(crate) fn failed(error: rsc_redis::Error) -> Error {
    let message = format!("{error}; check Redis and try again");
    if error.kind() == ErrorKind::Timeout { Error::redis_is_slow(message) } else { Error::redis(message) }
}

/// What Redis answers within the request's time. `work` must be safe to repeat.
pub(crate) async fn in_time<T>(cx: &LeaderContext, work: impl Future<Output = T>) -> Result<T> {
    let late = |_| Error::redis_is_slow("Redis did not answer in time; check Redis and try again");
    timeout_at(cx.deadline, work).await.map_err(late)
}

/// One call that must not be repeated blindly, within the request's time.
///
/// A call to Redis is a large future. It goes on the heap at once, or every caller's frame would have copies of it.
pub(super) fn call<T>(
    cx: &LeaderContext,
    work: impl Future<Output = Result<T, rsc_redis::Error>>,
) -> impl Future<Output = Result<T>> {
    let late = |_| Error::redis("Redis did not answer in time; no record is lost, so try again");
    let work = timeout_at(cx.deadline - limits::MARGIN, Box::pin(work));
    async move { work.await.map_err(late)?.map_err(Error::redis) }
}

/// A shard has denied a request that nothing can fence.
pub(super) fn unrepaired(shard: ShardIndex) -> Error {
    Error::redis(format!("shard {shard} waits for its guard to be repaired; try again"))
}

pub(crate) async fn topology(cx: &LeaderContext) -> Result<Topology> {
    let give_up = Instant::now() + limits::TOPOLOGY_TIMEOUT;
    loop {
        match in_time(cx, cx.coordinator.shards.redis().topology()).await? {
            Err(error) if error.is_retryable() && Instant::now() < give_up => sleep(limits::MARGIN).await,
            outcome => return outcome.map_err(failed),
        }
    }
}

/// Describes Redis to a create. A stream that `is_new` is refused where Redis may evict its shards.
pub(crate) fn deployment(topology: &Topology, is_new: bool) -> Result<Deployment> {
    if let Some(primary) = topology.primaries.iter().find(|primary| is_new && primary.may_evict_any_key()) {
        return Err(Error::redis(format!(
            "Redis at {} has maxmemory-policy {}, which can evict a whole shard with its unread records; set \
             it to noeviction or a volatile-* policy",
            primary.address, primary.eviction_policy
        )));
    }
    Ok(Deployment { slots: topology.slots.clone(), replicated: topology.is_replicated() })
}
