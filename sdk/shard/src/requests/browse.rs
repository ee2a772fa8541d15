//! Looks at a shard's records for an operator. Nothing here writes, or needs a grant.

use std::ops::RangeInclusive;

use redis::cmd;
use rsc_protocol::http::Direction;
use rsc_protocol::{Entry, EntryId, ShardKey};
use rsc_redis::{ConnectionKind, Error};

use crate::reply::ReplyList;
use crate::scripts;
use crate::shards::{Shards, on_shard};

impl Shards {
    /// The id and bytes of up to `count` entries at one end of `range`, and whether more may follow. It
    /// lists fewer if they are large, but at least one.
    pub async fn browse(
        &self,
        key: &ShardKey,
        range: RangeInclusive<EntryId>,
        direction: Direction,
        count: usize,
    ) -> Result<(Vec<(EntryId, u64)>, bool), Error> {
        let (command, from, to) = match direction {
            Direction::Forward => ("XRANGE", range.start(), range.end()),
            Direction::Backward => ("XREVRANGE", range.end(), range.start()),
        };
        let mut call = scripts::call(&scripts::BROWSE, key);
        call.arg(command).arg(from.to_string()).arg(to.to_string()).arg(count);
        on_shard(key, async {
            let mut reply = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            let more = reply.flag()?;
            let entries = reply.list()?.each(|entries| {
                let mut entry = entries.list()?;
                Ok((entry.take()?, entry.take()?))
            })?;
            Ok((entries, more))
        })
        .await
    }

    /// The entry with this id, if the shard holds it.
    pub async fn entry(&self, key: &ShardKey, id: EntryId) -> Result<Option<Entry>, Error> {
        let command = cmd("XRANGE").arg(key.as_str()).arg(id.to_string()).arg(id.to_string()).take();
        on_shard(key, async {
            let reply = self.redis.command(ConnectionKind::Read, key.as_str(), &command).await?;
            Ok(ReplyList::of(reply.value)?.each(ReplyList::entry)?.pop())
        })
        .await
    }
}
