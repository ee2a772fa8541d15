//! The requests by which a reader takes a shard and moves its position.

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Claim, Claimed, Commit, Committed, Denied, Grant, Link};
use rsc_redis::{ConnectionKind, Error, ErrorKind, Script, ScriptCall};

use super::row::{Row, malformed};
use super::{Shards, exact, on_shard, scripts};
use crate::limits;

impl Shards {
    /// Takes the shard for a grant. It waits for the replicas as [`Self::outside_failover`] does.
    pub async fn claim(&self, claim: &Claim) -> Result<Result<Claimed, Denied>, Error> {
        let key = &claim.grant.shard.key;
        on_shard(key, async {
            let mut call = call_for(&scripts::CLAIM, &claim.grant)?;
            call.arg(text_or_empty(claim.seen)).arg(claim.forked);
            let reply = self.outside_failover(key, self.redis.run_before_reads(&call)).await?;
            let mut row = Row::of(reply.value)?;
            if let Some(denied) = denial(&row.take::<String>()?)? {
                return Ok(Err(denied));
            }
            let (position, entries_read) = (row.take()?, row.optional()?);
            let (orphans, seen_intact, missed) = (row.flag()?, row.flag()?, row.take()?);
            let mut acked: Vec<EntryId> = row.row()?.each(Row::take)?;
            acked.sort_unstable();
            let (rolled_back, announced) = (row.flag()?, row.optional()?);
            Ok(Ok(Claimed {
                link: reply.connection_id,
                position,
                entries_read,
                orphans,
                acked,
                seen_intact,
                rolled_back,
                announced,
                missed,
            }))
        })
        .await
    }

    /// Moves the group's position forward.
    pub async fn commit(&self, commit: &Commit) -> Result<Result<Committed, Denied>, Error> {
        on_shard(&commit.grant.shard.key, async {
            let mut call = call_for(&scripts::COMMIT, &commit.grant)?;
            call.arg(commit.through.to_string()).arg(text_or_empty(commit.entries_read));
            if let Some(ids) = &commit.release {
                call.arg(ids.iter().map(EntryId::to_string).collect::<Vec<_>>().join(" "));
            }
            Ok(match self.run_to_end(ConnectionKind::Control, &call).await? {
                Ok((mut row, _)) => Ok(Committed { entries_read: row.optional()?, missed: row.take()? }),
                Err(denied) => Err(denied),
            })
        })
        .await
    }

    /// Repeats a script that works through a long pending list in bounded steps, so that Redis serves
    /// others in between.
    pub(super) async fn run_to_end(
        &self,
        kind: ConnectionKind,
        call: &ScriptCall<'_>,
    ) -> Result<Result<(Row, Link), Denied>, Error> {
        for round in 0..limits::PENDING_ROUNDS {
            let reply = self.redis.run(kind, call).await;
            let reply = reply.map_err(|error| if round > 0 { error.after_sending() } else { error })?;
            let mut row = Row::of(reply.value)?;
            let word: String = row.take()?;
            if word != "more" {
                return Ok(denial(&word)?.map_or(Ok((row, reply.connection_id)), Err));
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "a very long pending list is not cleared yet").after_sending())
    }
}

pub(super) fn call_for(script: &'static Script, grant: &Grant) -> Result<ScriptCall<'static>, Error> {
    with_grant(scripts::call(script, &grant.shard.key), grant)
}

pub(super) fn with_grant(mut call: ScriptCall<'static>, grant: &Grant) -> Result<ScriptCall<'static>, Error> {
    call.arg(exact(grant.shard.incarnation.0)?).arg(grant.group.as_str());
    call.arg(exact(grant.group_incarnation.0)?).arg(exact(grant.epoch.0)?);
    Ok(call)
}

pub(super) fn text_or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn denial(word: &str) -> Result<Option<Denied>, Error> {
    match word {
        "ok" => Ok(None),
        "fenced" => Ok(Some(Denied::Fenced)),
        "unclaimed" => Ok(Some(Denied::Unclaimed)),
        "no-guard" => Ok(Some(Denied::NoGuard)),
        "gone" => Ok(Some(Denied::Gone)),
        _ => Err(malformed("the answer to a grant")),
    }
}
