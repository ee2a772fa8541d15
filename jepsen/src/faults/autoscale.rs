//! The drill for the autoscaler. The reshard that it starts is judged as any other, by every promise.

use anyhow::{Result, ensure};
use rsc::Autoscale;
use rsc::api::{AutoscaleVerdict, MigrationState, Stream, Update};
use tokio::time::{Instant, sleep};

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;
use super::kill::kill_all;
use super::reshard::scale_and_wait;
use crate::client::Trouble;
use crate::history::Kind;
use crate::limits::{BUSY_SHARDS, FLOW_TICKS, LEADER_CHECK_INTERVAL, LONGEST_WAIT, POLL, SHARDS};

faults! {
    /// gives a stream a target rate that it is far over, and kills the leader while that measures
    "autoscale": Drill, needs [Records] => |attempt| autoscale(attempt);
}

async fn set(attempt: &Attempt<'_>, stream: &str, autoscale: Autoscale) -> Result<Stream> {
    let update = Update { autoscale: Some(autoscale), target_rate: Some(1), ..Update::default() };
    attempt.prove(async || Ok(attempt.world.admin().update_stream(stream, update.clone()).await?)).await
}

async fn autoscale(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.set_trouble(Some(Trouble::Calm))?;
    let stream = world.history()?.index.streams[0].name.clone();
    let before = attempt.prove(async || Ok(world.admin().stream(&stream).await?)).await?;
    let mut from = before.shard_count;
    let last = attempt.prove(async || Ok(world.admin().migrations(&stream).await?.migrations.pop())).await?;
    // Many shards may each get less than the lowest target. After a rollback, each new leader rests for a minute.
    if from as usize > BUSY_SHARDS || last.is_some_and(|it| it.state == MigrationState::RolledBack) {
        from = SHARDS.end() - u32::from(from == *SHARDS.end());
        scale_and_wait(&attempt, &before, from).await?;
        world.settle(false).await?;
    }
    let grown = async {
        set(&attempt, &stream, Autoscale::Between { min: from, max: from + 1 }).await?;
        sleep(LEADER_CHECK_INTERVAL).await;
        kill_all(world, &attempt.targets(TargetKind::Leader)?)?;
        wait_for_growth(&attempt, &stream, from).await
    }
    .await;
    set(&attempt, &stream, Autoscale::Off).await?;
    let to = grown?;
    world.journal.record(Kind::Autoscaled { from, max: from + 1, to });
    Ok(format!("{stream} went from {from} to {to} shards by itself, under a new leader"))
}

/// The stream's count once that has changed, or once it should have. It is an error if the autoscaler gave a reason.
async fn wait_for_growth(attempt: &Attempt<'_>, stream: &str, from: u32) -> Result<u32> {
    let (world, deadline) = (attempt.world, Instant::now() + LONGEST_WAIT);
    let (last_tick, mut held) = (world.history()?.index.ticks.len() + FLOW_TICKS, None);
    loop {
        let is_late = world.history()?.index.ticks.len() >= last_tick;
        if let Ok(detail) = world.admin().stream_detail(stream, 0).await {
            let current = detail.stream.autoscaling.and_then(|it| it.current);
            held = current.filter(|it| it.verdict != AutoscaleVerdict::Scale).or(held);
            if detail.stream.shard_count != from {
                return Ok(detail.stream.shard_count);
            } else if is_late {
                return held.map_or(Ok(from), |held| Err(anyhow::anyhow!("it held back: {}", held.message)));
            }
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {stream} to grow");
        sleep(POLL).await;
    }
}
