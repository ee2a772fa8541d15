//! The demo's four phases. Each sends a quarter of the records, and injects one fault meanwhile.
//!
//! A fault begins only after some of its phase's records were handled, and the second half of them is held back until
//! then. So records flow before and after every fault, however slow the machine is.

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rsc::ShardIndex;
use rsc::api::{GroupShards, GroupState};
use tokio::time::sleep;

use super::check::Fault;
use super::harness::{CONSUMERS, FIRST_SHARDS, GROUP, Harness, Progress, STREAM};
use super::records::Row;
use crate::connection::change;
use crate::limits::{DEMO_GAP, DEMO_PHASE, DEMO_POLL};
use crate::terminal::{count, list};

const MOST_SHARDS: u32 = 8;
const LAST_SHARDS: u32 = 5;
const SIGKILL: i32 = 9;

#[derive(Clone, Copy)]
enum Phase {
    Scale { from: u32, to: u32 },
    KillLeader,
    KillConsumer,
}

const PHASES: [(&str, Phase); 4] = [
    ("scale-out", Phase::Scale { from: FIRST_SHARDS, to: MOST_SHARDS }),
    ("scale-in", Phase::Scale { from: MOST_SHARDS, to: LAST_SHARDS }),
    ("kill-leader", Phase::KillLeader),
    ("kill-consumer", Phase::KillConsumer),
];

/// What a fault did, or why it seems not to have happened.
type Effect = Result<String, String>;

/// The group, if it has this many members and every shard is with its owner.
fn settled(progress: &Progress, members: usize) -> Option<&GroupShards> {
    progress.group.as_ref().filter(|GroupShards { group, .. }| {
        group.state == GroupState::Stable
            && group.active_migration.is_none()
            && group.current_assignment_summary.len() == members
            && group.current_assignment_summary.values().sum::<u32>() == group.shard_count
    })
}

pub(super) async fn run(harness: &Harness<'_>) -> Result<Vec<Fault>> {
    harness.until("the consumers to join", |progress| settled(progress, CONSUMERS.len()).map(drop)).await?;
    harness.screen.event("Sending the records")?;
    let mut faults = Vec::new();
    for (index, (name, phase)) in PHASES.into_iter().enumerate() {
        let share = |phase: usize| harness.rows.len() * phase / PHASES.len();
        let rows = &harness.rows[share(index)..share(index + 1)];
        let (sent, begun) = (Cell::new(0), Cell::new(None));
        let fault = async {
            let lead = &rows[..(rows.len() / 3).max(1).min(rows.len() / 2)];
            let handled =
                |progress: &Progress| rows.iter().filter(|row| progress.lines.contains(&row.line)).count();
            let ready = |progress: &Progress| {
                lead.last().is_none_or(|row| progress.lines.contains(&row.line)).then(|| handled(progress))
            };
            let handled_before = harness.until("records to be handled", ready).await?;
            let begin = || begun.set(Some(sent.get()));
            let effect = match phase {
                Phase::Scale { from, to } => scale(harness, from, to, begin).await?,
                Phase::KillLeader => kill_leader(harness, begin).await?,
                Phase::KillConsumer => kill_consumer(harness, begin).await?,
            };
            harness.screen.event(&format!("=> {}", effect.as_ref().unwrap_or_else(|doubt| doubt)))?;
            anyhow::Ok((effect, handled_before))
        };
        let ((), (effect, handled_before)) = tokio::try_join!(send(harness, rows, &sent, &begun), fault)?;
        let sent_after = begun.get().map_or(0, |before| rows.len() - before);
        faults.push(Fault { name, effect, records: rows.len(), handled_before, sent_after });
    }
    harness.until_drained().await?;
    Ok(faults)
}

/// Sends `rows` at an even pace, and returns once all are stored.
async fn send(
    harness: &Harness<'_>,
    rows: &[Row],
    sent: &Cell<usize>,
    begun: &Cell<Option<usize>>,
) -> Result<()> {
    let gap = DEMO_PHASE.div_f64(rows.len().max(1) as f64).min(DEMO_GAP);
    let tick = DEMO_POLL.max(gap);
    // A fixed share per tick, so that a stall is not followed by a burst that ends the phase early.
    let per_tick = tick.div_duration_f64(gap).ceil() as usize;
    while sent.get() < rows.len() {
        let allowed = if begun.get().is_some() { rows.len() } else { rows.len() / 2 };
        let batch = &rows[sent.get()..allowed.min(sent.get() + per_tick)];
        sent.set(sent.get() + batch.len());
        let store = async {
            let mut pending = Vec::new();
            for row in batch {
                pending.push((row.line, harness.producer.enqueue(row.to_record()).await?));
            }
            for (line, outcome) in pending {
                outcome.await.with_context(|| format!("cannot send line {line}"))?;
                harness.stored.set(harness.stored.get() + 1);
            }
            anyhow::Ok(())
        };
        tokio::join!(store, sleep(tick)).0?;
    }
    Ok(())
}

