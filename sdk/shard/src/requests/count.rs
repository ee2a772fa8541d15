//! Counts records in bounded steps, so that Redis serves others in between.

use rsc_protocol::shard::{GroupRef, Inspect, Inspected};
use rsc_protocol::{EntryId, ShardKey};
use rsc_redis::{ConnectionKind, Error};
use tokio::time::Instant;

use super::grant::{grant_call, unfenced_grant};
use crate::reply::ReplyList;
use crate::scripts;
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Inspects a shard, after counting until `until` for the groups whose lag is unknown. The next call
    /// goes on where this one stopped.
    pub async fn inspect_counting(&self, inspect: &Inspect, until: Instant) -> Result<Inspected, Error> {
        let (inspected, has_holes) = self.run_inspect(inspect).await?;
        let Inspected::Found(view) = &inspected else { return Ok(inspected) };
        // Entries deleted from the middle make every count a guess.
        if has_holes || view.groups.iter().all(|group| group.lag.is_some()) {
            return Ok(inspected);
        }
        let shard = &inspect.shard;
        for group in view.groups.iter().filter(|group| group.lag.is_none()) {
            let group_ref =
                GroupRef { shard: shard.clone(), group: group.name.clone(), incarnation: group.incarnation };
            let call = grant_call(&scripts::RECOUNT, &unfenced_grant(&group_ref))?;
            let step = async || self.redis.run(ConnectionKind::Read, &call).await?.decode::<bool>();
            while Instant::now() < until && on_shard(&shard.key, step()).await? {}
        }
        Ok(self.run_inspect(&Inspect { announced: None, ..inspect.clone() }).await?.0)
    }

    /// The records after `after` and up to `through`, and whether all were counted by `until`.
    pub async fn count_between(
        &self,
        key: &ShardKey,
        (after, through): (EntryId, EntryId),
        until: Instant,
    ) -> Result<(u64, bool), Error> {
        on_shard(key, async {
            let (mut count, mut from) = (0, (after < through).then(|| through.to_string()));
            while let Some(top) = from.take_if(|_| Instant::now() < until) {
                let mut call = scripts::call(&scripts::COUNT_BETWEEN, key);
                call.arg(top).arg(after.to_string());
                let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
                count += items.take::<u64>()?;
                from = items.optional::<EntryId>()?.map(|reached| format!("({reached}"));
            }
            Ok((count, from.is_none()))
        })
        .await
    }
}
