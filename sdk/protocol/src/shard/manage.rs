//! The leader's requests to a shard. Each that writes carries the metadata version that it was decided
//! at, and does nothing once the guard has seen a higher one.

use std::sync::Arc;

use super::refs::ShardRef;
use super::view::{Gate, ShardView};
use crate::ids::{EntryId, Generation, GrantEpoch, Incarnation, Version};
use crate::names::GroupName;
use crate::settings::{Overflow, StreamFormat};
use crate::slice::KeyRange;

/// The desired state of a shard. Syncing to it creates, seals, reopens, fences and repairs the shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardSpec {
    /// The shard.
    pub shard: ShardRef,
    /// The coordinator cluster's id. Another cluster's live guard is never touched.
    pub cluster: Arc<str>,
    /// The metadata version that this describes.
    pub version: Version,
    /// Set until the shard was first provisioned: a key that exists without our guard is then someone
    /// else's. Afterwards it is ours, and the guard is rebuilt beside it.
    pub fresh: bool,
    /// The published generation. A guard that an append has already moved past it stays as it is.
    pub generation: Generation,
    /// The gate in that generation. Sealing twice keeps the first cut; any other gate forgets it.
    pub gate: Gate,
    /// The cuts of earlier generations that are still kept, ascending. New ids start above the last.
    pub cuts: Vec<(Generation, EntryId)>,
    /// Unread records at which `overflow` applies.
    pub max_len: u64,
    /// What happens at `max_len`.
    pub overflow: Overflow,
    /// The shard takes packed batches only if this says so and its layout is 2.
    pub format: StreamFormat,
    /// The guard's layout is raised to at least this.
    pub layout: GuardLayout,
    /// Every group of the stream. One that the guard knows and this leaves out is destroyed.
    pub groups: Vec<GroupSpec>,
    /// If set, `groups` has only those that changed, so that the others cost nothing.
    pub delta: Option<Delta>,
}

/// The version of a guard's fields. A client refuses a layout that it does not know, so raising it stops older ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuardLayout {
    /// Every entry is one record.
    #[default]
    V1,
    /// Entries may be packed batches.
    V2,
}

/// Turns a [`ShardSpec`] into the difference from an earlier one. The view in the answer is then partial.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delta {
    /// The version of the earlier spec. A guard at any other answers [`Synced::Diverged`].
    pub base: Version,
    /// The shard's last id in the view that the caller has.
    pub after: EntryId,
    /// The groups to destroy.
    pub removed: Vec<GroupName>,
}

/// The desired state of one group on one shard. A missing group is created at the start of the shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupSpec {
    /// The group.
    pub name: GroupName,
    /// Its incarnation. An earlier one is destroyed first.
    pub incarnation: Incarnation,
    /// The guard's epoch is raised to at least this, for every key.
    pub epoch: GrantEpoch,
    /// Parts of the shard that are raised further: ascending, and without overlap.
    pub slices: Vec<(KeyRange, GrantEpoch)>,
    /// The next owner uses `XREADGROUP` and never reclaims. So if this sync raises the epoch, it also
    /// moves the position back to just before the oldest pending entry.
    pub rewind: bool,
    /// A move of the position, and the version that ordered it. The guard makes each move once, and
    /// with it forgets what was pending, acknowledged ahead or held, and its slices.
    pub reset: Option<(Version, Reset)>,
}

/// Where a group's position is put.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    /// At the shard's last id.
    Latest,
    /// At this id, or at the shard's last id if that is lower.
    After(EntryId),
}

/// The answer to a [`ShardSpec`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every answer is the large one")]
pub enum Synced {
    /// The shard now matches.
    Done {
        /// The version that the guard had, or none if the shard or a live guard of this incarnation
        /// was missing.
        found: Option<Version>,
        /// The shard afterwards.
        view: ShardView,
    },
    /// The guard has seen this higher version. Nothing changed.
    Stale(Version),
    /// The key belongs to someone else. Nothing changed.
    Occupied,
    /// The shard is not at the base of the spec's delta, and needs the whole spec. Nothing changed.
    Diverged,
}

/// Removes entries that every Redis group on the shard has acknowledged and that are past retention,
/// and forgets idle producers. The shard works out the floor itself. With no group it removes no entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trim {
    /// The shard.
    pub shard: ShardRef,
    /// The metadata version that the settings are from.
    pub version: Version,
    /// The newest entries that stay until `retention_ms`.
    pub keep: u64,
    /// The age, by Redis's clock, at which an acknowledged entry goes.
    pub retention_ms: u64,
}

/// Deletes a shard, and leaves its guard as a tombstone for a while.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delete {
    /// The shard.
    pub shard: ShardRef,
    /// The coordinator cluster's id. A key without a guard of this cluster is left alone.
    pub cluster: Arc<str>,
    /// The metadata version that ordered it.
    pub version: Version,
    /// Set when the stream lives on: the shard is then deleted only if it holds no entry, dead letter or held key.
    pub only_if_empty: bool,
}

/// The answer to a [`Delete`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deleted {
    /// Nothing of this incarnation is left.
    Done,
    /// The shard holds entries. Nothing changed.
    NotEmpty,
    /// The guard has seen a higher version. Nothing changed.
    Stale,
}
