//! Numbers that must not be mixed up.
//!
//! [`Version`], [`Incarnation`] and [`GrantEpoch`] are all readings of one cluster-wide counter that never
//! restarts. It stays below 2^53, so Lua and JavaScript hold them exactly.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A shard's number within its stream, from 0.
    ShardIndex(u32)
}
number! {
    /// A period of a stream's life with one shard count. Each reshard starts the next.
    Generation(u64)
}
number! {
    /// The cluster-wide counter at some change of metadata. 0 is before every change.
    Version(u64)
}
number! {
    /// Tells a stream or group from an earlier one of the same name: the counter at its creation.
    Incarnation(u64)
}
number! {
    /// The counter when a shard was granted to a member. This is the fencing token.
    GrantEpoch(u64)
}
number! {
    /// A random number that scopes one series of sequence numbers on one shard.
    ProducerId(u64)
}

impl Generation {
    /// The generation that the next reshard starts.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The id of a Redis stream entry. Ids order the entries of one shard, never those of two.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// Redis's clock, in milliseconds since 1970.
    pub ms: u64,
    /// The entry's number within that millisecond.
    pub seq: u64,
}

impl EntryId {
    /// The position before every entry.
    pub const ZERO: Self = Self { ms: 0, seq: 0 };
    /// The highest id.
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    /// The ids of the records stored from the millisecond `since_ms` on, and before `until_ms`.
    pub fn period(since_ms: Option<u64>, until_ms: Option<u64>) -> RangeInclusive<Self> {
        let start = |ms| Self { ms, seq: 0 };
        let end = until_ms.map_or(Self::MAX, |ms| start(ms).checked_previous().unwrap_or(Self::ZERO));
        start(since_ms.unwrap_or(0))..=end
    }

    /// The lowest id above this one.
    pub fn checked_next(self) -> Option<Self> {
        let (seq, carry) = self.seq.overflowing_add(1);
        Some(Self { ms: self.ms.checked_add(carry.into())?, seq })
    }

    /// The highest id below this one.
    pub fn checked_previous(self) -> Option<Self> {
        let (seq, borrow) = self.seq.overflowing_sub(1);
        Some(Self { ms: self.ms.checked_sub(borrow.into())?, seq })
    }

    /// The id of the record `offset` places after this one in the same batch.
    pub fn plus(self, offset: u64) -> Self {
        Self { ms: self.ms, seq: self.seq + offset }
    }
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for EntryId {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::schema::Schema> {
        String::schema()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for EntryId {}

/// Text that is not `<milliseconds>-<sequence>`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid record id {0:?}: expected <milliseconds>-<sequence>")]
pub struct InvalidEntryId(String);

impl FromStr for EntryId {
    type Err = InvalidEntryId;

    fn from_str(text: &str) -> Result<Self, InvalidEntryId> {
        text.split_once('-')
            .and_then(|(ms, seq)| Some(Self { ms: ms.parse().ok()?, seq: seq.parse().ok()? }))
            .ok_or_else(|| InvalidEntryId(text.chars().take(64).collect()))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl fmt::Debug for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for EntryId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.ms, self.seq).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for EntryId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(|(ms, seq)| Self { ms, seq })
        }
    }
}
