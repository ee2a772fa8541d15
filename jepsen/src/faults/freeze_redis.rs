//! SIGSTOP to a Redis node, for less time than it takes the others to give it up. Nothing may lapse.

use anyhow::Result;

use super::freeze::is_stopped;
use super::{Fault, Need, Strike, Timing};
use crate::check::flow::Flow;
use crate::check::quiet_failover::flow_past_frozen_replica;
use crate::history::{Drill, What};
use crate::world::Log;

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "freeze-primary",
        about: "stops a Redis primary",
        timing: Timing::Mixed,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(freeze_primary(strike)),
    },
    Fault {
        name: "freeze-replica",
        about: "stops a Redis replica",
        timing: Timing::Mixed,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(freeze_replica(strike)),
    },
    Fault {
        name: "spare-replica",
        about: "stops one of a primary's two replicas until new sends to that primary have succeeded",
        timing: Timing::Drill,
        needs: &[Need::Records, Need::WholeRedis, Need::SpareReplica],
        inject: |strike| Box::pin(drill(strike)),
    },
];

pub(super) async fn freeze(strike: &Strike<'_>, node: usize) -> Result<String> {
    let process = &strike.world.redis_to_break()[node];
    process.freeze();
    strike.prove(async || is_stopped(process)).await?;
    Ok(format!("{} stopped", strike.world.redis_name(node)))
}

async fn freeze_primary(mut strike: Strike<'_>) -> Result<String> {
    let primary = strike.some_shard().await?.node;
    freeze(&strike, primary).await
}

async fn freeze_replica(mut strike: Strike<'_>) -> Result<String> {
    let (world, primary) = (strike.world, strike.some_shard().await?.node);
    let replica = strike.one_of(world.replicas_of(primary).await?)?;
    freeze(&strike, replica).await
}

async fn drill(mut strike: Strike<'_>) -> Result<String> {
    let (world, located) = (strike.world, strike.some_shard().await?);
    let replica = strike.one_of(world.replicas_of(located.node).await?)?;
    world.pulse_without(replica);
    let stopped = freeze(&strike, replica).await?;
    world.journal.record(What::DrillBegan(Box::new(Drill::FrozenReplica { shard: located.shard })));
    let is_decided = |Log { facts, .. }: &Log| {
        facts.drills.last().is_some_and(|it| !matches!(flow_past_frozen_replica(facts, it), Flow::Pending))
    };
    let decided = world.until("a send to succeed", is_decided).await;
    world.journal.record(What::DrillEnded);
    decided.map(|()| stopped)
}
