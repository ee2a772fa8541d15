//! The drills for elastic-drain and key-isolation, on the group of the workload `keys`.
//!
//! Each keeps its trouble up until the checker can decide, so nothing is timed.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use rsc_protocol::{KeyHash, shard_for_key};
use tokio::time::sleep;

use super::attempt::Attempt;
use super::fault::faults;
use super::order::order_by_key;
use super::reshard::{another_count, scale_and_wait};
use crate::check::flow::Flow;
use crate::check::index::Index;
use crate::check::model::{Delivery, GroupId};
use crate::check::{Slices, elastic_drain, key_isolation};
use crate::client::{Trouble, key_name};
use crate::history::{Drill, Kind, Place, RecordId, Role, Time, now};
use crate::limits::{BACKLOG, FAILING_KEYS, FLOW_TICKS, KEYS, MERGE_TICKS, POLL, SLICE_SAMPLE};
use crate::workloads::keys::{GROUP, STREAM};
use crate::world::{LiveHistory, Target, World};

faults! {
    /// puts a backlog of slow records into one slice, until every member has a share; then waits for a merge
    "backlog": Drill, needs [Keys] => |attempt| backlog(attempt);
    /// makes some keys fail or wait through trimming, a handover and a reshard
    "failing-keys": Drill, needs [Keys] => |attempt| failing_keys(attempt);
}

fn hash(key: u32) -> KeyHash {
    KeyHash::of(Some(key_name(key).as_bytes()))
}

fn shard_of(key: u32, count: u32) -> Option<u32> {
    Some(shard_for_key(key_name(key).as_bytes(), count.try_into().ok()?).0)
}

/// Ends the consumers' own trouble, and waits until nothing is left of it.
async fn calm_down(attempt: &Attempt<'_>) -> Result<GroupId> {
    attempt.world.set_trouble(Some(Trouble::Calm))?;
    let group = order_by_key(attempt).await?;
    attempt.world.catch_up(now()).await.map(|()| group)
}

async fn backlog(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, group) = (attempt.world, calm_down(&attempt).await?);
    let seen = world.settle(false).await?.groups.swap_remove(group);
    // A narrow slice has too few points to be shared among all.
    let wide = seen.slices.into_iter().flatten().filter(|(_, keys, _)| keys.share() > 0.1);
    let (shard, range, _) = attempt.one_of(wide.collect())?;
    let is_inside =
        |&key: &u32| shard_of(key, seen.owners.len() as u32) == Some(shard) && range.contains(hash(key));
    let keys = Vec::from_iter((KEYS..u32::MAX).filter(is_inside).take(BACKLOG.0));

    world.set_trouble(Some(Trouble::SlowBacklog))?;
    let began = world.journal.record(Kind::DrillBegan(Box::new(Drill::Backlog { group })));
    let producer =
        world.start_client("backlog-producer", Role::Backlog { stream: STREAM.into(), keys }).await?;
    let is_stored = |LiveHistory { index, .. }: &LiveHistory| {
        index.drills.last().is_some_and(|it| elastic_drain::backlog(index, it).count() == BACKLOG.0)
    };
    let stored = world.within(FLOW_TICKS, "the backlog to be stored", is_stored).await;
    world.terminate(&producer).await.and(stored)?;
    world.journal.record(Kind::ExpectFlow);
    let state = |LiveHistory { index, .. }: &LiveHistory| {
        index.drills.last().map_or(Flow::Pending, |window| elastic_drain::share(index, window))
    };
    let decided = |history: &LiveHistory| !matches!(state(history), Flow::Pending);
    let waited = world.within(2 * FLOW_TICKS, "the backlog to be shared", decided).await;
    world.journal.record(Kind::DrillEnded);
    waited?;

    world.set_trouble(Some(Trouble::Calm))?;
    let proof = format!("{} slow records in keys {range} of shard {shard}", BACKLOG.0);
    if !matches!(state(&*world.history()?), Flow::Flowed) {
        return Ok(proof);
    }
    let slices = |history: &LiveHistory| Slices::granted_since(&history.index, began);
    world.within(MERGE_TICKS, "slices to merge", |history| slices(history).merges > 0).await?;
    Ok(format!("{proof} caused {} splits, and then a merge", slices(&*world.history()?).splits))
}

