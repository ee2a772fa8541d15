//! Redrives and purges dead letters.
//!
//! Several workers take letters at once, so that they wait for Redis together. Letters whose order matters go to the
//! same worker, in the order of the request: those for one shard, or in a group ordered by key, those of one key.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Mutex;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use rsc_core::RedriveRoute;
use rsc_logic::producer::{self, Action, Producer};
use rsc_protocol::http::{ErrorCode, FailedLetter, LetterId, LetterIds, LettersDone, Routing};
use rsc_protocol::limits::{HELD_BYTES, HELD_KEYS, RECORD_BYTES, SHOWN_KEY_BYTES};
use rsc_protocol::shard::{Append, Appended, GroupRef, Letter, Redrive, Redriven, Refusal};
use rsc_protocol::{EntryId, GroupName, GroupOrder, Record, ShardIndex, StreamName, shard_for_key};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::context::LeaderContext;
use super::redis::{call, unrepaired};
use crate::error::{Error, Result};
use crate::limits::{self, LETTER_WORKERS};
use crate::sync::lock;

type GroupRefs = BTreeMap<ShardIndex, GroupRef>;
/// A letter, after its place in the request.
type Task = (usize, LetterId);

/// Removes letters, and with `redrive` first sends each to its group again. It goes on past one that fails.
pub(crate) async fn remove(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    body: &LetterIds,
    redrive: bool,
) -> Result<LettersDone> {
    let LetterIds { ids, list_failures } = body;
    let refs = cx.group_refs(names).await?;
    let assigned = match redrive {
        true => assign(cx, names, &refs, ids).await?,
        false => HashMap::from_iter(ids.iter().copied().zip((0..LETTER_WORKERS).cycle())),
    };
    let (failures, last_start) = (Mutex::default(), cx.last_start());
    let mut workers = Vec::from_iter((0..LETTER_WORKERS).map(|_| Worker::new(cx, names, &failures)));
    let (tasks, mut outcomes) = (Vec::from_iter(ids.iter().copied().enumerate()), BTreeMap::new());
    // A letter that is not assigned goes alone, after all before it and before all after it.
    for run in tasks.chunk_by(|a, b| assigned.contains_key(&a.1) && assigned.contains_key(&b.1)) {
        let mut shares = vec![Vec::new(); LETTER_WORKERS];
        for &task in run {
            shares[assigned.get(&task.1).copied().unwrap_or(0)].push(task);
        }
        let mut work = Vec::new();
        for (worker, share) in workers.iter_mut().zip(shares).filter(|(_, share)| !share.is_empty()) {
            work.push(worker.remove_all(share, &refs, redrive, last_start));
        }
        outcomes.extend(join_all(work).await.into_iter().flatten());
    }

    let (mut result, mut first_failure) = (LettersDone::default(), None);
    for task @ (_, id) in tasks {
        match outcomes.remove(&task) {
            None => result.remaining.push(id),
            Some(Ok(true)) => result.done += 1,
            Some(Ok(false)) => result.missing += 1,
            Some(Err(error)) if error.code == ErrorCode::QuorumUnavailable => return Err(error),
            Some(Err(error)) => {
                result.failed.push(FailedLetter { id, cause: error.to_string() });
                first_failure.get_or_insert((id, error));
            }
        }
    }
    if let Some((id, error)) = first_failure.filter(|_| !list_failures) {
        if result.done + result.missing == 0 {
            return Err(Error::new(error.code, format!("dead letter {id} stays where it is: {error}")));
        }
        result.remaining.extend(result.failed.iter().map(|failed| failed.id));
    }
    Ok(result)
}

/// Chooses the worker that redrives each letter. It leaves out a letter whose whole key was not found in time, and one
/// so large that all workers together could hold more than the largest record.
async fn assign(
    cx: &LeaderContext,
    (stream, group): (&StreamName, &GroupName),
    refs: &GroupRefs,
    ids: &[LetterId],
) -> Result<HashMap<LetterId, usize>> {
    let group = cx.read_stale(|state| state.group(stream, group))?;
    let ordered_parts =
        if group.order == GroupOrder::Key { LETTER_WORKERS as u32 } else { group.shard_count };
    let Some(parts) = NonZeroU32::new(ordered_parts).filter(|_| ids.len() > 1) else {
        return Ok(HashMap::new());
    };
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for id in ids {
        wanted.entry(id.shard).or_default().push(id.entry);
    }
    let give_up = cx.last_start().min(Instant::now() + limits::LETTER_LOOKUP_TIMEOUT);
    let mut lookups = Vec::new();
    for (shard, entries) in wanted {
        if let Some(of) = refs.get(&shard) {
            lookups.push(look_up(&cx.coordinator.shards, shard, of, entries, give_up));
        }
    }
    let found = futures_util::stream::iter(lookups).buffer_unordered(limits::INSPECTIONS_AT_ONCE);
    let assigned = found.concat().await.into_iter().filter_map(|(shard, letter)| {
        let part = match &letter.key {
            _ if letter.size > (RECORD_BYTES / LETTER_WORKERS) as u64 => return None,
            Some(key) if key.len() >= SHOWN_KEY_BYTES => return None,
            Some(key) => shard_for_key(key, parts).0,
            None => shard.0 % parts,
        };
        Some((LetterId { shard, entry: letter.id }, part as usize % LETTER_WORKERS))
    });
    Ok(assigned.collect())
}

