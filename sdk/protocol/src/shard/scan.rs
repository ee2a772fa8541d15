//! What a scan of Redis's guards tells about the metadata, for a restore.

use std::collections::BTreeMap;

use crate::ids::{EntryId, Generation, Incarnation, ShardIndex, Version};
use crate::names::{GroupName, StreamName};
use crate::routing::ShardKey;
use crate::settings::{Overflow, StreamFormat};

/// A guard that a scan of Redis found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FoundGuard {
    /// The stream that its key names.
    pub stream: StreamName,
    /// The shard that its key names.
    pub index: ShardIndex,
    /// That shard's key.
    pub key: ShardKey,
    /// The coordinator cluster that owns it.
    pub cluster: String,
    /// The stream's incarnation.
    pub incarnation: Incarnation,
    /// The highest version that it was synced to.
    pub version: Version,
    /// The highest version, incarnation or epoch anywhere in it.
    pub counter: Version,
    /// Its generation.
    pub generation: Generation,
    /// The state of its shard.
    pub state: ShardState,
    /// Its cuts, with one for its own generation if it was sealed.
    pub cuts: BTreeMap<Generation, EntryId>,
    /// The stream's `maxLen` and `overflow`.
    pub limit: Option<(u64, Overflow)>,
    /// The stream's format. A guard has it only from layout 2, so this is none if the stream was never packed.
    pub format: Option<StreamFormat>,
    /// Its groups.
    pub groups: BTreeMap<GroupName, Incarnation>,
}

/// The state of a guard's shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShardState {
    /// It takes appends.
    Open,
    /// It exists, and is sealed or closed.
    Shut,
    /// A reshard retired it.
    Removed,
    /// Its stream was deleted.
    Deleted,
}

impl FoundGuard {
    /// Whether it is more than a tombstone.
    pub fn is_live(&self) -> bool {
        matches!(self.state, ShardState::Open | ShardState::Shut)
    }
}
