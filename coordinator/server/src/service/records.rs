//! Reads a page of records from one shard or from many.
//!
//! Records are ordered by id and then by shard, and a cursor is a place in that order. So paging skips and
//! repeats nothing, although shards give out the same ids. Each shard is first asked for the id of its next record.
//! Then the shards that come first are read, a bounded number of bytes at a time, until none can add to the page or
//! the request has done its share of work.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_protocol::http::Direction;
use rsc_protocol::{EntryId, GroupName, Record, ShardIndex, ShardKey, StreamName};
use rsc_shard::{NextRecord, RangeRead, Shards, UnreadableBatch};
use tokio::time::{Instant, timeout_at};

use super::context::LeaderContext;
use crate::error::{Error, Result};
use crate::limits;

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

pub(crate) struct Wanted {
    pub(crate) direction: Direction,
    pub(crate) cursor: Option<Cursor>,
    /// Only the records with these ids. It may be empty.
    pub(crate) ids: RangeInclusive<EntryId>,
    /// Only the records with this key, and those whose key cannot be told.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) limit: usize,
}

pub(crate) struct Found {
    pub(crate) shard: ShardIndex,
    pub(crate) key: ShardKey,
    pub(crate) id: EntryId,
    pub(crate) cursor: Cursor,
    pub(crate) size: u64,
    /// Empty if it is too large to fetch, or damaged.
    pub(crate) record: Record,
    pub(crate) damage: Option<UnreadableBatch>,
}

pub(crate) struct Page {
    pub(crate) records: Vec<Found>,
    pub(crate) next: Option<Cursor>,
    /// The page ends because the request had done its share of work, and not because it is full.
    pub(crate) stopped_early: bool,
}

/// A record's place in a page. It rises in either direction.
type Rank = (u64, u64, u32);

impl Wanted {
    /// The ids of `shard` that lie beyond the cursor.
    fn range(&self, shard: ShardIndex) -> Option<RangeInclusive<EntryId>> {
        let (mut low, mut high) = self.ids.clone().into_inner();
        match (self.cursor, self.direction) {
            (Some(Cursor { id, shard: of }), Direction::Forward) => {
                low = low.max(if of.is_some_and(|of| shard > of) { id } else { id.checked_next()? });
            }
            (Some(Cursor { id, shard: of }), Direction::Backward) => {
                high = high.min(if of.is_some_and(|of| shard < of) { id } else { id.checked_previous()? });
            }
            (None, _) => {}
        }
        (low <= high).then_some(low..=high)
    }

    fn rank(&self, id: EntryId, shard: ShardIndex) -> Rank {
        match self.direction {
            Direction::Forward => (id.ms, id.seq, shard.0),
            Direction::Backward => (!id.ms, !id.seq, !shard.0),
        }
    }

    /// The cursor of a page that begins with this record.
    fn cursor_before(&self, id: EntryId, shard: ShardIndex) -> Cursor {
        match (self.direction, shard.0.checked_sub(1)) {
            (Direction::Forward, Some(earlier)) => Cursor { id, shard: Some(ShardIndex(earlier)) },
            // No record has the lowest id.
            (Direction::Forward, None) => Cursor { id: id.checked_previous().unwrap_or(id), shard: None },
            (Direction::Backward, _) => Cursor { id, shard: Some(ShardIndex(shard.0 + 1)) },
        }
    }

    fn matches(&self, id: EntryId, record: &Result<Record, UnreadableBatch>) -> bool {
        match (&self.key, record) {
            (None, _) => true,
            (Some(key), Ok(record)) => record.key.as_deref() == Some(key),
            // One record stands for its batch, so that a batch does not crowd out what was searched for.
            (Some(_), Err(batch)) => id == batch.last.min(*self.ids.end()),
        }
    }
}

/// A shard that has records left.
struct Source {
    shard: ShardIndex,
    key: ShardKey,
    range: RangeInclusive<EntryId>,
    next: NextRecord,
}

impl Source {
    /// The ids from its next record on.
    fn rest(&self, direction: Direction) -> RangeInclusive<EntryId> {
        match direction {
            Direction::Forward => self.next.id..=*self.range.end(),
            Direction::Backward => *self.range.start()..=self.next.id,
        }
    }

    fn is_too_large(&self) -> bool {
        self.next.entry_bytes as u64 > limits::SHOWN_RECORD_BYTES
    }

