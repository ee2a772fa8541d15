//! A group's dead letters.
//!
//! They live in Redis alone, so nothing here writes to the Raft log.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use jiff::Timestamp;
use rsc_logic::producer::{self, Action, Producer};
use rsc_protocol::http::{
    Base64, DeadLetter, DeadLetters, ErrorCode, FailedLetter, LetterField, LetterId, LetterIds, LettersDone,
    OpenedLetter, Routing, SkipRecord, Skipped,
};
use rsc_protocol::limits::{DEAD_LETTER_BYTES, DEAD_LETTERS};
use rsc_protocol::shard::{Append, Appended, DeadLetterOutcome, GroupRef, Letter, Refusal};
use rsc_protocol::{EntryId, GroupName, Record, ShardIndex, StreamName, key_preview};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::context::LeaderContext;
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
    match in_time(cx, cx.coordinator.shards.skip(&skip)).await? {
        Ok(DeadLetterOutcome::Stored(entry)) => Ok(Skipped { letter: Some(LetterId { shard, entry }) }),
        Ok(DeadLetterOutcome::Settled) => Ok(Skipped { letter: None }),
        Ok(DeadLetterOutcome::Missing) => {
            Err(Error::new(ErrorCode::NotFound, format!("shard {shard} has no record {record}")))
        }
        Ok(DeadLetterOutcome::Full) => Err(Error::invalid(format!(
            "the group's dead letters from shard {shard} are at their limit of {DEAD_LETTERS} or {} MiB; redrive or \
             purge some with `rscctl dlq`",
            DEAD_LETTER_BYTES >> 20
        ))),
        Err(_) => Err(Error::redis(format!("shard {shard} waits for its guard to be repaired; try again"))),
    }
}

/// Up to `limit` letters after `after`. The page ends early if time runs short.
pub(crate) async fn list(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    after: Option<LetterId>,
    limit: usize,
) -> Result<DeadLetters> {
    let start = after.unwrap_or(LetterId { shard: ShardIndex(0), entry: EntryId::ZERO });
    let (refs, last_start) = (group_refs(cx, names).await?, last_start(cx));
    let mut letters = Vec::new();
    for (&shard, of) in refs.range(start.shard..) {
        let mut at = start.max(LetterId { shard, entry: EntryId::ZERO });
        loop {
            if letters.len() == limit || at > start && Instant::now() >= last_start {
                return Ok(DeadLetters { letters, next: Some(at) });
            }
            let (page, more) =
                in_time(cx, cx.coordinator.shards.letters(of, at.entry, limit - letters.len())).await?;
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
    let of = group_refs(cx, names).await?.remove(&id.shard).ok_or_else(unknown)?;
    let mut letter =
        in_time(cx, cx.coordinator.shards.open_letter(&of, id.entry)).await?.ok_or_else(unknown)?;
    let Record { key, fields } = letter.record.take().unwrap_or_default();
    let fields =
        fields.into_iter().map(|(name, value)| LetterField { name: Base64(name), value: Base64(value) });
    Ok(OpenedLetter { letter: summary(id.shard, letter), key: key.map(Base64), fields: fields.collect() })
}

/// Removes letters, and with `redrive` first appends each to the stream again. It goes on past one that fails.
pub(crate) async fn remove(
    cx: &LeaderContext,
    names: (&StreamName, &GroupName),
    body: &LetterIds,
    redrive: bool,
) -> Result<LettersDone> {
    let LetterIds { ids, list_failures } = body;
    let (refs, last_start) = (group_refs(cx, names).await?, last_start(cx));
    let mut worker = Worker::new(cx, names);
    let (mut result, mut first_failure) = (LettersDone::default(), None);
    for (at, &id) in ids.iter().enumerate() {
        let outcome = match (refs.get(&id.shard), worker.unreadable.get(&id.shard)) {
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
}

impl<'a> Worker<'a> {
    fn new(cx: &'a LeaderContext, (stream, group): (&'a StreamName, &'a GroupName)) -> Self {
        let (producer, unreadable, unwritable) = Default::default();
        Self { cx, stream, group, producer, started: Instant::now(), unreadable, unwritable }
    }

    /// A stale routing is safe, as the shard refuses it.
    fn routing(&self) -> Result<Routing> {
        self.cx.read_stale(|state| state.routing(self.stream, Some(self.group)))
    }

    /// Returns whether the letter was there.
    async fn remove(&mut self, id: LetterId, of: &GroupRef, redrive: bool) -> Result<bool> {
        let redis = &self.cx.coordinator.shards;
        if redrive {
            let opened = in_time(self.cx, redis.open_letter(of, id.entry)).await;
            if let Some(Letter { record: Some(record), .. }) = self.note_unreadable(id.shard, opened)? {
                self.send(id, of, record).await?;
            }
        }
        let removed = in_time(self.cx, redis.remove_letter(of, id.entry)).await;
        self.note_unreadable(id.shard, removed)
    }

    fn note_unreadable<T>(&mut self, shard: ShardIndex, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| drop(self.unreadable.insert(shard, error.clone())))
    }

    async fn send(&mut self, id: LetterId, of: &GroupRef, record: Record) -> Result<()> {
        record.validate().map_err(Error::invalid)?;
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
                Some(Action::Append(call, append)) => {
                    let answer = self.append(call.shard(), &append).await?;
                    producer.on_answer(self.started.elapsed(), call, Ok(answer));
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
                    in_time(self.cx, retry.map(Ok)).await?;
                }
            }
        }
    }

    /// Fails the shard at once on any answer but a reshard's, where a producer would retry for minutes.
    async fn append(&mut self, shard: ShardIndex, append: &Append) -> Result<Appended> {
        if let Some(error) = self.unwritable.get(&shard) {
            return Err(error.clone());
        }
        let error = match in_time(self.cx, self.cx.coordinator.shards.append(append)).await {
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

async fn group_refs(
    cx: &LeaderContext,
    (stream, group): (&StreamName, &GroupName),
) -> Result<BTreeMap<ShardIndex, GroupRef>> {
    Ok(cx.read_linearizable(|state| state.group_refs(stream, group)).await?.into_iter().collect())
}

/// When to start nothing more, so that what was started ends in time.
fn last_start(cx: &LeaderContext) -> Instant {
    let now = Instant::now();
    now + (cx.deadline - now) / 3
}

/// A call to Redis is a large future. It goes on the heap at once, or every caller's frame would have copies of it.
fn in_time<T>(
    cx: &LeaderContext,
    work: impl Future<Output = Result<T, rsc_redis::Error>>,
) -> impl Future<Output = Result<T>> {
    let late = |_| Error::redis("Redis did not answer in time; no dead letter is lost, so try again");
    let work = timeout_at(cx.deadline - limits::MARGIN, Box::pin(work));
    async move { work.await.map_err(late)?.map_err(Error::redis) }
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
