//! A look at a stream's records that moves no group: `GET /monitoring/streams/{streamPrefix}/messages`.

use bytes::Bytes;

use super::dead_letters::Base64;
use super::stream::RoutedShard;
use crate::ids::{EntryId, Generation, Incarnation, ShardIndex};
use crate::routing::ShardKey;

objects! {
    /// A page of records, ordered by id and then by shard.
    pub struct RecordPage {
        /// In the direction asked for. A page that is full in bytes has fewer than its limit.
        pub records: Vec<StoredRecord>,
        /// The `cursor` of the next page in that direction, or null at the end.
        pub next_cursor: Option<String>,
        /// Whether the page ends because the request has examined as many records as one may. It can then be short or
        /// empty although more records match, and `nextCursor` says how far the search has come.
        #[serde(default)]
        pub stopped_early: bool,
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
        /// The bytes in its key and fields, before any compression.
        pub size: u64,
        /// Its key.
        pub key: Option<Content>,
        /// Its fields, in order. Empty only if it is damaged, or larger than any record that the SDK would send.
        pub fields: Vec<StoredField>,
        /// Why it cannot be read, if it lies in a damaged batch.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub damage: Option<String>,
    }

    /// What a reader without a group must know of a stream: the reply to `GET S/generations`.
    pub struct Generations {
        /// Tells the stream from an earlier one of that name.
        pub incarnation: Incarnation,
        /// The oldest generation that can still hold records.
        pub oldest: Generation,
        /// The shard count of that generation and of each later one. The last is the published one.
        pub shard_counts: Vec<u32>,
        /// The shards that can hold records, removed ones too.
        pub shards: Vec<RoutedShard>,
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
