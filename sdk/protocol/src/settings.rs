//! What users choose for a stream or a group.

use serde::{Deserialize, Serialize};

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
}

impl StreamSettings {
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
        }
    }
}
