//! The demo's four acts. Each sends a quarter of the records and causes one fault in their midst.
//!
//! A fault begins only once some of its act's records are handled, and the act's second half is not sent before
//! that. So records flow on both sides of every fault, however slow the machine is.

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rsc::ShardIndex;
use rsc::api::{GroupShards, GroupState};
use tokio::time::sleep;

use super::check::Fault;
use super::records::Row;
use super::stage::{CONSUMERS, FIRST_SHARDS, GROUP, STREAM, Seen, Stage};
use crate::connection::change;
use crate::limits::{DEMO_ACT, DEMO_GAP, DEMO_POLL};
use crate::terminal::{count, list};

const MOST_SHARDS: u32 = 8;
const LAST_SHARDS: u32 = 5;
const SIGKILL: i32 = 9;

#[derive(Clone, Copy)]
enum Act {
    Scale { from: u32, to: u32 },
    KillLeader,
    KillConsumer,
}

const ACTS: [(&str, Act); 4] = [
    ("scale-out", Act::Scale { from: FIRST_SHARDS, to: MOST_SHARDS }),
    ("scale-in", Act::Scale { from: MOST_SHARDS, to: LAST_SHARDS }),
    ("kill-leader", Act::KillLeader),
    ("kill-consumer", Act::KillConsumer),
];

/// What a fault did, or why it seems not to have happened.
type Effect = Result<String, String>;

/// The group, if it has this many members and every shard is with its owner.
fn settled(seen: &Seen, members: usize) -> Option<&GroupShards> {
    seen.group.as_ref().filter(|GroupShards { group, .. }| {
        group.state == GroupState::Stable
            && group.active_migration.is_none()
            && group.current_assignment_summary.len() == members
            && group.current_assignment_summary.values().sum::<u32>() == group.shard_count
    })
}

pub(super) async fn play(stage: &Stage<'_>) -> Result<Vec<Fault>> {
    stage.until("the consumers to join", |seen| settled(seen, CONSUMERS.len()).map(drop)).await?;
    stage.screen.tell("Sending the records")?;
    let mut faults = Vec::new();
    for (index, (name, act)) in ACTS.into_iter().enumerate() {
        let share = |act: usize| stage.rows.len() * act / ACTS.len();
        let rows = &stage.rows[share(index)..share(index + 1)];
        let (sent, begun) = (Cell::new(0), Cell::new(None));
        let fault = async {
            let lead = &rows[..(rows.len() / 3).max(1).min(rows.len() / 2)];
            let handled = |seen: &Seen| rows.iter().filter(|row| seen.lines.contains(&row.line)).count();
            let cue = |seen: &Seen| {
                lead.last().is_none_or(|row| seen.lines.contains(&row.line)).then(|| handled(seen))
            };
            let handled_before = stage.until("records to be handled", cue).await?;
            let begin = || begun.set(Some(sent.get()));
            let effect = match act {
                Act::Scale { from, to } => scale(stage, from, to, begin).await?,
                Act::KillLeader => kill_leader(stage, begin).await?,
                Act::KillConsumer => kill_consumer(stage, begin).await?,
            };
            stage.screen.tell(&format!("=> {}", effect.as_ref().unwrap_or_else(|doubt| doubt)))?;
            anyhow::Ok((effect, handled_before))
        };
        let ((), (effect, handled_before)) = tokio::try_join!(send(stage, rows, &sent, &begun), fault)?;
        let sent_after = begun.get().map_or(0, |before| rows.len() - before);
        faults.push(Fault { name, effect, records: rows.len(), handled_before, sent_after });
    }
    stage.until_drained().await?;
    Ok(faults)
}

/// Sends `rows` at an even pace, and returns once all are stored.
async fn send(
    stage: &Stage<'_>,
    rows: &[Row],
    sent: &Cell<usize>,
    begun: &Cell<Option<usize>>,
) -> Result<()> {
    let gap = DEMO_ACT.div_f64(rows.len().max(1) as f64).min(DEMO_GAP);
    let tick = DEMO_POLL.max(gap);
    // A fixed share per tick, so that a stall is not followed by a burst that ends the act early.
    let per_tick = tick.div_duration_f64(gap).ceil() as usize;
    while sent.get() < rows.len() {
        let allowed = if begun.get().is_some() { rows.len() } else { rows.len() / 2 };
        let batch = &rows[sent.get()..allowed.min(sent.get() + per_tick)];
        sent.set(sent.get() + batch.len());
        let store = async {
            let mut pending = Vec::new();
            for row in batch {
                pending.push((row.line, stage.producer.enqueue(row.to_record()).await?));
            }
            for (line, outcome) in pending {
                outcome.await.with_context(|| format!("cannot send line {line}"))?;
                stage.stored.set(stage.stored.get() + 1);
            }
            anyhow::Ok(())
        };
        tokio::join!(store, sleep(tick)).0?;
    }
    Ok(())
}

