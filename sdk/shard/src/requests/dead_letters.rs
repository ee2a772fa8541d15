//! Dead letters, and the counts of delivery attempts that lead to them.

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{
    Attempts, DeadLetterOutcome, DeadLetterReason, Denied, Grant, GroupRef, Letter, RecordId, Skip,
    StoreDeadLetter, UpdateAttempts,
};
use rsc_protocol::{Entry, EntryId, Incarnation, KeyHash, Record, ShardKey, truncate_text};
use rsc_redis::{ConnectionKind, Error, Script, ScriptCall};

use super::append::entry_fields;
use super::grant::{grant_call, unfenced_grant, with_grant};
use super::held_reply::record_id_text;
use crate::keys::{guard_key, held_key, letters_key};
use crate::reply::{ReplyList, malformed, parse};
use crate::scripts::{self, text_or_empty};
use crate::shards::{Shards, on_shard};
use crate::unpack::Batch;

const CAUSES: [(LetterCause, &str); 3] = [
    (LetterCause::Handler, "handler"),
    (LetterCause::AttemptLimit, "attempt-limit"),
    (LetterCause::Operator, "operator"),
];

impl Shards {
    /// Moves a record to the dead letters, for the grant that holds the claim.
    pub async fn store_dead_letter(
        &self,
        request: &StoreDeadLetter,
    ) -> Result<Result<DeadLetterOutcome, Denied>, Error> {
        let StoreDeadLetter { grant, id, held, reason } = request;
        let call = |record: Option<&Found>| {
            let mut call;
            if let &Some((key, shard)) = held {
                let id = record_id_text(RecordId { shard, id: *id });
                call = letter_call(&scripts::STORE_HELD_LETTER, grant, true, &id, Some(reason))?;
                call.arg(key.to_string());
            } else {
                call = letter_call(&scripts::STORE_DEAD_LETTER, grant, false, &id.to_string(), Some(reason))?;
                call.arg("");
                record.inspect(|record| record.add_to(&mut call));
            }
            Ok(call)
        };
        self.give_up(&grant.shard.key, *id, call).await
    }

    /// Moves a record to the dead letters, whoever owns it. One that is held counts as settled: see
    /// [`Self::manage_held`].
    pub async fn skip(&self, skip: &Skip) -> Result<Result<DeadLetterOutcome, Denied>, Error> {
        let (grant, id) = (unfenced_grant(&skip.of), skip.id.to_string());
        let call = |record: Option<&Found>| {
            let mut call = letter_call(&scripts::SKIP, &grant, record.is_some(), &id, Some(&skip.reason))?;
            call.arg(text_or_empty(skip.vacant_at));
            record.inspect(|record| record.add_to(&mut call));
            Ok(call)
        };
        self.give_up(&grant.shard.key, skip.id, call).await
    }

    /// Runs a script that stores a letter, and again with what it cannot work out about the record.
    async fn give_up(
        &self,
        key: &ShardKey,
        id: EntryId,
        call_with: impl Fn(Option<&Found>) -> Result<ScriptCall<'static>, Error>,
    ) -> Result<Result<DeadLetterOutcome, Denied>, Error> {
        let store = async {
            let mut found = None;
            // A third round is needed only if Redis has since been rolled back and has another entry there.
            for _ in 0..3 {
                let call = call_with(found.as_ref())?;
                let mut items = match self.run_to_end(ConnectionKind::Control, &call).await? {
                    Ok((items, _)) => items,
                    Err(denied) => return Ok(Err(denied)),
                };
                found = Some(match items.take::<String>()?.as_str() {
                    "packed" => Found::in_batch(&items.entry()?, id)?,
                    "key" => Found::plain(items.flag()?.then_some(&items.bytes()?[..])),
                    "settled" => return Ok(Ok(DeadLetterOutcome::Settled)),
                    "full" => return Ok(Ok(DeadLetterOutcome::Full)),
                    "missing" => return Ok(Ok(DeadLetterOutcome::Missing)),
                    id => return Ok(Ok(DeadLetterOutcome::Stored(parse(id)?))),
                });
            }
            Err(malformed("the answer to a dead letter"))
        };
        // The reader commits past the record next. If a failover discarded the dead letter, the record would be lost.
        on_shard(key, self.with_failover_check(key, store)).await
    }

    /// Reads or replaces the group's attempts.
    pub async fn update_attempts(&self, update: &UpdateAttempts) -> Result<Result<Attempts, Denied>, Error> {
        on_shard(&update.grant.shard.key, async {
            let Attempts { counts, suspects_through } = &update.attempts;
            let mut call = grant_call(&scripts::UPDATE_ATTEMPTS, &update.grant)?;
            call.arg(update.sequence).arg(update.closing);
            call.arg(suspects_through.map_or("-".into(), |id| id.to_string()));
            call.arg(counts.iter().map(|(id, count)| format!("{id}={count} ")).collect::<String>());
            call.arg(text_or_empty(update.handled));
            let mut items = match self.run_to_end(ConnectionKind::Control, &call).await? {
                Ok((items, _)) => items,
                Err(denied) => return Ok(Err(denied)),
            };
            let (suspects_through, counts) = (items.optional()?, items.take::<String>()?);
            let counts = counts.split_whitespace().map(|pair| {
                let (id, count) = pair.split_once('=').ok_or_else(|| malformed("a count of attempts"))?;
                Ok((parse(id)?, parse(count)?))
            });
            Ok(Ok(Attempts { counts: counts.collect::<Result<_, Error>>()?, suspects_through }))
        })
        .await
    }

