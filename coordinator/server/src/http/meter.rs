//! Counts and times clients' requests. No label holds anything that a client chose, so the series are bounded.

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use tokio::time::Instant;

use crate::monitor::Requests;

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub(super) struct Meter {
    began: Instant,
    method: &'static str,
    route: Option<MatchedPath>,
}

impl Meter {
    pub(super) fn start(request: &Request) -> Self {
        Self {
            began: Instant::now(),
            method: METHODS.into_iter().find(|&known| known == request.method()).unwrap_or("other"),
            route: request.extensions().get().cloned(),
        }
    }

    pub(super) fn stop(self, requests: &Requests, status: StatusCode) {
        let route = self.route.as_ref().map_or("other", MatchedPath::as_str);
        requests.record(self.method, route, status.as_u16(), self.began.elapsed());
    }
}
