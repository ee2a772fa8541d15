//! Refuses a query parameter that the route would ignore, since the reply would pass for an answer to it.
//!
//! What a route takes is read from its OpenAPI description. A blank value is no parameter, and neither is a name that
//! starts with `_`, which browsers add to get past caches.

use std::collections::{BTreeSet, HashMap};

use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use utoipa::openapi::path::ParameterIn;
use utoipa::openapi::{OpenApi, RefOr};

use crate::error::{Error, Result};

/// The reads and the heartbeat of protocol version 1, whose clients may send parameters that we do not know. These
/// routes refuse only a name that another route takes.
const VERSION_1: [&str; 21] = [
    "sendConsumerHeartbeat",
    "getCoordinatorGroup",
    "getProducerRoutingMetadata",
    "getStreamProducerRouting",
    "getReshardingMigration",
    "getMonitoringSession",
    "getCoordinatorHealth",
    "getCoordinatorCompatibility",
    "listCoordinatorGroups",
    "getMonitoringGroup",
    "listGroupMembers",
    "getGroupAssignments",
    "getConsumptionProgress",
    "listReshardingMigrations",
    "getStreamShardOffsets",
    "getStreamShardMessages",
    "listGrafanaGroups",
    "listGrafanaMemberRows",
    "listGrafanaShardRows",
    "listGrafanaAssignmentRows",
    "listGrafanaMessageRows",
];

/// Probes and scrapers add parameters of their own, and dashboards pass all their variables to a list of choices.
const UNCHECKED: [&str; 6] = [
    "getLiveness",
    "getReadiness",
    "getPrometheusMetrics",
    "listGrafanaStreamOptions",
    "listGrafanaConsumerGroupOptions",
    "listGrafanaShardOptions",
];

/// Goes with a request, which is refused once its caller has been checked.
#[derive(Clone)]
pub(super) struct BadQuery(pub(super) Error);

struct Route {
    method: Method,
    takes: Vec<String>,
    is_version_1: bool,
}

/// The parameters of every route that is checked.
#[derive(Default)]
pub(super) struct Queries {
    by_path: HashMap<String, Vec<Route>>,
    /// Those that any route takes, in lower case.
    known: BTreeSet<String>,
}

impl Queries {
    pub(super) fn of(api: OpenApi) -> Self {
        let mut queries = Self::default();
        for (path, item) in api.paths.paths {
            for (method, operation) in [
                (Method::GET, item.get),
                (Method::POST, item.post),
                (Method::PUT, item.put),
                (Method::PATCH, item.patch),
                (Method::DELETE, item.delete),
            ] {
                let Some(operation) = operation else { continue };
                let id = operation.operation_id.unwrap_or_default();
                let parameters = operation.parameters.into_iter().flatten();
                let takes = Vec::from_iter(parameters.filter_map(|parameter| match parameter {
                    RefOr::T(it) if it.parameter_in == ParameterIn::Query => Some(it.name),
                    _ => None,
                }));
                queries.known.extend(takes.iter().map(|name| name.to_ascii_lowercase()));
                if !UNCHECKED.contains(&id.as_str()) {
                    let route = Route { method, takes, is_version_1: VERSION_1.contains(&id.as_str()) };
                    queries.by_path.entry(path.clone()).or_default().push(route);
                }
            }
        }
        queries
    }

    pub(super) fn check(&self, request: &Request) -> Result<()> {
        let Some(query) = request.uri().query() else { return Ok(()) };
        let routes =
            request.extensions().get::<MatchedPath>().and_then(|path| self.by_path.get(path.as_str()));
        let Some(route) = routes.into_iter().flatten().find(|route| route.method == request.method()) else {
            return Ok(());
        };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            // A bare name on a change, as in `?dryRun`, is meant as a flag.
            let is_blank = value.trim().is_empty() && route.method == Method::GET;
            let is_harmless = route.is_version_1 && !self.known.contains(&name.to_ascii_lowercase());
            if is_blank || is_harmless || name.starts_with('_') || route.takes.iter().any(|it| *it == name) {
                continue;
            }
            let takes = match route.takes.as_slice() {
                [] if route.method == Method::GET => "it takes none".to_owned(),
                [] => "its input is the JSON body".to_owned(),
                names => format!("it takes {}", names.join(", ")),
            };
            let name: String = name.chars().take(64).collect();
            return Err(Error::invalid(format!("this route has no query parameter {name:?}; {takes}")));
        }
        Ok(())
    }
}