async fn scale(harness: &Harness<'_>, from: u32, to: u32, begin: impl FnOnce()) -> Result<Effect> {
    harness
        .screen
        .event(&format!("Scaling {} from {from} to {to} shards", if to > from { "out" } else { "in" }))?;
    let before = harness.admin.group(STREAM, GROUP).await?;
    let started = Instant::now();
    harness.admin.scale(STREAM, to, change()).await?;
    begin();
    let passed = |progress: &Progress| {
        let group = &settled(progress, CONSUMERS.len())?.group;
        (group.generation > before.generation).then_some(group.shard_count)
    };
    let now = harness.until("the group to pass the reshard", passed).await?;
    Ok(match (before.shard_count, now) {
        counts if counts == (from, to) => {
            Ok(format!("the group went from {from} to {to} shards in {}", since(started)))
        }
        (before, now) => {
            Err(format!("the group went from {before} to {now} shards, not from {from} to {to}"))
        }
    })
}

async fn kill_leader(harness: &Harness<'_>, begin: impl FnOnce()) -> Result<Effect> {
    let coordinators = &harness.cluster.coordinators;
    let old = coordinators.leader().await?;
    harness.screen.event(&format!("Killing the leader, coordinator {} (kill -9 {})", old.id(), old.pid()))?;
    old.kill();
    begin();
    let (started, handled) = (Instant::now(), harness.progress()?.lines.len());
    let new = coordinators.leader().await?;
    let meanwhile = count(harness.progress()?.lines.len() - handled, "record");
    Ok(match old.exit_status().and_then(|status| status.signal()) {
        Some(SIGKILL) => Ok(format!(
            "coordinator {} took over from {} in {}; {meanwhile} handled meanwhile",
            new.id(),
            old.id(),
            since(started)
        )),
        _ => Err(format!("coordinator {} had ended by itself", old.id())),
    })
}

async fn kill_consumer(harness: &Harness<'_>, begin: impl FnOnce()) -> Result<Effect> {
    // The owner of the shard of the latest record, so that the victim is one that has work.
    let choose = |progress: &Progress| {
        let view = settled(progress, CONSUMERS.len())?;
        let shards = view.group.shard_count.try_into().ok()?;
        let busy = progress
            .handled
            .last()
            .map_or(ShardIndex(0), |row| rsc_protocol::shard_for_key(&row.key, shards));
        let owner = view.shards.iter().find(|shard| shard.shard_index == busy)?.owner.clone()?;
        let held = view.shards.iter().filter(|shard| shard.owner.as_ref() == Some(&owner));
        let held: Vec<_> = held.map(|shard| shard.shard_index).collect();
        Some((owner, held, view.group.metadata_version))
    };
    let (name, held, version) = harness.until("the group to settle", choose).await?;
    let Some(victim) = harness.consumers.iter().find(|consumer| consumer.name() == name.as_str()) else {
        bail!("the group has a stranger, {name:?}");
    };
    harness.screen.event(&format!("Killing the consumer {name} (kill -9 {})", victim.pid()))?;
    victim.kill();
    begin();
    let started = Instant::now();
    let successors = |progress: &Progress| {
        let view =
            settled(progress, CONSUMERS.len() - 1).filter(|view| view.group.metadata_version > version)?;
        let inherited = view.shards.iter().filter(|shard| held.contains(&shard.shard_index));
        let successors = inherited.map(|shard| {
            let successor = shard.owner.as_ref().filter(|owner| **owner != name)?;
            Some(format!("{} to {successor}", shard.shard_index))
        });
        successors.collect::<Option<Vec<_>>>()
    };
    let successors = harness.until("the dead consumer's shards to be taken over", successors).await?;
    Ok(match victim.exit_status().and_then(|status| status.signal()) {
        Some(SIGKILL) => {
            Ok(format!("the shards of {name} moved in {}: {}", since(started), list(successors)))
        }
        _ => Err(format!("consumer {name} had ended by itself")),
    })
}

fn since(start: Instant) -> String {
    format!("{:.1}s", start.elapsed().as_secs_f32())
}
