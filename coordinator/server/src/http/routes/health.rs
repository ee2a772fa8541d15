//! Health checks and metrics, which every node answers by itself, also without a quorum.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use rsc_protocol::http::{Condition, ErrorCode, Health};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use crate::auth::{Role, Scope};
use crate::error::{Error, Result};
use crate::http::app::App;
use crate::http::auth::{Anyone, Lister};
use crate::http::internal;
use crate::http::reply::Reply;
use crate::sync::lock;
use crate::{limits, service};

/// The reply to a probe.
#[derive(Serialize, ToSchema)]
struct Probe {
    status: Condition,
}

/// Get the health of Redis and of the leader's background tasks
///
/// It needs no credentials, but names streams and hosts only to a caller with `READ`.
#[utoipa::path(
    get, path = "/monitoring/health", operation_id = "getCoordinatorHealth", tag = "cluster",
    responses((status = 200, body = Health, description = "The verdict is in `status`")),
)]
pub(super) async fn get(Anyone(mut req): Anyone) -> Result<Reply> {
    let app = req.app.clone();
    req.deadline = Instant::now() + limits::HEALTH_TIMEOUT;
    let (reader, report) =
        tokio::join!(req.authorize_header(&[Role::Read], Scope::AnyStream), internal::report(&app));
    // The reply shows whether a password was right, so a guess belongs in the audit log.
    lock(&req.audit).has_bad_credentials = req.headers.contains_key(AUTHORIZATION)
        && reader.as_ref().is_err_and(|error| error.code == ErrorCode::Unauthorized);
    req.caller.user = reader.ok();
    Reply::ok(&service::health::check(&app.coordinator, &req.caller, report))
}

/// Check that the process runs
#[utoipa::path(
    get, path = "/healthz", operation_id = "getLiveness", tag = "cluster",
    responses((status = 200, body = Probe, description = "It does")),
)]
pub(super) async fn live() -> Result<Reply> {
    Reply::ok(&Probe { status: Condition::Up })
}

/// Check that the node can serve requests
///
/// That takes a leader with a quorum, the users, and a vote. It does not take Redis: heartbeats go on without it.
#[utoipa::path(
    get, path = "/readyz", operation_id = "getReadiness", tag = "cluster",
    responses(
        (status = 200, body = Probe, description = "It can"),
        (status = 503, description = "`QUORUM_UNAVAILABLE`, `COORDINATOR_TERMINATING`"),
    ),
)]
pub(super) async fn ready(State(app): State<Arc<App>>) -> Result<Reply> {
    if app.coordinator.closing.is_cancelled() {
        return Err(Error::new(ErrorCode::CoordinatorTerminating, "this node is shutting down"));
    }
    internal::sync_users(&app, 1, Instant::now() + limits::HEALTH_TIMEOUT).await?;
    service::health::check_votes(&app.coordinator)?;
    live().await
}

/// Which series a scrape has.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ScrapeScope {
    /// The node's own, and the leader's if it leads.
    #[default]
    Node,
    /// Only the leader's.
    Cluster,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ScrapeQuery {
    /// `cluster` asks the leader for its series, by way of this node
    #[param(inline)]
    scope: Option<ScrapeScope>,
}

/// Get this node's metrics
///
/// Scrape every node. Only the leader has the series of streams and groups. With `scope=cluster`, any node answers with
/// those alone, which suits a scraper that knows one address.
#[utoipa::path(
    get, path = "/actuator/prometheus", operation_id = "getPrometheusMetrics", tag = "monitoring",
    params(ScrapeQuery),
    responses((
        status = 200, body = String, content_type = "application/openmetrics-text",
        description = "The node's series, and those of the streams that the caller may read",
        example = "# TYPE redis_stream_coord_up gauge\nredis_stream_coord_up 1.0\n# EOF\n",
    )),
)]
pub(super) async fn scrape(Lister(req): Lister) -> Result<Response> {
    let scope = req.query::<ScrapeQuery>()?.scope.unwrap_or_default();
    let coordinator = &req.app.coordinator;
    let text = |text: String| Reply { status: StatusCode::OK, body: text.into(), retry: false };
    let reply = match scope {
        ScrapeScope::Node => {
            let register = |registry: &mut _| req.app.metrics.register(registry);
            text(service::metrics::scrape(coordinator, &req.caller, false, req.deadline, register).await?)
        }
        ScrapeScope::Cluster => {
            req.at_leader(async |cx| {
                service::metrics::scrape(coordinator, &cx.caller, true, cx.deadline, |_| {}).await.map(text)
            })
            .await?
        }
    };
    if !reply.status.is_success() {
        return Ok(reply.into_response());
    }
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, format)], reply.body).into_response())
}
