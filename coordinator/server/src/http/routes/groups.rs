//! Consumer groups.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use rsc_protocol::http::{Change, Create, ErrorBody, Group, GroupShards, Groups, Routing};
use rsc_protocol::shard::{Inspect, Inspected, ShardRef, ShardView};
use rsc_protocol::{GroupName, ShardIndex, StreamName};
use rsc_shard::Shards;
use tokio::time::{Instant, sleep_until};

use super::{changes, streams, view};
use crate::bounds;
use crate::http::auth::{Reader, ReaderOrMember, Writer};
use crate::http::forward::Turn;
use crate::http::reply::{Outcome, Reply};

/// List a stream's groups
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups",
    operation_id = "listStreamGroups", tag = "groups",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path)),
    responses(
        (status = 200, body = Groups, description = "Every group of the stream"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn list(Reader(call): Reader) -> Outcome {
    let stream = call.stream()?;
    view(&call, |state| {
        let names = state.stream(&stream)?.consumer_groups;
        Ok(Groups {
            groups: names.iter().map(|group| state.group(&stream, group)).collect::<Result<_, _>>()?,
        })
    })
    .await
}

/// Create a group, and its stream if that is new
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "createCoordinatorGroup", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path)),
    request_body = Option<Create>,
    responses(
        (status = 201, body = Group, description = "It exists on every shard"),
        (status = 409, body = ErrorBody, description = "`GROUP_ALREADY_EXISTS`, or the keys are taken"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn create(Writer(call): Writer) -> Outcome {
    let (stream, group) = call.group()?;
    changes::create(&call, stream, Some(group)).await
}

/// Describe a group
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "getCoordinatorGroup", tag = "groups",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path)),
    responses(
        (status = 200, body = Group, description = "The group"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(Reader(call): Reader) -> Outcome {
    let (stream, group) = call.group()?;
    view(&call, |state| state.group(&stream, &group)).await
}

/// Delete a group
#[utoipa::path(
    delete, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "deleteCoordinatorGroup", tag = "groups",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path)),
    request_body = Option<Change>,
    responses(
        (status = 200, body = Group, description = "The group as it was"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`GROUP_HAS_ACTIVE_MEMBERS`"),
    ),
)]
pub(super) async fn delete(Writer(call): Writer) -> Outcome {
    changes::delete(&call).await
}

/// Get the shards that producers write to, by way of a group
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/producer-routing",
    operation_id = "getProducerRoutingMetadata", tag = "producers",
    security(("bearer" = ["READ"]), ("basic" = ["READ"]), ("bearer" = ["MEMBER"]), ("basic" = ["MEMBER"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("afterVersion" = Option<u64>, Query, description = "Hold the request until the version is above this"),
        ("holdMs" = Option<u64>, Query, description = "The longest to hold it, up to 30,000"),
        ("listShards" = Option<bool>, Query, description = "`false` leaves `shards` empty"),
        ("missingShards" = Option<String>, Query, description = "Up to 512 shards that Redis lacks, such as `3,7`. The leader repairs them first"),
    ),
    responses(
        (status = 200, body = Routing, description = "The published shards"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn routing(ReaderOrMember(call): ReaderOrMember) -> Outcome {
    streams::route(&call).await
}

/// Get each shard's owner and lag, and why the group is not moving
///
/// Positions, lags and lengths are read from Redis for this request, and are null where it did not answer.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/shards",
    operation_id = "getGroupShards", tag = "groups",
    security(("bearer" = ["READ"]), ("basic" = ["READ"]), ("bearer" = ["MEMBER"]), ("basic" = ["MEMBER"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path)),
    responses(
        (status = 200, body = GroupShards, description = "The group's shards"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn shards(ReaderOrMember(call): ReaderOrMember) -> Outcome {
    let (stream, group) = call.group()?;
    call.at_leader_using(bounds::SURVEY_WORK_BYTES, async |turn| {
        let shards =
            turn.term.read(turn.deadline, |state| state.group(&stream, &group).and(state.shards(&stream)));
        let views = inspect(call.app.shards.clone(), shards.await?, &group, give_up(&turn)).await;
        let status = turn.term.consult(turn.deadline, |state, leader, now| {
            leader.group_status(state, (&stream, &group), &views, now)
        });
        Reply::ok(&status.await?)
    })
    .await
}

/// When to answer with what Redis has told so far.
pub(super) fn give_up(turn: &Turn) -> Instant {
    (turn.deadline - 2 * bounds::MARGIN).min(Instant::now() + bounds::LAG_PATIENCE)
}

async fn inspect(
    redis: Shards,
    shards: Vec<(ShardIndex, ShardRef)>,
    group: &GroupName,
    give_up: Instant,
) -> BTreeMap<ShardIndex, ShardView> {
    let (redis, count_until) = (&redis, Instant::now() + (give_up - Instant::now()) / 2);
    let inspections = futures_util::stream::iter(shards).map(|(index, shard)| async move {
        match redis.inspect_counting(&Inspect::group(shard, group.clone()), count_until).await {
            Ok(Inspected::Found(view)) => Some((index, view)),
            Ok(Inspected::Missing) | Err(_) => None,
        }
    });
    let answers = inspections.buffer_unordered(bounds::INSPECTIONS_AT_ONCE).take_until(sleep_until(give_up));
    answers.filter_map(std::future::ready).collect().await
}
