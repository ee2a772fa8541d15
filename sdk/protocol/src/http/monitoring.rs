//! What the console and `rscctl top` show. `M` is `/monitoring`, `S` is `/streams/{streamPrefix}` and `G` is
//! `S/groups/{consumerGroup}`.
//!
//! Figures from Redis are those of the leader's last look at each shard. One that is unknown is null, and so
//! is every sum that it is part of.

use jiff::Timestamp;

use super::autoscaling::{AutoscaleDecision, Autoscaling};
use super::group::{GroupSlice, GroupState};
use super::heartbeat::{Progress, Shard};
use super::held::HeldCounts;
use super::status::Obstacle;
use super::storage::PrimaryShare;
use super::stream::Migration;
use crate::ids::{EntryId, Generation, ShardIndex, Version};
use crate::names::{GroupName, MemberId, StreamName};
use crate::routing::ShardKey;
use crate::settings::{GroupOrder, KeyLayout, StreamFormat};

objects! {
    /// The reply to `GET M/overview`.
    pub struct Overview {
        /// When it was put together.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub sampled_at: Timestamp,
        /// The times of the history's points, in milliseconds since 1970, oldest first. Every history in the
        /// reply has one value for each.
        pub history_times: Vec<i64>,
        /// The streams that the caller may read, on all pages.
        pub total: u64,
        /// This page of them, by name.
        pub streams: Vec<StreamOverview>,
    }

    /// A stream and its groups, in figures.
    pub struct StreamOverview {
        /// Its name.
        pub stream_prefix: StreamName,
        /// Shards in the published generation.
        pub shard_count: u32,
        /// The published generation.
        pub generation: Generation,
        /// How its shards are named.
        pub key_layout: KeyLayout,
        /// How new records are stored.
        #[serde(default)]
        pub format: StreamFormat,
        /// Whether a shard may hold a packed batch, so that members that read Redis themselves are refused.
        #[serde(default)]
        pub may_hold_batches: bool,
        /// Records in all its shards.
        pub length: Option<u64>,
        /// Redis's estimate of their size.
        pub memory_bytes: Option<u64>,
        /// Records stored in a second.
        pub produced_per_second: Option<f64>,
        /// The named producers that it remembers.
        pub named_producers: Option<u64>,
        /// Its latest reshard, until every group has passed it.
        pub active_migration: Option<Migration>,
        /// Null unless its shard count follows its write rate.
        pub autoscaling: Option<Autoscaling>,
        /// Why the leader's work on it is failing, if it is.
        pub problem: Option<String>,
        /// `producedPerSecond` at each of `historyTimes`.
        pub produced_history: Vec<Option<f64>>,
        /// Its groups, by name.
        pub groups: Vec<GroupOverview>,
    }

    /// A group, in figures.
    pub struct GroupOverview {
        /// Its name.
        pub consumer_group: GroupName,
        /// Whether its members hold what they should.
        pub state: GroupState,
        /// Whether an operator has stopped its reading.
        pub paused: bool,
        /// The generation that it reads.
        pub generation: Generation,
        /// Its members.
        pub member_count: u32,
        /// How many members it could use now, by its backlog and the load that its members report.
        pub useful_members: Option<u32>,
        /// How many shards and slices have moved to even out its members' load.
        #[serde(default)]
        pub balance_moves: u64,
        /// Shards that have an owner.
        pub owned_shards: u32,
        /// Records that it has not acknowledged.
        pub lag: Option<u64>,
        /// The age of the oldest of them, or 0 if there is none.
        pub lag_ms: Option<u64>,
        /// Records acknowledged or skipped in a second.
        pub consumed_per_second: Option<f64>,
        /// Its dead letters.
        pub dead_letters: Option<u64>,
        /// Which of its records are in order.
        #[serde(default)]
        pub order: GroupOrder,
        /// Its slices in all shards, or 0 if it is ordered by shard.
        #[serde(default)]
        pub slice_count: u32,
        /// Its held keys in all shards.
        pub held: Option<HeldCounts>,
        /// How long the oldest of them has been held, or 0. Keys that wait for a requested delay are left out, and only
        /// the first few hundred keys of a shard are looked at.
        pub oldest_held_ms: Option<u64>,
        /// The outputs that it has committed, and that may not be in their streams yet. Null too if it is no stage.
        pub waiting_outputs: Option<u64>,
        /// Why it is not moving, wholly or in part. An overview has only the first few of each kind.
        pub obstacles: Vec<Obstacle>,
        /// How many obstacles there are in all.
        pub obstacle_count: u32,
        /// The members that read Redis themselves, as those of protocol 1 do. While it has one, the whole
        /// group has no key order across reshards. An overview has only the first few.
        #[serde(default)]
        pub unguarded_members: Vec<MemberId>,
        /// How many of those there are in all.
        #[serde(default)]
        pub unguarded_member_count: u32,
        /// `lag` at each of `historyTimes`.
        pub lag_history: Vec<Option<u64>>,
        /// `consumedPerSecond` at each of `historyTimes`.
        pub consumed_history: Vec<Option<f64>>,
    }

    /// The reply to `GET M S`.
    pub struct StreamDetail {
        /// When it was put together.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub sampled_at: Timestamp,
        /// The times of the history's points, in milliseconds since 1970, oldest first.
        pub history_times: Vec<i64>,
        /// The stream and its groups.
        pub stream: StreamOverview,
        /// The autoscaler's latest decisions, oldest first.
        #[serde(default)]
        pub autoscale_decisions: Vec<AutoscaleDecision>,
        /// Every shard that Redis still holds, removed ones too, in order.
        pub shards: Vec<ShardFigures>,
        /// Every Redis primary, by its lowest slot.
        pub primaries: Vec<PrimaryShare>,
    }

    /// The reply to `GET M G/shards`.
    pub struct GroupDetail {
        /// When it was put together.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub sampled_at: Timestamp,
        /// The times of the history's points, in milliseconds since 1970, oldest first.
        pub history_times: Vec<i64>,
        /// The stream, with no `groups`.
        pub stream: StreamOverview,
        /// The group, with all its obstacles.
        pub group: GroupOverview,
        /// Every shard that Redis still holds, removed ones too, in order.
        pub shards: Vec<GroupShardFigures>,
        /// Its members, by id.
        pub members: Vec<GroupMember>,
        /// Every Redis primary, by its lowest slot.
        pub primaries: Vec<PrimaryShare>,
    }

    /// One shard, whoever reads it.
    pub struct ShardFigures {
        /// Its number.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// That key's slot.
        pub redis_slot: u16,
        /// Whether a reshard took it out of use.
        pub removed: bool,
        /// The `address` of the primary that serves it.
        pub primary: Option<String>,
        /// Records in it.
        pub length: Option<u64>,
        /// Its oldest record.
        pub first_id: Option<EntryId>,
        /// The highest id that it has given out.
        pub last_id: Option<EntryId>,
        /// Redis's estimate of its size.
        pub memory_bytes: Option<u64>,
        /// Records stored in a second.
        pub produced_per_second: Option<f64>,
    }

    /// One shard, as one group reads it.
    pub struct GroupShardFigures {
        /// What is the same for every group.
        #[serde(flatten)]
        pub shard: ShardFigures,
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
        /// Those of them that were handed to a consumer.
        pub pending: Option<u64>,
        /// The oldest record that the group has not acknowledged.
        pub next_record_id: Option<EntryId>,
        /// The group's dead letters from this shard.
        pub dead_letters: Option<u64>,
        /// Records acknowledged or skipped in a second.
        pub consumed_per_second: Option<f64>,
        /// In a group ordered by key, the shard's slices in order.
        #[serde(default)]
        pub slices: Vec<GroupSlice>,
        /// The keys that the group holds in this shard.
        pub held: Option<HeldCounts>,
        /// The group's outputs that wait here. Null too if it has never committed one here.
        pub waiting_outputs: Option<u64>,
    }

    /// A member of a group. One that left, expired or was fenced is not listed.
    pub struct GroupMember {
        /// Its id.
        pub member_id: MemberId,
        /// Its name for people, or else its id.
        pub member_name: String,
        /// Whether it is reading yet.
        pub state: MemberState,
        /// The group epoch that it has reached.
        pub member_epoch: u64,
        /// The version at which its assignment last changed.
        pub metadata_version: Version,
        /// 1 or 2.
        pub protocol_version: u8,
        /// Whether its shards wait for it while it restarts.
        pub static_member: bool,
        /// Its workers, if it has told this leader.
        pub runtime_max_concurrency: Option<i32>,
        /// Those that are busy.
        pub active_consumer_workers: Option<i32>,
        /// How busy its handlers lately were, summed over its shards or slices, each of which counts for up to 100. Null
        /// unless it reports that.
        pub load_percent: Option<u32>,
        /// The shards that it holds, also those that it must give up.
        pub current_assignment: Vec<Shard>,
        /// The shards that it may read now.
        pub granted_assignment: Vec<Shard>,
        /// The shards that it should hold in the end.
        pub target_assignment: Vec<Shard>,
        /// The shards that it must give up.
        pub revoking: Vec<Shard>,
        /// Its last heartbeat or, if this leader has had none, when this leader began its lease.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub last_heartbeat_at: Timestamp,
        /// When it is removed, unless a heartbeat comes.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub member_lease_expires_at: Timestamp,
        /// How long it may take to give a shard up.
        pub rebalance_timeout_ms: u64,
        /// When it is fenced, unless it gives its revoked shards up.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        pub rebalance_deadline_at: Option<Timestamp>,
        /// How far it has read the shards that it holds.
        pub shard_progress: Vec<Progress>,
    }

    /// The reply to `GET M/session`.
    pub struct Session {
        /// Always true: anyone else gets a 401.
        pub authenticated: bool,
        /// The caller.
        pub username: String,
        /// Their roles, with those that each includes, as in the reply to a sign-in.
        pub roles: Vec<String>,
    }

    /// The reply to `GET M S/shard-for-key`.
    pub struct KeyPlace {
        /// The shard that the key's records go to now, or null while the stream has no shard.
        pub shard_index: Option<ShardIndex>,
        /// Its Redis key.
        pub stream_key: Option<ShardKey>,
        /// That key's slot.
        pub redis_slot: Option<u16>,
        /// Shards in the published generation.
        pub shard_count: u32,
        /// The key's shard in every generation that can still hold records, oldest first.
        #[serde(default)]
        pub generations: Vec<KeyShard>,
    }

    /// The shard that a key's records went to in one generation.
    pub struct KeyShard {
        /// The generation.
        pub generation: Generation,
        /// Its shards.
        pub shard_count: u32,
        /// The key's shard among them.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// That key's slot.
        pub redis_slot: u16,
    }

    /// The reply to `GET M S/scale-preview`.
    pub struct ScalePreview {
        /// The shard count now.
        pub from_shard_count: u32,
        /// The shard count asked about.
        pub to_shard_count: u32,
        /// The share of all keys that would change their shard, from 0 to 1.
        pub moved_key_share: f64,
        /// The stream's groups, by name.
        pub groups: Vec<GroupPreview>,
        /// Every Redis primary, by its lowest slot.
        pub primaries: Vec<PrimaryPreview>,
    }

    /// What a reshard would mean to one group.
    pub struct GroupPreview {
        /// Its name.
        pub consumer_group: GroupName,
        /// Its members.
        pub member_count: u32,
        /// Those that would have no shard.
        pub idle_members: u32,
        /// Its lag. The new shards do not make that go faster.
        pub lag: Option<u64>,
    }

    /// What a reshard would mean to one Redis primary.
    pub struct PrimaryPreview {
        /// `host:port`.
        pub address: String,
        /// Its shards that take appends now.
        pub from_shard_count: u32,
        /// The same afterwards.
        pub to_shard_count: u32,
    }
}

string_enums! {
    /// Whether a member is reading yet.
    pub enum MemberState {
        /// It waits for its first shard.
        Starting,
        /// It holds a shard, or is due none.
        Active,
    }
}
