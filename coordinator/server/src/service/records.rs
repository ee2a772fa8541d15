//! Reads a page of records from one shard or from many.
//!
//! Records are ordered by id and then by shard, and a cursor is a place in that order. So paging skips and
//! repeats nothing, although shards give out the same ids. Ids and sizes are merged first, and only the
//! records that fit the page are fetched.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_protocol::http::Direction;
use rsc_protocol::{EntryId, GroupName, Record, ShardIndex, ShardKey, StreamName};
use rsc_shard::Shards;
use tokio::time::timeout_at;

use super::context::LeaderContext;
use crate::error::{Error, Result};
use crate::limits;

const HIGHEST: EntryId = EntryId { ms: u64::MAX, seq: u64::MAX };

/// The page begins just past this. Without a shard, it begins past the id in every shard.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    id: EntryId,
    shard: Option<ShardIndex>,
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = "expected the cursor of an earlier page, or a record id such as 1700000000000-0";
        let (id, shard) = text.split_once('.').map_or((text, None), |(id, shard)| (id, Some(shard)));
        let shard = shard.map(str::parse).transpose().map_err(|_| invalid)?.map(ShardIndex);
        Ok(Self { id: id.parse().map_err(|_| invalid)?, shard })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.shard.map_or(Ok(()), |shard| write!(f, ".{shard}"))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) direction: Direction,
    pub(crate) cursor: Option<Cursor>,
    /// Only the records with this id.
    pub(crate) id: Option<EntryId>,
    pub(crate) limit: usize,
}

pub(crate) struct Found {
    pub(crate) shard: ShardIndex,
    pub(crate) key: ShardKey,
    pub(crate) id: EntryId,
    pub(crate) cursor: Cursor,
    pub(crate) size: u64,
    /// Empty if it is too large to fetch.
    pub(crate) record: Record,
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) records: Vec<Found>,
    pub(crate) next: Option<Cursor>,
}

impl Wanted {
    /// The ids of `shard` that lie beyond `cursor`.
    fn beyond(&self, cursor: Option<Cursor>, shard: ShardIndex) -> Option<RangeInclusive<EntryId>> {
        let number = |id: EntryId| (u128::from(id.ms) << 64) | u128::from(id.seq);
        let id = |number: u128| EntryId { ms: (number >> 64) as u64, seq: number as u64 };
        let (mut low, mut high) = (self.id.unwrap_or(EntryId::ZERO), self.id.unwrap_or(HIGHEST));
        match (cursor, self.direction) {
            (Some(Cursor { id: at, shard: of }), Direction::Forward) => {
                low = low.max(id(number(at).checked_add(of.is_none_or(|of| shard <= of).into())?));
            }
            (Some(Cursor { id: at, shard: of }), Direction::Backward) => {
                high = high.min(id(number(at).checked_sub(of.is_none_or(|of| shard >= of).into())?));
            }
            (None, _) => {}
        }
        (low <= high).then_some(low..=high)
    }
}

/// One shard's next records.
struct Source {
    shard: ShardIndex,
    key: ShardKey,
    listed: VecDeque<(EntryId, u64)>,
    /// What is left beyond those.
    rest: Option<RangeInclusive<EntryId>>,
}

impl Source {
    async fn fill(mut self, redis: &Shards, wanted: &Wanted, count: usize) -> Result<Self, rsc_redis::Error> {
        if let Some(rest) = self.rest.take_if(|_| self.listed.is_empty()) {
            let (listed, more) = redis.browse(&self.key, rest, wanted.direction, count).await?;
            let last = listed.last().filter(|_| more).map(|&(id, _)| Cursor { id, shard: None });
            self.rest = last.and_then(|last| wanted.beyond(Some(last), self.shard));
            self.listed = listed.into();
        }
        Ok(self)
    }

    /// With its place in the order, unless it is used up.
    fn placed(self) -> Option<((EntryId, ShardIndex), Self)> {
        Some(((self.listed.front()?.0, self.shard), self))
    }
}

/// Fails if any shard does, since a page without it would have a gap that nobody could see.
async fn merge(
    redis: Shards,
    shards: Vec<(ShardIndex, ShardKey)>,
    wanted: Wanted,
) -> Result<Page, rsc_redis::Error> {
    let (redis, wanted, is_one) = (&redis, &wanted, shards.len() == 1);
    let share = wanted.limit / shards.len().max(1) + 1;
    let sources = stream::iter(shards).map(|(shard, key)| {
        let rest = wanted.beyond(wanted.cursor, shard);
        Source { shard, key, listed: VecDeque::new(), rest }.fill(redis, wanted, share)
    });
    let sources: Vec<_> = sources.buffer_unordered(limits::INSPECTIONS_AT_ONCE).try_collect().await?;
    let mut sources = BTreeMap::from_iter(sources.into_iter().filter_map(Source::placed));

    let (mut chosen, mut bytes, mut next) = (Vec::<Found>::new(), 0, None);
    while let Some((_, mut source)) = match wanted.direction {
        Direction::Forward => sources.pop_first(),
        Direction::Backward => sources.pop_last(),
    } && let Some((id, size)) = source.listed.pop_front()
    {
        bytes += size;
        if chosen.len() == wanted.limit || (bytes > limits::PAGE_BYTES && !chosen.is_empty()) {
            next = chosen.last().map(|found| found.cursor);
            break;
        }
        let (shard, key) = (source.shard, source.key.clone());
        let cursor = Cursor { id, shard: (!is_one).then_some(shard) };
        chosen.push(Found { shard, key, id, cursor, size, record: Record::default() });
        let count = (wanted.limit - chosen.len() + 1).min(limits::PAGE_REFILL);
        sources.extend(source.fill(redis, wanted, count).await?.placed());
    }

    let fetched = stream::iter(chosen).map(|found| async move {
        if found.size > limits::SHOWN_RECORD_BYTES {
            return Ok::<_, rsc_redis::Error>(Some(found));
        }
        // It may have been trimmed since it was listed.
        Ok(redis.entry(&found.key, found.id).await?.map(|entry| Found { record: entry.record, ..found }))
    });
    let records: Vec<_> = fetched.buffered(limits::INSPECTIONS_AT_ONCE).try_collect().await?;
    Ok(Page { records: records.into_iter().flatten().collect(), next })
}

/// The keys of a stream's shards, or of `only` one. The group, if any, must exist.
pub(crate) async fn keys(
    cx: &LeaderContext,
    (stream, group): (&StreamName, Option<&GroupName>),
    only: Option<ShardIndex>,
) -> Result<Vec<(ShardIndex, ShardKey)>> {
    let shards = cx.read_linearizable(|state| {
        group.map(|group| state.group(stream, group)).transpose()?;
        state.shards(stream)
    });
    let selected = shards.await?.into_iter().filter(|(index, _)| only.is_none_or(|only| only == *index));
    match (Vec::from_iter(selected.map(|(index, shard)| (index, shard.key))), only) {
        (keys, Some(only)) if keys.is_empty() => {
            Err(Error::invalid(format!("stream `{stream}` has no shard {only}")))
        }
        (keys, _) => Ok(keys),
    }
}

pub(crate) async fn read(
    cx: &LeaderContext,
    keys: Vec<(ShardIndex, ShardKey)>,
    wanted: Wanted,
) -> Result<Page> {
    let page =
        timeout_at(cx.deadline - limits::MARGIN, merge(cx.coordinator.shards.clone(), keys, wanted)).await;
    page.map_err(|_| Error::redis("Redis did not answer in time"))?.map_err(Error::redis)
}
