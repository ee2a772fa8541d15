//! A group's dead letters.
//!
//! They live in Redis alone, so nothing here writes to the Raft log.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use jiff::Timestamp;
use rsc_core::RedriveRoute;
use rsc_logic::producer::{self, Action, Producer};
use rsc_protocol::http::{
    Base64, DeadLetter, DeadLetters, ErrorCode, FailedLetter, HeldKeyRequest, LetterField, LetterId,
    LetterIds, LettersDone, OpenedLetter, Routing, SkipRecord, Skipped,
};
use rsc_protocol::limits::{HELD_BYTES, HELD_KEYS};
use rsc_protocol::shard::{
    Append, Appended, DeadLetterOutcome, GroupRef, Letter, RecordId, Redrive, Redriven, Refusal,
};
use rsc_protocol::{EntryId, GroupName, Record, ShardIndex, StreamName, key_preview};
use tokio::time::{Instant, sleep, sleep_until};

use super::context::LeaderContext;
use super::held_keys::{Intervention, find_record, letters_are_full, settled_refs};
use super::redis::{call, unrepaired};
use crate::error::{Error, Result};
use crate::limits;

/// Makes a record a dead letter, so that the group goes on.
pub(crate) async fn skip(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    body: &SkipRecord,
) -> Result<Skipped> {
    let (shard, record) = (body.shard_index, body.record_id);
    let skip = cx.read_with_leader(|state, leader, _| leader.skip(state, names, body)).await?;
    let outcome = call(cx, cx.coordinator.shards.skip(&skip)).await?.map_err(|_| unrepaired(shard))?;
    match outcome {
        DeadLetterOutcome::Stored(entry) => Ok(Skipped { letter: Some(LetterId { shard, entry }) }),
        DeadLetterOutcome::Full => Err(letters_are_full(shard)),
        DeadLetterOutcome::Settled | DeadLetterOutcome::Missing => match skip_held(cx, names, body).await? {
            None if outcome == DeadLetterOutcome::Missing => {
                Err(Error::new(ErrorCode::NotFound, format!("shard {shard} has no record {record}")))
            }
            letter => Ok(Skipped { letter }),
        },
    }
}

/// Gives the record up if it is the first of a held key. None if it is not held.
async fn skip_held(
    cx: &LeaderContext,
    names @ (stream, group): (&StreamName, &GroupName),
    body: &SkipRecord,
) -> Result<Option<LetterId>> {
    let (wanted, mut refs) =
        (RecordId { shard: body.shard_index, id: body.record_id }, settled_refs(cx, names).await?);
    if !cx.read_stale(|state| state.group(stream, group))?.may_have_slices {
        // Nothing was moved.
        refs.retain(|shard, _| *shard == wanted.shard);
    }
    let mut found = find_record(cx, &refs, |record| record == wanted).await?;
    if found.is_none() {
        // Status names a moved record by the shard that holds it now.
        refs.retain(|shard, _| *shard == wanted.shard);
        found = find_record(cx, &refs, |record| record.id == wanted.id).await?;
    }
    let Some((shard, (key, _))) = found else { return Ok(None) };
    let request = HeldKeyRequest {
        key_hash: Some(key),
        shard_index: Some(shard),
        record_id: Some(wanted.id),
        reason: body.reason.clone(),
        ..HeldKeyRequest::default()
    };
    let done = Intervention::skip(&request)?.run(cx, names).await?;
    done.letter.map(Some).ok_or_else(|| {
        Error::invalid(format!(
            "record {} belongs to a held key and is not its first; give up the first, or all, with `rscctl group skip \
             {stream} {group} --key-hash {key}`",
            wanted.id
        ))
    })
}

/// Up to `limit` letters after `after`. The page ends early if time runs short.
pub(crate) async fn list(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    after: Option<LetterId>,
    limit: usize,
) -> Result<DeadLetters> {
    let start = after.unwrap_or(LetterId { shard: ShardIndex(0), entry: EntryId::ZERO });
    let (refs, last_start) = (cx.group_refs(names).await?, cx.last_start());
    let mut letters = Vec::new();
    for (&shard, of) in refs.range(start.shard..) {
        let mut at = start.max(LetterId { shard, entry: EntryId::ZERO });
        loop {
            if letters.len() == limit || at > start && Instant::now() >= last_start {
                return Ok(DeadLetters { letters, next: Some(at) });
            }
            let (page, more) =
                call(cx, cx.coordinator.shards.letters(of, at.entry, limit - letters.len())).await?;
            at.entry = page.last().map_or(at.entry, |letter| letter.id);
            letters.extend(page.into_iter().map(|letter| summary(shard, letter)));
            if !more {
                break;
            }
        }
    }
    Ok(DeadLetters { letters, next: None })
}

