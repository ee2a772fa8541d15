//! Makes one Redis primary lose data: alone, with the coordinators' leader, or during a reshard.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rsc_testkit::copy_tree;
use tokio::time::sleep;

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;
use super::incident::{self, cause_loss};
use super::kill::kill_all;
use super::reshard;
use crate::history::{LossScope, Role, Time, now};
use crate::limits::{CHECKPOINT_WITHIN, FLOW_TICKS, LEADER_CHECK_INTERVAL, MID_RESHARD_MS};
use crate::world::{LiveHistory, Target, info};

faults! {
    /// empties a Redis primary
    "flush": Destructive, needs [Records, WholeRedis] => |attempt| flush(attempt, With::Nothing);
    /// empties a Redis primary just after a reshard has begun
    "flush-in-reshard": Destructive, needs [Records, WholeRedis]
        => |attempt| flush(attempt, With::Reshard);
    /// kills a Redis primary whose replicas lack records that were already read
    "rollback": Destructive, needs [Records, WholeRedis] => |attempt| rollback(attempt, With::Nothing);
    /// does the same, and kills the coordinators' leader with it
    "rollback-with-leader": Destructive, needs [Records, WholeRedis]
        => |attempt| rollback(attempt, With::Leader);
    /// restarts a Redis primary from an old copy of its files, and kills the leader with it
    "old-dump-with-leader": Destructive, needs [Records, WholeRedis]
        => |attempt| old_dump(attempt, With::Leader);
    /// restarts a Redis primary from a copy of its files that is older than the last reshard
    "old-dump-after-reshard": Destructive, needs [Records, WholeRedis]
        => |attempt| old_dump(attempt, With::Reshard);
    /// restarts a Redis primary from an old copy, and kills every coordinator, producer and consumer
    "blackout": Destructive, needs [Records, WholeRedis] => |attempt| old_dump(attempt, With::Everyone);
}

/// What else happens at the time of the loss.
#[derive(Clone, Copy, PartialEq)]
enum With {
    Nothing,
    Reshard,
    /// The leader dies.
    Leader,
    /// So does every other process that could remember the streams' lost records.
    Everyone,
}

async fn prepare(attempt: &mut Attempt<'_>, beside: With) -> Result<(usize, LossScope)> {
    // Health counts losses that follow each other closely as one.
    let repaired = attempt.world.history()?.index.incidents.last().and_then(|it| it.repaired);
    if let Some(repaired) = repaired {
        sleep((2 * LEADER_CHECK_INTERVAL).saturating_sub(Duration::from_micros(now() - repaired.at))).await;
    }
    let primary = attempt.some_shard().await?.node;
    Ok((primary, incident::prepare(attempt.world, primary, beside == With::Reshard).await?))
}

/// Whether a group has handled a record from one of the shards that was sent after `since`.
fn was_read(
    LiveHistory { index, .. }: &LiveHistory,
    scope: &LossScope,
    since: Time,
    acknowledged: bool,
) -> bool {
    let records = index.sent_within(since..Time::MAX).filter(|(_, it)| it.stored.is_some() || !acknowledged);
    let mut done = records.flat_map(|(_, it)| &it.deliveries).filter(|it| it.done.is_some());
    done.any(|it| scope.shards.contains(&(index.groups[it.group].stream, it.grant.shard)))
}

/// Those who die together with the Redis primary.
async fn victims<'w>(attempt: &mut Attempt<'w>, beside: With) -> Result<Vec<Target<'w>>> {
    let world = attempt.world;
    attempt.leader = world.coordinators.leader().await?.id();
    let of_streams =
        |role: &Role| matches!(role, Role::Producer { .. } | Role::Import { .. } | Role::Consumer { .. });
    match beside {
        With::Nothing | With::Reshard => Ok(Vec::new()),
        With::Leader => attempt.targets(TargetKind::Leader),
        With::Everyone => Ok([world.nodes(), world.clients(of_streams)].concat()),
    }
}

