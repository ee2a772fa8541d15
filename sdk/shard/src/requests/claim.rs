//! The requests by which a reader takes over a slice and commits its position.

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Claim, Claimed, Commit, Committed, Denied, SliceProgress};
use rsc_redis::{Error, ScriptCall};

use super::grant::{denial, grant_call, ids_text};
use super::held::held_call;
use super::held_reply::Queue;
use super::outputs::{add_outputs, outboxed};
use crate::reply::{ReplyList, parse};
use crate::scripts::{self, exact, text_or_empty};
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Takes a slice for a grant. It waits for the replicas as [`Self::with_failover_check`] does.
    pub async fn claim(&self, claim: &Claim) -> Result<Result<Claimed, Denied>, Error> {
        let key = &claim.grant.shard.key;
        on_shard(key, async {
            let run = |mut call: ScriptCall<'static>| async move {
                call.arg(text_or_empty(claim.seen)).arg(claim.forked).arg(exact(claim.number.max(1))?);
                let reply = self.redis.run_before_reads(&call).await?;
                let mut items = ReplyList::of(reply.value)?;
                Ok::<_, Error>((items.take::<String>()?, items, reply.connection_id))
            };
            let both_rounds = async {
                match run(grant_call(&scripts::CLAIM, &claim.grant)?).await? {
                    (status, ..) if status == "held" => run(held_call(&scripts::CLAIM, &claim.grant)?).await,
                    answer => Ok(answer),
                }
            };
            let (status, mut items, connection) = self.with_failover_check(key, both_rounds).await?;
            if let Some(denied) = denial(&status)? {
                return Ok(Err(denied));
            }
            let (position, entries_read) = (items.take()?, items.optional()?);
            let (orphans, seen_intact, missed) = (items.flag()?, items.flag()?, items.take()?);
            let mut acked: Vec<EntryId> = items.list()?.each(ReplyList::take)?;
            acked.sort_unstable();
            let (rolled_back, announced) = (items.flag()?, items.optional()?);
            let ahead = items.list()?.each(|parts| {
                let mut part = parts.list()?;
                Ok((part.take()?, part.take()?))
            })?;
            let progress =
                SliceProgress { claim: items.take()?, updates: items.take()?, passed: items.take()? };
            let (now_ms, keys, mut queues) =
                (items.take()?, items.list()?.each(ReplyList::take)?, items.list()?);
            let held =
                keys.into_iter().map(|key| Ok(Queue::parse(key, &queues.take::<String>()?, now_ms)?.held));
            let outputs: String = items.take()?;
            let mut outboxes = outputs.split(' ').skip(1).map(parse).collect::<Result<Vec<_>, _>>()?;
            outboxes.sort_unstable();
            let (first, last): (Option<EntryId>, _) = (items.optional()?, items.take()?);
            Ok(Ok(Claimed {
                connection,
                position,
                entries_read,
                orphans,
                acked,
                seen_intact,
                rolled_back,
                announced,
                missed,
                gone_through: first.map_or(last, |first| first.checked_previous().unwrap_or_default()),
                ahead,
                progress,
                held: held.collect::<Result<_, Error>>()?,
                outboxes,
            }))
        })
        .await
    }

    /// Moves the slice's position forward. With outputs, a repeat is denied as unclaimed.
    pub async fn commit(&self, commit: &Commit) -> Result<Result<Committed, Denied>, Error> {
        on_shard(&commit.grant.shard.key, async {
            let script = if commit.outputs.is_some() { &scripts::COMMIT_OUTPUTS } else { &scripts::COMMIT };
            let mut call = grant_call(script, &commit.grant)?;
            call.arg(commit.through.to_string()).arg(text_or_empty(commit.entries_read));
            let SliceProgress { claim, updates, passed } = commit.progress;
            call.arg(format!("{claim} {updates} {}", exact(passed)?));
            call.arg(commit.release.as_deref().map_or_else(|| "-".into(), ids_text));
            if let Some(outputs) = &commit.outputs {
                add_outputs(&mut call, &commit.grant, outputs)?;
            }
            Ok(match self.run_with_outputs(&call, commit.outputs.as_ref()).await? {
                Ok(mut items) => Ok(Committed {
                    entries_read: items.optional()?,
                    missed: items.take()?,
                    outboxed: outboxed(items)?,
                }),
                Err(denied) => Err(denied),
            })
        })
        .await
    }
}
