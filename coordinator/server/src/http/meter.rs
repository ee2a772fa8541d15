//! Counts and times clients' requests. No label holds anything that a client chose, so the series are bounded.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tokio::time::Instant;

use super::audit::Trail;
use crate::app::App;
use crate::sync::lock;

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub(super) async fn record(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let method = METHODS.into_iter().find(|&known| known == request.method()).unwrap_or("other");
    let route = request.extensions().get::<MatchedPath>().cloned();
    let trail = request.extensions().get::<Trail>().cloned();
    let response = next.run(request).await;
    // The node that faces the client counts a request that it passed on.
    if !trail.is_some_and(|trail| lock(&trail).forwarded) {
        let route = route.as_ref().map_or("other", MatchedPath::as_str);
        app.requests.record(method, route, response.status().as_u16(), began.elapsed());
    }
    response
}
