//! Reshards. One belongs to a stream; the routes that name a group are version 1's way to the same thing.

use axum::http::StatusCode;
use jiff::Timestamp;
use rsc_core::{Answer, Op};
use rsc_protocol::http::{Change, ErrorBody, Migration, Migrations, Scale, Scaled};
use rsc_protocol::{GroupName, SlotMap, StreamName};

use super::{changes, view};
use crate::http::auth::{Reader, Writer};
use crate::http::call::Call;
use crate::http::reply::{ApiError, Outcome, Reply};

/// Change a stream's shard count
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/scale",
    operation_id = "scaleStreamShards", tag = "reshards",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Scale,
    responses(
        (status = 202, body = Scaled, description = "The reshard has begun"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`ACTIVE_MIGRATION_EXISTS`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn scale_stream(Writer(call): Writer) -> Outcome {
    scale(&call, |answer| changes::reply(StatusCode::ACCEPTED, answer)).await
}

/// Change the shard count of a group's stream
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/scale",
    operation_id = "startGroupResharding", tag = "reshards",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path)),
    request_body = Scale,
    responses(
        (status = 202, body = Migration, description = "The reshard has begun"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`ACTIVE_MIGRATION_EXISTS`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn scale_by_group(Writer(call): Writer) -> Outcome {
    scale(&call, reshard_of).await
}

/// List a stream's recent reshards
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/migrations",
    operation_id = "listStreamMigrations", tag = "reshards",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path)),
    responses(
        (status = 200, body = Migrations, description = "Oldest first"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn list(Reader(call): Reader) -> Outcome {
    let stream = call.stream()?;
    view(&call, |state| state.migrations(&stream, None)).await
}

/// Describe a reshard
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/migrations/{reshardingId}",
    operation_id = "getStreamMigration", tag = "reshards",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), ("reshardingId" = String, Path)),
    responses(
        (status = 200, body = Migration, description = "The reshard"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(Reader(call): Reader) -> Outcome {
    describe(&call).await
}

/// Describe a reshard as one group sees it
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/migrations/{reshardingId}",
    operation_id = "getReshardingMigration", tag = "reshards",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("reshardingId" = String, Path),
    ),
    responses(
        (status = 200, body = Migration, description = "The reshard"),
        (status = 404, body = ErrorBody, description = "`GROUP_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
    ),
)]
pub(super) async fn get_by_group(Reader(call): Reader) -> Outcome {
    describe(&call).await
}

/// Bring back the shard count from before the latest reshard
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/migrations/{reshardingId}/rollback",
    operation_id = "rollbackStreamMigration", tag = "reshards",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path), ("reshardingId" = String, Path)),
    request_body = Option<Change>,
    responses(
        (status = 202, body = Migration, description = "The rollback has begun"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
        (status = 422, body = ErrorBody, description = "`ROLLBACK_NOT_ALLOWED`"),
    ),
)]
pub(super) async fn roll_back(Writer(call): Writer) -> Outcome {
    undo(&call).await
}

/// Bring back the shard count from before the latest reshard, by way of a group
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/migrations/{reshardingId}/rollback",
    operation_id = "rollbackReshardingMigration", tag = "reshards",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("reshardingId" = String, Path),
    ),
    request_body = Option<Change>,
    responses(
        (status = 202, body = Migration, description = "The rollback has begun"),
        (status = 404, body = ErrorBody, description = "`GROUP_NOT_FOUND`, `MIGRATION_NOT_FOUND`"),
        (status = 422, body = ErrorBody, description = "`ROLLBACK_NOT_ALLOWED`"),
    ),
)]
pub(super) async fn roll_back_by_group(Writer(call): Writer) -> Outcome {
    undo(&call).await
}

async fn scale(call: &Call, reply: fn(Answer) -> Outcome) -> Outcome {
    let ((stream, group), body) = (call.stream_or_group()?, call.json()?);
    let op = |slots| Op::scale(stream.clone(), group.clone(), &body, slots);
    op(SlotMap::single())?;
    call.at_leader(async |turn| {
        // A wrong name is the error to report, also while Redis is down.
        turn.term.read(turn.deadline, |state| state.migrations(&stream, group.as_ref())).await?;
        let slots = changes::topology(call, &turn).await?.slots;
        let mut answer = changes::make(call, &turn, op(slots)?).await?;
        if let Answer::Scaled(scaled) = &mut answer {
            scaled.migrations = scaled.migrations.drain(..).map(dated).collect();
        }
        reply(answer)
    })
    .await
}

async fn describe(call: &Call) -> Outcome {
    let ((stream, group), id) = (call.stream_or_group()?, call.param("reshardingId")?);
    view(call, |state| state.migration(&stream, group.as_ref(), id).map(dated)).await
}

/// The reshard that stands for "none was needed" is not stored, so it is as old as the reply.
fn dated(mut reshard: Migration) -> Migration {
    if reshard.created_at == Timestamp::UNIX_EPOCH {
        reshard.created_at = Timestamp::now();
        reshard.updated_at = reshard.created_at;
    }
    reshard
}

async fn undo(call: &Call) -> Outcome {
    let (stream, group) = call.stream_or_group()?;
    let op = Op::rollback(stream, group, call.param("reshardingId")?, &call.json()?)?;
    call.at_leader(async |turn| reshard_of(changes::make(call, &turn, op.clone()).await?)).await
}

fn reshard_of(answer: Answer) -> Outcome {
    match &answer {
        Answer::Scaled(Scaled { migrations, .. }) if let [reshard] = migrations.as_slice() => {
            Reply::json(StatusCode::ACCEPTED, reshard)
        }
        _ => Err(ApiError::internal("the change was made, but it named no reshard")),
    }
}
