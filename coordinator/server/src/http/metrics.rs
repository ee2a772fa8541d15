//! Counts and times clients' requests. No label holds anything that a client chose, so the series are bounded.

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::limits;

type Route = [(&'static str, String); 2];
type Answered = (Route, [(&'static str, u16); 1]);

/// The requests that clients made of this node.
pub(crate) struct RequestMetrics {
    counts: Family<Answered, Counter>,
    durations: Family<Route, Histogram, fn() -> Histogram>,
    pub(super) multiplexed_connections: Gauge,
    pub(super) multiplexed_requests: Gauge,
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let durations: fn() -> Histogram = || Histogram::new(limits::REQUEST_BUCKETS);
        let (counts, multiplexed_connections, multiplexed_requests) = Default::default();
        Self {
            counts,
            durations: Family::new_with_constructor(durations),
            multiplexed_connections,
            multiplexed_requests,
        }
    }
}

impl RequestMetrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("api_request", "Requests that clients made of this node", self.counts.clone());
        let help = "The time until their replies, with any hold";
        registry.register("api_request_duration_seconds", help, self.durations.clone());
        let help = "Open connections that carry many requests each";
        registry.register("api_multiplexed_connections", help, self.multiplexed_connections.clone());
        registry.register(
            "api_multiplexed_requests",
            "Open requests on them",
            self.multiplexed_requests.clone(),
        );
    }

    /// `route` is a template.
    pub(super) fn record(&self, (method, route): (&str, &str), status: StatusCode, began: Instant) {
        let route = [("method", method.to_owned()), ("route", route.to_owned())];
        self.durations.get_or_create(&route).observe(began.elapsed().as_secs_f64());
        self.counts.get_or_create(&(route, [("status", status.as_u16())])).inc();
    }
}

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub(super) struct RequestTimer {
    began: Instant,
    method: &'static str,
    route: Option<MatchedPath>,
}

impl RequestTimer {
    pub(super) fn start(request: &Request) -> Self {
        Self {
            began: Instant::now(),
            method: METHODS.into_iter().find(|&known| known == request.method()).unwrap_or("other"),
            route: request.extensions().get().cloned(),
        }
    }

    pub(super) fn stop(self, metrics: &RequestMetrics, status: StatusCode) {
        let route = self.route.as_ref().map_or("other", MatchedPath::as_str);
        metrics.record((self.method, route), status, self.began);
    }
}
