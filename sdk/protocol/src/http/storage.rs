//! A stream's settings, and where Redis keeps its records. `S` is `/streams/{streamPrefix}`.

use super::adoption::Adopt;
use super::stream::{Create, Stream};
use crate::ids::{EntryId, ShardIndex};
use crate::names::GroupName;
use crate::replication::MinReplicas;
use crate::routing::ShardKey;
use crate::settings::{Autoscale, Overflow, StreamFormat};

objects! {
    /// The body of `PATCH S`. A setting that is absent stays as it is.
    #[derive(Default)]
    pub struct Update {
        /// Read records that each shard keeps.
        pub keep: Option<u64>,
        /// How long read records are kept.
        pub retention_ms: Option<u64>,
        /// Unread records that a shard may hold.
        pub max_len: Option<u64>,
        /// What happens at `maxLen`.
        pub overflow: Option<Overflow>,
        /// Redis replicas that must have a record before its send succeeds.
        pub min_replicas: Option<u32>,
        /// Whether that number follows Redis. Giving `minReplicas` alone turns this off.
        pub min_replicas_auto: Option<bool>,
        /// How new records are stored. A change to `packed` stops SDKs of release 0.1.0 on this stream for good,
        /// and other Redis clients no longer see its records.
        pub format: Option<StreamFormat>,
        /// `off`, or the range `MIN..MAX` in which the shard count follows the write rate.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
        pub autoscale: Option<Autoscale>,
        /// The records a second that the autoscaler allows one shard.
        pub target_rate: Option<u64>,
        /// Whether the autoscaler only advises.
        pub autoscale_dry_run: Option<bool>,
        /// Who asks.
        pub requested_by: Option<String>,
        /// Why.
        pub reason: Option<String>,
    }

    /// The reply to `GET S/shards`.
    pub struct StreamShards {
        /// The stream.
        pub stream: Stream,
        /// Every shard that Redis still holds, removed ones too, in order.
        pub shards: Vec<StreamShard>,
        /// Every Redis primary, by its lowest slot, or none if Redis could not be asked.
        pub primaries: Vec<PrimaryShare>,
    }

    /// One shard in Redis. What Redis did not tell is null.
    pub struct StreamShard {
        /// Its number.
        pub shard_index: ShardIndex,
        /// Its Redis key.
        pub stream_key: ShardKey,
        /// That key's slot.
        pub redis_slot: u16,
        /// Whether a reshard took it out of use. It is deleted once it is empty.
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
        /// The clock of its server, which its ids are from.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        pub redis_time: Option<jiff::Timestamp>,
        /// The slowest group, if the shard holds records past `keep` or `retention` for that group's sake.
        pub pinned_by: Option<GroupName>,
        /// Redis groups on the key that are not this stream's. They hold trimming back too.
        pub foreign_groups: Vec<String>,
        /// Why it could not be read, if it could not.
        pub problem: Option<String>,
    }

    /// One Redis primary, and its part of a stream.
    pub struct PrimaryShare {
        /// `host:port`.
        pub address: String,
        /// Its id in a Redis Cluster.
        pub node_id: Option<String>,
        /// The slots that it serves.
        pub slot_ranges: Vec<SlotRange>,
        /// Its shards that take appends.
        pub shard_count: u32,
        /// Records in all its shards, or null if any count is unknown.
        pub records: Option<u64>,
        /// Their size, or null if any is unknown.
        pub memory_bytes: Option<u64>,
    }

    /// Consecutive slots.
    pub struct SlotRange {
        /// The lowest.
        pub first: u16,
        /// The highest.
        pub last: u16,
    }
}

impl Update {
    /// Sets the two fields that stand for `replicas`.
    #[must_use]
    pub fn with_replicas(self, replicas: Option<MinReplicas>) -> Self {
        let min_replicas = replicas.filter(|it| !it.auto).map(|it| it.count);
        Self { min_replicas, min_replicas_auto: replicas.filter(|it| it.auto).map(|_| true), ..self }
    }

    /// What those two fields ask for.
    pub fn replicas(&self) -> Option<MinReplicas> {
        match self.min_replicas_auto {
            Some(true) => Some(MinReplicas { count: self.min_replicas.unwrap_or(0), auto: true }),
            _ => self.min_replicas.map(MinReplicas::fixed),
        }
    }
}

/// Converts between [`Update`] and the other bodies that carry the same fields.
macro_rules! convert_update {
    ($body:ident: $($field:ident),*) => {
        impl From<Update> for $body {
            fn from(update: Update) -> Self {
                let Update { $($field),* } = update;
                Self { $($field,)* ..Self::default() }
            }
        }

        impl From<$body> for Update {
            fn from(body: $body) -> Self {
                Self { $($field: body.$field),* }
            }
        }
    };
    ($($body:ident),*) => {$(
        convert_update!(
            $body: keep, retention_ms, max_len, overflow, min_replicas, min_replicas_auto, format, autoscale,
            target_rate, autoscale_dry_run, requested_by, reason
        );
    )*};
}

convert_update!(Create, Adopt);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_a_conversion_and_other_fields_start_empty() {
        let update =
            Update { keep: Some(1), max_len: Some(2), reason: Some("why".into()), ..Update::default() };
        let create = Create::from(update.clone());
        assert_eq!((create.keep, create.max_len, create.initial_shard_count), (Some(1), Some(2), None));
        assert_eq!(Update::from(Adopt::from(Update::from(create))), update);
    }
}