/// As many of a shard's letters as `entries` has, from the first of those. It stops early at any trouble.
async fn look_up(
    redis: &Shards,
    shard: ShardIndex,
    of: &GroupRef,
    entries: Vec<EntryId>,
    give_up: Instant,
) -> Vec<(ShardIndex, Letter)> {
    let mut after = entries.iter().min().and_then(|first| first.checked_previous());
    let mut found = Vec::new();
    while let Some(at) = after.filter(|_| found.len() < entries.len() && Instant::now() < give_up) {
        let page = timeout_at(give_up, Box::pin(redis.letters(of, at, entries.len() - found.len())));
        let Ok(Ok((page, more))) = page.await else { break };
        after = page.last().filter(|_| more).map(|letter| letter.id);
        found.extend(page.into_iter().map(|letter| (shard, letter)));
    }
    found
}

/// What has failed in one request. A shard that has failed is not asked again, so it costs one wait, and no letter
/// overtakes an earlier one of its key.
#[derive(Default)]
struct Failures {
    /// Shards whose letters could not be read or removed.
    unreadable: BTreeMap<ShardIndex, Error>,
    /// Shards that did not take a record.
    unwritable: BTreeMap<ShardIndex, Error>,
    /// Why no letter can be sent now.
    blocked: Option<Error>,
}

impl Failures {
    fn of_letters_in(&self, shard: ShardIndex) -> Option<Error> {
        self.blocked.as_ref().or(self.unreadable.get(&shard)).cloned()
    }
}

/// Takes one letter at a time, for the length of one request.
struct Worker<'a> {
    cx: &'a LeaderContext,
    stream: &'a StreamName,
    group: &'a GroupName,
    failures: &'a Mutex<Failures>,
    /// Dropped with a letter that fails, which it would otherwise go on retrying.
    producer: Option<Producer<()>>,
    started: Instant,
}

impl<'a> Worker<'a> {
    fn new(
        cx: &'a LeaderContext,
        (stream, group): (&'a StreamName, &'a GroupName),
        failures: &'a Mutex<Failures>,
    ) -> Self {
        Self { cx, stream, group, failures, producer: None, started: Instant::now() }
    }

    /// The outcomes of the tasks that there was time for, which the first of a request always is.
    async fn remove_all(
        &mut self,
        tasks: Vec<Task>,
        refs: &GroupRefs,
        redrive: bool,
        last_start: Instant,
    ) -> Vec<(Task, Result<bool>)> {
        let mut outcomes = Vec::new();
        for task @ (at, id) in tasks {
            let failure = lock(self.failures).of_letters_in(id.shard);
            let outcome = match (refs.get(&id.shard), failure) {
                (None, _) => Ok(false),
                (_, Some(error)) => Err(error),
                _ if at > 0 && Instant::now() >= last_start => continue,
                (Some(of), None) => Box::pin(self.remove(id, of, redrive)).await,
            };
            if let Err(error @ Error { code: ErrorCode::QuorumUnavailable, .. }) = &outcome {
                lock(self.failures).blocked = Some(error.clone());
            }
            outcomes.push((task, outcome));
        }
        outcomes
    }

    /// A stale routing is safe, as the shard refuses it.
    fn routing(&self) -> Result<Routing> {
        self.cx.read_stale(|state| state.routing(self.stream, Some(self.group)))
    }

    /// Returns whether the letter was there.
    async fn remove(&mut self, id: LetterId, of: &GroupRef, redrive: bool) -> Result<bool> {
        let redis = &self.cx.coordinator.shards;
        if redrive {
            let opened = call(self.cx, redis.open_letter(of, id.entry)).await;
            if let Some(Letter { record: Some(record), .. }) = self.note_unreadable(id.shard, opened)? {
                self.send(id, of, record).await?;
            }
        }
        let removed = call(self.cx, redis.remove_letter(of, id.entry)).await;
        self.note_unreadable(id.shard, removed)
    }

