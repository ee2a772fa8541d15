//! Streams, and where their producers write.

use rsc_protocol::http::{Change, Create, ErrorBody, Routing, RoutingQuery, Stream, Streams};
use rsc_protocol::limits::MISSING_SHARDS;
use rsc_protocol::{ShardIndex, StreamName};

use super::{changes, hold, view};
use crate::http::auth::{Lister, Reader, ReaderOrMember, Writer};
use crate::http::call::Call;
use crate::http::reply::{ApiError, Outcome, Reply};

/// List the streams
#[utoipa::path(
    get, path = "/streams",
    operation_id = "listStreams", tag = "streams",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    responses((status = 200, body = Streams, description = "Every stream that the caller may read")),
)]
pub(super) async fn list(Lister(call): Lister) -> Outcome {
    view(&call, |state| {
        let mut list = state.streams();
        list.streams.retain(|stream| call.may_read(&stream.stream_prefix));
        Ok(list)
    })
    .await
}

/// Create a stream
#[utoipa::path(
    post, path = "/streams/{streamPrefix}",
    operation_id = "createStreamGroup", tag = "streams",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Option<Create>,
    responses(
        (status = 201, body = Stream, description = "Its shards exist in Redis"),
        (status = 409, body = ErrorBody, description = "`STREAM_PREFIX_ALREADY_EXISTS`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn create(Writer(call): Writer) -> Outcome {
    changes::create(&call, call.stream()?, None).await
}

/// Describe a stream
#[utoipa::path(
    get, path = "/streams/{streamPrefix}",
    operation_id = "getStream", tag = "streams",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path)),
    responses(
        (status = 200, body = Stream, description = "The stream"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(Reader(call): Reader) -> Outcome {
    let stream = call.stream()?;
    view(&call, |state| state.stream(&stream)).await
}

/// Delete a stream, with its groups and its records
#[utoipa::path(
    delete, path = "/streams/{streamPrefix}",
    operation_id = "deleteStream", tag = "streams",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Option<Change>,
    responses(
        (status = 200, body = Stream, description = "The stream as it was"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`GROUP_HAS_ACTIVE_MEMBERS`, `STREAM_IS_FEED`"),
    ),
)]
pub(super) async fn delete(Writer(call): Writer) -> Outcome {
    changes::delete(&call).await
}

/// Get the shards that producers write to
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/producer-routing",
    operation_id = "getStreamProducerRouting", tag = "producers",
    security(("bearer" = ["READ"]), ("basic" = ["READ"]), ("bearer" = ["MEMBER"]), ("basic" = ["MEMBER"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("afterVersion" = Option<u64>, Query, description = "Hold the request until the version is above this"),
        ("holdMs" = Option<u64>, Query, description = "The longest to hold it, up to 30,000"),
        ("listShards" = Option<bool>, Query, description = "`false` leaves `shards` empty"),
        ("missingShards" = Option<String>, Query, description = "Up to 512 shards that Redis lacks, such as `3,7`. The leader repairs them first"),
    ),
    responses(
        (status = 200, body = Routing, description = "The published shards"),
        (status = 409, body = ErrorBody, description = "`STREAM_IS_FEED`"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn routing(ReaderOrMember(call): ReaderOrMember) -> Outcome {
    route(&call).await
}

fn shard_list(text: &str) -> Result<Vec<ShardIndex>, ApiError> {
    let shards: Result<Vec<_>, _> = text.split_terminator(',').map(|it| it.parse().map(ShardIndex)).collect();
    shards.ok().filter(|shards| shards.len() <= MISSING_SHARDS).ok_or_else(|| {
        ApiError::invalid(format!(
            "`missingShards` must be up to {MISSING_SHARDS} shard indexes, such as `3,7`"
        ))
    })
}

pub(super) async fn route(call: &Call) -> Outcome {
    let (stream, group) = call.stream_or_group()?;
    let query: RoutingQuery = call.query()?;
    let missing = query.missing_shards.as_deref().map(shard_list).transpose()?.unwrap_or_default();
    call.held_at_leader(hold(query.after_version.and(query.hold_ms)), async |turn| {
        turn.term.hurry(&stream, &missing)?;
        let names = (&stream, group.as_ref());
        Reply::ok(&turn.term.routing(names, &query, turn.hold_until, turn.deadline).await?)
    })
    .await
}
