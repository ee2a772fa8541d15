//! A group's dead letters.
//!
//! They live in Redis alone, so these routes write nothing to the log. Each may be repeated.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use jiff::Timestamp;
use rsc_protocol::http::{
    Base64, DeadLetter, DeadLetters, ErrorBody, ErrorCode, FailedLetter, LetterField, LetterId, LetterIds,
    LettersDone, OpenedLetter, SkipRecord, Skipped,
};
use rsc_protocol::limits::{DEAD_LETTER_BYTES, DEAD_LETTERS, LETTERS_AT_ONCE};
use rsc_protocol::shard::{Append, Appended, Buried, GroupRef, Letter, Refusal, ShardRef};
use rsc_protocol::{
    EntryId, GroupName, ProducerId, Record, ShardIndex, StreamName, shard_for_key, shown_key,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use crate::bounds;
use crate::http::auth::{Reader, Writer};
use crate::http::call::Call;
use crate::http::forward::Turn;
use crate::http::reply::{ApiError, Outcome, Reply};

/// Give a record up
///
/// It becomes a dead letter, and the group goes on. If it is in a handler's hand, that is cancelled.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/skip",
    operation_id = "skipRecord", tag = "dead letters",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    request_body = SkipRecord,
    responses(
        (status = 200, body = Skipped, description = "The record holds the group up no longer"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn skip(Writer(call): Writer) -> Outcome {
    let ((stream, group), body): (_, SkipRecord) = (call.group()?, call.json()?);
    let (shard, record) = (body.shard_index, body.record_id);
    call.at_leader(async |turn| {
        let skip = turn.term.consult(turn.deadline, |state, leader, _| leader.skip(state, (&stream, &group), &body));
        let skip = skip.await?;
        match in_time(&turn, call.app.shards.skip(&skip)).await? {
            Ok(Buried::Stored(entry)) => Reply::ok(&Skipped { letter: Some(LetterId { shard, entry }) }),
            Ok(Buried::Settled) => Reply::ok(&Skipped { letter: None }),
            Ok(Buried::Missing) => Err(ApiError::new(ErrorCode::NotFound, format!("shard {shard} has no record {record}"))),
            Ok(Buried::Full) => Err(ApiError::invalid(format!(
                "the group's dead letters from shard {shard} are at their limit of {DEAD_LETTERS} or {} MiB; redrive or \
                 purge some with `rscctl dlq`",
                DEAD_LETTER_BYTES >> 20
            ))),
            Err(_) => Err(ApiError::redis(format!("shard {shard} waits for its guard to be repaired; try again"))),
        }
    })
    .await
}

#[derive(Deserialize)]
struct Page {
    after: Option<LetterId>,
    limit: Option<usize>,
}

/// List a group's dead letters
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters",
    operation_id = "listDeadLetters", tag = "dead letters",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("after" = Option<String>, Query, description = "The `next` of the page before"),
        ("limit" = Option<usize>, Query, description = "The most to list: 100 unless set, and at most 1,000"),
    ),
    responses(
        (status = 200, body = DeadLetters, description = "One page"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn list(Reader(call): Reader) -> Outcome {
    let Page { after, limit } = call.query()?;
    let limit = limit.unwrap_or(bounds::LETTERS_LISTED);
    if !(1..=LETTERS_AT_ONCE).contains(&limit) {
        return Err(ApiError::invalid(format!("limit is {limit}; it must be from 1 to {LETTERS_AT_ONCE}")));
    }
    let start = after.unwrap_or(LetterId { shard: ShardIndex(0), entry: EntryId::ZERO });
    call.at_leader_using(bounds::SURVEY_WORK_BYTES, async |turn| {
        let (places, enough) = (places(&call, &turn).await?, enough(&turn));
        let mut letters = Vec::new();
        for (&shard, of) in places.range(start.shard..) {
            let mut at = start.max(LetterId { shard, entry: EntryId::ZERO });
            loop {
                if letters.len() == limit || at > start && Instant::now() >= enough {
                    return Reply::ok(&DeadLetters { letters, next: Some(at) });
                }
                let (page, more) =
                    in_time(&turn, call.app.shards.letters(of, at.entry, limit - letters.len())).await?;
                at.entry = page.last().map_or(at.entry, |letter| letter.id);
                letters.extend(page.into_iter().map(|letter| summary(shard, letter)));
                if !more {
                    break;
                }
            }
        }
        Reply::ok(&DeadLetters { letters, next: None })
    })
    .await
}

/// Get a dead letter with its record
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/{letterId}",
    operation_id = "getDeadLetter", tag = "dead letters",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("letterId" = String, Path),
    ),
    responses(
        (status = 200, body = OpenedLetter, description = "The letter"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn open(Reader(call): Reader) -> Outcome {
    let id: LetterId = call.param("letterId")?.parse().map_err(ApiError::invalid)?;
    call.at_leader_using(bounds::RECORD_WORK_BYTES, async |turn| {
        let unknown = || ApiError::new(ErrorCode::NotFound, format!("the group has no dead letter {id}"));
        let of = places(&call, &turn).await?.remove(&id.shard).ok_or_else(unknown)?;
        let mut letter =
            in_time(&turn, call.app.shards.open_letter(&of, id.entry)).await?.ok_or_else(unknown)?;
        let Record { key, fields } = letter.record.take().unwrap_or_default();
        let fields =
            fields.into_iter().map(|(name, value)| LetterField { name: Base64(name), value: Base64(value) });
        Reply::ok(&OpenedLetter {
            letter: summary(id.shard, letter),
            key: key.map(Base64),
            fields: fields.collect(),
        })
    })
    .await
}

/// Send dead letters to their group again
///
/// Each is appended under its key, marked for this group alone, and only then removed. Members that read with
/// `XREADGROUP` do not know the mark, so they get it in every group. A letter that cannot be sent stays, and the
/// others go on.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/redrive",
    operation_id = "redriveDeadLetters", tag = "dead letters",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    request_body = LetterIds,
    responses(
        (status = 200, body = LettersDone, description = "How far it got"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn redrive(Writer(call): Writer) -> Outcome {
    work_off(&call, true).await
}

/// Delete dead letters for good
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/purge",
    operation_id = "purgeDeadLetters", tag = "dead letters",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
    ),
    request_body = LetterIds,
    responses(
        (status = 200, body = LettersDone, description = "How far it got"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn purge(Writer(call): Writer) -> Outcome {
    work_off(&call, false).await
}

async fn work_off(call: &Call, redrives: bool) -> Outcome {
    let LetterIds { ids, list_failures } = call.json()?;
    if ids.len() > LETTERS_AT_ONCE {
        return Err(ApiError::invalid(format!(
            "ids has {} items; the limit is {LETTERS_AT_ONCE}",
            ids.len()
        )));
    }
    let bytes = if redrives { bounds::RECORD_WORK_BYTES } else { bounds::SURVEY_WORK_BYTES };
    call.at_leader_using(bytes, async |turn| {
        let (places, enough) = (places(call, &turn).await?, enough(&turn));
        let mut worker = Worker::new(call, &turn);
        let (mut result, mut first_failure) = (LettersDone::default(), None);
        for (at, &id) in ids.iter().enumerate() {
            let outcome = match (places.get(&id.shard), worker.unreadable.get(&id.shard)) {
                (None, _) => Ok(false),
                (_, Some(error)) => Err(error.clone()),
                _ if at > 0 && Instant::now() >= enough => {
                    result.remaining.push(id);
                    continue;
                }
                (Some(of), None) => worker.work_off(id, of, redrives).await,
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
                return Err(ApiError::new(
                    error.code,
                    format!("dead letter {id} stays where it is: {error}"),
                ));
            }
            result.remaining.extend(result.failed.iter().map(|failed| failed.id));
        }
        Reply::ok(&result)
    })
    .await
}

/// Takes one letter at a time, for the length of one request. A shard that has failed is not asked again, so it
/// costs one wait, and no letter overtakes an earlier one of its key.
struct Worker<'a> {
    call: &'a Call,
    turn: &'a Turn,
    producer: ProducerId,
    sequences: BTreeMap<ShardIndex, u64>,
    /// Shards whose letters could not be read or removed.
    unreadable: BTreeMap<ShardIndex, ApiError>,
    /// Shards that did not take a record.
    unwritable: BTreeMap<ShardIndex, ApiError>,
}

impl<'a> Worker<'a> {
    fn new(call: &'a Call, turn: &'a Turn) -> Self {
        let (sequences, unreadable, unwritable) = Default::default();
        Self { call, turn, producer: ProducerId(fastrand::u64(..)), sequences, unreadable, unwritable }
    }

    /// Returns whether the letter was there.
    async fn work_off(&mut self, id: LetterId, of: &GroupRef, redrives: bool) -> Result<bool, ApiError> {
        let redis = &self.call.app.shards;
        if redrives {
            let opened = in_time(self.turn, redis.open_letter(of, id.entry)).await;
            if let Some(Letter { record: Some(record), .. }) = self.note_unreadable(id.shard, opened)? {
                self.send(id, of, record).await?;
            }
        }
        let removed = in_time(self.turn, redis.remove_letter(of, id.entry)).await;
        self.note_unreadable(id.shard, removed)
    }

    fn note_unreadable<T>(&mut self, shard: ShardIndex, outcome: Result<T, ApiError>) -> Result<T, ApiError> {
        outcome.inspect_err(|error| drop(self.unreadable.insert(shard, error.clone())))
    }

    async fn send(&mut self, id: LetterId, of: &GroupRef, record: Record) -> Result<(), ApiError> {
        record.validate().map_err(ApiError::invalid)?;
        let records = Arc::<[Record]>::from([record.marked_for(of.incarnation)]);
        let stream = self.call.stream()?;
        loop {
            // A stale routing is safe: the shard refuses it.
            let routing = self.turn.term.glance(|state| state.routing(&stream, Some(&of.group)))?;
            let count = NonZeroU32::new(routing.shard_count)
                .ok_or_else(|| ApiError::invalid("the stream has no shards"))?;
            let key = records[0].key.as_deref();
            let target = key.map_or(ShardIndex(id.shard.0 % count), |key| shard_for_key(key, count));
            if let Some(error) = self.unwritable.get(&target) {
                return Err(error.clone());
            }
            let sequence = self.sequences.entry(target).or_default();
            *sequence += 1;
            let append = Append {
                shard: ShardRef {
                    key: routing.shards[target.0 as usize].stream_key.clone(),
                    incarnation: of.shard.incarnation,
                },
                generation: routing.generation,
                producer: self.producer,
                sequence: *sequence,
                records: records.clone(),
                min_replicas: routing.replicas(),
            };
            let error = match in_time(self.turn, self.call.app.shards.append(&append)).await {
                Ok(Appended::Stored { .. }) => return Ok(()),
                Ok(Appended::Refused(Refusal::Sealed | Refusal::StaleGeneration | Refusal::NotOpen)) => {
                    sleep(bounds::MARGIN).await;
                    continue;
                }
                Ok(Appended::Refused(Refusal::Full)) => {
                    ApiError::invalid(format!("shard {target} holds maxLen unread records"))
                }
                Ok(Appended::Refused(Refusal::OutOfMemory)) => ApiError::redis("Redis has reached maxmemory"),
                Ok(_) => ApiError::redis(format!("shard {target} waits to be repaired")),
                Err(error) => error,
            };
            return Err(self.unwritable.entry(target).or_insert(error).clone());
        }
    }
}

async fn places(call: &Call, turn: &Turn) -> Result<BTreeMap<ShardIndex, GroupRef>, ApiError> {
    let (stream, group) = call.group()?;
    Ok(turn.term.read(turn.deadline, |state| state.group_refs(&stream, &group)).await?.into_iter().collect())
}

/// When to start nothing more, so that what was started ends in time.
fn enough(turn: &Turn) -> Instant {
    let now = Instant::now();
    now + (turn.deadline - now) / 3
}

/// A call to Redis is a large future. It goes on the heap at once, or every caller's frame would have copies of it.
fn in_time<T>(
    turn: &Turn,
    work: impl Future<Output = Result<T, rsc_shard::Error>>,
) -> impl Future<Output = Result<T, ApiError>> {
    let late = |_| ApiError::redis("Redis did not answer in time; no dead letter is lost, so try again");
    let work = timeout_at(turn.deadline - bounds::MARGIN, Box::pin(work));
    async move { work.await.map_err(late)?.map_err(ApiError::redis) }
}

fn summary(shard: ShardIndex, letter: Letter) -> DeadLetter {
    DeadLetter {
        id: LetterId { shard, entry: letter.id },
        record_id: letter.origin,
        stored_at: Timestamp::from_millisecond(letter.id.ms.cast_signed()).unwrap_or_default(),
        cause: letter.verdict.cause,
        attempts: letter.verdict.attempts,
        error: letter.verdict.error,
        key: letter.key.as_deref().map(shown_key),
        size: letter.size,
    }
}
