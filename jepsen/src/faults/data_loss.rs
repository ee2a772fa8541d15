//! Makes one Redis primary lose data, and waits for the repair.
//!
//! First every group catches up, so that the loss can excuse nothing that went wrong before it.

use anyhow::{Context, Result, ensure};
use rsc::api::Condition;
use rsc_testkit::retry;
use tokio::time::sleep;

use super::{Fault, Need, Strike, Timing};
use crate::bounds::{FLOW_PULSES, LEADERS_LOOK};
use crate::history::{Harm, Time, What, now};
use crate::world::{Log, World};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "flush",
        about: "empties a Redis primary",
        timing: Timing::Destructive,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(flush(strike)),
    },
    Fault {
        name: "rollback",
        about: "kills a Redis primary whose replica lacks records that were already read",
        timing: Timing::Destructive,
        needs: &[Need::Records, Need::WholeRedis],
        inject: |strike| Box::pin(rollback(strike)),
    },
];

/// Chooses a primary, and waits until nothing old is unread.
async fn prepare(strike: &mut Strike<'_>, erases: bool) -> Result<(usize, Harm)> {
    let (world, primary, since) = (strike.world, strike.some_shard().await?.node, now());
    let caught_up = |Log { facts, .. }: &Log| {
        // What an earlier loss took will never be read.
        let mut old = facts.records.iter().filter(|(id, it)| {
            it.stored.is_some_and(|(mark, _)| mark.at < since) && !facts.was_exposed(**id)
        });
        old.all(|(id, it)| {
            facts
                .stream_of(*id)
                .into_iter()
                .flat_map(|stream| facts.groups_of(stream))
                .all(|group| it.first_done(group).is_some())
        })
    };
    world.within(FLOW_PULSES, "every group to catch up", caught_up).await?;
    let located = retry("the shards", || world.locate_shards()).await?;
    let shards = located.iter().filter(|it| it.node == primary).map(|it| it.shard).collect();
    Ok((primary, Harm { since, shards, erases }))
}

async fn await_repair(world: &World) -> Result<()> {
    world.mend_redis().await?;
    sleep(LEADERS_LOOK).await;
    // A shard without its guard has no lag. If that lasts, the wait for rest finds it.
    let rebuilt = retry("the repair", || async {
        ensure!(world.settle(false).await?.groups.iter().all(|it| it.lag.is_some()), "a lag is unknown");
        ensure!(world.admin().health().await?.r#loop == Condition::Up, "the leader's work fails");
        Ok(())
    });
    rebuilt.await?;
    world.journal.record(What::Repaired);
    Ok(())
}

async fn flush(mut strike: Strike<'_>) -> Result<String> {
    let (world, (primary, harm)) = (strike.world, prepare(&mut strike, true).await?);
    let node = &world.redis_to_break()[primary];
    // A client can miss only what it has seen.
    world.within(FLOW_PULSES, "a record in its shards", |log| was_read(log, &harm, harm.since, true)).await?;
    let keys: u64 = node.call(&["DBSIZE"]).await?;
    world.journal.record(What::Destroying(Box::new(harm)));
    node.call::<()>(&["FLUSHALL"]).await?;
    await_repair(world).await?;
    Ok(format!("{} lost its {keys} keys", world.redis_name(primary)))
}

/// Whether a group has handled a record from one of the shards that was sent after `since`.
fn was_read(Log { facts, .. }: &Log, harm: &Harm, since: Time, acknowledged: bool) -> bool {
    let records = facts.sent_within(since..Time::MAX).filter(|(_, it)| it.stored.is_some() || !acknowledged);
    let mut done = records.flat_map(|(_, it)| &it.deliveries).filter(|it| it.done.is_some());
    done.any(|it| harm.shards.contains(&(facts.groups[it.group].stream, it.grant.shard)))
}

async fn rollback(mut strike: Strike<'_>) -> Result<String> {
    let (world, (primary, harm)) = (strike.world, prepare(&mut strike, false).await?);
    let (node, replica) = (&world.redis_to_break()[primary], world.replica_of(primary).await?);
    node.call::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await?;
    node.call::<u64>(&["CLIENT", "KILL", "TYPE", "replica"]).await?;
    let cut = now();
    strike
        .prove(async || {
            was_read(&*world.log()?, &harm, cut, false)
                .then_some(())
                .context("no record was read that the replica lacks")
        })
        .await?;
    world.journal.record(What::Destroying(Box::new(harm)));
    let killed = world.kill_and_promote(primary, replica).await?;
    await_repair(world).await?;
    Ok(format!("{killed}, which lacks records that were read"))
}
