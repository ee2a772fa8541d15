//! Flat rows for Grafana's tables, and the choices of its variables. Each reply is a bare list.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rsc_protocol::http::{GroupShardFigures, GroupState, MemberState};
use rsc_protocol::{MemberId, ShardIndex, Version};
use serde::Serialize;
use utoipa::ToSchema;

use super::monitoring_query::{Filter, Window, sampled};
use super::version_1_rows::{GroupKey, Place, Totals, places};
use crate::error::Result;
use crate::http::auth::Lister;
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::leader::{GroupSample, Owners, Sample, StreamSample, owners_of};

/// Answers with the rows of each group that the query names.
async fn table<T: Serialize>(
    req: &ApiRequest,
    rows: impl Fn(&GroupSample, &Sample) -> Vec<T>,
) -> Result<Reply> {
    let (filter, window): (Filter, Window) = (req.query()?, req.query()?);
    sampled(req, |sample, cx| {
        window.cut(filter.groups(&cx.caller, sample)?.iter().flat_map(|group| rows(group, sample)))
    })
    .await
}

pub(super) fn label(shard: ShardIndex) -> String {
    format!("shard {shard}")
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct GroupRow {
    #[serde(flatten)]
    group: GroupKey,
    state: GroupState,
    group_epoch: u64,
    assignment_epoch: u64,
    metadata_version: Version,
    shard_count: u32,
    paused: bool,
    active_members: usize,
    total_members: usize,
    /// Shards that members hold.
    current_shards: u32,
    /// Shards that they should hold.
    target_shards: u32,
    /// `currentShards/shardCount`.
    assigned_shard_ratio: String,
    revoking_shards: usize,
    #[serde(flatten)]
    totals: Totals,
    produced_per_second: Option<f64>,
    consumed_per_second: Option<f64>,
    dead_letters: Option<u64>,
    /// The first reason why it is not moving, if there is one.
    obstacle: Option<String>,
}

/// List groups as flat rows
#[utoipa::path(
    get, path = "/monitoring/grafana/groups", operation_id = "listGrafanaGroups", tag = "grafana",
    params(Filter, Window),
    responses((status = 200, body = Vec<GroupRow>, description = "A row for each group")),
)]
pub(super) async fn groups(Lister(req): Lister) -> Result<Reply> {
    table(&req, |it, sample| {
        let GroupSample { group, figures, members, .. } = it;
        let current_shards = group.current_assignment_summary.values().sum();
        vec![GroupRow {
            group: GroupKey::of(it),
            state: group.state,
            group_epoch: group.group_epoch,
            assignment_epoch: group.assignment_epoch,
            metadata_version: group.metadata_version,
            shard_count: group.shard_count,
            paused: group.paused,
            active_members: members.iter().filter(|member| member.state == MemberState::Active).count(),
            total_members: members.len(),
            current_shards,
            target_shards: group.target_assignment_summary.values().sum(),
            assigned_shard_ratio: format!("{current_shards}/{}", group.shard_count),
            revoking_shards: it.revoking(),
            totals: Totals::of(it),
            produced_per_second: sample.streams[&group.stream_prefix].figures.produced_per_second,
            consumed_per_second: figures.consumed_per_second,
            dead_letters: figures.dead_letters,
            obstacle: figures.obstacles.first().map(|obstacle| obstacle.message.clone()),
        }]
    })
    .await
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MemberRow {
    #[serde(flatten)]
    group: GroupKey,
    member_id: MemberId,
    member_name: String,
    state: MemberState,
    member_epoch: u64,
    metadata_version: Version,
    protocol_version: u8,
    runtime_max_concurrency: i32,
    active_consumer_workers: i32,
    #[schema(value_type = String, format = DateTime)]
    last_heartbeat_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    member_lease_expires_at: Timestamp,
    rebalance_timeout_ms: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    rebalance_deadline_at: Option<Timestamp>,
    current_shard_count: usize,
    revoking_shard_count: usize,
}

/// List members as flat rows
#[utoipa::path(
    get, path = "/monitoring/grafana/members", operation_id = "listGrafanaMemberRows", tag = "grafana",
    params(Filter, Window),
    responses((status = 200, body = Vec<MemberRow>, description = "A row for each live member")),
)]
pub(super) async fn members(Lister(req): Lister) -> Result<Reply> {
    table(&req, |group, _| {
        Vec::from_iter(group.members.iter().map(|member| MemberRow {
            group: GroupKey::of(group),
            member_id: member.member_id.clone(),
            member_name: member.member_name.clone(),
            state: member.state,
            member_epoch: member.member_epoch,
            metadata_version: member.metadata_version,
            protocol_version: member.protocol_version,
            runtime_max_concurrency: member.runtime_max_concurrency.unwrap_or(0),
            active_consumer_workers: member.active_consumer_workers.unwrap_or(0),
            last_heartbeat_at: member.last_heartbeat_at,
            member_lease_expires_at: member.member_lease_expires_at,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            rebalance_deadline_at: member.rebalance_deadline_at,
            current_shard_count: member.current_assignment.len(),
            revoking_shard_count: member.revoking.len(),
        }))
    })
    .await
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ShardRow {
    #[serde(flatten)]
    place: Place,
    shard_index: ShardIndex,
    shard_count: u32,
    shard_label: String,
    lag_known: bool,
    produced_per_second: Option<f64>,
    consumed_per_second: Option<f64>,
    memory_usage_known: bool,
    /// A member's id, or empty. So are the other two.
    owner_member_ids: String,
    target_owner_member_ids: String,
    current_owner_member_ids: String,
    owner_state: OwnerState,
}

/// `PENDING`: it has no owner, and one is due. `UNASSIGNED`: none is.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum OwnerState {
    Assigned,
    Revoking,
    Pending,
    Unassigned,
}

