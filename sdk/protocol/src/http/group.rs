//! Groups, and how far they have read. `G` is `/streams/{streamPrefix}/groups/{consumerGroup}`.

use std::collections::BTreeMap;

use super::heartbeat::SliceLoad;
use super::held::HeldCounts;
use super::status::{MemberStatus, Obstacle};
use super::stream::Migration;
use crate::ids::{EntryId, Generation, Incarnation, ShardIndex, Version};
use crate::names::{GroupName, MemberId, StreamName};
use crate::routing::ShardKey;
use crate::settings::GroupOrder;
use crate::slice::KeyRange;

objects! {
    /// A group: the reply to `POST G`, `GET G` and `DELETE G`.
    pub struct Group {
        /// Its stream.
        pub stream_prefix: StreamName,
        /// Its name.
        pub consumer_group: GroupName,
        /// Whether its members hold what they should.
        pub state: GroupState,
        /// Rises when the members or the readable shards change.
        pub group_epoch: u64,
        /// The group epoch that the target was computed for.
        pub assignment_epoch: u64,
        /// The version of its last change.
        pub metadata_version: Version,
        /// Shards in the stream's published generation.
        pub shard_count: u32,
        /// The stream's latest reshard, until this group has passed it.
        pub active_migration: Option<Migration>,
        /// How many shards, or slices, each live member should hold.
        pub target_assignment_summary: BTreeMap<MemberId, u32>,
        /// How many each live member holds.
        pub current_assignment_summary: BTreeMap<MemberId, u32>,
        /// Tells it from an earlier group of that name.
        pub incarnation: Incarnation,
        /// The generation that it reads.
        pub generation: Generation,
        /// The lease of its protocol 2 members.
        pub member_lease_ms: u64,
        /// How long a member may take to give a shard up. The answers to a create and a delete lack it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub rebalance_timeout_ms: Option<u64>,
        /// Whether an operator has stopped its reading.
        pub paused: bool,
        /// Which of its records are in order.
        #[serde(default)]
        pub order: GroupOrder,
        /// Whether it may have slices or held keys, so that members that do not know those are refused. After a change to
        /// `shard` this lasts until the slices have met and the held keys are done.
        #[serde(default)]
        pub may_have_slices: bool,
        /// How many shards and slices have moved to even out its members' load.
        #[serde(default)]
        pub balance_moves: u64,
    }

    /// The body of `PATCH G`. What is absent stays.
    #[derive(Default)]
    #[serde(deny_unknown_fields)]
    pub struct UpdateGroup {
        /// Which of its records are in order.
        pub order: Option<GroupOrder>,
        /// The lease of its protocol 2 members: from 2,000.
        pub member_lease_ms: Option<u64>,
        /// How long a member may take to give a shard up.
        pub rebalance_timeout_ms: Option<u64>,
    }

    /// The reply to `GET /streams/{streamPrefix}/groups`.
    pub struct Groups {
        /// Every group of the stream, by name.
        pub groups: Vec<Group>,
    }

    /// The reply to `GET G/shards`.
    pub struct GroupShards {
        /// The group.
        pub group: Group,
        /// Every shard that Redis still holds, removed ones too, in order.
        pub shards: Vec<GroupShard>,
        /// Unacknowledged records in all generations, or null if any shard's count is unknown.
        pub total_lag: Option<u64>,
        /// Its members, by id.
        pub members: Vec<MemberStatus>,
        /// How many members it could use now, by its backlog and the load that its members report.
        pub useful_members: Option<u32>,
        /// Why it is not moving, wholly or in part.
        pub obstacles: Vec<Obstacle>,
        /// The members that read Redis themselves, as those of protocol 1 do. While it has one, the whole
        /// group has no key order across reshards.
        #[serde(default)]
        pub unguarded_members: Vec<MemberId>,
    }

    /// One shard as one group sees it. What Redis did not tell is null.
    pub struct GroupShard {
        /// Its number.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// Who holds it.
        pub owner: Option<MemberId>,
        /// Who should hold it.
        pub target_owner: Option<MemberId>,
        /// Whether the owner was told to give it up.
        pub revoking: bool,
        /// The committed position.
        pub position: Option<EntryId>,
        /// Records that the group has not acknowledged.
        pub lag: Option<u64>,
        /// Records in the shard.
        pub length: Option<u64>,
        /// The oldest record that the group has not acknowledged.
        pub next_record_id: Option<EntryId>,
        /// The group's dead letters from this shard.
        pub dead_letters: Option<u64>,
        /// In a group ordered by key, the shard's slices in order. `owner`, `targetOwner` and `revoking` are then those of
        /// the first.
        #[serde(default)]
        pub slices: Vec<GroupSlice>,
        /// The keys that the group holds in this shard.
        pub held: Option<HeldCounts>,
        /// The outputs that the group has committed here, and that may not be in their streams yet. Null too if it has
        /// never committed one here.
        pub waiting_outputs: Option<u64>,
    }

    /// The keys of a shard that one member reads.
    pub struct GroupSlice {
        /// Their range of hashes.
        pub keys: KeyRange,
        /// Who holds it.
        pub owner: Option<MemberId>,
        /// Who should hold it.
        pub target_owner: Option<MemberId>,
        /// Whether it waits for an owner to give it up.
        pub revoking: bool,
        /// Its committed position.
        pub position: Option<EntryId>,
        /// What its owner last reported.
        pub load: Option<SliceLoad>,
    }
}

string_enums! {
    /// Whether a group's members hold what they should.
    pub enum GroupState {
        /// It has no member.
        Empty,
        /// It waits for Redis before any shard can be granted.
        Assigning,
        /// Shards are moving between members.
        Reconciling,
        /// Every member holds its target.
        Stable,
    }
}
