//! Held keys: their owner's updates, redrives, and what an operator can see and do.

use rsc_protocol::limits::HELD_KEYS_AT_ONCE;
use rsc_protocol::shard::{
    Denied, Grant, GroupRef, HeldAction, HeldKeyDetail, HeldManaged, HeldUpdated, KeyUpdate, KeyUpdated,
    ManageHeld, RecordId, Redrive, Redriven, UpdateHeld,
};
use rsc_protocol::{Generation, GroupOrder, KeyHash, truncate_text};
use rsc_redis::{ConnectionKind, Error, ErrorKind, Script, ScriptCall};

use super::append::entry_fields;
use super::dead_letters::letter_call;
use super::grant::{unfenced_grant, with_grant};
use super::held_reply::{Queue, StoredRecord, parse_record_id, preview, record_id_text, retry_text};
use super::outputs::{add_outputs, outboxed};
use crate::keys::{guard_key, held_key};
use crate::reply::{ReplyList, parse};
use crate::scripts::{self, exact, text_or_empty};
use crate::shards::{Shards, on_shard};
use crate::{held_record, limits};

/// A place among a group's held records: a key, and how many of its records come before.
pub type HeldCursor = (KeyHash, u64);

impl Shards {
    /// Changes and reads held keys, for the grant that holds the claim. If it adds records, it waits for the replicas as
    /// [`Self::with_failover_check`] does, since the reader commits past them next.
    pub async fn update_held(&self, update: &UpdateHeld) -> Result<Result<HeldUpdated, Denied>, Error> {
        let key = &update.grant.shard.key;
        on_shard(key, async {
            let adds = update.keys.iter().any(|key| !key.add.is_empty());
            if adds && update.grant.order != GroupOrder::Key {
                return Err(Error::new(ErrorKind::Invalid, "only a group ordered by key sets records aside"));
            }
            let mut call = held_call(&scripts::UPDATE_HELD, &update.grant)?;
            call.arg(update.claim).arg(update.updates);
            let outputs = update.outputs.as_ref();
            match outputs {
                Some(outputs) => add_outputs(&mut call, &update.grant, outputs)?,
                None => _ = call.arg(""),
            }
            update.keys.iter().for_each(|key| add_update(&mut call, update.grant.generation, key));
            let run = self.run_with_outputs(&call, outputs);
            let checks = adds && !outputs.is_some_and(|outputs| outputs.min_replicas.waits());
            let mut items = match if checks { self.with_failover_check(key, run).await? } else { run.await? }
            {
                Ok(items) => items,
                Err(denied) => return Ok(Err(denied)),
            };
            let (now_ms, is_full, mut answers) = (items.take()?, items.flag()?, items.list()?);
            let keys = update.keys.iter().map(|update| key_updated(update.key, answers.list()?, now_ms));
            Ok(Ok(HeldUpdated { keys: keys.collect::<Result<_, _>>()?, is_full, outboxed: outboxed(items)? }))
        })
        .await
    }

    /// Holds a dead letter's record for its own group, and waits for the replicas. A repeat holds it again.
    pub async fn redrive(&self, redrive: &Redrive) -> Result<Result<Redriven, Denied>, Error> {
        let (key, record) = (&redrive.of.shard.key, &redrive.record);
        let store = async {
            let mut call = held_call(&scripts::REDRIVE, &unfenced_grant(&redrive.of))?;
            call.arg(exact(redrive.version.0)?).arg(exact(redrive.generation.0)?).arg(redrive.is_moved);
            call.arg(redrive.shard.0)
                .arg(KeyHash::of(record.key.as_deref()).to_string())
                .arg(preview(record));
            call.arg(record.size()).arg(held_record::encode(entry_fields(record)));
            Ok(match self.run_to_end(ConnectionKind::Control, &call).await? {
                Ok((mut items, _)) => Ok(match items.take::<String>()?.as_str() {
                    "full" => Redriven::Full,
                    "stale" => Redriven::Stale,
                    id => Redriven::Stored(parse(id)?),
                }),
                Err(denied) => Err(denied),
            })
        };
        on_shard(key, self.with_failover_check(key, store)).await
    }