    fn read_bytes(&self) -> usize {
        self.next.entry_bytes.max(limits::PAGE_READ_BYTES)
    }
}

/// A page in the making. It holds the first records, in the page's order, of those that were seen so far.
struct Merge<'a> {
    redis: &'a Shards,
    wanted: &'a Wanted,
    is_one_shard: bool,
    sources: BTreeMap<Rank, Source>,
    found: BTreeMap<Rank, Found>,
    found_bytes: u64,
    /// The first record that did not fit.
    overflow: Option<Rank>,
    examined_records: usize,
    examined_bytes: usize,
}

impl Merge<'_> {
    fn has_room_at(&self, rank: Rank) -> bool {
        let is_before_last = self.found.last_key_value().is_some_and(|(last, _)| rank < *last);
        self.overflow.is_none_or(|overflow| rank < overflow)
            && (self.found.len() < self.wanted.limit || is_before_last)
    }

    fn is_spent(&self) -> bool {
        self.examined_records >= limits::SEARCH_RECORDS || self.examined_bytes >= limits::SEARCH_BYTES
    }

    fn add(&mut self, source: &Source, id: EntryId, size: usize, record: Result<Record, UnreadableBatch>) {
        let Source { shard, ref key, .. } = *source;
        let cursor = Cursor { id, shard: (!self.is_one_shard).then_some(shard) };
        let (size, damage) = (size as u64, record.as_ref().err().copied());
        let record = record.unwrap_or_default();
        let found = Found { shard, key: key.clone(), id, cursor, size, record, damage };
        self.found.insert(self.wanted.rank(id, shard), found);
        self.found_bytes += size;
        while (self.found.len() > self.wanted.limit
            || (self.found_bytes > limits::PAGE_BYTES && self.found.len() > 1))
            && let Some((rank, dropped)) = self.found.pop_last()
        {
            self.found_bytes -= dropped.size;
            self.overflow = Some(rank);
        }
    }

    fn put_back(&mut self, source: Source, next: Option<NextRecord>) {
        if let Some(next) = next.filter(|next| source.range.contains(&next.id)) {
            self.sources.insert(self.wanted.rank(next.id, source.shard), Source { next, ..source });
        }
    }

    /// The first source, if its next record would be on the page.
    fn first_needed(&self) -> Option<&Source> {
        self.sources.first_key_value().filter(|(rank, _)| self.has_room_at(**rank)).map(|(_, source)| source)
    }

    /// Lists the first source's next record without reading it.
    async fn pass_too_large(&mut self) -> Result<(), rsc_redis::Error> {
        let Some((_, source)) = self.sources.pop_first() else { return Ok(()) };
        let (NextRecord { id, entry_bytes }, direction) = (source.next, self.wanted.direction);
        self.add(&source, id, entry_bytes, Ok(Record::default()));
        let rest = match direction {
            Direction::Forward => id.checked_next().map(|next| next..=*source.range.end()),
            Direction::Backward => id.checked_previous().map(|next| *source.range.start()..=next),
        };
        if let Some(rest) = rest {
            let next = self.redis.browse(&source.key, &rest, direction).await?;
            self.put_back(source, next);
        }
        Ok(())
    }

    /// Reads the first sources at once, as many as the bound on memory allows.
    async fn read_some(&mut self) -> Result<(), rsc_redis::Error> {
        let (mut round, mut bytes) = (Vec::new(), 0);
        while let Some(source) = self.first_needed()
            && !source.is_too_large()
            && (round.is_empty() || bytes + source.read_bytes() <= limits::PAGE_ROUND_BYTES)
        {
            bytes += source.read_bytes();
            round.extend(self.sources.pop_first().map(|(_, source)| source));
        }
        let (redis, Wanted { direction, limit, key, .. }) = (self.redis, self.wanted);
        let records = if key.is_some() { limits::SEARCH_RECORDS } else { limit / round.len().max(1) + 1 };
        let reads = round.iter().map(|source| async move {
            let (range, bytes) = (source.rest(*direction), source.read_bytes());
            redis.read_range(&source.key, &RangeRead { range, direction: *direction, records, bytes }).await
        });
        let reads = try_join_all(reads).await?;
        for (source, mut records) in round.into_iter().zip(reads) {
            let bytes_before = self.examined_bytes;
            while let Some(next) = records.upcoming()
                && self.has_room_at(self.wanted.rank(next.id, source.shard))
                && !self.is_spent()
                && let Some((id, record)) = records.next()
            {
                self.examined_records += 1;
                self.examined_bytes = bytes_before + records.unpacked_bytes();
                if self.wanted.matches(id, &record) {
                    self.add(&source, id, record.as_ref().map_or(0, Record::stored_size), record);
                }
            }
            self.put_back(source, records.upcoming());
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn into_page(mut self) -> Page {
        let unread = self.first_needed().map(|source| (source.next.id, source.shard));
        let next = if let Some((id, shard)) = unread {
            // Records past that one would leave a gap.
            self.found.split_off(&self.wanted.rank(id, shard));
            Some(self.wanted.cursor_before(id, shard))
        } else {
            let has_more = self.overflow.is_some() || !self.sources.is_empty();
            self.found.last_key_value().filter(|_| has_more).map(|(_, last)| last.cursor)
        };
        Page { records: self.found.into_values().collect(), next, stopped_early: unread.is_some() }
    }
}

/// Fails if any shard does, since a page without it would have a gap that nobody could see. A search by key stops
/// reading at `search_until`.
async fn merge(
    redis: &Shards,
    shards: Vec<(ShardIndex, ShardKey)>,
    wanted: &Wanted,
    search_until: Instant,
) -> Result<Page, rsc_redis::Error> {
    let is_one_shard = shards.len() == 1;
    let ranges = Vec::from_iter(shards.into_iter().filter_map(|it| Some((wanted.range(it.0)?, it))));
    let sources = stream::iter(ranges).map(|(range, (shard, key))| async move {
        let next = redis.browse(&key, &range, wanted.direction).await?;
        let source = next.map(|next| (wanted.rank(next.id, shard), Source { shard, key, range, next }));
        Ok::<_, rsc_redis::Error>(source)
    });
    let sources: Vec<_> = sources.buffer_unordered(limits::INSPECTIONS_AT_ONCE).try_collect().await?;
    let mut merge = Merge {
        redis,
        wanted,
        is_one_shard,
        sources: sources.into_iter().flatten().collect(),
        found: BTreeMap::new(),
        found_bytes: 0,
        overflow: None,
        examined_records: 0,
        examined_bytes: 0,
    };
    while let Some(source) = merge.first_needed() {
        if source.is_too_large() {
            merge.pass_too_large().await?;
        } else {
            merge.read_some().await?;
        }
        if merge.is_spent() || (wanted.key.is_some() && Instant::now() >= search_until) {
            break;
        }
    }
    Ok(merge.into_page())
}

/// The Redis keys of a stream's shards, or of `only` one. With a record's `key`, only of the shards that it goes or
/// went to. The group, if any, must exist.
pub(crate) async fn keys(
    cx: &LeaderContext,
    (stream, group): (&StreamName, Option<&GroupName>),
    only: Option<ShardIndex>,
    key: Option<&[u8]>,
) -> Result<Vec<(ShardIndex, ShardKey)>> {
    let shards = cx.read_linearizable(|state| {
        group.map(|group| state.group(stream, group)).transpose()?;
        Ok((state.shards(stream)?, key.map(|key| state.key_place(stream, key)).transpose()?))
    });
    let (mut shards, place) = shards.await?;
    if let Some(only) = only {
        shards.retain(|(index, _)| *index == only);
        if shards.is_empty() {
            return Err(Error::invalid(format!("stream `{stream}` has no shard {only}")));
        }
    } else if let Some(place) = place {
        let used = BTreeSet::from_iter(place.generations.iter().map(|it| it.shard_index));
        shards.retain(|(index, _)| used.contains(index));
    }
    Ok(Vec::from_iter(shards.into_iter().map(|(index, shard)| (index, shard.key))))
}

pub(crate) async fn read(
    cx: &LeaderContext,
    keys: Vec<(ShardIndex, ShardKey)>,
    wanted: &Wanted,
) -> Result<Page> {
    let (now, deadline) = (Instant::now(), cx.deadline - limits::MARGIN);
    let search_until = now + limits::SEARCH_TIME.min(deadline.saturating_duration_since(now) / 2);
    let page = timeout_at(deadline, merge(&cx.coordinator.shards, keys, wanted, search_until)).await;
    page.map_err(|_| Error::redis("Redis did not answer in time"))?.map_err(Error::redis)
}
