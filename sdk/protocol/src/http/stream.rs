//! Streams, their routing and their reshards. `S` is `/streams/{streamPrefix}`.

use jiff::Timestamp;

use crate::ids::{Generation, Incarnation, ShardIndex, Version};
use crate::names::{GroupName, StreamName};
use crate::replication::MinReplicas;
use crate::routing::ShardKey;
use crate::settings::{Autoscale, GroupOrder, KeyLayout, Overflow, StartFrom, StreamFormat, StreamSettings};

objects! {
    /// Who asks for a change, and why. The body of a delete or a rollback.
    #[derive(Default)]
    pub struct Change {
        /// Who asks.
        pub requested_by: Option<String>,
        /// Why.
        pub reason: Option<String>,
        /// For a delete: go ahead although members are alive.
        pub force: Option<bool>,
    }

    /// The body of `POST S` and of `POST S/groups/{consumerGroup}`. The stream's settings apply only if
    /// the request creates the stream.
    #[derive(Default)]
    pub struct Create {
        /// The stream's shards: when absent, 12 or the nearest count that `autoscale` allows.
        pub initial_shard_count: Option<u32>,
        /// Who asks.
        pub requested_by: Option<String>,
        /// Why.
        pub reason: Option<String>,
        /// `plain` when absent.
        pub key_layout: Option<KeyLayout>,
        /// Read records that each shard keeps: 100,000 when absent.
        pub keep: Option<u64>,
        /// How long read records are kept: 24 hours when absent.
        pub retention_ms: Option<u64>,
        /// Unread records that a shard may hold: 1,000,000 when absent.
        pub max_len: Option<u64>,
        /// `push-back` when absent.
        pub overflow: Option<Overflow>,
        /// Redis replicas that must have a record before its send succeeds.
        pub min_replicas: Option<u32>,
        /// Whether that number follows Redis. When absent, it does unless `minReplicas` is given.
        pub min_replicas_auto: Option<bool>,
        /// `plain` when absent. Only SDKs after 0.1.0 can use a stream that is `packed`.
        pub format: Option<StreamFormat>,
        /// The range `MIN..MAX` in which the shard count follows the write rate: `off` when absent.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
        pub autoscale: Option<Autoscale>,
        /// The records a second that the autoscaler allows one shard: 10,000 when absent.
        pub target_rate: Option<u64>,
        /// Whether the autoscaler only advises: false when absent.
        pub autoscale_dry_run: Option<bool>,
        /// Creates a category although Redis has replicas and no append-only file, where a quick restart of a
        /// primary empties its replicas too.
        pub allow_no_aof: Option<bool>,
        /// Where the group begins: `latest` when absent.
        pub start_from: Option<StartFrom>,
        /// Which of the group's records are in order: `shard` when absent.
        pub order: Option<GroupOrder>,
        /// The lease of the group's protocol 2 members: from 2,000, and 15,000 when absent.
        pub member_lease_ms: Option<u64>,
        /// How long a member may take to give a shard up: 60,000 when absent.
        pub rebalance_timeout_ms: Option<u64>,
    }

    /// A stream: the reply to `POST S`, `GET S` and `DELETE S`.
    pub struct Stream {
        /// Its name.
        pub stream_prefix: StreamName,
        /// Shards in the published generation.
        pub shard_count: u32,
        /// The version of its last change.
        pub metadata_version: Version,
        /// Tells it from an earlier stream of that name.
        pub incarnation: Incarnation,
        /// The published generation.
        pub generation: Generation,
        /// How its shards are named.
        pub key_layout: KeyLayout,
        /// Its settings.
        pub settings: StreamSettings,
        /// Whether it is or has ever been `packed`. SDKs of release 0.1.0 then cannot use it.
        #[serde(default)]
        pub ever_packed: bool,
        /// Whether it is `packed`, or is `plain` and a shard may still hold a batch. Members that read Redis
        /// themselves are refused meanwhile.
        #[serde(default)]
        pub may_hold_batches: bool,
        /// In the reply to a create, what its records will and will not survive on this Redis, in words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub durability: Option<String>,
        /// Its groups.
        pub consumer_groups: Vec<GroupName>,
        /// Its latest reshard, until every group has passed it.
        pub active_migration: Option<Migration>,
    }

    /// The reply to `GET /streams`.
    pub struct Streams {
        /// Every stream, by name.
        pub streams: Vec<Stream>,
    }

    /// The query of a routing request.
    #[derive(Default)]
    pub struct RoutingQuery {
        /// With `holdMs`: hold the request until `metadataVersion` is above this.
        pub after_version: Option<Version>,
        /// The longest to hold the request.
        pub hold_ms: Option<u64>,
        /// False leaves `shards` empty.
        pub list_shards: Option<bool>,
        /// The indexes of shards that the caller found missing from Redis, separated by commas.
        pub missing_shards: Option<String>,
    }

    /// Where producers write: the reply to `GET S/producer-routing`.
    pub struct Routing {
        /// The stream.
        pub stream_prefix: StreamName,
        /// The group, if the route named one.
        pub consumer_group: Option<GroupName>,
        /// The version of the stream's last change.
        pub metadata_version: Version,
        /// Shards in the published generation.
        pub shard_count: u32,
        /// The form of the keys, such as `orders:{shardIndex}`.
        pub stream_key_pattern: String,
        /// The shards, in order.
        pub shards: Vec<RoutedShard>,
        /// Tells the stream from an earlier one of that name.
        pub incarnation: Incarnation,
        /// The published generation.
        pub generation: Generation,
        /// Redis replicas that must have a record before its send succeeds.
        pub min_replicas: u32,
        /// Whether a send also needs one on a primary that has had one, while `minReplicas` is still 0.
        #[serde(default)]
        pub min_replicas_auto: bool,
        /// It rises when the leader finds that Redis has lost data of this stream.
        #[serde(default)]
        pub loss_count: u64,
        /// How producers are to store their batches.
        #[serde(default)]
        pub format: StreamFormat,
    }

    /// A shard that takes appends.
    pub struct RoutedShard {
        /// Its number.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// That key's slot.
        pub redis_slot: u16,
    }

    /// The body of a scale request.
    pub struct Scale {
        /// The new shard count. 0 drains the stream.
        pub target_shard_count: u32,
        /// Who asks.
        pub requested_by: Option<String>,
        /// Why.
        pub reason: Option<String>,
    }

    /// The reply to `POST S/scale`.
    pub struct Scaled {
        /// The stream.
        pub stream_prefix: StreamName,
        /// The new shard count.
        pub target_shard_count: u32,
        /// The stream's groups.
        pub affected_consumer_groups: Vec<GroupName>,
        /// The reshard, which all groups share.
        pub migrations: Vec<Migration>,
    }

    /// A reshard.
    pub struct Migration {
        /// Its id.
        pub resharding_id: String,
        /// The shard count before.
        pub from_shard_count: u32,
        /// The shard count after.
        pub to_shard_count: u32,
        /// How far it is.
        pub state: MigrationState,
        /// When it was asked for.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub created_at: Timestamp,
        /// When its state last changed.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub updated_at: Timestamp,
        /// The groups that have not finished the shards from before it.
        pub waiting_for: Vec<GroupName>,
        /// Why it was given up, if it was.
        pub failure: Option<String>,
    }

    /// The reply to `GET S/migrations`.
    pub struct Migrations {
        /// The stream's recent reshards, oldest first.
        pub migrations: Vec<Migration>,
        /// The latest, until every group has passed it.
        pub active_resharding_id: Option<String>,
    }
}

impl Routing {
    /// The replicas that a send waits for.
    pub fn replicas(&self) -> MinReplicas {
        MinReplicas { count: self.min_replicas, auto: self.min_replicas_auto }
    }
}

string_enums! {
    /// How far a reshard is.
    pub enum MigrationState {
        /// The new shards are being created and the old ones sealed.
        Preparing,
        /// The new generation is published, and its shards are being opened.
        Active,
        /// Producers use the new shards. Some group is still finishing the old ones.
        Draining,
        /// Every group has passed.
        Deprecated,
        /// The old shard count is being brought back.
        RollingBack,
        /// The stream has its old shard count again.
        RolledBack,
    }
}
