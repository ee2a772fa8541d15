//! The scrape. It is never passed to the leader, so that a scrape of every node counts each group once.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use crate::bounds;
use crate::http::auth::Lister;
use crate::http::call::Call;
use crate::http::reply::ApiError;
use crate::leader::{Seat, Term};
use crate::monitor::{LeaderFigures, Scrape};
use crate::probe::short_of_replicas;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Get this node's metrics
///
/// Scrape every node. Only the leader has the series of streams and groups.
#[utoipa::path(
    get, path = "/actuator/prometheus",
    operation_id = "getPrometheusMetrics", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    responses((
        status = 200, body = String, content_type = "application/openmetrics-text",
        description = "The node's series, and those of the streams that the caller may read",
        example = "# TYPE redis_stream_coord_up gauge\nredis_stream_coord_up 1.0\n# EOF\n",
    )),
)]
pub(super) async fn scrape(Lister(call): Lister) -> Result<Response, ApiError> {
    let app = &call.app;
    let text = |leader| {
        let raft = app.raft.status();
        let has_leader = raft.leader.is_some() && app.raft.is_in_touch();
        let redis = app.redis.watch().borrow().clone().and_then(Result::ok);
        let short = redis.iter().flat_map(|redis| short_of_replicas(&app.replica.metadata().state, redis));
        let short_of_replicas = short.map(|(stream, _)| stream).collect();
        Scrape { raft, has_leader, redis, short_of_replicas, leader }
            .text(&app.requests)
            .map_err(ApiError::internal)
    };
    let seat = app.seat.borrow().clone();
    let text = match seat {
        // A leader that was cut off may have a successor, and answers as any other node.
        Seat::Here(term) if app.raft.is_in_touch() => {
            let _reserved = call.reserve(bounds::SURVEY_WORK_BYTES, call.deadline).await?;
            let leader = figures(&call, &term).await.ok();
            term.monitor.render(|| text(leader)).await
        }
        _ => text(None),
    };
    Ok(([(CONTENT_TYPE, FORMAT)], text?).into_response())
}

async fn figures(call: &Call, term: &Term) -> Result<LeaderFigures, ApiError> {
    let app = &call.app;
    let (sample, nodes) =
        tokio::join!(term.sample(&app.shards, call.deadline), app.raft.survey(call.deadline));
    let (sample, nodes) = (sample?, nodes.unwrap_or_default());
    term.monitor.render(|| LeaderFigures::gather(term, sample, nodes, |stream| call.may_read(stream))).await
}