    /// Up to `count` letters after `after`, without their records, and whether more follow. There are fewer
    /// where records are large.
    pub async fn letters(
        &self,
        of: &GroupRef,
        after: EntryId,
        count: usize,
    ) -> Result<(Vec<Letter>, bool), Error> {
        on_shard(&of.shard.key, async {
            let mut call = letters_call(of, "list");
            call.arg(format!("({after}")).arg(count);
            let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            let more = items.flag()?;
            Ok((items.list()?.each(|page| letter(page.list()?))?, more))
        })
        .await
    }

    /// One letter, with its record.
    pub async fn open_letter(&self, of: &GroupRef, id: EntryId) -> Result<Option<Letter>, Error> {
        on_shard(&of.shard.key, async {
            let mut call = letters_call(of, "open");
            let items =
                ReplyList::of(self.redis.run(ConnectionKind::Read, call.arg(id.to_string())).await?.value)?;
            Ok(items.each(|found| letter(found.list()?))?.pop())
        })
        .await
    }

    /// Removes a letter, and tells whether it was there.
    pub async fn remove_letter(&self, of: &GroupRef, id: EntryId) -> Result<bool, Error> {
        on_shard(&of.shard.key, async {
            let mut call = letters_call(of, "remove");
            call.arg(id.to_string()).arg(of.incarnation.0);
            self.with_failover_check(&of.shard.key, self.redis.run(ConnectionKind::Write, &call))
                .await?
                .decode()
        })
        .await
    }

    /// Deletes the letters and held keys of every group that the guard no longer has. Each round deletes one group's.
    pub(super) async fn purge_dead_letters(&self, key: &ShardKey, cluster: &str) -> Result<(), Error> {
        let (guard, mut next_group) = (guard_key(key), None);
        for _ in 0..=rsc_protocol::limits::GROUPS {
            let mut call = match next_group {
                Some(group) => scripts::PURGE_DEAD_LETTERS.call(&[
                    &letters_key(key, group),
                    &guard,
                    &held_key(key, group),
                ]),
                None => scripts::PURGE_DEAD_LETTERS.call(&[&guard, &guard]),
            };
            call.arg(cluster).arg(text_or_empty(next_group));
            next_group = ReplyList::of(self.redis.run(ConnectionKind::Control, &call).await?.value)?
                .optional()?
                .map(Incarnation);
            if next_group.is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// Begins a call with the keys and arguments of `letter.lua`, and with the group's held keys if `names_held`.
pub(super) fn letter_call(
    script: &'static Script,
    grant: &Grant,
    names_held: bool,
    subject: &str,
    reason: Option<&DeadLetterReason>,
) -> Result<ScriptCall<'static>, Error> {
    let (key, group) = (&grant.shard.key, grant.group_incarnation);
    let keys = [key.as_str(), &guard_key(key), &letters_key(key, group), &held_key(key, group)];
    let mut call = with_grant(script.call(&keys[..3 + usize::from(names_held)]), grant)?;
    call.arg(subject);
    match reason {
        Some(reason) => {
            let cause = CAUSES.iter().find(|(cause, _)| *cause == reason.cause).map(|(_, status)| *status);
            call.arg(cause).arg(reason.attempts).arg(truncate_text(&reason.error))
        }
        None => call.arg(&["", "", ""]),
    };
    Ok(call)
}

/// What a script cannot work out about a record in the stream.
struct Found {
    hash: KeyHash,
    /// Shows the script that it still has the same entry.
    checksum: Vec<u8>,
    /// The record, if it is in a batch. A damaged batch gives none, and is kept whole.
    record: Option<Record>,
}

impl Found {
    fn in_batch(entry: &Entry, id: EntryId) -> Result<Self, Error> {
        let (batch, mut entries) = (Batch::of(entry).ok_or_else(|| malformed("a packed batch"))?, Vec::new());
        let _ = batch.unpack(EntryId::ZERO, &mut entries);
        let record = entries.into_iter().find(|entry| entry.id == id).map(|entry| entry.record);
        let hash = KeyHash::of(record.as_ref().and_then(|record| record.key.as_deref()));
        Ok(Self { hash, checksum: batch.checksum().to_vec(), record })
    }

    fn plain(key: Option<&[u8]>) -> Self {
        let checksum = key.map_or(b"-".to_vec(), |key| [b"=", key].concat());
        Self { hash: KeyHash::of(key), checksum, record: None }
    }

    fn add_to(&self, call: &mut ScriptCall<'_>) {
        call.arg(self.hash.to_string()).arg(&self.checksum);
        for (name, value) in self.record.iter().flat_map(entry_fields) {
            call.arg(name).arg(value);
        }
    }
}

fn letters_call(of: &GroupRef, action: &str) -> ScriptCall<'static> {
    let mut call =
        scripts::DEAD_LETTERS.call(&[&letters_key(&of.shard.key, of.incarnation), &guard_key(&of.shard.key)]);
    call.arg(action);
    call
}

fn letter(mut items: ReplyList) -> Result<Letter, Error> {
    let (id, origin, status) = (items.take()?, items.take()?, items.take::<String>()?);
    let (cause, _) =
        CAUSES.into_iter().find(|(_, known)| *known == status).ok_or_else(|| malformed("a cause"))?;
    let reason = DeadLetterReason { cause, attempts: items.take()?, error: items.take()? };
    let (size, key) = (items.take()?, items.flag()?.then_some(items.bytes()?));
    let mut record = if items.is_empty() { None } else { Some(items.entry()?.record) };
    if let Some(record) = &mut record {
        record.take_redrive_target();
    }
    Ok(Letter { id, origin, reason, key, size, record })
}
