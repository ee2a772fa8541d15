//! Replaces a Redis primary that is still running, as an operator does before maintenance.
//!
//! Only `CLUSTER FAILOVER` without options stops the old primary first. After the other orders it goes on taking
//! writes for a while, and a replica that was not promoted goes on confirming them. Redis then discards those
//! writes, so no client may have been told that they succeeded.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::incident::{prepare, suffer};
use super::strike::from_any;
use super::{Fault, Need, Strike, Timing, freeze_redis, reshard};
use crate::bounds::{MID_SWITCHOVER_MS, SENTINELS, TWO_PRIMARIES};
use crate::history::{Harm, What};
use crate::world::{Deployment, Succession, World};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "cluster-failover",
        about: "has a Redis primary hand over to a replica, with CLUSTER FAILOVER",
        timing: Timing::Mixed,
        needs: &[Need::Records, Need::WholeRedis, Need::Cluster],
        inject: |mut strike| Box::pin(async move { hand_over(&mut strike).await }),
    },
    Fault {
        name: "force-failover",
        about: "promotes a replica of a running primary, with CLUSTER FAILOVER FORCE",
        timing: Timing::Switchover,
        needs: &[Need::Records, Need::WholeRedis, Need::Cluster],
        inject: |strike| Box::pin(switch(strike, Beside::Nothing)),
    },
    Fault {
        name: "sentinel-failover",
        about: "promotes a replica of a running primary, with SENTINEL FAILOVER",
        timing: Timing::Switchover,
        needs: &[Need::Records, Need::WholeRedis, Need::Sentinel],
        inject: |strike| Box::pin(switch(strike, Beside::Nothing)),
    },
    Fault {
        name: "switchover-in-reshard",
        about: "promotes a replica of a running primary while a stream is resharded",
        timing: Timing::Switchover,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(switch(strike, Beside::Reshard)),
    },
    Fault {
        name: "replace-frozen-primary",
        about: "stops a Redis primary, promotes a replica, and lets the old primary go on",
        timing: Timing::Switchover,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(switch(strike, Beside::Freeze)),
    },
];

#[derive(PartialEq)]
enum Beside {
    Nothing,
    Reshard,
    Freeze,
}

/// A primary that producers write to, and a replica that can take its place.
async fn choose(strike: &mut Strike<'_>) -> Result<Succession> {
    let world = strike.world;
    let possible = strike.prove(async || {
        let mut possible = Vec::new();
        for shard in world.locate_shards().await?.iter().filter(|shard| shard.current) {
            let replicas = world.replicas_of(shard.node).await?.into_iter();
            possible.extend(replicas.map(|replica| Succession { primary: shard.node, replica }));
        }
        possible.retain(|&next| world.may_elect(next));
        ensure!(!possible.is_empty(), "every primary has failed over too recently");
        Ok(possible)
    });
    let possible = possible.await?;
    let next = strike.one_of(possible)?;
    if world.redis.cluster().is_ok() {
        strike.prove(async || world.ensure_known(next).await).await?;
    }
    Ok(next)
}

fn proof(world: &World, primary: usize, successor: usize) -> String {
    format!("{} took the place of {}", world.redis_name(successor), world.redis_name(primary))
}

pub(super) async fn hand_over(strike: &mut Strike<'_>) -> Result<String> {
    let (world, next) = (strike.world, choose(strike).await?);
    world.journal.record(What::Switching);
    world.elect(next, &[]).await?;
    Ok(proof(world, next.primary, next.replica))
}

/// Keeps the new primary's messages on the Cluster bus from the old one and its other replicas. They then learn of
/// the failover from a third node, within about a second in place of a millisecond. Replication is untouched.
async fn delay_the_news(strike: &Strike<'_>, next: Succession) -> Result<()> {
    let (world, nodes) = (strike.world, strike.world.redis.nodes());
    let port = |node: usize| nodes[node].address().port();
    let from = from_any(&world.redis_machines[next.replica..=next.replica]);
    let others = world.replicas_of(next.primary).await?.into_iter().filter(|&it| it != next.replica);
    for node in others.chain([next.primary]) {
        let bus = format!("{from} tcp dport != {} tcp sport != {}", port(node), port(next.replica));
        world.redis_machines[node].filter("news", &bus, "drop").await?;
    }
    Ok(())
}

async fn switch(mut strike: Strike<'_>, beside: Beside) -> Result<String> {
    let (world, next) = (strike.world, choose(&mut strike).await?);
    let harm = Harm { planned: true, ..prepare(world, next.primary, beside == Beside::Reshard).await? };
    let (sentinel, delay) = (strike.rng.usize(..SENTINELS), strike.rng.u64(MID_SWITCHOVER_MS));
    if world.has_namespaces() && world.redis.cluster().is_ok() {
        delay_the_news(&strike, next).await?;
    }
    let old = &world.redis_to_break()[next.primary];
    suffer(world, harm, async {
        world.journal.record(What::Switching);
        if beside == Beside::Freeze {
            freeze_redis::freeze(&strike, next.primary).await?;
        }
        let promote = async {
            match &world.redis {
                Deployment::Cluster(_) => world.elect(next, &["FORCE"]).await.map(|()| next.replica),
                Deployment::Sentinel(sentinels) => sentinels.fail_over(next.primary, sentinel).await,
            }
        };
        let rescale = async {
            if beside != Beside::Reshard {
                return Ok(String::new());
            }
            sleep(Duration::from_millis(delay)).await;
            reshard::begin(&mut strike).await.map(|began| format!(", while {began}"))
        };
        let (successor, rescaled) = tokio::join!(promote, rescale);
        old.thaw();
        sleep(TWO_PRIMARIES).await;
        Ok(proof(world, next.primary, successor?) + &rescaled?)
    })
    .await
}
