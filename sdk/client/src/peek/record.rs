//! What a reader without a group gives to the application.

use bytes::Bytes;
use rsc_protocol::{EntryId, PAYLOAD_FIELD, Record, ShardIndex};
use serde::Deserialize;

/// A record, and where it is stored.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeekedRecord {
    /// The shard that holds it.
    pub shard: ShardIndex,
    /// Its id within that shard, which begins with the time at which it was stored.
    pub id: EntryId,
    /// Its key and fields.
    pub record: Record,
    /// Whether it is the copy of an earlier record that a redrive stored for one group.
    pub is_redriven: bool,
}

impl PeekedRecord {
    /// The key that it was sent with.
    pub fn key(&self) -> Option<&Bytes> {
        self.record.key.as_ref()
    }

    /// The field `payload`, or no bytes if it has none.
    pub fn payload(&self) -> &[u8] {
        self.record.field(PAYLOAD_FIELD).map_or(&[], |payload| payload)
    }

    /// The payload, parsed as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(self.payload())
    }
}
