//! What the console and `rscctl top` ask for. Every figure comes from the leader's sample.

use rsc_protocol::http::{GroupDetail, KeyPlace, Overview, ScalePreview, StreamDetail};
use serde::Deserialize;
use utoipa::IntoParams;

use super::describe::{UnknownGroup, UnknownStream};
use super::monitoring_query::{Key, Window, blank, sampled};
use crate::error::{Error, Result};
use crate::http::auth::{Lister, Reader};
use crate::http::reply::Reply;
use crate::{limits, service};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Points {
    /// Points of history, 5 s apart. When absent, none in the overview and otherwise all 120 that are kept.
    #[serde(default, deserialize_with = "blank")]
    points: Option<usize>,
}

/// Get every stream and group, with rates, lag and why any is not moving
#[utoipa::path(
    get, path = "/monitoring/overview", operation_id = "getMonitoringOverview", tag = "monitoring",
    params(Points, Window),
    responses((status = 200, body = Overview, description = "The streams that the caller may read")),
)]
pub(super) async fn overview(Lister(req): Lister) -> Result<Reply> {
    let (Points { points }, window): (_, Window) = (req.query()?, req.query()?);
    sampled(&req, |sample, cx| {
        let shown = sample.streams.values().filter(|it| cx.caller.may_read(&it.stream.stream_prefix));
        service::monitoring::overview(
            sample,
            &window.cut(shown.clone())?,
            shown.count() as u64,
            points.unwrap_or(0),
        )
    })
    .await
}

/// Get a stream's figures, with its groups and shards
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}", operation_id = "getMonitoringStream", tag = "monitoring",
    params(Points),
    responses((status = 200, body = StreamDetail, description = "The stream"), UnknownStream),
)]
pub(super) async fn stream(Reader(req): Reader) -> Result<Reply> {
    let (name, Points { points }) = (req.stream()?, req.query()?);
    let points = points.unwrap_or(limits::HISTORY_POINTS);
    sampled(&req, |sample, _| service::monitoring::stream(sample, &name, points)).await
}

/// Get a group's figures, with its members and each shard's owner and primary
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/shards",
    operation_id = "getMonitoringGroupShards", tag = "monitoring",
    params(Points),
    responses((status = 200, body = GroupDetail, description = "The group"), UnknownGroup),
)]
pub(super) async fn group(Reader(req): Reader) -> Result<Reply> {
    let ((stream, group), Points { points }) = (req.group()?, req.query()?);
    let points = points.unwrap_or(limits::HISTORY_POINTS);
    sampled(&req, |sample, _| service::monitoring::group(sample, &stream, &group, points)).await
}

/// Get the shards that hold a key's records
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/shard-for-key",
    operation_id = "getShardForKey", tag = "monitoring",
    params(Key),
    responses(
        (status = 200, body = KeyPlace, description = "Its shard now, and in each earlier generation that is kept"),
        UnknownStream,
    ),
)]
pub(super) async fn shard_for_key(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    let key =
        req.query::<Key>()?.bytes()?.ok_or_else(|| Error::invalid("give either `key` or `keyBase64`"))?;
    req.read(|state| state.key_place(&stream, &key)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Target {
    /// The shard count to ask about.
    #[param(example = 8, maximum = 4096)]
    target_shard_count: u32,
}

/// Learn what a reshard would do, and change nothing
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/scale-preview",
    operation_id = "previewStreamScale", tag = "reshards",
    params(Target),
    responses(
        (status = 200, body = ScalePreview, description = "What it would do now"),
        UnknownStream,
        (status = 409, description = "`ACTIVE_MIGRATION_EXISTS`"),
    ),
)]
pub(super) async fn scale_preview(Reader(req): Reader) -> Result<Reply> {
    let (name, Target { target_shard_count: to }) = (req.stream()?, req.query()?);
    sampled(&req, |sample, cx| service::monitoring::scale_preview(cx, sample, &name, to)).await
}
