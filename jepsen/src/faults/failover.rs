//! Kills a Redis primary and promotes a replica, which has every write. So nothing at all may lapse.
//!
//! Requests are under way, and some have run without an answer. `rollback` is the kill with a replica that lags.

use anyhow::{Result, ensure};
use rsc_testkit::retry;

use super::{Fault, Need, Strike, Timing};
use crate::bounds::LONGEST_WAIT;
use crate::world::info;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "kill-primary",
    about: "kills a Redis primary, and promotes a replica",
    timing: Timing::Mixed,
    needs: &[Need::Records, Need::WholeRedis],
    inject: |mut strike| Box::pin(async move { kill_primary(&mut strike).await }),
}];

pub(super) async fn kill_primary(strike: &mut Strike<'_>) -> Result<String> {
    let (world, primary) = (strike.world, strike.some_shard().await?.node);
    let (nodes, replicas) = (world.redis_to_break(), world.replicas_of(primary).await?);
    nodes[primary].call::<()>(&["CLIENT", "PAUSE", &LONGEST_WAIT.as_millis().to_string(), "WRITE"]).await?;
    retry("the replicas to have every write", || async {
        let offset = |node: usize| info(&nodes[node], "master_repl_offset");
        for &replica in &replicas {
            ensure!(offset(replica).await? == offset(primary).await?, "one is behind");
        }
        Ok(())
    })
    .await?;
    world.kill_and_promote(primary, strike.one_of(replicas)?).await
}
