//! What an operator learns of a group that is not moving.

use super::heartbeat::{Capacity, Progress, StuckRecord};
use crate::ids::ShardIndex;
use crate::names::MemberId;

objects! {
    /// What the leader last heard from a member. A new leader knows it after one heartbeat.
    pub struct MemberStatus {
        /// The member.
        pub member_id: MemberId,
        /// Its name for people.
        pub member_name: Option<String>,
        /// Whether its shards wait for it while it restarts.
        pub static_member: bool,
        /// The time since its last heartbeat, or null if this leader has had none.
        pub last_heard_ms_ago: Option<u64>,
        /// Its workers.
        pub capacity: Option<Capacity>,
        /// How busy its handlers lately were, summed over its shards or slices, each of which counts for up to 100. Null
        /// unless it reports that.
        pub load_percent: Option<u32>,
        /// How far it has read the shards that it holds.
        pub shard_progress: Vec<Progress>,
    }

    /// One reason why a group is not moving.
    pub struct Obstacle {
        /// Its kind.
        pub kind: ObstacleKind,
        /// The shards that it holds up, or none for all.
        pub shards: Vec<ShardIndex>,
        /// The member at fault.
        pub member_id: Option<MemberId>,
        /// The record at fault.
        pub record: Option<StuckRecord>,
        /// The cause and the next step, for people.
        pub message: String,
    }
}

string_enums! {
    /// The kinds of [`Obstacle`].
    #[non_exhaustive]
    pub enum ObstacleKind {
        /// Redis does not answer, or refuses the leader's work.
        Redis,
        /// An operator paused the group.
        Paused,
        /// It has no member.
        NoMembers,
        /// A member that holds shards has stopped sending heartbeats.
        SilentMember,
        /// A record keeps failing, or its handler does not return.
        StuckRecord,
        /// A member has not let go of revoked shards.
        RevokeBlocked,
        /// Some shards must be read to the end of a generation before any is read in the next.
        Barrier,
        /// A record waits for a delay that its handler asked for.
        DelayedRecord,
        /// Handlers cannot keep up with a shard, while other members have nothing to do.
        IdleMembers,
        /// The group holds as many keys or bytes in a shard as it may.
        HeldKeysFull,
        /// A stage has committed outputs that their stream does not take, or that no member can store.
        WaitingOutputs,
        /// A kind that this version does not know.
        #[serde(other)]
        Other,
    }
}