/// List shards as flat rows
#[utoipa::path(
    get, path = "/monitoring/grafana/shards", operation_id = "listGrafanaShardRows", tag = "grafana",
    params(Filter, Window),
    responses((status = 200, body = Vec<ShardRow>, description = "A row for each shard of each group")),
)]
pub(super) async fn shards(Lister(req): Lister) -> Result<Reply> {
    table(&req, |group, sample| {
        Vec::from_iter(places(group, &sample.owners).map(|(read, place)| ShardRow {
            place,
            shard_index: read.shard.shard_index,
            shard_count: group.group.shard_count,
            shard_label: label(read.shard.shard_index),
            lag_known: read.lag.is_some(),
            produced_per_second: read.shard.produced_per_second,
            consumed_per_second: read.consumed_per_second,
            memory_usage_known: read.shard.memory_bytes.is_some(),
            owner_member_ids: members_text(read, |it| it.current),
            target_owner_member_ids: members_text(read, |it| it.target),
            current_owner_member_ids: members_text(read, |it| it.current),
            owner_state: match read {
                _ if owners_of(read).any(|it| it.revoking) => OwnerState::Revoking,
                _ if owners_of(read).all(|it| it.current.is_some()) => OwnerState::Assigned,
                _ if owners_of(read).any(|it| it.target.is_some()) => OwnerState::Pending,
                _ => OwnerState::Unassigned,
            },
        }))
    })
    .await
}

/// One kind of owner of a shard's slices, each once, separated by commas.
fn members_text(shard: &GroupShardFigures, kind: fn(Owners<'_>) -> Option<&MemberId>) -> String {
    let ids = BTreeSet::from_iter(owners_of(shard).filter_map(kind).map(MemberId::as_str));
    Vec::from_iter(ids).join(",")
}

/// Each kind of owner is a list of members' ids, separated by commas. A group ordered by shard has at most one.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AssignmentRow {
    #[serde(flatten)]
    group: GroupKey,
    shard_index: ShardIndex,
    target_owners: String,
    current_owners: String,
    revoking_owners: String,
}

/// List each shard's owners as flat rows
#[utoipa::path(
    get, path = "/monitoring/grafana/assignments", operation_id = "listGrafanaAssignmentRows", tag = "grafana",
    params(Filter, Window),
    responses((status = 200, body = Vec<AssignmentRow>, description = "A row for each shard of each group")),
)]
pub(super) async fn assignments(Lister(req): Lister) -> Result<Reply> {
    table(&req, |group, _| {
        Vec::from_iter(group.shards.iter().map(|read| AssignmentRow {
            group: GroupKey::of(group),
            shard_index: read.shard.shard_index,
            target_owners: members_text(read, |it| it.target),
            current_owners: members_text(read, |it| it.current),
            revoking_owners: members_text(read, |it| it.current.filter(|_| it.revoking)),
        }))
    })
    .await
}

/// One choice of a Grafana variable.
#[derive(Serialize, ToSchema)]
struct Choice {
    text: String,
    value: String,
}

impl Choice {
    fn of(name: &impl ToString) -> Self {
        Self { text: name.to_string(), value: name.to_string() }
    }
}

async fn choices(req: &ApiRequest, list: impl Fn(&[&StreamSample]) -> Vec<Choice>) -> Result<Reply> {
    let (filter, window): (Filter, Window) = (req.query()?, req.query()?);
    sampled(req, |sample, cx| window.cut(list(&filter.streams(&cx.caller, sample)))).await
}

/// List the choices of a stream
#[utoipa::path(
    get, path = "/monitoring/grafana/options/streams",
    operation_id = "listGrafanaStreamOptions", tag = "grafana",
    params(Window),
    responses((status = 200, body = Vec<Choice>, description = "The streams that the caller may read")),
)]
pub(super) async fn stream_options(Lister(req): Lister) -> Result<Reply> {
    choices(&req, |streams| streams.iter().map(|it| Choice::of(&it.stream.stream_prefix)).collect()).await
}

/// List the choices of a group
#[utoipa::path(
    get, path = "/monitoring/grafana/options/consumer-groups",
    operation_id = "listGrafanaConsumerGroupOptions", tag = "grafana",
    params(("streamPrefix" = Option<rsc_protocol::StreamName>, Query, description = "Only this stream"), Window),
    responses((status = 200, body = Vec<Choice>, description = "Each name once")),
)]
pub(super) async fn group_options(Lister(req): Lister) -> Result<Reply> {
    choices(&req, |streams| {
        let names = BTreeSet::from_iter(streams.iter().flat_map(|it| &it.stream.consumer_groups));
        names.into_iter().map(Choice::of).collect()
    })
    .await
}

/// List the choices of a shard
#[utoipa::path(
    get, path = "/monitoring/grafana/options/shards", operation_id = "listGrafanaShardOptions", tag = "grafana",
    params(("streamPrefix" = Option<rsc_protocol::StreamName>, Query, description = "Only this stream"), Window),
    responses((status = 200, body = Vec<Choice>, description = "`all`, and then each number once")),
)]
pub(super) async fn shard_options(Lister(req): Lister) -> Result<Reply> {
    choices(&req, |streams| {
        let shards = BTreeSet::from_iter(streams.iter().flat_map(|it| &it.shards).map(|it| it.shard_index));
        let each = shards.into_iter().map(|shard| Choice { text: label(shard), value: shard.to_string() });
        [Choice::of(&"all")].into_iter().chain(each).collect()
    })
    .await
}
