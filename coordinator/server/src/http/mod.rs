//! The HTTP API. Any node takes any request, and checks its caller and its input before it needs the leader.

mod audit;
mod auth;
mod call;
mod console;
mod forward;
mod hop;
pub(crate) mod internal;
mod meter;
mod openapi;
mod reply;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{OriginalUri, Request, State};
use axum::http::{HeaderValue, Method};
use axum::middleware::{self, Next};
use axum::response::Response;
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, LEADER_HEADER, REQUEST_ID_HEADER};

pub(crate) use self::audit::Audit;
pub(crate) use self::auth::Gate;
pub(crate) use self::hop::Hops;
pub(crate) use self::reply::ApiError;
use crate::app::App;
use crate::port::Connection;

pub(crate) fn router(app: &Arc<App>) -> Router {
    openapi::serve()
        .merge(internal::routes())
        .merge(console::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(app.clone(), meter::record))
        .layer(middleware::from_fn_with_state(app.clone(), audit::record))
        .layer(middleware::from_fn_with_state(app.clone(), stamp))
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

/// Gives a request an id if it has none, and its reply that id, the cluster's and the leader's.
async fn stamp(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let given = request.headers().get(REQUEST_ID_HEADER).filter(|id| !id.is_empty());
    let id = given.cloned().unwrap_or_else(call::new_request_id);
    request.headers_mut().insert(REQUEST_ID_HEADER, id.clone());
    let (method, uri) = (request.method().clone(), request.uri().clone());

    let mut response = next.run(request).await;
    tracing::debug!(%method, path = ?uri.path(), status = response.status().as_u16(), request_id = ?id, "answered");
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
