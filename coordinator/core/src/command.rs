//! The commands of the replicated log.
//!
//! These types are stored: [`stored`](crate::stored) says how they may change.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{
    Autoscale, EntryId, Generation, GrantEpoch, GroupName, GroupOrder, Incarnation, KeyLayout, MemberId,
    Overflow, ShardIndex, Slice, SlotMap, StartFrom, StreamFormat, StreamName, StreamSettings, Version,
};
use serde::{Deserialize, Serialize};

use crate::decision::Decision;
use crate::heartbeat::Heartbeat;
use crate::layout::Checkpoint;
use crate::limits;
use crate::rejection::{Rejection, check_range};
use crate::stored::remote;

/// One entry of the replicated log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The leader's wall clock, in milliseconds since 1970. It is shown to people and decides nothing.
    pub at_ms: i64,
    /// A repeat with the same id and the same `op` gets the first result. Only users' changes need one.
    pub request_id: Option<String>,
    /// The change.
    pub op: Op,
}

/// A change to one stream. Those from `Heartbeat` to `Found`, `AuditCategory`, `Assign` and `Autoscale` come from the
/// leader itself, and the rest from users.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields name a stream, a group or a member")]
pub enum Op {
    /// Creates a stream.
    CreateStream { stream: StreamName, new: NewStream },
    /// Changes a stream's settings.
    UpdateStream { stream: StreamName, settings: SettingsPatch },
    /// Deletes a stream with its groups and records.
    DeleteStream { stream: StreamName, force: bool },
    /// Starts a reshard. `group` is the one that the route named, which must exist.
    Scale {
        stream: StreamName,
        group: Option<GroupName>,
        shards: u32,
        #[serde(with = "remote::SlotMap")]
        slots: SlotMap,
    },
    /// Brings back the shard count from before the latest reshard.
    Rollback { stream: StreamName, group: Option<GroupName>, resharding_id: String },
    /// Creates a group, and from `new_stream` its stream if there is none.
    CreateGroup { stream: StreamName, group: GroupName, new: NewGroup, new_stream: NewStream },
    /// Deletes a group.
    DeleteGroup { stream: StreamName, group: GroupName, force: bool },
    /// Fences a group's owners and moves its position.
    Seek { stream: StreamName, group: GroupName, to: SeekTo },
    /// Revokes all of a group's shards, or grants them again.
    SetPaused { stream: StreamName, group: GroupName, paused: bool },
    /// Removes and fences a member. One that is alive joins again.
    Evict { stream: StreamName, group: GroupName, member: MemberId },
    /// A heartbeat that changes something.
    Heartbeat { stream: StreamName, group: GroupName, heartbeat: Heartbeat },
    /// Removes and fences members whose leases ended, each named with the version at which it joined.
    Expire { stream: StreamName, group: GroupName, members: Vec<(MemberId, Version)> },
    /// Fences a member on the shards that were revoked at or before `revoked`, and that it still holds.
    RebalanceTimeout { stream: StreamName, group: GroupName, member: MemberId, revoked: Version },
    /// Something that the leader learned from Redis about this incarnation of a stream.
    Found { stream: StreamName, incarnation: Incarnation, finding: Finding },
    /// Records a category and creates its feed.
    CreateCategory { stream: StreamName, new: NewStream, buckets: u32 },
    /// Shows a category to clients, now that Redis has its buckets.
    ConfirmCategory { stream: StreamName, feed: Incarnation },
    /// What the leader found in a category's buckets: the newest commit of each that has changed, and every
    /// bucket that is lost.
    AuditCategory { stream: StreamName, feed: Incarnation, heads: BTreeMap<u32, String>, lost: BTreeSet<u32> },
    /// Forgets a category, and deletes its feed.
    DeleteCategory { stream: StreamName, force: bool },
    /// Takes over shard keys that exist in Redis, and their groups at their current positions.
    AdoptStream { stream: StreamName, new: NewStream, groups: BTreeSet<GroupName> },
    /// Changes those of a group's settings that are given.
    UpdateGroup {
        stream: StreamName,
        group: GroupName,
        #[serde(with = "remote::optional_order")]
        order: Option<GroupOrder>,
        lease_ms: Option<u64>,
        rebalance_timeout_ms: Option<u64>,
    },
    /// Makes each range of keys, in turn, one slice of its member's target. The slices that it overlaps keep the rest of
    /// their keys, so this splits, merges and moves. It does nothing unless the group still has this `epoch`.
    Assign {
        stream: StreamName,
        group: GroupName,
        incarnation: Incarnation,
        epoch: u64,
        slices: Vec<(Slice, MemberId)>,
        /// If they move for their load, the nanoseconds that each has taken for a record.
        #[serde(default)]
        paces: BTreeMap<Slice, u64>,
    },
    /// Logs the autoscaler's decision `number`, counting from 1, and starts the reshard if it is one. It does nothing
    /// unless the stream still has this `version`.
    Autoscale {
        stream: StreamName,
        version: Version,
        number: u64,
        decision: Box<Decision>,
        #[serde(with = "remote::SlotMap")]
        slots: SlotMap,
    },
}