async fn scale(stage: &Stage<'_>, from: u32, to: u32, begin: impl FnOnce()) -> Result<Effect> {
    stage
        .screen
        .tell(&format!("Scaling {} from {from} to {to} shards", if to > from { "out" } else { "in" }))?;
    let before = stage.admin.group(STREAM, GROUP).await?;
    let started = Instant::now();
    stage.admin.scale(STREAM, to, change()).await?;
    begin();
    let passed = |seen: &Seen| {
        let group = &settled(seen, CONSUMERS.len())?.group;
        (group.generation > before.generation).then_some(group.shard_count)
    };
    let now = stage.until("the group to pass the reshard", passed).await?;
    Ok(match (before.shard_count, now) {
        counts if counts == (from, to) => {
            Ok(format!("the group went from {from} to {to} shards in {}", since(started)))
        }
        (before, now) => {
            Err(format!("the group went from {before} to {now} shards, not from {from} to {to}"))
        }
    })
}

async fn kill_leader(stage: &Stage<'_>, begin: impl FnOnce()) -> Result<Effect> {
    let coordinators = &stage.cluster.coordinators;
    let old = coordinators.leader().await?;
    stage.screen.tell(&format!("Killing the leader, coordinator {} (kill -9 {})", old.id(), old.pid()))?;
    old.kill();
    begin();
    let (started, handled) = (Instant::now(), stage.look()?.lines.len());
    let new = coordinators.leader().await?;
    let meanwhile = count(stage.look()?.lines.len() - handled, "record");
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

async fn kill_consumer(stage: &Stage<'_>, begin: impl FnOnce()) -> Result<Effect> {
    // The owner of the shard of the latest record, so that the victim is one that has work.
    let choose = |seen: &Seen| {
        let view = settled(seen, CONSUMERS.len())?;
        let shards = view.group.shard_count.try_into().ok()?;
        let busy =
            seen.handled.last().map_or(ShardIndex(0), |row| rsc_protocol::shard_for_key(&row.key, shards));
        let owner = view.shards.iter().find(|shard| shard.shard_index == busy)?.owner.clone()?;
        let held = view.shards.iter().filter(|shard| shard.owner.as_ref() == Some(&owner));
        let held: Vec<_> = held.map(|shard| shard.shard_index).collect();
        Some((owner, held, view.group.metadata_version))
    };
    let (name, held, version) = stage.until("the group to settle", choose).await?;
    let Some(victim) = stage.consumers.iter().find(|consumer| consumer.name() == name.as_str()) else {
        bail!("the group has a stranger, {name:?}");
    };
    stage.screen.tell(&format!("Killing the consumer {name} (kill -9 {})", victim.pid()))?;
    victim.kill();
    begin();
    let started = Instant::now();
    let heirs = |seen: &Seen| {
        let view = settled(seen, CONSUMERS.len() - 1).filter(|view| view.group.metadata_version > version)?;
        let inherited = view.shards.iter().filter(|shard| held.contains(&shard.shard_index));
        let heirs = inherited.map(|shard| {
            let heir = shard.owner.as_ref().filter(|owner| **owner != name)?;
            Some(format!("{} to {heir}", shard.shard_index))
        });
        heirs.collect::<Option<Vec<_>>>()
    };
    let heirs = stage.until("the dead consumer's shards to be taken over", heirs).await?;
    Ok(match victim.exit_status().and_then(|status| status.signal()) {
        Some(SIGKILL) => Ok(format!("the shards of {name} moved in {}: {}", since(started), list(heirs))),
        _ => Err(format!("consumer {name} had ended by itself")),
    })
}

fn since(start: Instant) -> String {
    format!("{:.1}s", start.elapsed().as_secs_f32())
}
