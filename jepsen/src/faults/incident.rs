//! What comes before and after each fault that makes Redis lose writes.
//!
//! First every group catches up, so that the loss can excuse nothing that went wrong before it. Afterwards the
//! fault waits for the repair, and from then on every promise holds again.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use rsc::api::{Condition, Health};
use rsc_testkit::retry;
use tokio::time::sleep;

use crate::check::reported_loss::awaits_health;
use crate::history::{Kind, LossScope, now};
use crate::limits::LEADER_CHECK_INTERVAL;
use crate::world::World;

/// Waits until every group has handled every record stored so far. With `reshards`, the loss may also reach shards that
/// do not exist yet.
pub(super) async fn prepare(world: &World, primary: usize, reshards: bool) -> Result<LossScope> {
    let since = now();
    world.catch_up(since).await?;
    let located = retry("the shards", || world.locate_shards()).await?;
    let shards = located.iter().filter(|it| it.node == primary).map(|it| it.shard).collect();
    let streams = if reshards { world.history()?.index.streams.len() } else { 0 };
    let possible = (0..streams).flat_map(|stream| (0..world.load().shards).map(move |shard| (stream, shard)));
    let existing = HashSet::<_>::from_iter(located.iter().map(|it| it.shard));
    let new_shards = possible.filter(|shard| !existing.contains(shard)).collect();
    Ok(LossScope { since, shards, new_shards, ..LossScope::default() })
}

/// A category that has lost events waits for an operator, and health says so until then.
fn leader_works(health: Health) -> Result<()> {
    let of_streams = health.problems.into_iter().flatten().filter(|it| it.starts_with("stream "));
    let (stopped, others): (Vec<_>, Vec<_>) =
        of_streams.partition(|it| it.contains("lost events of category"));
    let is_explained = health.r#loop == Condition::Degraded && !stopped.is_empty() && others.is_empty();
    ensure!(health.r#loop == Condition::Up || is_explained, "the leader's work fails: {}", others.join("; "));
    Ok(())
}

/// Records the loss, runs `act` to cause it, and waits for the repair, even if `act` failed halfway.
pub(super) async fn cause_loss(
    world: &World,
    scope: LossScope,
    act: impl Future<Output = Result<String>>,
) -> Result<String> {
    world.journal.record(Kind::LosingData(Box::new(scope)));
    let proof = act.await;
    world.heal().await?;
    sleep(LEADER_CHECK_INTERVAL).await;
    // The lag of a shard is unknown while its guard is missing. If that lasts, `settle` reports it.
    let rebuilt = retry("the repair", || async {
        ensure!(world.settle(false).await?.groups.iter().all(|it| it.lag.is_some()), "a lag is unknown");
        leader_works(world.admin().health().await?)
    });
    rebuilt.await?;
    world.journal.record(Kind::Repaired);
    let reported = retry("the loss to reach health", || async {
        world.settle(false).await?;
        ensure!(!awaits_health(&world.history()?.index), "health does not show it");
        Ok(())
    });
    // If it never does, the checker says so.
    let _ = reported.await;
    proof
}
