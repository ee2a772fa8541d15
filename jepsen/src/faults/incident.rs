//! What comes before and after each fault that makes Redis lose writes.
//!
//! First every group catches up, so that the loss can excuse nothing that went wrong before it. Afterwards the
//! fault waits for the repair, and from then on every promise holds again.

use anyhow::{Result, ensure};
use rsc::api::Condition;
use rsc_testkit::retry;
use tokio::time::sleep;

use crate::bounds::{FLOW_PULSES, LEADERS_LOOK, SHARDS};
use crate::check::reported_loss::awaits_health;
use crate::history::{Harm, What, now};
use crate::world::{Log, World};

/// Waits until nothing old is unread. With `reshards`, the harm may also reach shards that are yet to be made.
pub(super) async fn prepare(world: &World, primary: usize, reshards: bool) -> Result<Harm> {
    let since = now();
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
    let streams = if reshards { world.log()?.facts.streams.len() } else { 0 };
    let possible = (0..streams).flat_map(|stream| (0..*SHARDS.end()).map(move |shard| (stream, shard)));
    let new_shards = possible.filter(|&shard| located.iter().all(|it| it.shard != shard)).collect();
    Ok(Harm { since, shards, new_shards, ..Harm::default() })
}

/// Records the harm, does it, and waits for the repair, also if doing it failed halfway.
pub(super) async fn suffer(
    world: &World,
    harm: Harm,
    act: impl Future<Output = Result<String>>,
) -> Result<String> {
    world.journal.record(What::Destroying(Box::new(harm)));
    let proof = act.await;
    world.heal().await?;
    sleep(LEADERS_LOOK).await;
    // A shard without its guard has no lag. If that lasts, the wait for rest finds it.
    let rebuilt = retry("the repair", || async {
        ensure!(world.settle(false).await?.groups.iter().all(|it| it.lag.is_some()), "a lag is unknown");
        ensure!(world.admin().health().await?.r#loop == Condition::Up, "the leader's work fails");
        Ok(())
    });
    rebuilt.await?;
    world.journal.record(What::Repaired);
    let reported = retry("the loss to reach health", || async {
        world.settle(false).await?;
        ensure!(!awaits_health(&world.log()?.facts), "health does not show it");
        Ok(())
    });
    // If it never does, the checker says so.
    let _ = reported.await;
    proof
}