/// The Redis that the leader saw when it took a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// Its primaries.
    #[serde(with = "remote::SlotMap")]
    pub slots: SlotMap,
    /// Whether a write to each of them can wait for a replica.
    pub replicated: bool,
}

impl Default for Deployment {
    fn default() -> Self {
        Self { slots: SlotMap::single(), replicated: false }
    }
}

/// A stream to create.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewStream {
    /// Its shard count.
    pub shards: u32,
    /// How its shards are named.
    #[serde(with = "remote::KeyLayout")]
    pub layout: KeyLayout,
    /// The settings that differ from the defaults.
    pub settings: SettingsPatch,
    /// Where it goes.
    pub redis: Deployment,
}

/// A group to create.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct NewGroup {
    /// Where it begins.
    #[serde(with = "remote::StartFrom")]
    pub start_from: StartFrom,
    /// The lease of its protocol 2 members.
    pub lease_ms: u64,
    /// How long a member may take to give a shard up.
    pub rebalance_timeout_ms: u64,
    /// Which of its records are in order.
    #[serde(default, with = "remote::GroupOrder")]
    pub order: GroupOrder,
}

/// The fields of [`StreamSettings`] to change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "documented there")]
pub struct SettingsPatch {
    pub keep: Option<u64>,
    pub retention_ms: Option<u64>,
    pub max_len: Option<u64>,
    #[serde(with = "remote::optional_overflow")]
    pub overflow: Option<Overflow>,
    pub min_replicas: Option<u32>,
    #[serde(default)]
    pub min_replicas_auto: Option<bool>,
    #[serde(default, with = "remote::optional_format")]
    pub format: Option<StreamFormat>,
    #[serde(default, with = "remote::optional_autoscale")]
    pub autoscale: Option<Autoscale>,
    #[serde(default)]
    pub target_rate: Option<u64>,
    #[serde(default)]
    pub autoscale_dry_run: Option<bool>,
}

/// Where a seek puts a group.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SeekTo {
    /// At the oldest record that is kept.
    Earliest,
    /// After the records that exist now.
    Latest,
    /// At the first record stored at or after this many milliseconds since 1970, by Redis's clock.
    Time(u64),
}

/// What the leader found in Redis. Each names the state that it was decided from, and does nothing if that has changed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Finding {
    /// Every shard has been synced to `spec_version` or later. `cuts` are those of the sealed shards.
    Synced { spec_version: Version, cuts: BTreeMap<ShardIndex, EntryId> },
    /// These shards were synced to these versions, which confirms their grants to unguarded members.
    Rewound(BTreeMap<ShardIndex, Version>),
    /// The create or the reshard phase that began at `since` cannot finish. `occupied` means that a key is taken.
    Failed { since: Version, occupied: bool, cause: String },
    /// The group, last reset at `reset`, has read all generations from `from` to just before `to`. In `to`, the
    /// removed shards `extra_shards` have unread records too.
    Read {
        group: GroupName,
        reset: Version,
        from: Generation,
        to: Generation,
        extra_shards: BTreeSet<ShardIndex>,
    },
    /// After the loss at `since`, the group has no record of an earlier generation left to read.
    Repeated { group: GroupName, since: Version },
    /// No record from before this generation is left.
    Trimmed(Generation),
    /// These removed shards were empty in `generation`, and no producer can still be routing to them.
    Unused { generation: Generation, shards: BTreeSet<ShardIndex> },
    /// The deletes ordered at these versions ended: true if the shard is gone, false if it held a record.
    Retired(BTreeMap<ShardIndex, (Version, bool)>),
    /// Every Redis primary has had a replica, so `auto` requires one from now on.
    Replicated,
    /// Every shard of the deleted stream is gone, so its tombstone can go.
    Purged,
    /// Redis lost data. This is incident `number`, counting from 1.
    Loss { number: u64, cause: String },
    /// At `epoch`, the shard has entries pending that its unguarded owner does not hold.
    Abandoned { group: GroupName, shard: ShardIndex, epoch: GrantEpoch },
    /// Incident `number` hit these shards, which go on from these checkpoints.
    LossyShards { number: u64, shards: BTreeMap<ShardIndex, Checkpoint> },
    /// Shards of any streams have reached these checkpoints. The command's own stream is only one of them.
    Checkpoints(BTreeMap<Incarnation, BTreeMap<ShardIndex, Checkpoint>>),
    /// Of the shards that were synced to `since` or later, some hold a packed batch, or all are synced and hold none.
    Batches { since: Version, held: bool },
    /// The move of the group's held keys under `version` has ended on every shard.
    Moved { group: GroupName, version: Version },
    /// For each group, in the phase of its order that began at the version: true if some shard has slices of it, and
    /// false if none has slices or held keys.
    Slices(BTreeMap<GroupName, (Version, bool)>),
}

