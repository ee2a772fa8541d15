//! Taking over shard keys that exist in Redis. `S` is `/streams/{streamPrefix}`.

use crate::names::{GroupName, StreamName};
use crate::settings::{Autoscale, Overflow, StreamFormat, StreamSettings};

objects! {
    /// The body of `POST S/adopt`.
    #[derive(Default)]
    pub struct Adopt {
        /// The shard count that producers route by, which must be that of the keys. Counted when absent.
        pub shard_count: Option<u32>,
        /// The Redis groups to take over: all when absent.
        pub consumer_groups: Option<Vec<GroupName>>,
        /// Only check and count.
        pub dry_run: Option<bool>,
        /// Read records that each shard keeps: all when absent.
        pub keep: Option<u64>,
        /// How long read records are kept: for ever when absent.
        pub retention_ms: Option<u64>,
        /// Unread records that a shard may hold: 1,000,000 when absent.
        pub max_len: Option<u64>,
        /// `push-back` when absent.
        pub overflow: Option<Overflow>,
        /// When absent, 1 if every Redis primary has a replica, else 0.
        pub min_replicas: Option<u32>,
        /// As for a new stream.
        pub min_replicas_auto: Option<bool>,
        /// `plain` when absent. With `packed`, the keys' present consumers can no longer read them.
        pub format: Option<StreamFormat>,
        /// The range `MIN..MAX` in which the shard count follows the write rate: `off` when absent.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
        pub autoscale: Option<Autoscale>,
        /// The records a second that the autoscaler allows one shard: 10,000 when absent.
        pub target_rate: Option<u64>,
        /// Whether the autoscaler only advises: false when absent.
        pub autoscale_dry_run: Option<bool>,
        /// Who asks.
        pub requested_by: Option<String>,
        /// Why.
        pub reason: Option<String>,
    }

    /// The reply to `POST S/adopt`. Its counts are from just before the adoption.
    pub struct Adoption {
        /// The stream.
        pub stream_prefix: StreamName,
        /// Whether nothing was changed.
        pub dry_run: bool,
        /// Its shards.
        pub shard_count: u32,
        /// The records in them.
        pub records: u64,
        /// Its settings.
        pub settings: StreamSettings,
        /// The groups that are taken over, by name.
        pub consumer_groups: Vec<AdoptedGroup>,
        /// The Redis groups that are left alone. They hold trimming back.
        pub foreign_groups: Vec<String>,
    }

    /// A Redis group that an adoption takes over.
    pub struct AdoptedGroup {
        /// Its name.
        pub consumer_group: GroupName,
        /// Records that were delivered and not acknowledged.
        pub pending_count: u64,
        /// Records that are pending or not yet delivered, or null if Redis cannot tell cheaply.
        pub lag: Option<u64>,
    }
}
