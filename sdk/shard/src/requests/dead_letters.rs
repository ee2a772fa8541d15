//! Dead letters, and the counts of delivery attempts that lead to them.

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{
    Attempts, DeadLetterOutcome, DeadLetterReason, Denied, Grant, GroupRef, Letter, Skip, StoreDeadLetter,
    UpdateAttempts,
};
use rsc_protocol::{Entry, EntryId, GrantEpoch, Incarnation, ShardKey, truncate_text};
use rsc_redis::{ConnectionKind, Error, Script, ScriptCall};

use super::append::entry_fields;
use super::grant::{grant_call, unfenced_grant, with_grant};
use crate::keys::{guard_key, letters_key};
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
        let StoreDeadLetter { grant, id, reason, .. } = request;
        let call = || dead_letter_call(&scripts::STORE_DEAD_LETTER, grant, *id, reason, None);
        self.give_up(&grant.shard.key, *id, call).await
    }

    /// Moves a record to the dead letters, whoever owns the shard.
    pub async fn skip(&self, skip: &Skip) -> Result<Result<DeadLetterOutcome, Denied>, Error> {
        let grant = unfenced_grant(&skip.of);
        let call = || dead_letter_call(&scripts::SKIP, &grant, skip.id, &skip.reason, skip.vacant_at);
        self.give_up(&grant.shard.key, skip.id, call).await
    }

    /// Runs a script of `give_up.lua`, and again with the record if that is inside a packed batch.
    async fn give_up(
        &self,
        key: &ShardKey,
        id: EntryId,
        begin: impl Fn() -> Result<ScriptCall<'static>, Error>,
    ) -> Result<Result<DeadLetterOutcome, Denied>, Error> {
        let store = async {
            let mut call = begin()?;
            // A further round is needed only if Redis has since been rolled back and has another batch there.
            for _ in 0..3 {
                let mut items = match self.run_to_end(ConnectionKind::Control, &call).await? {
                    Ok((items, _)) => items,
                    Err(denied) => return Ok(Err(denied)),
                };
                return Ok(Ok(match items.take::<String>()?.as_str() {
                    "settled" => DeadLetterOutcome::Settled,
                    "full" => DeadLetterOutcome::Full,
                    "missing" => DeadLetterOutcome::Missing,
                    "packed" => {
                        call = begin()?;
                        add_record(&mut call, &items.entry()?, id)?;
                        continue;
                    }
                    id => DeadLetterOutcome::Stored(parse(id)?),
                }));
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

    /// Deletes the letters of every group that the guard no longer has. Each round deletes one group's.
    pub(super) async fn purge_dead_letters(&self, key: &ShardKey, cluster: &str) -> Result<(), Error> {
        let (guard, mut next_group) = (guard_key(key), None);
        for _ in 0..=rsc_protocol::limits::GROUPS {
            let letters = next_group.map_or_else(|| guard.clone(), |group| letters_key(key, group));
            let mut call = scripts::PURGE_DEAD_LETTERS.call(&[&letters, &guard]);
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

fn dead_letter_call(
    script: &'static Script,
    grant: &Grant,
    id: EntryId,
    reason: &DeadLetterReason,
    vacant_at: Option<GrantEpoch>,
) -> Result<ScriptCall<'static>, Error> {
    let key = &grant.shard.key;
    let keys = [key.as_str(), &guard_key(key), &letters_key(key, grant.group_incarnation)];
    let mut call = with_grant(script.call(&keys), grant)?;
    let cause = CAUSES.iter().find(|(cause, _)| *cause == reason.cause).map(|(_, status)| *status);
    call.arg(id.to_string()).arg(cause).arg(reason.attempts).arg(truncate_text(&reason.error));
    call.arg(text_or_empty(vacant_at));
    Ok(call)
}

/// Adds the batch's checksum, and the record `id` from it. A damaged batch gives no record, and is kept whole.
fn add_record(call: &mut ScriptCall<'_>, entry: &Entry, id: EntryId) -> Result<(), Error> {
    let batch = Batch::of(entry).ok_or_else(|| malformed("a packed batch"))?;
    call.arg(batch.checksum());
    let mut entries = Vec::new();
    if batch.unpack(EntryId::ZERO, &mut entries).is_ok() {
        for (name, value) in entries.iter().filter(|it| it.id == id).flat_map(|it| entry_fields(&it.record)) {
            call.arg(name).arg(value);
        }
    }
    Ok(())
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