impl Op {
    /// The first format that has it. It may be written only once the cluster has switched to that.
    pub fn format(&self) -> u32 {
        match self {
            _ if self.settings().is_some_and(SettingsPatch::needs_format_3) => 3,
            Self::UpdateStream { settings: SettingsPatch { min_replicas_auto: Some(true), .. }, .. }
            | Self::Found { finding: Finding::Replicated | Finding::Batches { .. }, .. } => 3,
            Self::AuditCategory { .. } | Self::Autoscale { .. } => 3,
            Self::CreateGroup { new: NewGroup { order: GroupOrder::Key, .. }, .. }
            | Self::UpdateGroup { .. }
            | Self::Assign { .. }
            | Self::Found {
                finding: Finding::Moved { .. } | Finding::Slices(_) | Finding::Repeated { .. },
                ..
            } => limits::KEY_ORDER_FORMAT,
            Self::CreateCategory { .. }
            | Self::ConfirmCategory { .. }
            | Self::DeleteCategory { .. }
            | Self::AdoptStream { .. } => 2,
            Self::Found { finding: Finding::LossyShards { .. } | Finding::Checkpoints(_), .. } => {
                limits::CHECKPOINT_FORMAT
            }
            _ => 1,
        }
    }

    /// The settings that it gives a stream.
    fn settings(&self) -> Option<&SettingsPatch> {
        match self {
            Self::UpdateStream { settings, .. }
            | Self::CreateStream { new: NewStream { settings, .. }, .. }
            | Self::CreateGroup { new_stream: NewStream { settings, .. }, .. }
            | Self::CreateCategory { new: NewStream { settings, .. }, .. }
            | Self::AdoptStream { new: NewStream { settings, .. }, .. } => Some(settings),
            _ => None,
        }
    }

    /// The stream that it changes.
    pub fn stream(&self) -> &StreamName {
        match self {
            Self::CreateStream { stream, .. }
            | Self::UpdateStream { stream, .. }
            | Self::DeleteStream { stream, .. }
            | Self::Scale { stream, .. }
            | Self::Rollback { stream, .. }
            | Self::CreateGroup { stream, .. }
            | Self::DeleteGroup { stream, .. }
            | Self::Seek { stream, .. }
            | Self::SetPaused { stream, .. }
            | Self::Evict { stream, .. }
            | Self::Heartbeat { stream, .. }
            | Self::Expire { stream, .. }
            | Self::RebalanceTimeout { stream, .. }
            | Self::Found { stream, .. }
            | Self::CreateCategory { stream, .. }
            | Self::ConfirmCategory { stream, .. }
            | Self::AuditCategory { stream, .. }
            | Self::DeleteCategory { stream, .. }
            | Self::AdoptStream { stream, .. }
            | Self::UpdateGroup { stream, .. }
            | Self::Assign { stream, .. }
            | Self::Autoscale { stream, .. } => stream,
        }
    }

    /// What a retry is recognised by: the user's request without what the leader added, since a retry may reach a
    /// leader that sees another Redis topology.
    ///
    /// None for the leader's own changes, which are harmless when repeated.
    pub(crate) fn dedup_key(&self) -> Option<Self> {
        if let Self::Heartbeat { .. }
        | Self::Expire { .. }
        | Self::RebalanceTimeout { .. }
        | Self::Found { .. }
        | Self::AuditCategory { .. }
        | Self::Assign { .. }
        | Self::Autoscale { .. } = self
        {
            return None;
        }
        let mut asked = self.clone();
        match &mut asked {
            Self::CreateStream { new, .. }
            | Self::CreateGroup { new_stream: new, .. }
            | Self::CreateCategory { new, .. } => new.redis = Deployment::default(),
            Self::AdoptStream { new, groups, .. } => {
                (new.shards, new.redis) = (0, Deployment::default());
                groups.clear();
            }
            Self::Scale { slots, .. } => *slots = SlotMap::single(),
            _ => {}
        }
        Some(asked)
    }
}

