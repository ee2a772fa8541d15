//! SIGKILL to a Redis primary, which comes back from its append-only file before any failover.

use anyhow::Result;

use super::{Fault, Need, Strike, Timing};

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "restart-redis",
    about: "kills a Redis primary, which restarts from its own disk",
    timing: Timing::Mixed,
    needs: &[Need::Records, Need::WholeRedis],
    inject: |strike| Box::pin(restart(strike)),
}];

async fn restart(mut strike: Strike<'_>) -> Result<String> {
    let node = strike.some_shard().await?.node;
    strike.world.kill_redis(node)?;
    Ok(format!("{} died of SIGKILL", strike.world.redis_name(node)))
}
