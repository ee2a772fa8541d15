//! Dead letters, and the attempts that are counted toward them.

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{Attempts, Buried, Bury, Denied, Grant, GroupRef, Letter, Skip, Tally, Verdict};
use rsc_protocol::{EntryId, Generation, GrantEpoch, Incarnation, ShardKey, clipped};
use rsc_redis::{ConnectionKind, Error, Script, ScriptCall};

use super::own::{call_for, text_or_empty, with_grant};
use super::row::{Row, malformed, parse};
use super::{Shards, guard_key, letters_key, on_shard, scripts};
use crate::limits;

const CAUSES: [(LetterCause, &str); 3] = [
    (LetterCause::Handler, "handler"),
    (LetterCause::AttemptLimit, "attempt-limit"),
    (LetterCause::Operator, "operator"),
];

impl Shards {
    /// Gives a record up, for the grant that holds the claim.
    pub async fn bury(&self, bury: &Bury) -> Result<Result<Buried, Denied>, Error> {
        on_shard(&bury.grant.shard.key, async {
            // The reader commits past the record next, so a letter that a failover discarded would lose it.
            let call = burial(&scripts::BURY, &bury.grant, bury.id, &bury.verdict)?;
            self.outside_failover(&bury.grant.shard.key, self.run_burial(&call)).await
        })
        .await
    }

    /// Gives a record up, whoever owns the shard.
    pub async fn skip(&self, skip: &Skip) -> Result<Result<Buried, Denied>, Error> {
        on_shard(&skip.of.shard.key, async {
            let mut call = burial(&scripts::SKIP, &above_all(&skip.of), skip.id, &skip.verdict)?;
            call.arg(text_or_empty(skip.vacant_at));
            self.outside_failover(&skip.of.shard.key, self.run_burial(&call)).await
        })
        .await
    }

    async fn run_burial(&self, call: &ScriptCall<'_>) -> Result<Result<Buried, Denied>, Error> {
        Ok(match self.run_to_end(ConnectionKind::Control, call).await? {
            Ok((mut row, _)) => Ok(match row.take::<String>()?.as_str() {
                "settled" => Buried::Settled,
                "full" => Buried::Full,
                "missing" => Buried::Missing,
                id => Buried::Stored(parse(id)?),
            }),
            Err(denied) => Err(denied),
        })
    }

    /// Reads or replaces the group's attempts.
    pub async fn tally(&self, tally: &Tally) -> Result<Result<Attempts, Denied>, Error> {
        on_shard(&tally.grant.shard.key, async {
            let Attempts { counts, suspects_through } = &tally.attempts;
            let mut call = call_for(&scripts::TALLY, &tally.grant)?;
            call.arg(tally.sequence).arg(tally.closing);
            call.arg(suspects_through.map_or("-".into(), |id| id.to_string()));
            call.arg(counts.iter().map(|(id, count)| format!("{id}={count} ")).collect::<String>());
            call.arg(text_or_empty(tally.handled));
            let mut row = match self.run_to_end(ConnectionKind::Control, &call).await? {
                Ok((row, _)) => row,
                Err(denied) => return Ok(Err(denied)),
            };
            let (suspects_through, counts) = (row.optional()?, row.take::<String>()?);
            let counts = counts.split_whitespace().map(|word| {
                let (id, count) = word.split_once('=').ok_or_else(|| malformed("a count of attempts"))?;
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
            let mut row = Row::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            let more = row.flag()?;
            Ok((row.row()?.each(|page| letter(page.row()?))?, more))
        })
        .await
    }

    /// One letter, with its record.
    pub async fn open_letter(&self, of: &GroupRef, id: EntryId) -> Result<Option<Letter>, Error> {
        on_shard(&of.shard.key, async {
            let mut call = letters_call(of, "open");
            let row = Row::of(self.redis.run(ConnectionKind::Read, call.arg(id.to_string())).await?.value)?;
            Ok(row.each(|found| letter(found.row()?))?.pop())
        })
        .await
    }

    /// Removes a letter, and tells whether it was there.
    pub async fn remove_letter(&self, of: &GroupRef, id: EntryId) -> Result<bool, Error> {
        on_shard(&of.shard.key, async {
            let mut call = letters_call(of, "remove");
            call.arg(id.to_string()).arg(of.incarnation.0);
            self.outside_failover(&of.shard.key, self.redis.run(ConnectionKind::Write, &call)).await?.decode()
        })
        .await
    }

    /// Deletes the letters of every group that the guard no longer has. Each round deletes one group's.
    pub(super) async fn sweep_letters(&self, key: &ShardKey, cluster: &str) -> Result<(), Error> {
        let (guard, mut doomed) = (guard_key(key), None);
        for _ in 0..=rsc_protocol::limits::GROUPS {
            let letters = doomed.map_or_else(|| guard.clone(), |group| letters_key(key, group));
            let mut call = scripts::SWEEP.call(&[&letters, &guard]);
            call.arg(cluster).arg(text_or_empty(doomed));
            doomed = Row::of(self.redis.run(ConnectionKind::Control, &call).await?.value)?
                .optional()?
                .map(Incarnation);
            if doomed.is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// The coordinator's standing in a group: its incarnations are checked, and no epoch fences it.
pub(super) fn above_all(of: &GroupRef) -> Grant {
    Grant {
        shard: of.shard.clone(),
        group: of.group.clone(),
        group_incarnation: of.incarnation,
        generation: Generation::default(),
        epoch: GrantEpoch(limits::MAX_COUNTER),
    }
}

fn burial(
    script: &'static Script,
    grant: &Grant,
    id: EntryId,
    verdict: &Verdict,
) -> Result<ScriptCall<'static>, Error> {
    let key = &grant.shard.key;
    let keys = [key.as_str(), &guard_key(key), &letters_key(key, grant.group_incarnation)];
    let mut call = with_grant(script.call(&keys), grant)?;
    let cause = CAUSES.iter().find(|(cause, _)| *cause == verdict.cause).map(|(_, word)| *word);
    call.arg(id.to_string()).arg(cause).arg(verdict.attempts).arg(clipped(&verdict.error));
    Ok(call)
}

fn letters_call(of: &GroupRef, action: &str) -> ScriptCall<'static> {
    let mut call =
        scripts::LETTERS.call(&[&letters_key(&of.shard.key, of.incarnation), &guard_key(&of.shard.key)]);
    call.arg(action);
    call
}

fn letter(mut row: Row) -> Result<Letter, Error> {
    let (id, origin, word) = (row.take()?, row.take()?, row.take::<String>()?);
    let (cause, _) =
        CAUSES.into_iter().find(|(_, known)| *known == word).ok_or_else(|| malformed("a cause"))?;
    let verdict = Verdict { cause, attempts: row.take()?, error: row.take()? };
    let (size, key) = (row.take()?, row.flag()?.then_some(row.bytes()?));
    let mut record = if row.is_empty() { None } else { Some(row.entry()?.record) };
    if let Some(record) = &mut record {
        record.take_mark();
    }
    Ok(Letter { id, origin, verdict, key, size, record })
}
