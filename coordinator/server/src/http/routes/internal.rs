//! The routes that only other nodes call.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use crate::http::app::App;
use crate::http::auth::Peer;
use crate::http::internal::{
    CHANGE_USERS, HUNG_UP, REPORT, REVISION, on_change_users, on_hung_up, on_report, on_revision,
};

pub(in crate::http) fn router() -> Router<Arc<App>> {
    Router::new()
        .route(REVISION, post(|Peer(req)| on_revision(req)))
        .route(CHANGE_USERS, post(|Peer(req)| on_change_users(req)))
        .route(HUNG_UP, post(|Peer(req)| on_hung_up(req)))
        .route(REPORT, post(|Peer(req)| on_report(req)))
}
