//! Streams, their settings and shards, and where their producers write.

use axum::http::StatusCode;
use rsc_core::Op;
use rsc_protocol::ShardIndex;
use rsc_protocol::http::{
    Adopt, Adoption, Change, Create, Routing, RoutingQuery, Stream, StreamShards, Streams, Update,
};
use rsc_protocol::limits::MISSING_SHARDS;
use serde_json::json;
use utoipa::IntoParams;

use super::describe::{RedisUnavailable, UnknownGroup, UnknownStream};
use crate::error::{Error, Result};
use crate::http::auth::{Lister, Reader, ReaderOrMember, Writer};
use crate::http::dispatch::hold_time;
use crate::http::reply::Reply;
use crate::{limits, service};

/// List the streams
#[utoipa::path(
    get, path = "/streams", operation_id = "listStreams", tag = "streams",
    responses((status = 200, body = Streams, description = "Every stream that the caller may read")),
)]
pub(super) async fn list(Lister(req): Lister) -> Result<Reply> {
    req.read(|state| Ok(service::streams::list(state, &req.caller))).await
}

/// Create a stream
#[utoipa::path(
    post, path = "/streams/{streamPrefix}", operation_id = "createStreamGroup", tag = "streams",
    request_body = Option<Create>,
    responses(
        (status = 201, body = Stream, description = "Its shards exist in Redis"),
        (status = 409, description = "`STREAM_PREFIX_ALREADY_EXISTS`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn create(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.stream_or_group()?;
    let creation = service::streams::Creation::new(stream, group, req.json()?)?;
    req.at_leader(async |cx| Reply::answer(StatusCode::CREATED, creation.run(&cx).await?)).await
}

/// Describe a stream
#[utoipa::path(
    get, path = "/streams/{streamPrefix}", operation_id = "getStream", tag = "streams",
    responses((status = 200, body = Stream, description = "The stream"), UnknownStream),
)]
pub(super) async fn get(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    req.read(|state| state.stream(&stream)).await
}

/// Change a stream's settings
///
/// `minReplicas` is raised only to what Redis can meet now, since more would stop every producer.
///
/// A change of `format` to `packed` stops SDKs of release 0.1.0 on this stream for good, and other Redis clients
/// no longer see its records. It is refused while the stream has members that read Redis themselves.
#[utoipa::path(
    patch, path = "/streams/{streamPrefix}", operation_id = "updateStream", tag = "streams",
    request_body = Update,
    responses(
        (status = 200, body = Stream, description = "The stream with its new settings"),
        UnknownStream,
        (status = 409, description = "`STREAM_HAS_UNGUARDED_MEMBERS`, `UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn update(Writer(req): Writer) -> Result<Reply> {
    let (stream, body): (_, Update) = (req.stream()?, req.json()?);
    let op = Op::update_stream(stream, &body)?;
    req.at_leader(async |cx| Reply::answer(StatusCode::OK, service::streams::update(&cx, &op, &body).await?))
        .await
}

/// Delete a stream, with its groups and its records
#[utoipa::path(
    delete, path = "/streams/{streamPrefix}", operation_id = "deleteStream", tag = "streams",
    request_body = Option<Change>,
    responses(
        (status = 200, body = Stream, description = "The stream as it was"),
        UnknownStream,
        (status = 409, description = "`GROUP_HAS_ACTIVE_MEMBERS`, `STREAM_IS_FEED`"),
    ),
)]
pub(super) async fn delete(Writer(req): Writer) -> Result<Reply> {
    let (stream, group) = req.stream_or_group()?;
    req.commit(Op::delete(stream, group, &req.json()?)?).await
}

