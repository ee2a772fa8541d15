//! Makes one Redis primary lose data: alone, with the coordinators' leader, or during a reshard.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rsc_testkit::copy_tree;
use tokio::time::sleep;

use super::incident::{self, suffer};
use super::kill::kill_all;
use super::strike::Aim;
use super::{Fault, Need, Strike, Timing, reshard};
use crate::bounds::{FLOW_PULSES, LEADERS_LOOK, LEADERS_MEMORY, MID_RESHARD_MS};
use crate::history::{Harm, Role, Time, now};
use crate::world::{Log, Target};

const NEEDS: &[Need] = &[Need::Records, Need::WholeRedis];

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "flush",
        about: "empties a Redis primary",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(flush(strike, Beside::Nothing)),
    },
    Fault {
        name: "flush-in-reshard",
        about: "empties a Redis primary just after a reshard has begun",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(flush(strike, Beside::Reshard)),
    },
    Fault {
        name: "rollback",
        about: "kills a Redis primary whose replicas lack records that were already read",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(rollback(strike, Beside::Nothing)),
    },
    Fault {
        name: "rollback-with-leader",
        about: "does the same, and kills the coordinators' leader with it",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(rollback(strike, Beside::Leader)),
    },
    Fault {
        name: "old-dump-with-leader",
        about: "restarts a Redis primary from an old copy of its files, and kills the leader with it",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(old_dump(strike, Beside::Leader)),
    },
    Fault {
        name: "old-dump-after-reshard",
        about: "restarts a Redis primary from a copy of its files that is older than the last reshard",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(old_dump(strike, Beside::Reshard)),
    },
    Fault {
        name: "blackout",
        about: "restarts a Redis primary from an old copy, and kills every coordinator, producer and consumer",
        timing: Timing::Destructive,
        needs: NEEDS,
        inject: |strike| Box::pin(old_dump(strike, Beside::Everyone)),
    },
];

/// What else happens at the time of the loss.
#[derive(Clone, Copy, PartialEq)]
enum Beside {
    Nothing,
    Reshard,
    /// The leader dies.
    Leader,
    /// So does every other process that could remember the streams' lost records.
    Everyone,
}

async fn prepare(strike: &mut Strike<'_>, beside: Beside) -> Result<(usize, Harm)> {
    // Health counts losses that follow each other closely as one.
    let repaired = strike.world.log()?.facts.incidents.last().and_then(|it| it.repaired);
    if let Some(repaired) = repaired {
        sleep((2 * LEADERS_LOOK).saturating_sub(Duration::from_micros(now() - repaired.at))).await;
    }
    let primary = strike.some_shard().await?.node;
    Ok((primary, incident::prepare(strike.world, primary, beside == Beside::Reshard).await?))
}

/// Whether a group has handled a record from one of the shards that was sent after `since`.
fn was_read(Log { facts, .. }: &Log, harm: &Harm, since: Time, acknowledged: bool) -> bool {
    let records = facts.sent_within(since..Time::MAX).filter(|(_, it)| it.stored.is_some() || !acknowledged);
    let mut done = records.flat_map(|(_, it)| &it.deliveries).filter(|it| it.done.is_some());
    done.any(|it| harm.shards.contains(&(facts.groups[it.group].stream, it.grant.shard)))
}

/// Those who die together with the Redis primary.
async fn victims<'w>(strike: &mut Strike<'w>, beside: Beside) -> Result<Vec<Target<'w>>> {
    let world = strike.world;
    strike.leader = world.coordinators.leader().await?.id();
    let of_streams = |role: &Role| matches!(role, Role::Producer { .. } | Role::Consumer { .. });
    match beside {
        Beside::Nothing | Beside::Reshard => Ok(Vec::new()),
        Beside::Leader => strike.aim(Aim::Leader),
        Beside::Everyone => Ok([world.nodes(), world.clients(of_streams)].concat()),
    }
}

/// The end of a proof.
fn with(victims: &[Target<'_>]) -> String {
    match victims {
        [] => String::new(),
        [one] => format!("; {} died with it", one.name()),
        all => format!("; {} processes died with it", all.len()),
    }
}

async fn flush(mut strike: Strike<'_>, beside: Beside) -> Result<String> {
    let (world, (primary, harm)) = (strike.world, prepare(&mut strike, beside).await?);
    let node = &world.redis_to_break()[primary];
    // A client can miss only what it has seen.
    world.within(FLOW_PULSES, "a record in its shards", |log| was_read(log, &harm, harm.since, true)).await?;
    let keys: u64 = node.call(&["DBSIZE"]).await?;
    let mut proof = format!("{} lost its {keys} keys", world.redis_name(primary));
    if beside == Beside::Reshard {
        proof += &format!(", while {}", reshard::begin(&mut strike).await?);
        sleep(Duration::from_millis(strike.rng.u64(MID_RESHARD_MS))).await;
    }
    let harm = Harm { erases: true, lost_since: Some(0), ..harm };
    suffer(world, harm, async { node.call::<()>(&["FLUSHALL"]).await.map(|()| proof) }).await
}

async fn rollback(mut strike: Strike<'_>, beside: Beside) -> Result<String> {
    let (world, (primary, harm)) = (strike.world, prepare(&mut strike, beside).await?);
    let (node, replicas) = (&world.redis_to_break()[primary], world.replicas_of(primary).await?);
    let (replica, victims) = (strike.one_of(replicas)?, victims(&mut strike, beside).await?);
    node.call::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await?;
    node.call::<u64>(&["CLIENT", "KILL", "TYPE", "replica"]).await?;
    let cut = now();
    strike
        .prove(async || {
            was_read(&*world.log()?, &harm, cut, false)
                .then_some(())
                .context("no record was read that the replicas lack")
        })
        .await?;
    // Sends that wait for no replica have been acknowledged.
    let erases = world.min_replicas() == Some(0);
    suffer(world, Harm { erases, lost_since: Some(cut), ..harm }, async {
        kill_all(world, &victims)?;
        let killed = world.kill_and_promote(primary, replica).await?;
        Ok(format!("{killed}, which lacks records that were read{}", with(&victims)))
    })
    .await
}

/// The primary's replicas copy the old state from it once it is back.
async fn old_dump(mut strike: Strike<'_>, beside: Beside) -> Result<String> {
    let (world, (primary, harm)) = (strike.world, prepare(&mut strike, beside).await?);
    let (_, directory): (String, String) =
        world.redis.nodes()[primary].call(&["CONFIG", "GET", "dir"]).await?;
    let files = PathBuf::from(directory).join("appendonlydir");
    let copy = world.scratch(&format!("dump-{}", strike.number));
    copy_tree(&files, &copy)?;
    let copied = now();
    world.within(FLOW_PULSES, "a record in its shards", |log| was_read(log, &harm, copied, true)).await?;

    let mut proof = format!("{} restarted from an old copy", world.redis_name(primary));
    match beside {
        Beside::Reshard => {
            proof += &format!(", from before {}", reshard::begin(&mut strike).await?);
            world.settle(false).await?;
        }
        Beside::Everyone => sleep(LEADERS_LOOK + LEADERS_MEMORY).await,
        Beside::Nothing | Beside::Leader => {}
    }
    let victims = victims(&mut strike, beside).await?;
    suffer(world, Harm { erases: true, lost_since: Some(copied), ..harm }, async {
        kill_all(world, &victims)?;
        world.kill_redis(primary)?;
        std::fs::remove_dir_all(&files)?;
        copy_tree(&copy, &files)?;
        Ok(proof + &with(&victims))
    })
    .await
}
