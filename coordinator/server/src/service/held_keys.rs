//! The keys that a group has set aside: lists them, and retries or gives up one for an operator.
//!
//! They live in Redis alone, so nothing here writes to the Raft log.

use std::collections::BTreeMap;
use std::fmt;

use futures_util::StreamExt;
use rsc_protocol::http::{
    ErrorCode, HeldKey, HeldKeyDone, HeldKeyRequest, HeldKeys, HeldState, LetterCause, LetterId,
};
use rsc_protocol::limits::{DEAD_LETTER_BYTES, DEAD_LETTERS, TEXT_BYTES};
use rsc_protocol::shard::{
    DeadLetterReason, GroupRef, HeldAction, HeldKeyDetail, HeldManaged, ManageHeld, RecordId,
};
use rsc_protocol::{EntryId, GroupName, KeyHash, ShardIndex, StreamName, key_preview};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::context::LeaderContext;
use super::redis::{call, unrepaired};
use crate::error::{Error, Result};
use crate::limits;

type Names<'a> = (&'a StreamName, &'a GroupName);

/// Where a list goes on: after a key of a shard, or at the shard's start. As text it is `<shard>:<hash>`, or `<shard>:`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Cursor(ShardIndex, Option<KeyHash>);

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parsed = text.split_once(':').and_then(|(shard, key)| {
            let key = if key.is_empty() { None } else { Some(key.parse().ok()?) };
            Some(Self(ShardIndex(shard.parse().ok()?), key))
        });
        parsed.ok_or("expected the `next` of the page before")
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.0)?;
        self.1.map_or(Ok(()), |key| key.fmt(f))
    }
}

/// Up to `limit` keys after `after`. The page ends early if time runs short.
pub(crate) async fn list(
    cx: &LeaderContext,
    names: Names<'_>,
    after: Option<Cursor>,
    limit: usize,
) -> Result<HeldKeys> {
    let start = after.unwrap_or_default();
    let (refs, last_start) = (cx.group_refs(names).await?, cx.last_start());
    let mut keys = Vec::new();
    for (&shard, of) in refs.range(start.0..) {
        let mut at = start.max(Cursor(shard, None));
        loop {
            if keys.len() == limit || at > start && Instant::now() >= last_start {
                return Ok(HeldKeys { keys, next: Some(at.to_string()) });
            }
            let (page, more) =
                call(cx, cx.coordinator.shards.held_keys(of, at.1, limit - keys.len())).await?;
            at.1 = page.last().map(|detail| detail.held.key).or(at.1);
            keys.extend(page.into_iter().map(|detail| summary(shard, detail)));
            if !more {
                break;
            }
        }
    }
    Ok(HeldKeys { keys, next: None })
}

/// The same with only one key. The records without a key can be held in many shards.
pub(crate) async fn list_one(
    cx: &LeaderContext,
    names: Names<'_>,
    key: KeyHash,
    after: Option<Cursor>,
    limit: usize,
) -> Result<HeldKeys> {
    let mut refs = cx.group_refs(names).await?;
    refs.retain(|&shard, _| Some(Cursor(shard, Some(key))) > after);
    let found = find(cx, &refs, key).await?;
    let next = found.get(limit).map(|(shard, _)| Cursor(*shard, None).to_string());
    let keys = found.into_iter().take(limit).map(|(shard, detail)| summary(shard, detail));
    Ok(HeldKeys { keys: keys.collect(), next })
}

/// Those of `refs` that hold `key`, in order.
async fn find(
    cx: &LeaderContext,
    refs: &BTreeMap<ShardIndex, GroupRef>,
    key: KeyHash,
) -> Result<Vec<(ShardIndex, HeldKeyDetail)>> {
    let before = key.0.checked_sub(1).map(KeyHash);
    let look = |of: GroupRef| async move {
        let (mut page, _) = call(cx, cx.coordinator.shards.held_keys(&of, before, 1)).await?;
        Ok(page.pop().filter(|detail| detail.held.key == key))
    };
    search(refs, key != KeyHash::NO_KEY, look).await
}

