//! Puts a Redis primary over its `maxmemory`. The proof is its count of refused writes.

use anyhow::{Result, ensure};

use super::{Fault, Need, Strike, Timing};
use crate::world::info;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "full-memory",
    about: "leaves a Redis primary no memory for writes",
    timing: Timing::Mixed,
    needs: &[Need::Records, Need::WholeRedis],
    inject: |strike| Box::pin(fill(strike)),
}];

async fn fill(mut strike: Strike<'_>) -> Result<String> {
    let (world, index) = (strike.world, strike.some_shard().await?.node);
    let node = &world.redis_to_break()[index];
    let before = info(node, "errorstat_OOM").await?;
    node.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await?;
    strike
        .prove(async || {
            ensure!(info(node, "errorstat_OOM").await? != before, "no write was refused");
            Ok(format!("{} refuses writes with OOM", world.redis_name(index)))
        })
        .await
}
