//! Version 1's shapes of a group's shards and members, which its routes and Grafana's share.
//!
//! A field that version 1 never leaves null is never null here. Where 0 stands in for a figure, a flag says so.

use rsc_protocol::http::{GroupMember, GroupShardFigures, Progress, Shard};
use rsc_protocol::{EntryId, GroupName, MemberId, ShardKey, StreamName};
use rsc_redis::SlotOwner;
use serde::Serialize;
use utoipa::ToSchema;

use crate::leader::GroupSample;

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

/// Where a shard is, and how far a group has read it. What Redis did not report is null, except for the two counts.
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
    stream_length: u64,
    first_record_id: Option<EntryId>,
    last_record_id: Option<EntryId>,
    last_generated_id: Option<EntryId>,
    /// The group's position in Redis.
    group_last_delivered_id: Option<EntryId>,
    /// As the owner last reported.
    consumer_last_delivered_id: Option<String>,
    /// As the owner last reported.
    consumer_last_acked_id: Option<String>,
    /// Records that were handed to a consumer, and not acknowledged.
    pending_count: u64,
    /// If false, Redis did not report `streamLength` or `pendingCount`, and 0 stands in.
    counts_known: bool,
    /// Records that were not acknowledged, pending ones too.
    lag: Option<u64>,
    memory_usage_bytes: Option<u64>,
}

fn has_counts(read: &GroupShardFigures) -> bool {
    read.shard.length.is_some() && read.pending.is_some()
}

/// Each shard of a group, with its place.
pub(super) fn places<'a>(
    group: &'a GroupSample,
    owners: &'a [SlotOwner],
) -> impl Iterator<Item = (&'a GroupShardFigures, Place)> {
    let progress = group.progress();
    group.shards.iter().map(move |read| {
        let (shard, reported): (_, Option<&&Progress>) = (&read.shard, progress.get(&read.shard.shard_index));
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
            stream_length: shard.length.unwrap_or(0),
            first_record_id: shard.first_id,
            last_record_id: shard.first_id.and(shard.last_id),
            last_generated_id: shard.last_id,
            group_last_delivered_id: read.position,
            consumer_last_delivered_id: reported.and_then(|reported| reported.last_delivered_id.clone()),
            consumer_last_acked_id: reported.and_then(|reported| reported.last_acked_id.clone()),
            pending_count: read.pending.unwrap_or(0),
            counts_known: has_counts(read),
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
    /// At most one, unless the group is ordered by key.
    pub(super) owner_member_ids: Vec<MemberId>,
}

/// A member with what its heartbeats left out filled in: no workers, and nothing pending.
pub(super) fn completed(member: &GroupMember) -> GroupMember {
    let mut member = member.clone();
    member.runtime_max_concurrency.get_or_insert(0);
    member.active_consumer_workers.get_or_insert(0);
    for reported in &mut member.shard_progress {
        reported.pending_count.get_or_insert(0);
    }
    member
}

/// Sums over a group's shards.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Totals {
    total_stream_length: u64,
    total_pending_count: u64,
    /// If false, the two above leave out shards that Redis did not report.
    counts_known: bool,
    /// Null unless Redis reported every shard.
    total_lag: Option<u64>,
    total_memory_usage_bytes: u64,
    /// If false, `totalMemoryUsageBytes` leaves out shards that were not measured.
    memory_usage_known: bool,
}

impl Totals {
    pub(super) fn of(group: &GroupSample) -> Self {
        let shards = || group.shards.iter();
        Self {
            total_stream_length: shards().filter_map(|it| it.shard.length).sum(),
            total_pending_count: shards().filter_map(|it| it.pending).sum(),
            counts_known: shards().all(has_counts),
            total_lag: group.figures.lag,
            total_memory_usage_bytes: shards().filter_map(|it| it.shard.memory_bytes).sum(),
            memory_usage_known: shards().all(|it| it.shard.memory_bytes.is_some()),
        }
    }
}