    fn note_unreadable<T>(&self, shard: ShardIndex, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| drop(lock(self.failures).unreadable.insert(shard, error.clone())))
    }

    async fn send(&mut self, id: LetterId, of: &GroupRef, record: Record) -> Result<()> {
        record.validate().map_err(Error::invalid)?;
        let last_start = self.cx.last_start();
        loop {
            // A stale route is safe, as the shard refuses it.
            match self
                .cx
                .read_stale(|state| state.redrive_route(self.stream, self.group, id.shard, &record))?
            {
                RedriveRoute::Append => return self.produce(id, of, record).await,
                RedriveRoute::Hold(redrive) if self.hold(&redrive).await? => return Ok(()),
                RedriveRoute::Hold(_) | RedriveRoute::Wait if Instant::now() >= last_start => {
                    let error = Error::redis("the group is in the middle of a reshard or a seek; try again");
                    return Err(lock(self.failures).blocked.insert(error).clone());
                }
                RedriveRoute::Hold(_) | RedriveRoute::Wait => sleep(limits::MOVE_CHECK_EVERY).await,
            }
        }
    }

    /// Adds the record to its key's queue. Returns false if the key may belong to another shard by now.
    async fn hold(&self, redrive: &Redrive) -> Result<bool> {
        let shard = redrive.shard;
        if let Some(error) = lock(self.failures).unwritable.get(&shard) {
            return Err(error.clone());
        }
        let error = match call(self.cx, self.cx.coordinator.shards.redrive(redrive)).await {
            Ok(Ok(Redriven::Stored(_))) => return Ok(true),
            Ok(Ok(Redriven::Stale)) => return Ok(false),
            Ok(Ok(Redriven::Full)) => Error::invalid(format!(
                "the group's held keys in shard {shard} are at their limit of {HELD_KEYS} or {} MiB; try again once \
                 its members have handled some",
                HELD_BYTES >> 20
            )),
            Ok(Err(_)) => unrepaired(shard),
            Err(error) => error,
        };
        Err(lock(self.failures).unwritable.entry(shard).or_insert(error).clone())
    }

    /// Appends the record to the stream, marked for this group.
    async fn produce(&mut self, id: LetterId, of: &GroupRef, record: Record) -> Result<()> {
        let routing = self.routing()?;
        let new = || Producer::new(producer::Config::default(), &routing, fastrand::u64(..));
        let mut producer = self.producer.take().unwrap_or_else(new);
        producer.on_routing(&routing);
        producer.enqueue_from(
            self.started.elapsed(),
            record.with_redrive_target(of.incarnation),
            (),
            id.shard,
        );
        loop {
            match producer.poll(self.started.elapsed()) {
                Some(Action::Append(request, append)) => {
                    let answer = self.append(request.shard(), &append).await?;
                    producer.on_answer(self.started.elapsed(), request, Ok(answer));
                }
                Some(Action::FetchRouting) => producer.on_routing(&self.routing()?),
                Some(Action::Done((), sent)) => {
                    self.producer = Some(producer);
                    return sent.map(drop).map_err(|error| match error.cause() {
                        cause @ producer::Cause::NoShards(_) => Error::invalid(cause),
                        cause => Error::redis(cause),
                    });
                }
                // Its checks for lost writes are for producers that outlive a request.
                Some(_) => {}
                None => {
                    let retry = sleep_until(self.started + producer.next_timer().unwrap_or_default());
                    call(self.cx, retry.map(Ok)).await?;
                }
            }
        }
    }

    /// Fails the shard at once on any answer but a reshard's, where a producer would retry for minutes.
    async fn append(&self, shard: ShardIndex, append: &Append) -> Result<Appended> {
        if let Some(error) = lock(self.failures).unwritable.get(&shard) {
            return Err(error.clone());
        }
        let error = match call(self.cx, self.cx.coordinator.shards.append(append)).await {
            Ok(Appended::Refused(Refusal::Full)) => {
                Error::invalid(format!("shard {shard} holds maxLen unread records"))
            }
            Ok(Appended::Refused(Refusal::OutOfMemory)) => Error::redis("Redis has reached maxmemory"),
            Ok(answer @ (Appended::Stored { .. } | Appended::Refused(_))) => return Ok(answer),
            Ok(_) => Error::redis(format!("shard {shard} waits to be repaired")),
            Err(error) => error,
        };
        Err(lock(self.failures).unwritable.entry(shard).or_insert(error).clone())
    }
}
