//! What happens around every request, whichever route it takes.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rsc_protocol::http::{CLUSTER_ID_HEADER, LEADER_HEADER, REQUEST_ID_HEADER};

use super::app::App;
use super::audit::AuditLine;
use super::memory::{count_reply, head_bytes};
use super::metrics::RequestTimer;
use super::queries::{BadQuery, Queries};
use super::request::new_request_id;
use crate::limits;
use crate::net::Connection;

/// Counts a connection as a peer's. Raft's route succeeds only for a request that the cluster secret signed.
pub(super) async fn recognize_peer(request: Request, next: Next) -> Response {
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let response = next.run(request).await;
    if let Some(connection) = connection.filter(|_| response.status().is_success()) {
        connection.count_as_node();
    }
    response
}

/// Audits and counts a request, and gives it an id if it has none. Its reply gets that id, the cluster's and the
/// leader's. It is a single layer because axum clones the inner service for each layer, on every request.
pub(super) async fn observe(
    State((app, queries)): State<(Arc<App>, Arc<Queries>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let given = request.headers().get(REQUEST_ID_HEADER).filter(|id| !id.is_empty());
    let id = given.cloned().unwrap_or_else(new_request_id);
    request.headers_mut().insert(REQUEST_ID_HEADER, id.clone());
    let (timer, line) = (RequestTimer::start(&request), AuditLine::begin(&app.audit, &mut request));
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let has_large_head = head_bytes(request.uri(), request.headers()) > limits::KEEP_ALIVE_HEAD_BYTES;

    if let Err(refusal) = queries.check(&request) {
        request.extensions_mut().insert(BadQuery(refusal));
    }
    let response = next.run(request).await;
    let counted = count_reply(&app.coordinator.memory, line.record(), connection.as_deref(), response);
    let mut response = counted.await.into_response();
    let is_large = response.body().size_hint().lower() > limits::KEEP_ALIVE_FORWARDED_BYTES as u64;
    if has_large_head || (is_large && line.is_forwarded()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // The node that faces the client counts a request that it passed on.
    if !line.is_forwarded() {
        timer.stop(&app.metrics, response.status());
    }
    line.end(&mut response);
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID_HEADER, id);
    if let Some(cluster) = app.coordinator.cluster_id().and_then(|id| HeaderValue::try_from(id).ok()) {
        headers.insert(CLUSTER_ID_HEADER, cluster);
    }
    if let Some(leader) = app.coordinator.leader_id() {
        headers.insert(LEADER_HEADER, leader.into());
    }
    response
}