/// A held record that `is_wanted`, with the shard that holds it and its key.
pub(super) async fn find_record(
    cx: &LeaderContext,
    refs: &BTreeMap<ShardIndex, GroupRef>,
    is_wanted: impl Fn(RecordId) -> bool,
) -> Result<Option<(ShardIndex, (KeyHash, RecordId))>> {
    let is_wanted = &is_wanted;
    let look = |of: GroupRef| async move {
        let mut after = None;
        loop {
            let (page, next) = call(cx, cx.coordinator.shards.held_ids(&of, after)).await?;
            let found = page.into_iter().find(|(_, record)| is_wanted(*record));
            if found.is_some() || next.is_none() {
                return Ok(found);
            }
            after = next;
        }
    };
    Ok(search(refs, true, look).await?.pop())
}

/// What `look` finds in each shard, in order. If `one_is_enough`, it ends at the first find, whatever other shards failed.
async fn search<T, F: Future<Output = Result<Option<T>>>>(
    refs: &BTreeMap<ShardIndex, GroupRef>,
    one_is_enough: bool,
    look: impl Fn(GroupRef) -> F,
) -> Result<Vec<(ShardIndex, T)>> {
    let look = &look;
    let mut answers = futures_util::stream::iter(refs.clone())
        .map(|(shard, of)| async move { (shard, look(of).await) })
        .buffer_unordered(limits::INSPECTIONS_AT_ONCE);
    let (mut found, mut failure) = (Vec::new(), None);
    while let Some((shard, answer)) = answers.next().await {
        match answer {
            Ok(Some(it)) if one_is_enough => return Ok(vec![(shard, it)]),
            Ok(it) => found.extend(it.map(|it| (shard, it))),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    found.sort_by_key(|(shard, _)| *shard);
    failure.map_or(Ok(found), Err)
}

/// The group's shards, once no held key is on its way from one to another.
pub(super) async fn settled_refs(
    cx: &LeaderContext,
    names: Names<'_>,
) -> Result<BTreeMap<ShardIndex, GroupRef>> {
    let last_start = cx.last_start();
    while cx.read_linearizable(|state| Ok(state.is_moving_held_keys(names.0, names.1))).await? {
        if Instant::now() >= last_start {
            let message = "the group's held keys are being moved to their shards after a reshard; try again";
            return Err(Error::redis_is_slow(message));
        }
        sleep(limits::MOVE_CHECK_EVERY).await;
    }
    cx.group_refs(names).await
}

pub(super) fn letters_are_full(shard: ShardIndex) -> Error {
    Error::invalid(format!(
        "the group's dead letters from shard {shard} are at their limit of {DEAD_LETTERS} or {} MiB; redrive or purge \
         some with `rscctl dlq`",
        DEAD_LETTER_BYTES >> 20
    ))
}

/// What an operator asks for one held key.
pub(crate) struct Intervention {
    key: KeyHash,
    shard: Option<ShardIndex>,
    action: Action,
    reason: Option<String>,
}

#[derive(Clone, Copy)]
enum Action {
    Retry,
    /// Only if the first record has this id.
    SkipFirst(Option<EntryId>),
    SkipAll,
}

impl Intervention {
    /// Refuses bad input, which needs neither the leader nor Redis.
    pub(crate) fn retry(body: &HeldKeyRequest) -> Result<Self> {
        if body.all || body.record_id.is_some() {
            return Err(Error::invalid("a retry takes neither `all` nor `recordId`"));
        }
        Self::new(body, Action::Retry)
    }

    /// The same for a skip.
    pub(crate) fn skip(body: &HeldKeyRequest) -> Result<Self> {
        match (body.all, body.record_id) {
            (true, Some(_)) => Err(Error::invalid("give `all` or `recordId`, not both")),
            (true, None) => Self::new(body, Action::SkipAll),
            (false, record) => Self::new(body, Action::SkipFirst(record)),
        }
    }

    fn new(body: &HeldKeyRequest, action: Action) -> Result<Self> {
        let key = body.hash();
        let key =
            key.ok_or_else(|| Error::invalid("give exactly one of `key`, `keyBase64` and `keyHash`"))?;
        if let Some(bytes) = body.reason.as_ref().map(String::len).filter(|&bytes| bytes > TEXT_BYTES) {
            return Err(Error::invalid(format!("reason has {bytes} bytes; the limit is {TEXT_BYTES}")));
        }
        Ok(Self { key, shard: body.shard_index, action, reason: body.reason.clone() })
    }

    pub(crate) async fn run(&self, cx: &LeaderContext, names: Names<'_>) -> Result<HeldKeyDone> {
        let (mut refs, (stream, group)) = (settled_refs(cx, names).await?, names);
        if let Some(shard) = self.shard {
            refs.retain(|index, _| *index == shard);
            if refs.is_empty() {
                return Err(Error::invalid(format!("stream `{stream}` has no shard {shard}")));
            }
        }
        let found = find(cx, &refs, self.key).await?;
        if found.is_empty() {
            let place = self.shard.map(|shard| format!(" in shard {shard}")).unwrap_or_default();
            let message = format!(
                "the group does not hold that key{place}; `rscctl group held {stream} {group}` lists those that it does"
            );
            return Err(Error::new(ErrorCode::NotFound, message));
        }
        let (mut done, last_start) = (HeldKeyDone::default(), cx.last_start());
        for (shard, detail) in found {
            let HeldKeyDetail { held, error, .. } = detail;
            let first = HeldAction::GiveUpFirst(held.first, self.reason(held.retry.attempts, &error));
            let has_time = |done: &HeldKeyDone| done.skipped == 0 || Instant::now() < last_start;
            let mut next = match self.action {
                Action::Retry => Some(HeldAction::Retry),
                Action::SkipFirst(id) => {
                    (done.skipped == 0 && id.is_none_or(|id| id == held.first.id)).then_some(first)
                }
                Action::SkipAll => has_time(&done).then_some(first),
            };
            // Records that join the queue meanwhile were not asked about.
            let (mut left, mut unskipped) = (held.records, held.records);
            while let Some(action) = next.take() {
                let request = ManageHeld { of: refs[&shard].clone(), key: self.key, action };
                let managed = call(cx, cx.coordinator.shards.manage_held(&request)).await?;
                let HeldManaged { letters, is_full, left: now_left, .. } =
                    managed.map_err(|_| unrepaired(shard))?;
                done.skipped += letters.len() as u64;
                done.letter = done.letter.or(letters.first().map(|&entry| LetterId { shard, entry }));
                (left, unskipped) = (now_left, unskipped.saturating_sub(letters.len() as u64).min(now_left));
                if is_full && done.skipped == 0 {
                    return Err(letters_are_full(shard));
                }
                if matches!(self.action, Action::SkipAll) && unskipped > 0 && !is_full && has_time(&done) {
                    next = Some(HeldAction::GiveUpMany(unskipped, self.reason(0, "")));
                }
            }
            done.remaining += left;
        }
        Ok(done)
    }

    /// A letter keeps the operator's reason and the record's last error.
    fn reason(&self, attempts: u32, error: &str) -> DeadLetterReason {
        let texts = self.reason.as_deref().into_iter().chain([error]).filter(|text| !text.is_empty());
        DeadLetterReason { cause: LetterCause::Operator, attempts, error: Vec::from_iter(texts).join("; ") }
    }
}

fn summary(shard: ShardIndex, detail: HeldKeyDetail) -> HeldKey {
    let HeldKeyDetail { held, preview, bytes, age, error } = detail;
    let state = match held.retry {
        retry if retry.is_delayed && !retry.due_in.is_zero() => HeldState::Delayed,
        retry if retry.failures > 0 => HeldState::Failing,
        _ => HeldState::Pending,
    };
    HeldKey {
        shard_index: shard,
        key_hash: held.key,
        key: preview.as_deref().map(key_preview),
        state,
        record_shard_index: held.first.shard,
        record_id: held.first.id,
        attempts: held.retry.attempts,
        error: Some(error).filter(|error| !error.is_empty()),
        retry_in_ms: held.retry.due_in.as_millis() as u64,
        for_ms: age.as_millis() as u64,
        records: held.records,
        bytes,
    }
}
