//! Version 1's shapes of a group's shards, which its routes and Grafana's share.

use rsc_protocol::http::{GroupShardFigures, Progress, Shard};
use rsc_protocol::{EntryId, GroupName, MemberId, ShardKey, StreamName};
use rsc_shard::SlotOwner;
use serde::Serialize;
use utoipa::ToSchema;

use crate::monitor::GroupSample;

/// The group that a row is of.
#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct GroupKey {
    pub(super) stream_prefix: StreamName,
    pub(super) consumer_group: GroupName,
}

impl GroupKey {
    pub(super) fn of(GroupSample { group, .. }: &GroupSample) -> Self {
        Self { stream_prefix: group.stream_prefix.clone(), consumer_group: group.consumer_group.clone() }
    }
}

/// Where a shard is, and how far a group has read it. What Redis did not tell is null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Place {
    #[serde(flatten)]
    group: GroupKey,
    stream_key: ShardKey,
    redis_slot: u16,
    redis_node_endpoint: Option<String>,
    /// Only in a Redis Cluster.
    redis_node_id: Option<String>,
    redis_slot_range_start: Option<u16>,
    redis_slot_range_end: Option<u16>,
    stream_length: Option<u64>,
    first_record_id: Option<EntryId>,
    last_record_id: Option<EntryId>,
    last_generated_id: Option<EntryId>,
    /// The group's position in Redis.
    group_last_delivered_id: Option<EntryId>,
    /// As the owner last told.
    consumer_last_delivered_id: Option<String>,
    /// As the owner last told.
    consumer_last_acked_id: Option<String>,
    /// Records that were handed to a consumer, and not acknowledged.
    pending_count: Option<u64>,
    /// Records that were not acknowledged, pending ones too.
    lag: Option<u64>,
    memory_usage_bytes: Option<u64>,
}

/// Each shard of a group, with its place.
pub(super) fn places<'a>(
    group: &'a GroupSample,
    owners: &'a [SlotOwner],
) -> impl Iterator<Item = (&'a GroupShardFigures, Place)> {
    let progress = group.progress();
    group.shards.iter().map(move |read| {
        let (shard, told): (_, Option<&&Progress>) = (&read.shard, progress.get(&read.shard.shard_index));
        let owner = owners.iter().find(|owner| owner.serves(shard.redis_slot));
        let range = owner.and_then(|owner| owner.slots.iter().find(|it| it.contains(&shard.redis_slot)));
        let place = Place {
            group: GroupKey::of(group),
            stream_key: shard.stream_key.clone(),
            redis_slot: shard.redis_slot,
            redis_node_endpoint: shard.primary.clone(),
            redis_node_id: owner.and_then(|owner| owner.node_id.clone()),
            redis_slot_range_start: range.map(|range| *range.start()),
            redis_slot_range_end: range.map(|range| *range.end()),
            stream_length: shard.length,
            first_record_id: shard.first_id,
            last_record_id: shard.first_id.and(shard.last_id),
            last_generated_id: shard.last_id,
            group_last_delivered_id: read.position,
            consumer_last_delivered_id: told.and_then(|told| told.last_delivered_id.clone()),
            consumer_last_acked_id: told.and_then(|told| told.last_acked_id.clone()),
            pending_count: read.pending,
            lag: read.lag,
            memory_usage_bytes: shard.memory_bytes,
        };
        (read, place)
    })
}

/// One shard, as one group reads it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Offset {
    #[serde(flatten)]
    pub(super) place: Place,
    pub(super) shard: Shard,
    /// None or one.
    pub(super) owner_member_ids: Vec<MemberId>,
}

/// Sums over all of a group's shards. Each is null if any shard's figure is.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Totals {
    total_stream_length: Option<u64>,
    total_pending_count: Option<u64>,
    total_lag: Option<u64>,
    total_memory_usage_bytes: Option<u64>,
    memory_usage_known: bool,
}

impl Totals {
    pub(super) fn of(group: &GroupSample) -> Self {
        let memory: Option<u64> = group.shards.iter().map(|it| it.shard.memory_bytes).sum();
        Self {
            total_stream_length: group.shards.iter().map(|it| it.shard.length).sum(),
            total_pending_count: group.shards.iter().map(|it| it.pending).sum(),
            total_lag: group.figures.lag,
            total_memory_usage_bytes: memory,
            memory_usage_known: memory.is_some(),
        }
    }
}
