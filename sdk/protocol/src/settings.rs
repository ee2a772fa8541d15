//! What users choose for a stream or a group.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits;
use crate::replication::MinReplicas;

/// How a stream's shards are named in Redis.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum KeyLayout {
    /// `orders:3`: the only layout that version 1 consumers can read.
    #[default]
    Plain,
    /// A hash tag for each shard, so that primaries differ by at most one shard.
    Balanced,
}

/// How a stream stores its records in Redis. A shard may hold entries of both formats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum StreamFormat {
    /// One entry for each record, which any Redis client can read.
    #[default]
    Plain,
    /// One compressed entry for each batch.
    Packed,
}

/// Where a new group begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum StartFrom {
    /// After the records that exist now.
    #[default]
    Latest,
    /// At the oldest record that is kept.
    Earliest,
}

/// Which of a group's records are handled in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum GroupOrder {
    /// Each shard's. A shard has one owner, and a record that fails holds it up.
    #[default]
    Shard,
    /// Each key's. Members share shards, and a record that fails holds up only its key.
    Key,
}

/// What a shard does when it holds `maxLen` unread records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Overflow {
    /// Refuse appends until the slowest group catches up.
    #[default]
    PushBack,
    /// Drop the oldest records, read or not. Groups are told how many they missed.
    DropOldest,
}

/// Whether a stream's shard count follows its write rate. As text it is `off`, or a range such as `2..16`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Autoscale {
    /// Only a request changes the count.
    #[default]
    Off,
    /// The leader changes it, within these bounds.
    Between {
        /// The fewest shards.
        min: u32,
        /// The most, inclusive.
        max: u32,
    },
}

/// A text or a range that is no [`Autoscale`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("autoscale must be `off`, or MIN..MAX such as `2..16` with 1 <= MIN <= MAX <= {}", limits::SHARDS)]
pub struct InvalidAutoscale;

impl Autoscale {
    /// Itself, unless its range is empty or beyond the limit on shards.
    pub fn checked(self) -> Result<Self, InvalidAutoscale> {
        match self {
            Self::Between { min, max } if min == 0 || min > max || max > limits::SHARDS => {
                Err(InvalidAutoscale)
            }
            _ => Ok(self),
        }
    }

    /// The count in its range that is nearest to `shards`.
    pub fn nearest(self, shards: u32) -> u32 {
        match self {
            Self::Off => shards,
            Self::Between { min, max } => shards.max(min).min(max),
        }
    }
}

impl FromStr for Autoscale {
    type Err = InvalidAutoscale;

    fn from_str(text: &str) -> Result<Self, InvalidAutoscale> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let (min, max) = text.split_once("..").ok_or(InvalidAutoscale)?;
        let count = |text: &str| text.trim().parse().map_err(|_| InvalidAutoscale);
        Self::Between { min: count(min)?, max: count(max)? }.checked()
    }
}

impl fmt::Display for Autoscale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Between { min, max } => write!(f, "{min}..{max}"),
        }
    }
}

impl TryFrom<String> for Autoscale {
    type Error = InvalidAutoscale;

    fn try_from(text: String) -> Result<Self, InvalidAutoscale> {
        text.parse()
    }
}

impl From<Autoscale> for String {
    fn from(autoscale: Autoscale) -> Self {
        autoscale.to_string()
    }
}

/// The settings of a stream that can change. Counts are for each shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct StreamSettings {
    /// A record that every group has read is removed once this many are newer.
    pub keep: u64,
    /// A record that every group has read is removed once it is this old.
    pub retention_ms: u64,
    /// Unread records at which `overflow` applies.
    pub max_len: u64,
    /// What happens at `maxLen`.
    pub overflow: Overflow,
    /// Redis replicas that must have a record before its send succeeds.
    pub min_replicas: u32,
    /// Whether `minReplicas` follows Redis: it becomes 1 once every primary has had a replica.
    #[serde(default)]
    pub min_replicas_auto: bool,
    /// How new records are stored.
    #[serde(default)]
    pub format: StreamFormat,
    /// `off`, or the range `MIN..MAX` in which the shard count follows the write rate.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub autoscale: Autoscale,
    /// The records a second that the autoscaler allows one shard.
    #[serde(default = "StreamSettings::default_target_rate")]
    pub target_rate: u64,
    /// Whether the autoscaler only advises.
    #[serde(default)]
    pub autoscale_dry_run: bool,
}

impl StreamSettings {
    /// The `target_rate` of a stream that was given none.
    pub const fn default_target_rate() -> u64 {
        10_000
    }

    /// The replicas that a send waits for.
    pub fn replicas(&self) -> MinReplicas {
        MinReplicas { count: self.min_replicas, auto: self.min_replicas_auto }
    }
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self {
            keep: 100_000,
            retention_ms: 24 * 3_600_000,
            max_len: 1_000_000,
            overflow: Overflow::PushBack,
            min_replicas: 0,
            min_replicas_auto: false,
            format: StreamFormat::Plain,
            autoscale: Autoscale::Off,
            target_rate: Self::default_target_rate(),
            autoscale_dry_run: false,
        }
    }
}
