//! SIGSTOP to a Redis node, too briefly for a failover. Every promise must hold throughout.

use anyhow::Result;

use super::attempt::Attempt;
use super::fault::faults;
use super::freeze::is_stopped;
use crate::check::flow::Flow;
use crate::check::quiet_failover::flow_past_frozen_replica;
use crate::history::{Drill, Kind};
use crate::world::LiveHistory;

faults! {
    /// stops a Redis primary
    "freeze-primary": Mixed, needs [Records, WholeRedis] => |attempt| freeze_primary(attempt);
    /// stops a Redis replica
    "freeze-replica": Mixed, needs [Records, WholeRedis] => |attempt| freeze_replica(attempt);
    /// stops one of a primary's two replicas until new sends to that primary have succeeded
    "spare-replica": Drill, needs [Records, WholeRedis, SpareReplica] => |attempt| drill(attempt);
}

pub(super) async fn freeze(attempt: &Attempt<'_>, node: usize) -> Result<String> {
    let process = &attempt.world.redis_to_break()[node];
    process.freeze();
    attempt.prove(async || is_stopped(process)).await?;
    Ok(format!("{} stopped", attempt.world.redis_name(node)))
}

async fn freeze_primary(mut attempt: Attempt<'_>) -> Result<String> {
    let primary = attempt.some_shard().await?.node;
    freeze(&attempt, primary).await
}

async fn freeze_replica(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, primary) = (attempt.world, attempt.some_shard().await?.node);
    let replica = attempt.one_of(world.replicas_of(primary).await?)?;
    freeze(&attempt, replica).await
}

async fn drill(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, located) = (attempt.world, attempt.some_shard().await?);
    let replica = attempt.one_of(world.replicas_of(located.node).await?)?;
    // One of many shards may get no record for long.
    let mut others = attempt.prove(async || world.locate_shards().await).await?;
    others.retain(|it| it.node == located.node && it.shard.0 == located.shard.0 && it.shard != located.shard);
    let others = others.iter().map(|it| it.shard.1).collect();
    world.tick_without(replica);
    let stopped = freeze(&attempt, replica).await?;
    world.journal.record(Kind::DrillBegan(Box::new(Drill::FrozenReplica { shard: located.shard, others })));
    let is_decided = |LiveHistory { index, .. }: &LiveHistory| {
        index.drills.last().is_some_and(|it| !matches!(flow_past_frozen_replica(index, it), Flow::Pending))
    };
    let decided = world.until("a send to succeed", is_decided).await;
    world.journal.record(Kind::DrillEnded);
    decided.map(|()| stopped)
}
