//! The HTTP API. Any node takes any request, and checks its caller and its input before it needs the leader.

mod audit;
mod auth;
mod call;
mod console;
mod forward;
mod hop;
pub(crate) mod internal;
mod memory;
mod meter;
mod openapi;
mod queries;
mod reply;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{OriginalUri, Request, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Method};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, LEADER_HEADER, REQUEST_ID_HEADER};

pub(crate) use self::audit::Audit;
use self::audit::Line;
pub(crate) use self::auth::Gate;
pub(crate) use self::hop::Hops;
use self::meter::Meter;
use self::queries::{BadQuery, Queries};
pub(crate) use self::reply::ApiError;
use crate::app::App;
use crate::bounds;
use crate::port::Connection;

pub(crate) fn router(app: &Arc<App>) -> Router {
    let (routes, queries) = openapi::serve();
    routes
        .merge(internal::routes())
        .merge(console::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state((app.clone(), Arc::new(queries)), attend))
        .with_state(app.clone())
        .merge(app.raft.router().route_layer(middleware::from_fn(know_peer)))
}

/// Raft's route succeeds only for a request that the cluster secret signed.
async fn know_peer(request: Request, next: Next) -> Response {
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let response = next.run(request).await;
    if let Some(connection) = connection.filter(|_| response.status().is_success()) {
        connection.count_as_node();
    }
    response
}

async fn no_route(OriginalUri(uri): OriginalUri) -> ApiError {
    ApiError::new(ErrorCode::NotFound, format!("there is no route {}; /v3/api-docs lists them", uri.path()))
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> ApiError {
    ApiError::new(ErrorCode::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
}

/// Audits and counts a request, and gives it an id if it has none. Its reply gets that id, the cluster's and the
/// leader's. It is one layer because each costs every request a copy of those within it.
async fn attend(
    State((app, queries)): State<(Arc<App>, Arc<Queries>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let given = request.headers().get(REQUEST_ID_HEADER).filter(|id| !id.is_empty());
    let id = given.cloned().unwrap_or_else(call::new_request_id);
    request.headers_mut().insert(REQUEST_ID_HEADER, id.clone());
    let (meter, line) = (Meter::start(&request), Line::begin(&app, &mut request));
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let has_large_head = memory::head_bytes(request.uri(), request.headers()) > bounds::KEEP_ALIVE_HEAD_BYTES;

    if let Err(refusal) = queries.check(&request) {
        request.extensions_mut().insert(BadQuery(refusal));
    }
    let response = next.run(request).await;
    let mut response =
        memory::count_reply(&app, line.trail(), connection.as_deref(), response).await.into_response();
    let is_large = response.body().size_hint().lower() > bounds::KEEP_ALIVE_HOP_BYTES as u64;
    if has_large_head || (is_large && line.is_forwarded()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // The node that faces the client counts a request that it passed on.
    if !line.is_forwarded() {
        meter.stop(&app.requests, response.status());
    }
    line.end(&mut response);
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID_HEADER, id);
    if let Some(cluster) = app.cluster_id().and_then(|id| HeaderValue::try_from(id).ok()) {
        headers.insert(CLUSTER_ID_HEADER, cluster);
    }
    if let Some(leader) = app.leader_id() {
        headers.insert(LEADER_HEADER, leader.into());
    }
    response
}
