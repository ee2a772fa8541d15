//! The HTTP API. Any node takes any request, and checks its caller and its input before it needs the leader.

mod app;
mod audit;
mod auth;
mod console;
mod dispatch;
mod forwarding;
mod internal;
mod memory;
mod metrics;
mod middleware;
mod multiplexed;
mod openapi;
mod queries;
mod reply;
mod request;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::Method;
use axum::middleware::{from_fn, from_fn_with_state};
use rsc_protocol::http::ErrorCode;

pub(crate) use self::app::App;
pub(crate) use self::forwarding::Forwarder;
pub(crate) use self::internal::set_up_admin;
use crate::error::Error;

pub(crate) fn router(app: &Arc<App>) -> Router {
    let (router, queries) = openapi::serve();
    router
        .merge(routes::internal::router())
        .merge(console::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state((app.clone(), Arc::new(queries)), middleware::observe))
        .with_state(app.clone())
        .merge(app.coordinator.raft.router().route_layer(from_fn(middleware::recognize_peer)))
}

async fn no_route(OriginalUri(uri): OriginalUri) -> Error {
    Error::new(ErrorCode::NotFound, format!("there is no route {}; /v3/api-docs lists them", uri.path()))
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Error {
    Error::new(ErrorCode::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
}
