//! A look at a stream's records that moves no group: `GET /monitoring/streams/{streamPrefix}/messages`.

use bytes::Bytes;

use super::dead_letters::Base64;
use crate::ids::{EntryId, ShardIndex};
use crate::routing::ShardKey;

objects! {
    /// A page of records, ordered by id and then by shard.
    pub struct RecordPage {
        /// In the direction asked for. A page that is full in bytes has fewer than its limit.
        pub records: Vec<StoredRecord>,
        /// The `cursor` of the next page in that direction, or null at the end.
        pub next_cursor: Option<String>,
    }

    /// A record in a shard.
    pub struct StoredRecord {
        /// Its shard.
        pub shard_index: ShardIndex,
        /// That shard's Redis key.
        pub stream_key: ShardKey,
        /// Its id there, which begins with the time in milliseconds.
        pub record_id: EntryId,
        /// The `cursor` of a page that begins beside it, in either direction.
        pub cursor: String,
        /// The bytes in its entry.
        pub size: u64,
        /// Its key.
        pub key: Option<Content>,
        /// Its fields, in order. Empty only if it is larger than any record that the SDK would send.
        pub fields: Vec<StoredField>,
    }

    /// A field of a record.
    pub struct StoredField {
        /// Its name.
        pub name: Content,
        /// Its value.
        pub value: Content,
    }

    /// Bytes: as text if they are UTF-8, and otherwise as `{"base64": "…"}`.
    #[serde(untagged)]
    pub enum Content {
        /// They are UTF-8.
        Text(String),
        /// They are not.
        Binary {
            /// The bytes.
            base64: Base64,
        },
    }
}

string_enums! {
    /// Which way a page runs.
    #[derive(Default)]
    pub enum Direction {
        /// Newest first.
        #[default]
        Backward,
        /// Oldest first.
        Forward,
    }
}

impl From<Bytes> for Content {
    fn from(bytes: Bytes) -> Self {
        match str::from_utf8(&bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary { base64: Base64(bytes) },
        }
    }
}
