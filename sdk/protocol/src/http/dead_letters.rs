//! Dead letters: records that a group gave up on. `G` is `/streams/{streamPrefix}/groups/{consumerGroup}`.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::{EntryId, ShardIndex};

/// Names a dead letter within its group, as `<shard>:<id>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LetterId {
    /// The shard that its record was in.
    pub shard: ShardIndex,
    /// Its id among that shard's letters.
    pub entry: EntryId,
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for LetterId {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::schema::Schema> {
        String::schema()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for LetterId {}

/// Text that is not a [`LetterId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid dead letter id {0:?}: expected one like 3:1700000000000-0, as `rscctl dlq list` shows")]
pub struct InvalidLetterId(String);

impl FromStr for LetterId {
    type Err = InvalidLetterId;

    fn from_str(text: &str) -> Result<Self, InvalidLetterId> {
        text.split_once(':')
            .and_then(|(shard, entry)| {
                Some(Self { shard: ShardIndex(shard.parse().ok()?), entry: entry.parse().ok()? })
            })
            .ok_or_else(|| InvalidLetterId(text.chars().take(64).collect()))
    }
}

impl TryFrom<String> for LetterId {
    type Error = InvalidLetterId;

    fn try_from(text: String) -> Result<Self, InvalidLetterId> {
        text.parse()
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.shard, self.entry)
    }
}

impl From<LetterId> for String {
    fn from(id: LetterId) -> Self {
        id.to_string()
    }
}

/// Bytes, in base64.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, format = Byte))]
pub struct Base64(pub Bytes);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(serde::de::Error::custom)
    }
}

objects! {
    /// A dead letter without its record.
    pub struct DeadLetter {
        /// Its id, which begins with its shard.
        pub id: LetterId,
        /// The id that its record had in that shard.
        pub record_id: EntryId,
        /// When it was given up, by Redis's clock.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub stored_at: Timestamp,
        /// Who gave it up.
        pub cause: LetterCause,
        /// How often it was tried, as far as is known.
        pub attempts: u32,
        /// The last error, or the reason given.
        pub error: String,
        /// The start of its key, as text for people.
        pub key: Option<String>,
        /// The bytes in its record.
        pub size: u64,
    }

    /// The reply to `GET G/dead-letters`.
    pub struct DeadLetters {
        /// By shard, and oldest first in each.
        pub letters: Vec<DeadLetter>,
        /// The `after` of the next page, or null at the end. A page may be short and not the last.
        pub next: Option<LetterId>,
    }

    /// The reply to `GET G/dead-letters/{letterId}`.
    pub struct OpenedLetter {
        /// The letter.
        pub letter: DeadLetter,
        /// Its record's key.
        pub key: Option<Base64>,
        /// Its record's fields, in order.
        pub fields: Vec<LetterField>,
    }

    /// A field of a record.
    pub struct LetterField {
        /// Its name.
        pub name: Base64,
        /// Its value.
        pub value: Base64,
    }

    /// The body of `POST G/dead-letters/redrive` and `POST G/dead-letters/purge`.
    pub struct LetterIds {
        /// Up to 1,000 letters. Those of one key are redriven in this order.
        pub ids: Vec<LetterId>,
        /// The caller reads `failed`. Otherwise those letters come back in `remaining` too, and a request in which
        /// every letter fails is an error.
        #[serde(default)]
        pub list_failures: bool,
    }

    /// Their reply.
    #[derive(Default)]
    pub struct LettersDone {
        /// Letters that were redriven or purged.
        pub done: u64,
        /// Ids that named no letter, or no longer did.
        pub missing: u64,
        /// Those that there was no time for. Send them again.
        pub remaining: Vec<LetterId>,
        /// Those that could not be redriven or purged. They are still dead letters.
        #[serde(default)]
        pub failed: Vec<FailedLetter>,
    }

    /// A dead letter that stays where it is.
    pub struct FailedLetter {
        /// The letter.
        pub id: LetterId,
        /// Why.
        pub cause: String,
    }

    /// The body of `POST G/skip`.
    pub struct SkipRecord {
        /// The record's shard.
        pub shard_index: ShardIndex,
        /// Its id there.
        pub record_id: EntryId,
        /// Kept with the letter.
        pub reason: Option<String>,
    }

    /// Its reply.
    pub struct Skipped {
        /// The new letter, or null if the group had already acknowledged or given up the record.
        pub letter: Option<LetterId>,
    }
}

string_enums! {
    /// Who gave a record up.
    pub enum LetterCause {
        /// The application.
        Handler,
        /// The consumer's attempt limit.
        AttemptLimit,
        /// Someone skipped it.
        Operator,
    }
}
