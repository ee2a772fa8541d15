//! Makes and reads a group's dead letters.
//!
//! They live in Redis alone, so nothing here writes to the Raft log.

use jiff::Timestamp;
use rsc_protocol::http::{
    Base64, DeadLetter, DeadLetters, ErrorCode, HeldKeyRequest, LetterField, LetterId, OpenedLetter,
    SkipRecord, Skipped,
};
use rsc_protocol::shard::{DeadLetterOutcome, Letter, RecordId};
use rsc_protocol::{EntryId, GroupName, Record, ShardIndex, StreamName, key_preview};
use tokio::time::Instant;

use super::context::LeaderContext;
use super::held_keys::{Intervention, find_record, letters_are_full, settled_refs};
use super::redis::{call, unrepaired};
use crate::error::{Error, Result};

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