impl NewStream {
    /// Its settings, if they and its shard count are within the limits.
    pub(crate) fn checked_settings(&self) -> Result<StreamSettings, Rejection> {
        check_range("initialShardCount", self.shards.into(), 1, limits::SHARDS.into())?;
        self.settings
            .applied_to(StreamSettings { min_replicas: self.redis.replicated.into(), ..Default::default() })
    }
}

impl NewGroup {
    /// For a group that Redis has already, so that its position stays and its settings are unknown.
    pub(crate) const EXISTING: Self = Self {
        start_from: StartFrom::Earliest,
        lease_ms: limits::DEFAULT_LEASE_MS,
        rebalance_timeout_ms: limits::DEFAULT_REBALANCE_TIMEOUT_MS,
        order: GroupOrder::Shard,
    };

    pub(crate) fn check(&self) -> Result<(), Rejection> {
        check_timings(Some(self.lease_ms), Some(self.rebalance_timeout_ms))
    }
}

impl SettingsPatch {
    fn needs_format_3(&self) -> bool {
        self.format == Some(StreamFormat::Packed)
            || (self.autoscale, self.target_rate, self.autoscale_dry_run) != (None, None, None)
    }

    /// `old` with these changes, if the result is within the limits.
    pub(crate) fn applied_to(self, old: StreamSettings) -> Result<StreamSettings, Rejection> {
        let auto = self.min_replicas_auto.unwrap_or(old.min_replicas_auto && self.min_replicas.is_none());
        let inherited =
            if self.min_replicas_auto == Some(true) { old.min_replicas.min(1) } else { old.min_replicas };
        let new = StreamSettings {
            keep: self.keep.unwrap_or(old.keep),
            retention_ms: self.retention_ms.unwrap_or(old.retention_ms),
            max_len: self.max_len.unwrap_or(old.max_len),
            overflow: self.overflow.unwrap_or(old.overflow),
            min_replicas: self.min_replicas.unwrap_or(inherited),
            min_replicas_auto: auto,
            format: self.format.unwrap_or(old.format),
            autoscale: self.autoscale.unwrap_or(old.autoscale),
            target_rate: self.target_rate.unwrap_or(old.target_rate),
            autoscale_dry_run: self.autoscale_dry_run.unwrap_or(old.autoscale_dry_run),
        };
        new.autoscale.checked().map_err(|error| Rejection::Invalid(error.to_string()))?;
        check_range("targetRate", new.target_rate, 1, limits::MAX_TARGET_RATE)?;
        check_range("keep", new.keep, 0, limits::MAX_SETTING)?;
        check_range("retentionMs", new.retention_ms, 0, limits::MAX_SETTING)?;
        check_range("maxLen", new.max_len, 1, limits::MAX_SETTING)?;
        check_range("minReplicas", new.min_replicas.into(), 0, limits::MAX_MIN_REPLICAS)?;
        Ok(new)
    }
}

impl SeekTo {
    /// The position that it asks for, or none for each shard's last id.
    pub(crate) fn position(self) -> Option<EntryId> {
        match self {
            Self::Latest => None,
            Self::Earliest | Self::Time(0) => Some(EntryId::ZERO),
            Self::Time(ms) => Some(EntryId { ms: ms - 1, seq: u64::MAX }),
        }
    }
}

/// Refuses a group's timings that are given and outside the limits.
pub(crate) fn check_timings(
    lease_ms: Option<u64>,
    rebalance_timeout_ms: Option<u64>,
) -> Result<(), Rejection> {
    lease_ms
        .map_or(Ok(()), |ms| check_range("memberLeaseMs", ms, limits::MIN_LEASE_MS, limits::MAX_LEASE_MS))?;
    rebalance_timeout_ms.map_or(Ok(()), |ms| check_range("rebalanceTimeoutMs", ms, 1, limits::MAX_LEASE_MS))
}

pub(crate) fn check_target(shards: u32) -> Result<(), Rejection> {
    check_range("targetShardCount", shards.into(), 0, limits::SHARDS.into())
}
