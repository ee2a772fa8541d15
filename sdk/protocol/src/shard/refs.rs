//! What a request is addressed to. The incarnations keep it from touching a later stream or group of that name.

use crate::ids::Incarnation;
use crate::names::GroupName;
use crate::routing::ShardKey;

/// One shard of one incarnation of a stream.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardRef {
    /// The shard's Redis key.
    pub key: ShardKey,
    /// The stream's incarnation.
    pub incarnation: Incarnation,
}

/// One group on one shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupRef {
    /// The shard.
    pub shard: ShardRef,
    /// The group.
    pub group: GroupName,
    /// The group's incarnation.
    pub incarnation: Incarnation,
}
