//! What an operator learns of a group that is not moving, and how it is moved by hand.

use jiff::Timestamp;

use super::{Capacity, Group, Progress};
use crate::{EntryId, MemberId, ShardIndex};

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
        /// How far it has read the shards that it holds.
        pub shard_progress: Vec<Progress>,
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

    /// The body of `POST G/seek`.
    pub struct Seek {
        /// Where to.
        pub to: SeekTarget,
        /// With `TIME`: the group goes on at the first record stored then or later, by Redis's clock.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        pub time: Option<Timestamp>,
        /// Count the records, and change nothing.
        #[serde(default)]
        pub dry_run: bool,
    }

    /// Its reply.
    pub struct Sought {
        /// The group.
        pub group: Group,
        /// What a dry run found.
        pub estimate: Option<SeekEstimate>,
    }

    /// What a seek would do now.
    #[derive(Copy, Default)]
    pub struct SeekEstimate {
        /// Acknowledged records that the group would get again.
        pub replayed: u64,
        /// Unacknowledged records that it would never get.
        pub skipped: u64,
        /// Shards that were not counted to the end in time. The numbers are then too low.
        pub uncounted_shards: u32,
    }
}

words! {
    /// Where a seek puts a group.
    pub enum SeekTarget {
        /// At the oldest record that is kept.
        Earliest,
        /// After the records that exist now.
        Latest,
        /// At a time.
        Time,
    }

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
        /// A kind that this version does not know.
        #[serde(other)]
        Other,
    }
}
