//! Reads and writes the texts by which `held.lua` describes a queue and its records.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rsc_protocol::limits::{MAX_DELAY_MS, SHOWN_KEY_BYTES};
use rsc_protocol::shard::{HeldKey, HeldRecord, Place, RecordId, RetryState};
use rsc_protocol::{Entry, Generation, KeyHash, Record, ShardIndex};
use rsc_redis::Error;

use crate::held_record;
use crate::reply::{ReplyList, malformed, parse};

/// A `queue:` field.
pub(super) struct Queue {
    pub(super) held: HeldKey,
    pub(super) bytes: u64,
    pub(super) age: Duration,
    /// What tells it from the key's earlier and later queues in this shard.
    pub(super) number: u64,
}

struct Words<'a>(std::str::Split<'a, char>);

impl Words<'_> {
    fn take<T: FromStr>(&mut self) -> Result<T, Error> {
        parse(self.0.next().unwrap_or_default())
    }

    fn record_id(&mut self) -> Result<RecordId, Error> {
        parse_record_id(self.0.next().unwrap_or_default())
    }
}

impl Queue {
    /// `now_ms` is Redis's clock.
    pub(super) fn parse(key: KeyHash, text: &str, now_ms: u64) -> Result<Self, Error> {
        let mut words = Words(text.split(' '));
        let (first, records, through, after) =
            (words.record_id()?, words.take()?, words.take()?, words.take()?);
        let retry = RetryState {
            attempts: words.take()?,
            failures: words.take()?,
            due_in: Duration::from_millis(words.take::<u64>()?.saturating_sub(now_ms)),
            is_delayed: words.take::<u8>()? == 1,
        };
        Ok(Self {
            held: HeldKey { key, first, records, through, after, retry, is_urged: words.take::<u8>()? == 1 },
            bytes: words.take()?,
            age: Duration::from_millis(now_ms.saturating_sub(words.take()?)),
            number: words.take()?,
        })
    }
}

/// A held record as Redis has it.
pub(super) struct StoredRecord {
    pub(super) slot: String,
    pub(super) body: Bytes,
}

impl StoredRecord {
    pub(super) fn take(records: &mut ReplyList) -> Result<Self, Error> {
        let mut items = records.list()?;
        Ok(Self { slot: items.take()?, body: items.bytes()? })
    }

    /// Rises along a queue.
    pub(super) fn number(&self) -> Result<u64, Error> {
        parse(self.slot.split(' ').nth(3).unwrap_or_default())
    }

    pub(super) fn open(&self) -> Result<HeldRecord, Error> {
        let mut words = Words(self.slot.split(' '));
        let RecordId { shard, id } = words.record_id()?;
        let record = held_record::decode(&self.body).ok_or_else(|| malformed("a held record"))?;
        let mut parts = Words(words.0.next().unwrap_or_default().split('/'));
        let generation = Generation(parts.take()?);
        let place = match parts.0.next() {
            None => Place::Stored,
            Some("?") => Place::Undecided,
            Some(id) => Place::After { id: parse(id)?, number: parts.take()? },
        };
        Ok(HeldRecord { shard, generation, place, entry: Arc::new(Entry { id, record }) })
    }
}

pub(super) fn parse_record_id(text: &str) -> Result<RecordId, Error> {
    let (shard, id) = text.split_once('/').ok_or_else(|| malformed("a held record's id"))?;
    Ok(RecordId { shard: ShardIndex(parse(shard)?), id: parse(id)? })
}

pub(super) fn record_id_text(RecordId { shard, id }: RecordId) -> String {
    format!("{shard}/{id}")
}

pub(super) fn retry_text(retry: &RetryState) -> String {
    let due_in = retry.due_in.as_millis().min(MAX_DELAY_MS.into());
    format!("{} {} {due_in} {}", retry.attempts, retry.failures, u8::from(retry.is_delayed))
}

/// The start of a record's key.
pub(super) fn preview(record: &Record) -> &[u8] {
    record.key.as_ref().map_or(&[], |key| &key[..key.len().min(SHOWN_KEY_BYTES)])
}
