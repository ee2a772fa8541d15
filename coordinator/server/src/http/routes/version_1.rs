//! Version 1's monitoring of groups.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rsc_protocol::MemberId;
use rsc_protocol::http::{Group, GroupMember, Groups, MemberState, Migrations, Progress, Shard};
use serde::Serialize;
use utoipa::ToSchema;

use super::describe::UnknownGroup;
use super::monitoring_query::{Filter, Window, sampled};
use super::version_1_rows::{GroupKey, Offset, Totals, completed, places};
use crate::error::Result;
use crate::http::auth::{Lister, Reader, SignedIn};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::leader::{GroupSample, Sample, owners_of};

/// Answers with a view of the sample of the group in the path.
async fn of_group<T: Serialize>(
    req: &ApiRequest,
    view: impl Fn(&GroupSample, &Sample) -> Result<T>,
) -> Result<Reply> {
    let (stream, group) = req.group()?;
    sampled(req, |sample, _| view(&*sample.stream(&stream)?.group(&group)?, sample)).await
}

/// The versions of the heartbeat protocol that this node speaks.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Compatibility {
    current_coordination_version: u8,
    supported_coordination_versions: VersionRange,
    coordination_versions: Vec<ProtocolVersion>,
}

#[derive(Serialize, ToSchema)]
struct VersionRange {
    min: u8,
    max: u8,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ProtocolVersion {
    version: u8,
    /// `ACTIVE`: it is served, and no end is planned.
    status: &'static str,
    /// The first release that served it.
    introduced_in: &'static str,
    timing_defaults: TimingDefaults,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TimingDefaults {
    heartbeat_interval_ms: u64,
    member_lease_ms: u64,
    rebalance_timeout_ms: u64,
}

/// Get the protocol versions that this node speaks
#[utoipa::path(
    get, path = "/monitoring/compatibility", operation_id = "getCoordinatorCompatibility", tag = "cluster",
    responses((status = 200, body = Compatibility, description = "The versions, with their default timings")),
)]
pub(super) async fn compatibility(_: SignedIn) -> Result<Reply> {
    let described = |(version, member_lease_ms)| ProtocolVersion {
        version,
        status: "ACTIVE",
        introduced_in: "0.1.0",
        timing_defaults: TimingDefaults {
            heartbeat_interval_ms: rsc_core::limits::HEARTBEAT_INTERVAL_MS,
            member_lease_ms,
            rebalance_timeout_ms: rsc_core::limits::DEFAULT_REBALANCE_TIMEOUT_MS,
        },
    };
    Reply::ok(&Compatibility {
        current_coordination_version: 2,
        supported_coordination_versions: VersionRange { min: 1, max: 2 },
        coordination_versions: [(1, rsc_core::limits::V1_LEASE_MS), (2, rsc_core::limits::DEFAULT_LEASE_MS)]
            .map(described)
            .into(),
    })
}

/// List the groups of all streams
#[utoipa::path(
    get, path = "/monitoring/groups", operation_id = "listCoordinatorGroups", tag = "monitoring",
    params(Filter, Window),
    responses((status = 200, body = Groups, description = "Those that the caller may read, by stream and name")),
)]
pub(super) async fn list(Lister(req): Lister) -> Result<Reply> {
    let (filter, window): (Filter, Window) = (req.query()?, req.query()?);
    sampled(&req, |sample, cx| {
        let groups = window.cut(filter.groups(&cx.caller, sample)?)?;
        Ok(Groups { groups: groups.iter().map(|it| it.group.clone()).collect() })
    })
    .await
}

/// Describe a group, by way of monitoring
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "getMonitoringGroup", tag = "monitoring",
    responses((status = 200, body = Group, description = "The group"), UnknownGroup),
)]
pub(super) async fn get(caller: Reader) -> Result<Reply> {
    super::groups::get(caller).await
}

#[derive(Serialize, ToSchema)]
struct GroupMembers {
    members: Vec<GroupMember>,
}

/// List a group's members
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/members",
    operation_id = "listGroupMembers", tag = "monitoring",
    params(Window),
    responses((status = 200, body = GroupMembers, description = "The live members, by id"), UnknownGroup),
)]
pub(super) async fn members(Reader(req): Reader) -> Result<Reply> {
    let window: Window = req.query()?;
    of_group(&req, |group, _| Ok(GroupMembers { members: window.cut(group.members.iter().map(completed))? }))
        .await
}

