//! Reshards. One belongs to a stream; the routes that name a group are version 1's way to the same thing.

use axum::http::StatusCode;
use rsc_core::{Answer, Op};
use rsc_protocol::http::{Change, Migration, Migrations, Scale, Scaled};

use super::describe::{RedisUnavailable, UnknownGroup, UnknownStream};
use crate::error::{Error, Result};
use crate::http::auth::{Reader, Writer};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::service;

/// Change a stream's shard count
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/scale", operation_id = "scaleStreamShards", tag = "reshards",
    request_body = Scale,
    responses(
        (status = 202, body = Scaled, description = "The reshard has begun"),
        UnknownStream,
        (status = 409, description = "`ACTIVE_MIGRATION_EXISTS`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn scale_stream(Writer(req): Writer) -> Result<Reply> {
    scale(&req, |answer| Reply::answer(StatusCode::ACCEPTED, answer)).await
}

/// Change the shard count of a group's stream
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/scale",
    operation_id = "startGroupResharding", tag = "reshards",
    request_body = Scale,
    responses(
        (status = 202, body = Migration, description = "The reshard has begun"),
        UnknownGroup,
        (status = 409, description = "`ACTIVE_MIGRATION_EXISTS`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn scale_by_group(Writer(req): Writer) -> Result<Reply> {
    scale(&req, reshard_of).await
}

/// List a stream's recent reshards
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/migrations", operation_id = "listStreamMigrations", tag = "reshards",
    responses((status = 200, body = Migrations, description = "Oldest first"), UnknownStream),
)]
pub(super) async fn list(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    req.read(|state| state.migrations(&stream, None)).await
}

/// Describe a reshard
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/migrations/{reshardingId}",
    operation_id = "getStreamMigration", tag = "reshards",
    responses(
        (status = 200, body = Migration, description = "The reshard"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(Reader(req): Reader) -> Result<Reply> {
    let ((stream, group), id) = (req.stream_or_group()?, req.param("reshardingId")?);
    req.read(|state| service::reshards::get(state, &stream, group.as_ref(), id)).await
}

/// Describe a reshard as one group sees it
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/migrations/{reshardingId}",
    operation_id = "getReshardingMigration", tag = "reshards",
    responses(
        (status = 200, body = Migration, description = "The reshard"),
        (status = 404, description = "`GROUP_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
    ),
)]
pub(super) async fn get_by_group(caller: Reader) -> Result<Reply> {
    get(caller).await
}

/// Bring back the shard count from before the latest reshard
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/migrations/{reshardingId}/rollback",
    operation_id = "rollbackStreamMigration", tag = "reshards",
    request_body = Option<Change>,
    responses(
        (status = 202, body = Migration, description = "The rollback has begun"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
        (status = 422, description = "`ROLLBACK_NOT_ALLOWED`"),
    ),
)]
pub(super) async fn roll_back(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.stream_or_group()?;
    let op = Op::rollback(stream, group, req.param("reshardingId")?, &req.json()?)?;
    req.at_leader(async |cx| reshard_of(cx.commit(op.clone()).await?)).await
}

/// Bring back the shard count from before the latest reshard, by way of a group
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/migrations/{reshardingId}/rollback",
    operation_id = "rollbackReshardingMigration", tag = "reshards",
    request_body = Option<Change>,
    responses(
        (status = 202, body = Migration, description = "The rollback has begun"),
        (status = 404, description = "`GROUP_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
        (status = 422, description = "`ROLLBACK_NOT_ALLOWED`"),
    ),
)]
pub(super) async fn roll_back_by_group(caller: Writer) -> Result<Reply> {
    roll_back(caller).await
}

async fn scale(req: &ApiRequest, reply: fn(Answer) -> Result<Reply>) -> Result<Reply> {
    let (stream, group) = req.stream_or_group()?;
    let reshard = service::reshards::Reshard::new(stream, group, req.json()?)?;
    req.at_leader(async |cx| reply(reshard.run(&cx).await?)).await
}

fn reshard_of(answer: Answer) -> Result<Reply> {
    match &answer {
        Answer::Scaled(Scaled { migrations, .. }) if let [reshard] = migrations.as_slice() => {
            Reply::json(StatusCode::ACCEPTED, reshard)
        }
        _ => Err(Error::internal("the change was made, but it named no reshard")),
    }
}
