//! The drill for balance by load. The handovers that it causes are judged as any other, by every promise.

use anyhow::{Context, Result};
use rsc::api::GroupShards;
use tokio::time::sleep;

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;
use super::kill::kill_all;
use super::reshard::scale_and_wait;
use crate::client::{Trouble, process_of};
use crate::history::{ConsumeMode, Kind, ProcessId, Role};
use crate::limits::{BALANCE_TICKS, POLL, SHARDS};
use crate::world::Target;

faults! {
    /// makes one consumer slow until some of its shards must move, and kills the leader as they do
    "slow-member": LongDrill, needs [Records] => |attempt| slow_member(attempt);
}

/// The thousandths of a shard that a process should hold, summed over the shards.
fn share_of(process: ProcessId, seen: &GroupShards) -> u32 {
    let parts = seen.shards.iter().flat_map(|shard| {
        let whole = shard.slices.is_empty().then_some((&shard.target_owner, 1.0));
        whole.into_iter().chain(shard.slices.iter().map(|it| (&it.target_owner, it.keys.share())))
    });
    let own = parts.filter(|(to, _)| to.as_ref().and_then(|to| process_of(to.as_str())) == Some(process));
    own.map(|(_, share)| (1000.0 * share) as u32).sum()
}

async fn slow_member(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.set_trouble(Some(Trouble::Calm))?;
    let is_serial =
        |role: &Role| matches!(role, Role::Consumer { style: ConsumeMode::Serial, troubled: false, .. });
    let target = attempt.one_of(world.clients(is_serial))?;
    let Target::Client(client) = &target else { anyhow::bail!("it is no client") };
    let Role::Consumer { stream, group, .. } = &client.role else { anyhow::bail!("it is no consumer") };

    // A reshard spreads the shards evenly, so that it has several.
    let stream_before = attempt.prove(async || Ok(world.admin().stream(stream).await?)).await?;
    let count = SHARDS.rev().find(|&count| count != stream_before.shard_count).context("no other count")?;
    scale_and_wait(&attempt, &stream_before, count).await?;
    world.settle(false).await?;
    let look = async || attempt.prove(async || Ok(world.admin().group_shards(stream, group).await?)).await;
    let before = share_of(client.id, &look().await?);

    world.set_trouble(Some(Trouble::SlowMember(client.id)))?;
    let (last_tick, mut after) = (world.history()?.index.ticks.len() + BALANCE_TICKS, before);
    while after >= before && world.history()?.index.ticks.len() < last_tick {
        sleep(POLL).await;
        after = share_of(client.id, &look().await?);
    }
    world.journal.record(Kind::Balanced { slow: client.id, before, after });
    kill_all(world, &attempt.targets(TargetKind::Leader)?)?;
    world.set_trouble(Some(Trouble::Calm))?;
    let [before, after] = [before, after].map(|share| f64::from(share) / 1000.0);
    Ok(format!("{} was slow, and went from {before} to {after} shards", target.name()))
}