/// Shards by member id.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Assignments {
    target_assignment: BTreeMap<MemberId, Vec<Shard>>,
    current_assignments: BTreeMap<MemberId, Vec<Shard>>,
    /// Only the members that must give shards up.
    revoke_progress: BTreeMap<MemberId, Vec<Shard>>,
    /// Any is a bug in the coordinator.
    invariant_violations: Vec<String>,
}

/// Get who holds and who should hold each shard
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/assignments",
    operation_id = "getGroupAssignments", tag = "monitoring",
    params(Window),
    responses(
        (status = 200, body = Assignments, description = "The assignment. A page is one of members"),
        UnknownGroup,
    ),
)]
pub(super) async fn assignments(Reader(req): Reader) -> Result<Reply> {
    let window: Window = req.query()?;
    of_group(&req, |group, _| {
        let members = window.cut(&group.members)?;
        let by_member = |shards: fn(&GroupMember) -> &Vec<Shard>| {
            members.iter().map(move |member| (member.member_id.clone(), shards(member).clone()))
        };
        Ok(Assignments {
            target_assignment: by_member(|it| &it.target_assignment).collect(),
            current_assignments: by_member(|it| &it.current_assignment).collect(),
            revoke_progress: by_member(|it| &it.revoking).filter(|(_, shards)| !shards.is_empty()).collect(),
            invariant_violations: group.violations.clone(),
        })
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct Consumption {
    progress: Vec<MemberProgress>,
}

/// How far a member has read one shard, as it last reported.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MemberProgress {
    #[serde(flatten)]
    group: GroupKey,
    member_id: MemberId,
    member_name: String,
    member_state: MemberState,
    #[serde(flatten)]
    progress: Progress,
    /// When that heartbeat came.
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

/// Get how far the members say that they have read
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/consumption",
    operation_id = "getConsumptionProgress", tag = "monitoring",
    params(Window),
    responses(
        (status = 200, body = Consumption, description = "A row for each shard that its owner has reported"),
        UnknownGroup,
    ),
)]
pub(super) async fn consumption(Reader(req): Reader) -> Result<Reply> {
    let window: Window = req.query()?;
    of_group(&req, |group, _| {
        let rows = group.members.iter().flat_map(|member| {
            completed(member).shard_progress.into_iter().map(|progress| MemberProgress {
                group: GroupKey::of(group),
                member_id: member.member_id.clone(),
                member_name: member.member_name.clone(),
                member_state: member.state,
                progress,
                updated_at: member.last_heartbeat_at,
            })
        });
        Ok(Consumption { progress: window.cut(rows)? })
    })
    .await
}

/// List the recent reshards of a group's stream
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/migrations",
    operation_id = "listReshardingMigrations", tag = "monitoring",
    responses((status = 200, body = Migrations, description = "Up to 64, oldest first"), UnknownGroup),
)]
pub(super) async fn migrations(Reader(req): Reader) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.read(|state| state.migrations(&stream, Some(&group))).await
}

#[derive(Serialize, ToSchema)]
struct Offsets {
    #[serde(flatten)]
    group: GroupKey,
    shards: Vec<Offset>,
    #[serde(flatten)]
    totals: Totals,
}

/// Get each shard's place, size and lag
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/offsets",
    operation_id = "getStreamShardOffsets", tag = "monitoring",
    params(Window),
    responses(
        (status = 200, body = Offsets, description = "The shards. The totals are of all pages"),
        UnknownGroup,
    ),
)]
pub(super) async fn offsets(Reader(req): Reader) -> Result<Reply> {
    let window: Window = req.query()?;
    of_group(&req, |group, sample| {
        let shards = places(group, &sample.owners).map(|(read, place)| Offset {
            place,
            shard: Shard { shard_index: read.shard.shard_index },
            owner_member_ids: Vec::from_iter(BTreeSet::from_iter(
                owners_of(read).filter_map(|it| it.current.cloned()),
            )),
        });
        Ok(Offsets { group: GroupKey::of(group), shards: window.cut(shards)?, totals: Totals::of(group) })
    })
    .await
}
