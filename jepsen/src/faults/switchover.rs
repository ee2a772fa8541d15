//! Replaces a Redis primary that is still running, as an operator does before maintenance.
//!
//! Only `CLUSTER FAILOVER` without options stops the old primary first. After the other orders it goes on taking
//! writes for a while, and a replica that was not promoted goes on confirming them. Redis then discards those
//! writes, so no client may have been told that they succeeded.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::attempt::Attempt;
use super::fault::faults;
use super::firewall::from_any;
use super::incident::{cause_loss, prepare};
use super::{freeze_redis, reshard};
use crate::history::{Kind, LossScope};
use crate::limits::{MID_SWITCHOVER_MS, SENTINELS, TWO_PRIMARIES};
use crate::world::{Deployment, Promotion, World};

faults! {
    /// has a Redis primary hand over to a replica, with CLUSTER FAILOVER
    "cluster-failover": Mixed, needs [Records, WholeRedis, Cluster]
        => |mut attempt| hand_over(&mut attempt);
    /// promotes a replica of a running primary, with CLUSTER FAILOVER FORCE
    "force-failover": Switchover, needs [Records, WholeRedis, Cluster]
        => |attempt| switch(attempt, With::Nothing);
    /// promotes a replica of a running primary, with SENTINEL FAILOVER
    "sentinel-failover": Switchover, needs [Records, WholeRedis, Sentinel]
        => |attempt| switch(attempt, With::Nothing);
    /// promotes a replica of a running primary while a stream is resharded
    "switchover-in-reshard": Switchover, needs [Records, WholeRedis]
        => |attempt| switch(attempt, With::Reshard);
    /// stops a Redis primary, promotes a replica, and lets the old primary go on
    "replace-frozen-primary": Switchover, needs [Records, WholeRedis]
        => |attempt| switch(attempt, With::Freeze);
}

#[derive(PartialEq)]
enum With {
    Nothing,
    Reshard,
    Freeze,
}

/// A primary that producers write to, and a replica that can take its place.
async fn choose(attempt: &mut Attempt<'_>) -> Result<Promotion> {
    let world = attempt.world;
    let possible = attempt.prove(async || {
        let mut possible = Vec::new();
        let shards = world.locate_shards().await?;
        for primary in BTreeSet::from_iter(shards.iter().filter(|it| it.current).map(|it| it.node)) {
            let replicas = world.replicas_of(primary).await?.into_iter();
            possible.extend(replicas.map(|replica| Promotion { primary, replica }));
        }
        possible.retain(|&next| world.may_elect(next));
        ensure!(!possible.is_empty(), "every primary has failed over too recently");
        Ok(possible)
    });
    let possible = possible.await?;
    let next = attempt.one_of(possible)?;
    if world.redis.cluster().is_ok() {
        attempt.prove(async || world.ensure_known(next).await).await?;
    }
    Ok(next)
}

fn proof(world: &World, primary: usize, successor: usize) -> String {
    format!("{} took the place of {}", world.redis_name(successor), world.redis_name(primary))
}

pub(super) async fn hand_over(attempt: &mut Attempt<'_>) -> Result<String> {
    let (world, next) = (attempt.world, choose(attempt).await?);
    world.journal.record(Kind::Switching);
    world.elect(next, &[]).await?;
    Ok(proof(world, next.primary, next.replica))
}

/// Keeps the new primary's messages on the Cluster bus from the old one and its other replicas. They then learn of
/// the failover from a third node, within about a second in place of a millisecond. Replication is untouched.
async fn delay_gossip(attempt: &Attempt<'_>, next: Promotion) -> Result<()> {
    let (world, nodes) = (attempt.world, attempt.world.redis.nodes());
    let port = |node: usize| nodes[node].address().port();
    let from = from_any(&world.redis_machines[next.replica..=next.replica]);
    let others = world.replicas_of(next.primary).await?.into_iter().filter(|&it| it != next.replica);
    for node in others.chain([next.primary]) {
        let bus = format!("{from} tcp dport != {} tcp sport != {}", port(node), port(next.replica));
        world.redis_machines[node].filter("news", &bus, "drop").await?;
    }
    Ok(())
}

async fn switch(mut attempt: Attempt<'_>, beside: With) -> Result<String> {
    let (world, next) = (attempt.world, choose(&mut attempt).await?);
    let scope = LossScope { planned: true, ..prepare(world, next.primary, beside == With::Reshard).await? };
    let (sentinel, delay) = (attempt.rng.usize(..SENTINELS), attempt.rng.u64(MID_SWITCHOVER_MS));
    if world.has_namespaces() && world.redis.cluster().is_ok() {
        delay_gossip(&attempt, next).await?;
    }
    let old = &world.redis_to_break()[next.primary];
    cause_loss(world, scope, async {
        world.journal.record(Kind::Switching);
        if beside == With::Freeze {
            freeze_redis::freeze(&attempt, next.primary).await?;
        }
        let promote = async {
            match &world.redis {
                Deployment::Cluster(_) => world.elect(next, &["FORCE"]).await.map(|()| next.replica),
                Deployment::Sentinel(sentinels) => sentinels.fail_over(next.primary, sentinel).await,
            }
        };
        let rescale = async {
            if beside != With::Reshard {
                return Ok(String::new());
            }
            sleep(Duration::from_millis(delay)).await;
            reshard::begin(&mut attempt).await.map(|began| format!(", while {began}"))
        };
        let (successor, rescaled) = tokio::join!(promote, rescale);
        old.thaw();
        sleep(TWO_PRIMARIES).await;
        Ok(proof(world, next.primary, successor?) + &rescaled?)
    })
    .await
}