    /// Carries out an operator's request about a held key, and waits for the replicas.
    pub async fn manage_held(&self, manage: &ManageHeld) -> Result<Result<HeldManaged, Denied>, Error> {
        let (key, grant) = (&manage.of.shard.key, unfenced_grant(&manage.of));
        let act = async {
            let (action, reason) = match &manage.action {
                HeldAction::Retry => ("retry".into(), None),
                HeldAction::GiveUpFirst(id, reason) => (record_id_text(*id), Some(reason)),
                HeldAction::GiveUpMany(count, reason) => (count.to_string(), Some(reason)),
            };
            let mut call = letter_call(&scripts::MANAGE_HELD, &grant, true, &manage.key.to_string(), reason)?;
            Ok(match self.run_to_end(ConnectionKind::Control, call.arg(action)).await? {
                Ok((mut items, _)) => Ok(HeldManaged {
                    was_held: items.flag()?,
                    letters: items.list()?.each(ReplyList::take)?,
                    left: items.take()?,
                    is_full: items.flag()?,
                }),
                Err(denied) => Err(denied),
            })
        };
        on_shard(key, self.with_failover_check(key, act)).await
    }

    /// The held keys after `after`, by hash, and whether more follow. There are at most `count`, and at most
    /// [`HELD_KEYS_AT_ONCE`].
    pub async fn held_keys(
        &self,
        of: &GroupRef,
        after: Option<KeyHash>,
        count: usize,
    ) -> Result<(Vec<HeldKeyDetail>, bool), Error> {
        on_shard(&of.shard.key, async {
            let call = list_call(of, "keys", after, count.min(HELD_KEYS_AT_ONCE));
            let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            let (now_ms, more) = (items.take()?, items.flag()?);
            let keys = items.list()?.each(|page| {
                let mut items = page.list()?;
                let key = items.take()?;
                let Queue { held, bytes, age, .. } = Queue::parse(key, &items.take::<String>()?, now_ms)?;
                let (error, preview) = (items.take()?, items.bytes()?);
                Ok(HeldKeyDetail {
                    held,
                    preview: (key != KeyHash::NO_KEY).then_some(preview),
                    bytes,
                    age,
                    error,
                })
            })?;
            Ok((keys, more))
        })
        .await
    }

    /// A page of the ids of the held records, by key and in each queue's order, and where the next page begins. A queue
    /// that loses records between two pages may have as many left out.
    pub async fn held_ids(
        &self,
        of: &GroupRef,
        from: Option<HeldCursor>,
    ) -> Result<(Vec<(KeyHash, RecordId)>, Option<HeldCursor>), Error> {
        on_shard(&of.shard.key, async {
            let (key, offset) = from.unzip();
            let mut call = list_call(of, "ids", key, limits::HELD_IDS_AT_ONCE);
            call.arg(offset.unwrap_or(0));
            let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            let ids = items.list()?.each(|page| {
                let mut items = page.list()?;
                Ok((items.take()?, parse_record_id(&items.take::<String>()?)?))
            })?;
            Ok((ids, items.optional()?.zip(items.optional()?)))
        })
        .await
    }
}

/// Begins a call whose keys are the shard, its guard and the group's held keys.
pub(super) fn held_call(script: &'static Script, grant: &Grant) -> Result<ScriptCall<'static>, Error> {
    let key = &grant.shard.key;
    with_grant(script.call(&[key.as_str(), &guard_key(key), &held_key(key, grant.group_incarnation)]), grant)
}

fn list_call(of: &GroupRef, what: &str, from: Option<KeyHash>, count: usize) -> ScriptCall<'static> {
    let mut call = scripts::LIST_HELD.call(&[&held_key(&of.shard.key, of.incarnation)]);
    call.arg(what).arg(text_or_empty(from)).arg(count);
    call
}

fn add_update(call: &mut ScriptCall<'_>, generation: Generation, update: &KeyUpdate) {
    call.arg(update.key.to_string());
    call.arg(update.add.first().map_or(&[][..], |first| preview(&first.entry.record)));
    call.arg(Vec::from_iter(update.remove.iter().copied().map(record_id_text)).join(" "));
    match &update.retry {
        Some((id, retry, error)) => {
            call.arg(format!("{} {}", record_id_text(*id), retry_text(retry))).arg(truncate_text(error))
        }
        None => call.arg(&["", ""]),
    };
    match update.redriven_after {
        Some(id) => call.arg(format!("{} {generation} {id}", update.read)),
        None => call.arg(update.read),
    };
    call.arg(update.add.len());
    for held in &update.add {
        let record = &held.entry.record;
        call.arg(format!("{} {} {}", record_id_text(held.id()), held.generation, record.size()));
        call.arg(held_record::encode(entry_fields(record)));
    }
}

fn key_updated(key: KeyHash, mut items: ReplyList, now_ms: u64) -> Result<KeyUpdated, Error> {
    let queue = items.optional::<String>()?.map(|text| Queue::parse(key, &text, now_ms)).transpose()?;
    Ok(KeyUpdated {
        held: queue.map(|queue| queue.held),
        added: items.take()?,
        records: items.list()?.each(|records| StoredRecord::take(records)?.open())?,
    })
}
