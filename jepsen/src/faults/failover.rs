//! Kills a Redis primary in ways that lose no write, so every promise must hold throughout.
//!
//! Requests are under way, and some have run without an answer. For a kill whose replica lags, see `rollback`.

use anyhow::{Result, ensure};
use rsc_testkit::retry;

use super::attempt::Attempt;
use super::fault::faults;
use crate::limits::LONGEST_WAIT;
use crate::world::info;

faults! {
    /// kills a Redis primary, which restarts from its own disk
    "restart-redis": Mixed, needs [Records, WholeRedis] => |attempt| restart(attempt);
    /// kills a Redis primary, and promotes a replica
    "kill-primary": Mixed, needs [Records, WholeRedis] => |mut attempt| kill_primary(&mut attempt);
}

pub(super) async fn kill_primary(attempt: &mut Attempt<'_>) -> Result<String> {
    let (world, primary) = (attempt.world, attempt.some_shard().await?.node);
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
    world.kill_and_promote(primary, attempt.one_of(replicas)?).await
}

/// The primary comes back from its append-only file before any failover.
async fn restart(mut attempt: Attempt<'_>) -> Result<String> {
    let node = attempt.some_shard().await?.node;
    attempt.world.kill_redis(node)?;
    Ok(format!("{} died of SIGKILL", attempt.world.redis_name(node)))
}
