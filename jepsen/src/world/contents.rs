//! What Redis holds of a stream: its entries as they are stored, and the records in them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::aio::MultiplexedConnection;
use rsc::EntryId;
use rsc::api::{Direction, GroupShard};
use rsc_protocol::BATCH_FIELD;
use rsc_shard::{RangeRead, Shards};
use rsc_testkit::retry;

use super::World;
use crate::client;
use crate::history::{Kind, Place};
use crate::limits::{PAGE, PAGE_BYTES, SHARDS_AT_ONCE};

/// A stream entry, and how many records it holds.
pub(crate) type StoredEntry = (Place, u64);

impl World {
    /// The entries of a stream from the millisecond `since` on, shard by shard. Its batches go on record.
    pub(crate) async fn entries(
        &self,
        number: usize,
        shards: &[GroupShard],
        since: u64,
    ) -> Result<Vec<StoredEntry>> {
        let (primaries, mut connections) = (self.redis.primaries().await?, HashMap::new());
        let mut reads = Vec::new();
        for shard in shards {
            let node = primaries.of(shard.stream_key.as_str())?;
            let connection = match connections.entry(node) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.redis.nodes()[node].connection().await?),
            };
            reads.push(entries_of(shard, since, connection.clone()));
        }
        let entries: Vec<_> = stream::iter(reads).buffered(SHARDS_AT_ONCE).try_concat().await?;
        for &(place, records) in entries.iter().filter(|(_, records)| *records > 1) {
            if !self.history()?.index.streams[number].batches.contains_key(&(place.0, place.1)) {
                self.journal.record(Kind::Batch { stream: number, place, records });
            }
        }
        Ok(entries)
    }

    /// Records every record that Redis holds of a stream, in removed shards too, except a pipeline's lines and outputs.
    pub(crate) async fn list(&self, number: usize, stream: &str, group: &str) -> Result<()> {
        let shards = retry("the stream's shards", || self.admin().group_shards(stream, group)).await?.shards;
        retry("the stream's entries", || self.entries(number, &shards, 0)).await?;
        let url = self.redis.url();
        let (redis, stream) =
            (Shards::new(retry("Redis", || rsc_redis::Redis::connect(&url)).await?), number.try_into()?);
        for GroupShard { shard_index, stream_key, .. } in shards {
            let mut from = Some(EntryId::ZERO);
            while let Some(first) = from.take() {
                let range = first..=EntryId { ms: u64::MAX, seq: u64::MAX };
                let read =
                    RangeRead { range, direction: Direction::Forward, records: PAGE, bytes: PAGE_BYTES };
                for (id, record) in retry("its records", || redis.read_range(&stream_key, &read)).await? {
                    let payload = record.as_ref().ok().and_then(|it| it.field(rsc::PAYLOAD_FIELD));
                    if !payload.is_some_and(|it| client::payload::is_of_pipeline(it)) {
                        let record = payload.and_then(|it| client::payload::read(it));
                        self.journal.record(Kind::Found { stream, place: Place(shard_index.0, id), record });
                    }
                    from = Some(id.plus(1));
                }
            }
        }
        self.journal.record(Kind::Listed { stream });
        Ok(())
    }
}

async fn entries_of(
    shard: &GroupShard,
    since: u64,
    mut redis: MultiplexedConnection,
) -> Result<Vec<StoredEntry>> {
    let (mut entries, mut from) = (Vec::new(), since.to_string());
    loop {
        let mut range = redis::cmd("XRANGE");
        range.arg(shard.stream_key.as_str()).arg(&from).arg("+").arg("COUNT").arg(PAGE);
        let page: Vec<(String, HashMap<String, Vec<u8>>)> = range.query_async(&mut redis).await?;
        for (id, fields) in &page {
            let records = fields.get(BATCH_FIELD).map_or(Some(1), |header| records_in(header));
            let place = Place(shard.shard_index.0, id.parse().context("XRANGE")?);
            entries.push((place, records.with_context(|| format!("{place} has a damaged header"))?));
        }
        let Some((last, _)) = page.get(PAGE - 1) else { return Ok(entries) };
        from = format!("({last}");
    }
}

fn records_in(header: &[u8]) -> Option<u64> {
    str::from_utf8(header).ok()?.split(' ').next()?.parse().ok()
}
