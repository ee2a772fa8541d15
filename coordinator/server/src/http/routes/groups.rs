//! Consumer groups, and what an operator does to them: seek, pause, resume and evict.

use rsc_core::{Op, SeekTo};
use rsc_protocol::http::{Change, Create, Group, GroupShards, Groups, Seek, Sought, UpdateGroup};

use super::describe::{RedisUnavailable, UnknownGroup, UnknownStream};
use super::streams;
use crate::error::Result;
use crate::http::auth::{Reader, ReaderOrMember, Writer};
use crate::http::reply::Reply;
use crate::{limits, service};

/// List a stream's groups
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups", operation_id = "listStreamGroups", tag = "groups",
    responses((status = 200, body = Groups, description = "Every group of the stream"), UnknownStream),
)]
pub(super) async fn list(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    req.read(|state| service::groups::list(state, &stream)).await
}

/// Create a group, and its stream if that is new
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "createCoordinatorGroup", tag = "groups",
    request_body = Option<Create>,
    responses(
        (status = 201, body = Group, description = "It exists on every shard"),
        (status = 409, description = "`GROUP_ALREADY_EXISTS`, or the keys are taken"),
        RedisUnavailable,
    ),
)]
pub(super) async fn create(caller: Writer) -> Result<Reply> {
    streams::create(caller).await
}

/// Describe a group
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "getCoordinatorGroup", tag = "groups",
    responses((status = 200, body = Group, description = "The group"), UnknownGroup),
)]
pub(super) async fn get(Reader(req): Reader) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.read(|state| state.group(&stream, &group)).await
}

/// Change a group's order, lease or rebalance timeout
///
/// A change of `order` takes every member's shards and grants them anew. `key` is refused while the group has members
/// that read Redis themselves, or that use an SDK of release 0.1.0.
#[utoipa::path(
    patch, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "updateGroup", tag = "groups",
    request_body = UpdateGroup,
    responses(
        (status = 200, body = Group, description = "The group with its new settings"),
        UnknownGroup,
        (status = 409, description = "`GROUP_HAS_ACTIVE_MEMBERS`, `UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn update(Writer(req): Writer) -> Result<Reply> {
    let ((stream, group), body): (_, UpdateGroup) = (req.group()?, req.json()?);
    req.commit(Op::update_group(stream, group, &body)?).await
}

/// Delete a group
#[utoipa::path(
    delete, path = "/streams/{streamPrefix}/groups/{consumerGroup}",
    operation_id = "deleteCoordinatorGroup", tag = "groups",
    request_body = Option<Change>,
    responses(
        (status = 200, body = Group, description = "The group as it was"),
        UnknownGroup,
        (status = 409, description = "`GROUP_HAS_ACTIVE_MEMBERS`"),
    ),
)]
pub(super) async fn delete(caller: Writer) -> Result<Reply> {
    streams::delete(caller).await
}

/// Get each shard's owner and lag, and why the group is not moving
///
/// Positions, lags and lengths are read from Redis for this request, and are null where it did not answer.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/shards",
    operation_id = "getGroupShards", tag = "groups",
    responses((status = 200, body = GroupShards, description = "The group's shards"), UnknownGroup),
)]
pub(super) async fn shards(ReaderOrMember(req): ReaderOrMember) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&service::groups::shards(&cx, &stream, &group).await?)
    })
    .await
}

/// Move a group's position
///
/// Its members lose their shards and are granted them anew once Redis has the new positions. Its held keys are dropped, so the
/// seek is refused if it should replay a held record that is no longer in the stream.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/seek",
    operation_id = "seekGroup", tag = "groups",
    request_body = Seek,
    responses(
        (status = 200, body = Sought, description = "Every shard has moved, or this is what the seek would do"),
        UnknownGroup,
        RedisUnavailable,
    ),
)]
pub(super) async fn seek(Writer(req): Writer) -> Result<Reply> {
    let ((stream, group), body): (_, Seek) = (req.group()?, req.json()?);
    let to = SeekTo::from_body(&body)?;
    req.at_leader(async |cx| {
        Reply::ok(&service::groups::seek(&cx, (&stream, &group), to, body.dry_run).await?)
    })
    .await
}

/// Stop a group's reading
///
/// Its shards are revoked. Members finish the records that they are handling, and stay in the group.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/pause",
    operation_id = "pauseGroup", tag = "groups",
    responses(
        (status = 200, body = Group, description = "The group, `RECONCILING` until every shard is released"),
        UnknownGroup,
    ),
)]
pub(super) async fn pause(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.commit(Op::SetPaused { stream, group, paused: true }).await
}

/// Let a paused group read again
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/resume",
    operation_id = "resumeGroup", tag = "groups",
    responses((status = 200, body = Group, description = "The group"), UnknownGroup),
)]
pub(super) async fn resume(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.commit(Op::SetPaused { stream, group, paused: false }).await
}

/// Remove and fence a member
///
/// Its shards go to the others at once. If its process is alive, it joins again.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/members/{memberId}/evict",
    operation_id = "evictMember", tag = "groups",
    responses(
        (status = 200, body = Group, description = "The group without it"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn evict(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.commit(Op::Evict { stream, group, member: req.name("memberId")? }).await
}