async fn failing_keys(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, calmed, group) = (attempt.world, now(), calm_down(&attempt).await?);
    let before = attempt.prove(async || Ok(world.admin().stream(STREAM).await?)).await?;
    let count = another_count(&mut attempt, &before)?;
    // Each goes to another shard at the reshard.
    let moving = (0..KEYS).filter(|&key| shard_of(key, before.shard_count) != shard_of(key, count));
    let keys = attempt.rng.choose_multiple(moving.map(hash), FAILING_KEYS);

    let began =
        world.journal.record(Kind::DrillBegan(Box::new(Drill::FailingKeys { group, keys: keys.clone() })));
    world.set_trouble(Some(Trouble::Down(keys.clone())))?;
    let (failing, steps_ended) =
        (Failing { world, group, keys, calmed, is_over: Cell::new(false) }, Cell::new(false));
    let steps = async {
        let proof = async {
            let record = failing.next_failure(began, |_| true).await?;
            failing.wait_for_trim(record).await?;
            let left = failing.restart_owner(record).await?;
            let resharded = scale_and_wait(&attempt, &before, count).await?;
            failing.next_failure(began, |it| it.place.0 != it.grant.shard).await?;
            failing.wait_for_others().await?;
            anyhow::Ok(format!(
                "{record} was held and trimmed; {left} left; {resharded}, and a held key moved"
            ))
        };
        let proof = proof.await;
        steps_ended.set(true);
        proof
    };
    // Once the promise is broken the trouble ends, or the steps might never.
    let watch = async {
        let is_broken = |LiveHistory { index, .. }: &LiveHistory| {
            index.drills.last().is_some_and(|window| key_isolation::is_broken(index, window))
        };
        let watched =
            world.until("the drill to end", |history| steps_ended.get() || is_broken(history)).await;
        world.journal.record(Kind::DrillEnded);
        failing.is_over.set(true);
        watched.and(world.set_trouble(Some(Trouble::Calm)))?;
        anyhow::Ok(is_broken(&*world.history()?))
    };
    let (proof, is_broken) = tokio::join!(steps, watch);
    if is_broken? { Ok(format!("{FAILING_KEYS} keys failed")) } else { proof }
}

/// The steps of the drill for key-isolation.
struct Failing<'w> {
    world: &'w World,
    group: GroupId,
    keys: Vec<KeyHash>,
    /// The group had finished what was stored before this.
    calmed: Time,
    is_over: Cell<bool>,
}

impl Failing<'_> {
    /// Waits until `find` finds something. That takes long enough for the checker to decide first, if the promise is broken.
    async fn wait<T>(&self, what: &str, find: impl Fn(&Index) -> Option<T>) -> Result<T> {
        let ends = |history: &LiveHistory| self.is_over.get() || find(&history.index).is_some();
        self.world.within(2 * FLOW_TICKS, what, ends).await?;
        ensure!(!self.is_over.get(), "the drill is over");
        find(&self.world.history()?.index).context("it is gone again")
    }

    /// A record of the failing keys that has failed since `since`, in a delivery that `fits`.
    async fn next_failure(&self, since: Time, fits: impl Fn(&Delivery) -> bool) -> Result<RecordId> {
        self.wait("a key to fail", |index| {
            let recent = index.sent_within(self.calmed..Time::MAX);
            let records = recent.filter(|(_, it)| it.hash.is_some_and(|hash| self.keys.contains(&hash)));
            records.filter(|(_, it)| it.stored.is_some() && it.first_done(self.group).is_none()).find_map(
                |(&id, record)| {
                    let mut failed = record
                        .deliveries_to(self.group)
                        .filter(|it| it.failed.is_some() && it.began.at > since);
                    failed.any(&fits).then_some(id)
                },
            )
        })
        .await
    }

    async fn wait_for_trim(&self, record: RecordId) -> Result<()> {
        let world = self.world;
        let (stream, stored, ticks) = {
            let index = &world.history()?.index;
            (index.groups[self.group].stream, index.records[&record].stored, index.ticks.len())
        };
        let (_, Place(shard, id)) = stored.context("it was not stored")?;
        let shards = world.admin().group_shards(STREAM, GROUP).await?.shards;
        while !self.is_over.get() {
            let entries = world.entries(stream, &shards, 0).await?;
            // A batch has the id of its last record, in the same millisecond.
            let kept = entries.iter().any(|(place, _)| place.0 == shard && place.1.ms <= id.ms);
            if !kept || world.history()?.index.ticks.len() > ticks + FLOW_TICKS {
                world.journal.record(Kind::Probed { record, kept });
                ensure!(!kept, "{record} was not trimmed");
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Lets the member that has the record leave and come back, and waits until another has failed it. Returns its name.
    async fn restart_owner(&self, record: RecordId) -> Result<String> {
        let world = self.world;
        let last = |index: &Index| Some(index.records[&record].deliveries_to(self.group).last()?.process);
        let owner = self.wait("its owner", last).await?;
        let mut clients = world.clients(|_| true).into_iter();
        let target = clients.find(|it| matches!(it, Target::Client(client) if client.id == owner));
        let Some(target @ Target::Client(client)) = &target else { anyhow::bail!("its owner is gone") };
        world.terminate(target).await?;
        world.start_client(target.name(), client.role.clone()).await?;
        self.wait("another member to try it", |index| last(index).filter(|&next| next != owner)).await?;
        Ok(target.name().into())
    }

    /// Waits until some new records of the other keys have been handled, and all earlier ones.
    async fn wait_for_others(&self) -> Result<()> {
        let since = now();
        self.wait("the other keys", |index| {
            let others = Vec::from_iter(key_isolation::others(index, index.drills.last()?));
            let waiting = others.iter().filter(|(_, it)| it.first_done(self.group).is_none());
            let first_waiting =
                waiting.filter_map(|(_, it)| it.send()).min().map_or(Time::MAX, |sent| sent.at);
            let passed =
                others.iter().filter(|(_, it)| it.sent_after(since) && !it.sent_after(first_waiting));
            (passed.count() >= SLICE_SAMPLE).then_some(())
        })
        .await
    }
}
