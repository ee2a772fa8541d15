//! The requests by which a reader takes over a shard and commits its position.

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Claim, Claimed, Commit, Committed, Denied};
use rsc_redis::{ConnectionKind, Error};

use super::grant::{denial, grant_call};
use crate::reply::ReplyList;
use crate::scripts::{self, text_or_empty};
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Takes the shard for a grant. It waits for the replicas as [`Self::with_failover_check`] does.
    pub async fn claim(&self, claim: &Claim) -> Result<Result<Claimed, Denied>, Error> {
        let key = &claim.grant.shard.key;
        on_shard(key, async {
            let mut call = grant_call(&scripts::CLAIM, &claim.grant)?;
            call.arg(text_or_empty(claim.seen)).arg(claim.forked);
            let reply = self.with_failover_check(key, self.redis.run_before_reads(&call)).await?;
            let mut items = ReplyList::of(reply.value)?;
            if let Some(denied) = denial(&items.take::<String>()?)? {
                return Ok(Err(denied));
            }
            let (position, entries_read) = (items.take()?, items.optional()?);
            let (orphans, seen_intact, missed) = (items.flag()?, items.flag()?, items.take()?);
            let mut acked: Vec<EntryId> = items.list()?.each(ReplyList::take)?;
            acked.sort_unstable();
            let (rolled_back, announced) = (items.flag()?, items.optional()?);
            Ok(Ok(Claimed {
                connection: reply.connection_id,
                position,
                entries_read,
                orphans,
                acked,
                seen_intact,
                rolled_back,
                announced,
                missed,
                ahead: Vec::new(),
                held: Default::default(),
                progress: Default::default(),
            }))
        })
        .await
    }

    /// Moves the group's position forward.
    pub async fn commit(&self, commit: &Commit) -> Result<Result<Committed, Denied>, Error> {
        on_shard(&commit.grant.shard.key, async {
            let mut call = grant_call(&scripts::COMMIT, &commit.grant)?;
            call.arg(commit.through.to_string()).arg(text_or_empty(commit.entries_read));
            if let Some(ids) = &commit.release {
                call.arg(ids.iter().map(EntryId::to_string).collect::<Vec<_>>().join(" "));
            }
            Ok(match self.run_to_end(ConnectionKind::Control, &call).await? {
                Ok((mut items, _)) => {
                    Ok(Committed { entries_read: items.optional()?, missed: items.take()? })
                }
                Err(denied) => Err(denied),
            })
        })
        .await
    }
}
