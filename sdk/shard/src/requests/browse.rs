//! Reads a shard's records without a group. Nothing here needs a grant, or holds back a producer or trimming.

use std::ops::RangeInclusive;

use rsc_protocol::http::Direction;
use rsc_protocol::shard::ShardRef;
use rsc_protocol::{EntryId, Generation, ShardKey};
use rsc_redis::{ConnectionKind, Error, ScriptCall};

use crate::records::{NextRecord, Records};
use crate::reply::{ReplyList, malformed};
use crate::scripts::{self, exact};
use crate::shards::{Shards, on_shard};

/// One read of the records at one end of a range.
#[derive(Debug, Clone)]
pub struct RangeRead {
    /// The ids to read.
    pub range: RangeInclusive<EntryId>,
    /// Which end to begin at.
    pub direction: Direction,
    /// It reads no further entry once it has this many records.
    pub records: usize,
    /// The most bytes of entries, as they are stored. A larger entry is not read, even if it is the first.
    pub bytes: usize,
}

/// What a shard held at the moment of a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShardExtent {
    /// The generation that its guard is in.
    pub generation: Generation,
    /// Its oldest record.
    pub first: Option<EntryId>,
    /// The highest id that it has given out.
    pub last: EntryId,
    /// The records that it was ever given.
    pub added: u64,
    /// Those that it no longer holds.
    pub removed: u64,
    /// Its server's clock, in milliseconds since 1970.
    pub now_ms: u64,
}

/// The answer to [`Shards::read_generation`].
#[derive(Debug)]
pub enum GenerationRead {
    /// The shard is live.
    Found(Box<Records>, ShardExtent),
    /// A reshard removed the shard, and it was deleted once it was empty.
    Removed {
        /// The highest id that it gave out.
        last: EntryId,
    },
    /// Redis lacks the shard or its guard.
    Missing,
    /// The stream was deleted.
    Gone,
}

impl Shards {
    /// The record at one end of `range`. It returns no contents, so it is cheap to ask of many shards at once.
    pub async fn browse(
        &self,
        key: &ShardKey,
        range: &RangeInclusive<EntryId>,
        direction: Direction,
    ) -> Result<Option<NextRecord>, Error> {
        let mut call = scripts::call(&scripts::BROWSE, key);
        add_range(&mut call, range, direction);
        on_shard(key, async { next_record(self.run_read(&call).await?) }).await
    }

    /// Reads records of either format, whichever generation they belong to.
    pub async fn read_range(&self, key: &ShardKey, read: &RangeRead) -> Result<Records, Error> {
        on_shard(key, async {
            let mut reply = self.run_read(&read_call(key, read)).await?;
            reply.take::<String>()?;
            records(read, &mut reply)
        })
        .await
    }

    /// The same up to the end of `generation`, if it has ended, together with what the shard holds.
    pub async fn read_generation(
        &self,
        shard: &ShardRef,
        generation: Generation,
        read: &RangeRead,
    ) -> Result<GenerationRead, Error> {
        let mut call = read_call(&shard.key, read);
        call.arg(exact(shard.incarnation.0)?).arg(exact(generation.0)?);
        on_shard(&shard.key, async {
            let mut reply = self.run_read(&call).await?;
            Ok(match reply.take::<String>()?.as_str() {
                "ok" => GenerationRead::Found(records(read, &mut reply)?.into(), extent(reply.list()?)?),
                "removed" => GenerationRead::Removed { last: reply.take()? },
                "no-guard" => GenerationRead::Missing,
                "gone" => GenerationRead::Gone,
                _ => return Err(malformed("the outcome of a read")),
            })
        })
        .await
    }

    async fn run_read(&self, call: &ScriptCall<'_>) -> Result<ReplyList, Error> {
        ReplyList::of(self.redis.run(ConnectionKind::Read, call).await?.value)
    }
}

fn add_range(call: &mut ScriptCall<'_>, range: &RangeInclusive<EntryId>, direction: Direction) {
    call.arg(u8::from(direction == Direction::Backward));
    call.arg(range.start().to_string()).arg(range.end().to_string());
}

fn read_call(key: &ShardKey, read: &RangeRead) -> ScriptCall<'static> {
    let mut call = scripts::call(&scripts::READ, key);
    add_range(&mut call, &read.range, read.direction);
    call.arg(read.records).arg(read.bytes);
    call
}

fn records(read: &RangeRead, reply: &mut ReplyList) -> Result<Records, Error> {
    let range = *read.range.start()..=reply.take()?;
    let stored = reply.list()?.each(ReplyList::entry)?;
    Ok(Records::new(read.direction, range, stored, next_record(reply.list()?)?))
}

fn next_record(mut items: ReplyList) -> Result<Option<NextRecord>, Error> {
    if items.is_empty() {
        return Ok(None);
    }
    Ok(Some(NextRecord { id: items.take()?, entry_bytes: items.take()? }))
}

fn extent(mut items: ReplyList) -> Result<ShardExtent, Error> {
    Ok(ShardExtent {
        generation: Generation(items.take()?),
        first: items.optional()?,
        last: items.take()?,
        added: items.take()?,
        removed: items.take()?,
        now_ms: items.take()?,
    })
}