/// Take over existing shard keys
///
/// The keys `{streamPrefix}:0`, `{streamPrefix}:1`, … become a stream, and their Redis groups its groups. No
/// record, position or pending entry changes, so their clients can keep running. Nothing is trimmed unless
/// `keep` or `retentionMs` is given.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/adopt", operation_id = "adoptStream", tag = "streams",
    request_body = Option<Adopt>,
    responses(
        (status = 200, body = Adoption, description = "What a dry run found"),
        (status = 201, body = Adoption, description = "Every shard has its guard"),
        (status = 400, description = "`INVALID_REQUEST`, also if the keys are no whole stream"),
        (status = 409, description = "`STREAM_PREFIX_ALREADY_EXISTS`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn adopt(Writer(req): Writer) -> Result<Reply> {
    let (stream, body): (_, Adopt) = (req.stream()?, req.json()?);
    service::adoption::validate(&body)?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        let adoption = service::adoption::adopt(&cx, &stream, &body).await?;
        Reply::json(if adoption.dry_run { StatusCode::OK } else { StatusCode::CREATED }, &adoption)
    })
    .await
}

/// Describe a stream as a Terraform state file
///
/// For `terraform_remote_state` with the `http` backend. The output `stream` is the reply to
/// `GET /streams/{streamPrefix}` as JSON text, or the text `null` if there is no such stream. The output `groups` is
/// the list of its groups, also as JSON text.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/terraform-state",
    operation_id = "getStreamTerraformState", tag = "streams",
    responses((status = 200, body = Object, description = "A state file of version 4, with no resources")),
)]
pub(super) async fn terraform_state(Reader(req): Reader) -> Result<Reply> {
    // Fetching a state file is Terraform's only built-in way to make a request during a plan.
    let name = req.stream()?;
    req.read(|state| {
        let stream = json!(state.stream(&name).ok()).to_string();
        let groups = json!(state.groups_of(&name).unwrap_or_default()).to_string();
        let outputs = json!({"stream": {"type": "string", "value": stream}, "groups": {"type": "string", "value": groups}});
        Ok(json!({"version": 4, "outputs": outputs, "resources": []}))
    })
    .await
}

/// Get each shard's place and size
///
/// They are read from Redis for this request, and are null where it did not answer.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/shards", operation_id = "getStreamShards", tag = "streams",
    responses(
        (status = 200, body = StreamShards, description = "The stream's shards, and their sums by primary"),
        UnknownStream,
    ),
)]
pub(super) async fn shards(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&service::shards::describe(&cx, &stream).await?)
    })
    .await
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes `RoutingQuery`")]
struct RoutingParameters {
    /// Hold the request until the version is above this
    after_version: Option<u64>,
    /// The longest to hold it, up to 30,000
    hold_ms: Option<u64>,
    /// `false` leaves `shards` empty
    list_shards: Option<bool>,
    /// Up to 512 shards that Redis lacks, such as `3,7`. The leader repairs them first
    missing_shards: Option<String>,
}

/// Get the shards that producers write to
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/producer-routing",
    operation_id = "getStreamProducerRouting", tag = "producers",
    params(RoutingParameters),
    responses(
        (status = 200, body = Routing, description = "The published shards"),
        (status = 409, description = "`STREAM_IS_FEED`"),
        UnknownStream,
    ),
)]
pub(super) async fn routing(ReaderOrMember(req): ReaderOrMember) -> Result<Reply> {
    let (stream, group) = req.stream_or_group()?;
    let query: RoutingQuery = req.query()?;
    let missing = query.missing_shards.as_deref().map(shard_list).transpose()?.unwrap_or_default();
    let (names, hold) = ((&stream, group.as_ref()), hold_time(query.after_version.and(query.hold_ms)));
    req.held_at_leader(hold, async |cx| {
        Reply::ok(&service::streams::routing(&cx, names, &query, &missing).await?)
    })
    .await
}

/// Get the shards that producers write to, by way of a group
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/producer-routing",
    operation_id = "getProducerRoutingMetadata", tag = "producers",
    params(RoutingParameters),
    responses((status = 200, body = Routing, description = "The published shards"), UnknownGroup),
)]
pub(super) async fn routing_by_group(caller: ReaderOrMember) -> Result<Reply> {
    routing(caller).await
}

fn shard_list(text: &str) -> Result<Vec<ShardIndex>> {
    let shards: Result<Vec<_>, _> = text.split_terminator(',').map(|it| it.parse().map(ShardIndex)).collect();
    shards.ok().filter(|shards| shards.len() <= MISSING_SHARDS).ok_or_else(|| {
        Error::invalid(format!("`missingShards` must be up to {MISSING_SHARDS} shard indexes, such as `3,7`"))
    })
}