/// The end of a proof's text, naming the processes that died too.
fn with(victims: &[Target<'_>]) -> String {
    match victims {
        [] => String::new(),
        [one] => format!("; {} died with it", one.name()),
        all => format!("; {} processes died with it", all.len()),
    }
}

async fn flush(mut attempt: Attempt<'_>, beside: With) -> Result<String> {
    let (world, (primary, scope)) = (attempt.world, prepare(&mut attempt, beside).await?);
    let node = &world.redis_to_break()[primary];
    // A client can miss only what it has seen.
    world
        .within(FLOW_TICKS, "a record in its shards", |history| was_read(history, &scope, scope.since, true))
        .await?;
    let keys: u64 = node.call(&["DBSIZE"]).await?;
    let mut proof = format!("{} lost its {keys} keys", world.redis_name(primary));
    if beside == With::Reshard {
        proof += &format!(", while {}", reshard::begin(&mut attempt).await?);
        sleep(Duration::from_millis(attempt.rng.u64(MID_RESHARD_MS))).await;
    }
    let scope = LossScope { erases: true, lost_since: Some(0), ..scope };
    cause_loss(world, scope, async { node.call::<()>(&["FLUSHALL"]).await.map(|()| proof) }).await
}

async fn rollback(mut attempt: Attempt<'_>, beside: With) -> Result<String> {
    let (world, (primary, scope)) = (attempt.world, prepare(&mut attempt, beside).await?);
    let (node, replicas) = (&world.redis_to_break()[primary], world.replicas_of(primary).await?);
    let (replica, victims) = (attempt.one_of(replicas)?, victims(&mut attempt, beside).await?);
    node.call::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await?;
    node.call::<u64>(&["CLIENT", "KILL", "TYPE", "replica"]).await?;
    let disconnected = now();
    attempt
        .prove(async || {
            was_read(&*world.history()?, &scope, disconnected, false)
                .then_some(())
                .context("no record was read that the replicas lack")
        })
        .await?;
    // Sends that wait for no replica have been acknowledged.
    let erases = world.min_replicas() == Some(0);
    cause_loss(world, LossScope { erases, lost_since: Some(disconnected), ..scope }, async {
        kill_all(world, &victims)?;
        let killed = world.kill_and_promote(primary, replica).await?;
        Ok(format!("{killed}, which lacks records that were read{}", with(&victims)))
    })
    .await
}

/// The primary's replicas copy the old state from it once it is back.
async fn old_dump(mut attempt: Attempt<'_>, beside: With) -> Result<String> {
    let (world, (primary, scope)) = (attempt.world, prepare(&mut attempt, beside).await?);
    let node = &world.redis.nodes()[primary];
    let (_, directory): (String, String) = node.call(&["CONFIG", "GET", "dir"]).await?;
    // In a heavy run Redis rewrites these files now and then. The restart lets it do so again.
    node.call::<()>(&["CONFIG", "SET", "auto-aof-rewrite-percentage", "0"]).await?;
    attempt
        .prove(async || {
            let is_rewriting = info(node, "aof_rewrite_in_progress").await?.as_deref() != Some("0");
            (!is_rewriting).then_some(()).context("it is rewriting its files")
        })
        .await?;
    let files = PathBuf::from(directory).join("appendonlydir");
    let copy = world.scratch(&format!("dump-{}", attempt.number));
    copy_tree(&files, &copy)?;
    let copied = now();
    world
        .within(FLOW_TICKS, "a record in its shards", |history| was_read(history, &scope, copied, true))
        .await?;

    let mut proof = format!("{} restarted from an old copy", world.redis_name(primary));
    match beside {
        With::Reshard => {
            proof += &format!(", from before {}", reshard::begin(&mut attempt).await?);
            world.settle(false).await?;
        }
        With::Everyone => sleep(LEADER_CHECK_INTERVAL + CHECKPOINT_WITHIN).await,
        With::Nothing | With::Leader => {}
    }
    let victims = victims(&mut attempt, beside).await?;
    cause_loss(world, LossScope { erases: true, lost_since: Some(copied), ..scope }, async {
        kill_all(world, &victims)?;
        world.kill_redis(primary)?;
        std::fs::remove_dir_all(&files)?;
        copy_tree(&copy, &files)?;
        Ok(proof + &with(&victims))
    })
    .await
}