pub(crate) async fn open(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    id: LetterId,
) -> Result<OpenedLetter> {
    let unknown = || Error::new(ErrorCode::NotFound, format!("the group has no dead letter {id}"));
    let of = cx.group_refs(names).await?.remove(&id.shard).ok_or_else(unknown)?;
    let mut letter = call(cx, cx.coordinator.shards.open_letter(&of, id.entry)).await?.ok_or_else(unknown)?;
    let Record { key, fields } = letter.record.take().unwrap_or_default();
    let fields =
        fields.into_iter().map(|(name, value)| LetterField { name: Base64(name), value: Base64(value) });
    Ok(OpenedLetter { letter: summary(id.shard, letter), key: key.map(Base64), fields: fields.collect() })
}

/// Removes letters, and with `redrive` first sends each to its group again. It goes on past one that fails.
pub(crate) async fn remove(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    body: &LetterIds,
    redrive: bool,
) -> Result<LettersDone> {
    let LetterIds { ids, list_failures } = body;
    let (refs, last_start) = (cx.group_refs(names).await?, cx.last_start());
    let mut worker = Worker::new(cx, names);
    let (mut result, mut first_failure) = (LettersDone::default(), None);
    for (at, &id) in ids.iter().enumerate() {
        let outcome =
            match (refs.get(&id.shard), worker.blocked.as_ref().or(worker.unreadable.get(&id.shard))) {
                (None, _) => Ok(false),
                (_, Some(error)) => Err(error.clone()),
                _ if at > 0 && Instant::now() >= last_start => {
                    result.remaining.push(id);
                    continue;
                }
                (Some(of), None) => worker.remove(id, of, redrive).await,
            };
        match outcome {
            Ok(true) => result.done += 1,
            Ok(false) => result.missing += 1,
            Err(error) if error.code == ErrorCode::QuorumUnavailable => return Err(error),
            Err(error) => {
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

/// Takes one letter at a time, for the length of one request. A shard that has failed is not asked again, so it
/// costs one wait, and no letter overtakes an earlier one of its key.
struct Worker<'a> {
    cx: &'a LeaderContext,
    stream: &'a StreamName,
    group: &'a GroupName,
    /// Dropped with a letter that fails, which it would otherwise go on retrying.
    producer: Option<Producer<()>>,
    started: Instant,
    /// Shards whose letters could not be read or removed.
    unreadable: BTreeMap<ShardIndex, Error>,
    /// Shards that did not take a record.
    unwritable: BTreeMap<ShardIndex, Error>,
    /// Why no letter can be sent now.
    blocked: Option<Error>,
}

impl<'a> Worker<'a> {
    fn new(cx: &'a LeaderContext, (stream, group): (&'a StreamName, &'a GroupName)) -> Self {
        let (producer, unreadable, unwritable, blocked) = Default::default();
        Self { cx, stream, group, producer, started: Instant::now(), unreadable, unwritable, blocked }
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

    fn note_unreadable<T>(&mut self, shard: ShardIndex, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| drop(self.unreadable.insert(shard, error.clone())))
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
                    return Err(self.blocked.insert(error).clone());
                }
                RedriveRoute::Hold(_) | RedriveRoute::Wait => sleep(limits::MOVE_CHECK_EVERY).await,
            }
        }
    }

    /// Adds the record to its key's queue. Returns false if the key may belong to another shard by now.
    async fn hold(&mut self, redrive: &Redrive) -> Result<bool> {
        let shard = redrive.shard;
        if let Some(error) = self.unwritable.get(&shard) {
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
        Err(self.unwritable.entry(shard).or_insert(error).clone())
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
    async fn append(&mut self, shard: ShardIndex, append: &Append) -> Result<Appended> {
        if let Some(error) = self.unwritable.get(&shard) {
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
        Err(self.unwritable.entry(shard).or_insert(error).clone())
    }
}

fn summary(shard: ShardIndex, letter: Letter) -> DeadLetter {
    DeadLetter {
        id: LetterId { shard, entry: letter.id },
        record_id: letter.origin,
        stored_at: Timestamp::from_millisecond(letter.id.ms.cast_signed()).unwrap_or_default(),
        cause: letter.reason.cause,
        attempts: letter.reason.attempts,
        error: letter.reason.error,
        key: letter.key.as_deref().map(key_preview),
        size: letter.size,
    }
}
