//! What the autoscaler makes of a stream's write rate.

use jiff::Timestamp;

use crate::ids::ShardIndex;
use crate::settings::Autoscale;

objects! {
    /// The autoscaler's settings and state for one stream.
    pub struct Autoscaling {
        /// The range of shard counts, as `MIN..MAX`.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub autoscale: Autoscale,
        /// Records a second for one shard.
        pub target_rate: u64,
        /// Whether it only advises.
        pub dry_run: bool,
        /// What it makes of its latest readings. Null for some seconds after a reshard, an election or a change of these
        /// settings, while a shard does not answer, and while the stream has no shards.
        pub current: Option<AutoscaleDecision>,
        /// How often it has added shards.
        pub growths: u64,
        /// How often it has removed some.
        pub shrinks: u64,
    }

    /// A decision, with the figures that it rests on.
    pub struct AutoscaleDecision {
        /// When it was logged. Null in `current`.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        pub decided_at: Option<Timestamp>,
        /// What was decided.
        pub verdict: AutoscaleVerdict,
        /// The shard count then.
        pub from_shard_count: u32,
        /// The count that the load called for, within the range.
        pub to_shard_count: u32,
        /// The write rate of the last few seconds.
        pub records_per_second: u64,
        /// The stream's target for one shard.
        pub target_rate: u64,
        /// The busiest key, if it alone was over that target.
        pub hot_key: Option<HotKey>,
        /// The reason, for people.
        pub message: String,
    }

    /// A key that gets more records than one shard should.
    pub struct HotKey {
        /// Its start, as text for people. Null if the shard's records were gone or showed no keys.
        pub key: Option<String>,
        /// Its shard.
        pub shard_index: ShardIndex,
        /// Its write rate, estimated from samples.
        pub records_per_second: u64,
    }
}

string_enums! {
    /// What the autoscaler decided. Only `SCALE` changes the stream.
    pub enum AutoscaleVerdict {
        /// The shard count fits the load.
        Steady,
        /// It starts a reshard.
        Scale,
        /// It would, but this is a dry run.
        Advise,
        /// One key is over the target, which more shards would not change.
        HotKey,
        /// The load needs more shards than the range allows.
        AtMaximum,
        /// A reshard would stop a group at its barrier.
        Barrier,
        /// A group has members that read Redis themselves, and would lose key order in a reshard.
        UnguardedMembers,
        /// The stream is near its limit on generations, or on groups times shards.
        Limit,
        /// The last reshard was given up or rolled back a moment ago.
        RolledBack,
        /// A verdict that this version does not know.
        #[serde(other)]
        Other,
    }
}
