//! Finds the keys `stream:0`, `stream:1`, … that other programs made. Nothing here writes.
//!
//! It asks for keys by name. A scan would take as long as Redis is large, and miss a key whose slot migrates.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_protocol::{EntryId, ShardIndex, ShardKey, StreamName};
use rsc_redis::{ConnectionKind, Error};

use crate::limits;
use crate::reply::ReplyList;
use crate::scripts;
use crate::shards::{Shards, on_shard};

/// A key that has the name of a shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExistingKey {
    /// Its Redis type.
    pub kind: String,
    /// Its guard's key holds something that is no guard.
    pub guard_is_taken: bool,
    /// The cluster whose live guard it has.
    pub owner: Option<String>,
    /// Its entries.
    pub length: u64,
    /// Its Redis groups, by name.
    pub groups: BTreeMap<String, ExistingGroup>,
    /// The highest id that it has given out.
    pub last: EntryId,
}

impl ExistingKey {
    /// Whether it holds a stream.
    pub fn is_stream(&self) -> bool {
        self.kind == "stream"
    }
}

/// A Redis group on an [`ExistingKey`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExistingGroup {
    /// Entries that were delivered and not acknowledged.
    pub pending: u64,
    /// Entries that are pending or after its position, or none if that is unknown.
    pub lag: Option<u64>,
}

impl Shards {
    /// The keys that `stream` would have in the plain layout, of any type. The search goes a page of numbers at
    /// a time, and ends with a page that holds no stream or lies past the limit on shards.
    pub async fn existing(&self, stream: &StreamName) -> Result<BTreeMap<ShardIndex, ExistingKey>, Error> {
        let mut found = BTreeMap::new();
        for first in (0..=rsc_protocol::limits::SHARDS).step_by(limits::SEARCH_PAGE_KEYS as usize) {
            let page = stream::iter((first..first + limits::SEARCH_PAGE_KEYS).map(ShardIndex))
                .map(|index| async move {
                    let key = self.existing_key(&ShardKey::plain(stream, index)).await?;
                    Ok::<_, Error>(key.map(|key| (index, key)))
                })
                .buffer_unordered(limits::CONCURRENT_KEYS);
            found.extend(page.try_collect::<Vec<_>>().await?.into_iter().flatten());
            if !found.range(ShardIndex(first)..).any(|(_, key)| key.is_stream()) {
                break;
            }
        }
        Ok(found)
    }

    async fn existing_key(&self, key: &ShardKey) -> Result<Option<ExistingKey>, Error> {
        on_shard(key, async {
            let reply = self.redis.run(ConnectionKind::Read, &scripts::call(&scripts::EXISTING, key)).await?;
            let mut items = ReplyList::of(reply.value)?;
            let group = |groups: &mut ReplyList| {
                let mut items = groups.list()?;
                Ok((items.take()?, ExistingGroup { pending: items.take()?, lag: items.optional()? }))
            };
            let found = ExistingKey {
                kind: items.take()?,
                guard_is_taken: items.flag()?,
                owner: items.optional()?,
                length: items.take()?,
                groups: items.list()?.each(group)?.into_iter().collect(),
                last: items.take()?,
            };
            Ok((found.kind != "none").then_some(found))
        })
        .await
    }
}
