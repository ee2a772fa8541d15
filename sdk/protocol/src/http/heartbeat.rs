//! `POST /streams/{streamPrefix}/groups/{consumerGroup}/members/{memberId}/heartbeat`.
//!
//! A heartbeat states all that the member holds, and the reply all that it should hold, so either can be
//! lost, repeated or overtaken. A shard counts as released when a heartbeat leaves it out *and* echoes a
//! `metadataVersion` from after its revocation.

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::ids::{EntryId, Generation, GrantEpoch, Incarnation, ShardIndex, Version};
use crate::names::MemberId;
use crate::routing::ShardKey;
use crate::slice::KeyRange;

/// The `memberEpoch` that joins a group.
pub const JOIN_EPOCH: i64 = 0;
/// The `memberEpoch` that leaves a group.
pub const LEAVE_EPOCH: i64 = -1;
/// The equal [parts](KeyRange::parts) of a slice whose work its owner reports.
pub const KEY_PARTS: usize = 16;

/// A list with an item for each of some shards. Reading stops at twice the most shards, as a parsed item can be six
/// times the size of its text.
struct ShardList<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShardList<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let most = 2 * crate::limits::SHARDS as usize;
        while let Some(item) = items.next_element()? {
            if self.0.len() == most {
                return Err(de::Error::custom(format_args!("the list is over the limit of {most} items")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShardList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

fn shard_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(ShardList::deserialize(deserializer)?.0)
}

fn optional_shard_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<ShardList<T>>::deserialize(deserializer)?.map(|list| list.0))
}

objects! {
    /// A member's heartbeat.
    #[derive(Default)]
    pub struct Heartbeat {
        /// 1 or 2.
        pub protocol_version: i32,
        /// Comes back as `responseTo`.
        pub request_id: String,
        /// The same as in the path.
        pub member_id: String,
        /// A name for people.
        pub member_name: Option<String>,
        /// 0 joins, -1 leaves, and otherwise the epoch from the last reply.
        pub member_epoch: i64,
        /// The highest version in a reply that the member has acted on, or 0.
        #[serde(default)]
        pub metadata_version: Version,
        /// The member's workers.
        pub runtime_consumer_capacity: Option<Capacity>,
        /// The shards that it holds. In protocol 2, also those that it is still giving up.
        #[serde(default, deserialize_with = "shard_list")]
        pub owned_shards: Vec<OwnedShard>,
        /// Shards that it is giving up. It holds them until they are `REVOKED` or left out.
        #[serde(default, deserialize_with = "optional_shard_list")]
        pub revoking_shards: Option<Vec<RevokingShard>>,
        /// How far it has read.
        #[serde(default, deserialize_with = "optional_shard_list")]
        pub shard_progress: Option<Vec<Progress>>,
        /// Protocol 2: random for each run of the process. Of two runs with one id, the newer stays. Its
        /// join must echo a version from after the other's, which an `UNKNOWN_MEMBER_ID` reply gives it.
        pub instance_id: Option<String>,
        /// Protocol 2: the member claims, fetches and commits through the shards' guards. One that does
        /// not is taken to use `XREADGROUP`, and its group has no barrier between generations.
        pub guarded: Option<bool>,
        /// Protocol 2: a guarded member also knows slices and held keys. A group ordered by key admits no other.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub key_order: Option<bool>,
        /// Protocol 2: the member keeps its shards when it leaves, until its lease ends.
        pub static_member: Option<bool>,
        /// Protocol 2: the incarnation of the group that the member means.
        pub group_incarnation: Option<Incarnation>,
        /// Protocol 2: the longest to hold the reply while the member's assignment does not change.
        pub hold_ms: Option<u64>,
    }

    /// A member's workers.
    #[derive(Copy)]
    pub struct Capacity {
        /// How many it has.
        #[serde(default)]
        pub runtime_max_concurrency: i32,
        /// How many are free.
        #[serde(default)]
        pub available_concurrency: i32,
    }

    /// A shard.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct Shard {
        /// Its number.
        pub shard_index: ShardIndex,
    }

    /// A shard that a member holds.
    #[derive(Copy)]
    pub struct OwnedShard {
        /// Its number.
        pub shard_index: ShardIndex,
        /// Protocol 2: the `keys` of its grant.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keys: Option<KeyRange>,
        /// Protocol 2: the grant that the member holds it under.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub grant_epoch: Option<GrantEpoch>,
        /// Protocol 2: it has committed up to the generation's cut. A hint for the leader to look now.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub finished: Option<bool>,
    }

    /// A shard that a member is giving up.
    pub struct RevokingShard {
        /// The shard.
        pub shard: Shard,
        /// How far that is.
        pub state: RevokeState,
        /// Records of it that are being handled.
        pub in_flight: Option<i64>,
    }

    /// How far a member has read one shard.
    pub struct Progress {
        /// The shard.
        pub shard: Shard,
        /// Its Redis key.
        pub stream_key: Option<String>,
        /// The last record given to the application.
        pub last_delivered_id: Option<String>,
        /// The last record acknowledged.
        pub last_acked_id: Option<String>,
        /// Records in between.
        pub pending_count: Option<i64>,
        /// Protocol 2: the record that holds the shard up.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub stuck: Option<StuckRecord>,
        /// Protocol 2: the `keys` of its grant.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keys: Option<KeyRange>,
        /// Protocol 2: how busy the member is with it, once that is known.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub load: Option<SliceLoad>,
    }

    /// How busy a slice keeps its owner. The leader splits, merges and moves slices by this.
    #[derive(Copy, Default, Eq)]
    pub struct SliceLoad {
        /// The handler time that its waiting records need, or 0 if they hardly wait, or wait for something other than
        /// handlers. If there are more than the owner has read, it is high, and ranks slices by their share of the shard.
        pub backlog_ms: u64,
        /// The point that best halves those records. Null if nearly all have one key.
        pub split_at: Option<u16>,
        /// How much of its parallelism was lately in use.
        pub busy_percent: u8,
        /// Records of the shard that the owner has lately read in a second, other slices' too.
        pub read_per_second: u64,
        /// A handler hangs or takes very long, so that a handover would hold up the other keys.
        pub is_pinned: bool,
        /// What its handlers have done under this grant, once they have done anything.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub work: Option<SliceWork>,
    }

    /// Counters of a slice's work. The leader balances a group by how fast they grow.
    #[derive(Copy, Default, Eq)]
    pub struct SliceWork {
        /// Calls of the handler that have returned.
        pub calls: u64,
        /// The records in them.
        pub records: u64,
        /// Their time in microseconds, divided by the parallelism.
        pub busy_us: u64,
        /// The same if each had been as quick as the quickest of 16 in a row. It leaves out waits for other handlers.
        pub quickest_us: u64,
        /// In a group ordered by key: weights for the recent calls in each sixteenth of its `keys`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub by_keys: Option<[u8; KEY_PARTS]>,
    }

    /// A shard's oldest unacknowledged record, if it has failed or has long been in hand.
    #[derive(Eq)]
    pub struct StuckRecord {
        /// Its id.
        pub record_id: EntryId,
        /// The start of its key, as text for people.
        pub key: Option<String>,
        /// How often it was handed out.
        pub attempts: u32,
        /// The time since its owner first handed it out.
        pub for_ms: u64,
        /// Its last error, or null if its first attempt has not returned.
        pub error: Option<String>,
        /// If its handler asked for a delay, what is left of that.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retry_in_ms: Option<u64>,
        /// Its key would be set aside, but the group's held keys are full.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub held_keys_full: bool,
        /// No record is at fault: a stage's outputs cannot be stored. `error` names their stream and the cause.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub output_blocked: bool,
    }

    /// The reply to a heartbeat.
    pub struct HeartbeatReply {
        /// The heartbeat's `requestId`.
        pub response_to: String,
        /// `OK` whenever the heartbeat is valid.
        pub status: HeartbeatStatus,
        /// The member.
        pub member_id: MemberId,
        /// The epoch for the next heartbeat.
        pub member_epoch: i64,
        /// The longest to wait before the next heartbeat.
        pub heartbeat_interval_ms: u64,
        /// How long the member may take to give a shard up.
        pub rebalance_timeout_ms: u64,
        /// Rises when the members or the readable shards change.
        pub group_epoch: u64,
        /// The group epoch that the target was computed for.
        pub assignment_epoch: u64,
        /// Orders replies. A member ignores one that is older than what it has acted on.
        pub metadata_version: Version,
        /// What the member should hold.
        pub assignment: Assignment,
        /// The stream's incarnation.
        pub stream_incarnation: Incarnation,
        /// The group's incarnation.
        pub group_incarnation: Incarnation,
        /// How long the member lasts without a heartbeat.
        pub member_lease_ms: u64,
        /// For any status but `OK`, the cause.
        pub message: Option<String>,
    }

    /// What a member should hold. A grant in neither `grants` nor `revokingGrants` is lost.
    #[derive(Default)]
    pub struct Assignment {
        /// The shards that it may read now.
        pub assigned_shards: Vec<Shard>,
        /// The shards that it will get once their last owners let go.
        pub pending_shards: Vec<Shard>,
        /// The same as the reply's.
        pub metadata_version: Version,
        /// The grants of `assignedShards`.
        pub grants: Vec<ShardGrant>,
        /// The grants that it should finish with, commit and then leave out of `ownedShards`.
        pub revoking_grants: Vec<ShardGrant>,
    }

    /// The right to read one shard in one generation.
    #[derive(Eq)]
    pub struct ShardGrant {
        /// The shard.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// The reader stops at this generation's cut.
        pub generation: Generation,
        /// The fencing token.
        pub grant_epoch: GrantEpoch,
        /// Present if the grant is ordered by key: the part of the shard that it is for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keys: Option<KeyRange>,
    }
}

string_enums! {
    /// How far a member is with giving a shard up.
    pub enum RevokeState {
        /// It has stopped reading.
        Revoking,
        /// It is finishing what it has read.
        Draining,
        /// It has let go.
        Revoked,
    }

    /// The verdict on a heartbeat.
    pub enum HeartbeatStatus {
        /// The assignment is valid.
        Ok,
        /// The group does not know the member. It drops everything and joins again with epoch 0.
        UnknownMemberId,
        /// The member's epoch is not one that it could rightly have. It does the same.
        FencedMemberEpoch,
        /// The coordinator does not speak that version, or the member cannot read the stream's key layout or format, or keep
        /// the group's order.
        UnsupportedProtocol,
        /// The heartbeat contradicts itself or is over a limit.
        InvalidRequest,
        /// Protocol 2: a newer process has taken this member id. This is final.
        Superseded,
    }
}
