//! Moves held keys to the shards that a new generation routes them to, a page at a time.
//!
//! A page leaves its source only once its target's replicas have it, so a record is always in at least one of the two.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_protocol::limits::{HELD_KEYS_AT_ONCE, SHOWN_KEY_BYTES};
use rsc_protocol::shard::{Denied, Grant, GroupRef, HeldKeyDetail, MoveHeld, ShardRef};
use rsc_protocol::{GrantEpoch, KeyHash, shard_for_key};
use rsc_redis::{ConnectionKind, Error, ScriptCall};

use super::grant::unfenced_grant;
use super::held::held_call;
use super::held_reply::{Queue, StoredRecord, preview, retry_text};
use crate::reply::ReplyList;
use crate::shards::{Shards, on_shard};
use crate::{limits, scripts};

/// Why a move has stopped.
enum Stop {
    Denied(Denied),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What every step answers.
struct StepAnswer {
    now_ms: u64,
    keys: u64,
    lost: u64,
    page: ReplyList,
}

/// The first records of a queue that is to move.
struct Part {
    queue: Queue,
    preview: Vec<u8>,
    error: String,
    records: Vec<StoredRecord>,
}

impl Shards {
    /// Moves all that one shard has to move, and waits for the replicas. After an error or a denial, some of a key's records
    /// may be in both shards, and some in only one: the group must get no grant until a repeat has succeeded.
    pub async fn move_held(&self, request: &MoveHeld) -> Result<Result<(), Denied>, Error> {
        let all = async {
            // Its future is large.
            match Box::pin(self.move_pages(request)).await {
                Ok(()) => Ok(Ok(())),
                Err(Stop::Denied(denied)) => Ok(Err(denied)),
                Err(Stop::Failed(error)) => Err(error),
            }
        };
        let key = &request.of.shard.key;
        on_shard(key, self.with_failover_check(key, all)).await
    }

    async fn move_pages(&self, request: &MoveHeld) -> Result<(), Stop> {
        let source = &request.of.shard;
        let fenced = self.move_step(&step_call(request, source, "read")?).await?;
        // No reader will claim this shard again, so another shard's has to report what it has lost.
        if let Some(heir) =
            request.targets.first().filter(|_| fenced.lost > 0 && !request.targets.contains(source))
        {
            self.copy(request, heir, fenced.lost, &[]).await?;
            self.move_step(step_call(request, source, "remove")?.arg(true)).await?;
        }
        let (mut after, mut more) = (None, fenced.keys > 0 && !request.targets.is_empty());
        while more {
            let listed;
            (listed, more) = self.held_keys(&request.of, after, HELD_KEYS_AT_ONCE).await?;
            after = listed.last().map(|last| last.held.key);
            let may_move = |key: &&HeldKeyDetail| {
                let is_cut = |start: &[u8]| start.len() == SHOWN_KEY_BYTES;
                key.preview.as_ref().is_some_and(|start| is_cut(start) || target(request, start).is_some())
            };
            let keys = Vec::from_iter(listed.iter().filter(may_move).map(|key| key.held.key));
            let mut done = 0;
            while done < keys.len() {
                done += self.move_page(request, &keys[done..]).await?;
            }
        }
        Ok(())
    }

    /// Moves some records of the first of these keys, and returns how many keys it has finished.
    async fn move_page(&self, request: &MoveHeld, keys: &[KeyHash]) -> Result<usize, Stop> {
        let mut read = step_call(request, &request.of.shard, "read")?;
        keys.iter().for_each(|key| _ = read.arg(key.to_string()));
        let StepAnswer { now_ms, mut page, .. } = self.move_step(&read).await?;

        let (mut parts, mut unfinished, mut seen) = (BTreeMap::<_, Vec<Part>>::new(), None, 0);
        while !page.is_empty() {
            let (mut items, at) = (page.list()?, seen);
            seen += 1;
            let Some(text) = items.optional::<String>()? else { continue };
            let (queue, error) = (Queue::parse(keys[at], &text, now_ms)?, items.take()?);
            let records = items.list()?.each(StoredRecord::take)?;
            let Some(first) = records.first().map(StoredRecord::open).transpose()? else { continue };
            if let Some(target) = first.entry.record.key.as_ref().and_then(|key| target(request, key)) {
                unfinished = unfinished.or((queue.held.records > records.len() as u64).then_some(at));
                let preview = preview(&first.entry.record).to_vec();
                parts.entry(target).or_default().push(Part { queue, preview, error, records });
            }
        }

        let copies = Vec::from_iter(parts.iter().map(|(target, parts)| self.copy(request, target, 0, parts)));
        stream::iter(copies).buffer_unordered(limits::CONCURRENT_KEYS).try_collect::<()>().await?;
        let mut remove = step_call(request, &request.of.shard, "remove")?;
        remove.arg(false);
        for Part { queue, records, .. } in parts.values().flatten() {
            let last = records.last().map(StoredRecord::number).transpose()?;
            remove.arg(queue.held.key.to_string()).arg(queue.number).arg(last);
        }
        self.move_step(&remove).await?;
        Ok(unfinished.unwrap_or(seen.max(1)))
    }

    async fn copy(
        &self,
        request: &MoveHeld,
        target: &ShardRef,
        lost: u64,
        parts: &[Part],
    ) -> Result<(), Stop> {
        let mut call = step_call(request, target, "copy")?;
        call.arg(request.generation.0).arg(request.shard.0).arg(lost);
        for Part { queue: Queue { held, age, number, .. }, preview, error, records } in parts {
            call.arg(held.key.to_string()).arg(preview).arg(number);
            call.arg(format!("{} {} {}", retry_text(&held.retry), u8::from(held.is_urged), age.as_millis()));
            call.arg(error).arg(records.len());
            records.iter().for_each(|record| _ = call.arg(&record.slot).arg(&record.body[..]));
        }
        let copied = self.with_failover_check(&target.key, self.run_to_end(ConnectionKind::Write, &call));
        on_shard(&target.key, copied).await?.map(drop).map_err(Stop::Denied)
    }

    async fn move_step(&self, call: &ScriptCall<'_>) -> Result<StepAnswer, Stop> {
        let (mut items, _) = self.run_to_end(ConnectionKind::Read, call).await?.map_err(Stop::Denied)?;
        Ok(StepAnswer {
            now_ms: items.take()?,
            keys: items.take()?,
            lost: items.take()?,
            page: items.list()?,
        })
    }
}

/// The shard that routes a key, unless that is the source.
fn target<'a>(request: &'a MoveHeld, key: &[u8]) -> Option<&'a ShardRef> {
    let index = shard_for_key(key, NonZeroU32::new(request.targets.len() as u32)?);
    request.targets.get(index.0 as usize).filter(|&target| *target != request.of.shard)
}

fn step_call(request: &MoveHeld, shard: &ShardRef, step: &str) -> Result<ScriptCall<'static>, Error> {
    let of = GroupRef { shard: shard.clone(), ..request.of.clone() };
    let grant = Grant { epoch: GrantEpoch(request.version.0), ..unfenced_grant(&of) };
    let mut call = held_call(&scripts::MOVE_HELD, &grant)?;
    call.arg(step);
    Ok(call)
}
