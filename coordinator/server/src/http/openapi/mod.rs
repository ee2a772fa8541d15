//! The OpenAPI description, made from the routes themselves, and the pages that show it.
//!
//! A route states what is particular to it. Its path parameters, the body of its errors, the errors that all routes
//! share, the rules for names and the examples are added here.

mod examples;
mod pages;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::routing::get;
use rsc_protocol::UserName;
use rsc_protocol::http::{Direction, ErrorBody, ErrorCode};
use rsc_protocol::limits::{MEMBER_ID_BYTES, NAME_BYTES};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use self::examples::Examples;
use super::app::App;
use super::queries::Queries;
use super::reply::Reply;
use super::routes;
use crate::error::Result;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Redis Stream Coordinator",
        description = "Shards Redis streams, and assigns the shards to consumers. Any node serves any request. \
                       Unknown fields of a body are ignored, unknown query parameters are refused, and a reply may \
                       gain fields."
    ),
    tags(
        (name = "access", description = "Signing in, and users"),
        (name = "streams", description = "Streams and their settings"),
        (name = "categories", description = "Streams that hold an event store's events"),
        (name = "groups", description = "Consumer groups and their positions"),
        (name = "dead letters", description = "Records that a group gave up on"),
        (name = "held keys", description = "Keys that a group has set aside while they fail or wait"),
        (name = "reshards", description = "Changing a stream's shard count"),
        (name = "producers", description = "Where producers write, and what named ones have stored"),
        (name = "consumers", description = "How members get their shards"),
        (name = "monitoring", description = "Rates, lag, members and records"),
        (name = "grafana", description = "The same as flat rows"),
        (name = "cluster", description = "The nodes and their health"),
    ),
    components(schemas(Direction, ErrorBody, ErrorCode, UserName))
)]
struct Base;

/// What any route with credentials can answer.
const SHARED_ERRORS: [(&str, &str, &str); 5] = [
    ("400", "Invalid", "`INVALID_REQUEST`"),
    ("401", "Unauthorized", "`UNAUTHORIZED`"),
    ("403", "Forbidden", "`FORBIDDEN`"),
    ("429", "TooMany", "`RATE_LIMIT_EXCEEDED`, with `Retry-After`"),
    ("503", "Unavailable", "`QUORUM_UNAVAILABLE`, `COORDINATOR_TERMINATING`"),
];
const OTHER_ERROR: (&str, &str, &str) =
    ("default", "Other", "`INTERNAL_ERROR`, `WRONG_CLUSTER`, `PAYLOAD_TOO_LARGE` or any other");

/// Made for the first who asks, as most nodes are never asked.
static DESCRIPTION: LazyLock<Result<Reply>> = LazyLock::new(|| Reply::ok(&describe()));

/// The routes, their description at `/v3/api-docs` and its pages, with the query parameters that each route takes.
pub(super) fn serve() -> (Router<Arc<App>>, Queries) {
    let (routes, api) = routes::all().split_for_parts();
    (routes.route("/v3/api-docs", get(async || DESCRIPTION.clone())).merge(pages::routes()), Queries::of(api))
}

fn component(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn error_content(status: &str, description: &str) -> Value {
    json!({"application/json": {"schema": component("ErrorBody"), "example": examples::error(status, description)}})
}

fn describe() -> Value {
    let mut api = json!(OpenApiRouter::with_openapi(Base::openapi()).merge(routes::all()).into_openapi());
    let components = &mut api["components"];
    for scheme in ["bearer", "basic"] {
        components["securitySchemes"][scheme] = json!({"type": "http", "scheme": scheme});
    }
    for (status, name, description) in SHARED_ERRORS.into_iter().chain([OTHER_ERROR]) {
        components["responses"][name] =
            json!({"description": description, "content": error_content(status, description)});
    }
    let (key_part, id) = ("^[A-Za-z0-9._:-]+$", "[0-9]+-[0-9]+$");
    for (name, pattern, most) in [
        ("StreamName", key_part, Some(NAME_BYTES)),
        ("GroupName", key_part, Some(NAME_BYTES)),
        ("ProducerName", key_part, Some(NAME_BYTES)),
        ("UserName", "^[A-Za-z0-9._@-]+$", Some(NAME_BYTES)),
        ("MemberId", r"^[^/\x00-\x1f\x7f-\x9f]+$", Some(MEMBER_ID_BYTES)),
        ("EntryId", &format!("^{id}"), None),
        ("LetterId", &format!("^[0-9]+:{id}"), None),
    ] {
        components["schemas"][name]["pattern"] = pattern.into();
        if let Some(most) = most {
            components["schemas"][name]["maxLength"] = most.into();
        }
    }
    let examples = Examples::new(components["schemas"].clone());
    for (path, item) in api["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            add_path_parameters(operation, path, &examples);
            complete(operation, &examples);
        }
    }
    api
}

fn add_path_parameters(operation: &mut Value, path: &str, examples: &Examples) {
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters = Vec::from_iter(names.map(|name| {
        let schema = match name {
            "streamPrefix" => component("StreamName"),
            "consumerGroup" => component("GroupName"),
            "memberId" => component("MemberId"),
            "producerName" => component("ProducerName"),
            "shardIndex" => component("ShardIndex"),
            "username" => component("UserName"),
            "nodeId" => json!({"type": "integer", "format": "int64", "minimum": 0}),
            _ => json!({"type": "string"}),
        };
        let example = examples.parameter(name, &schema);
        let mut parameter =
            json!({"name": name, "in": "path", "required": true, "schema": schema, "example": example});
        if name == "nodeId" {
            parameter["description"] = "The id that the node was started with".into();
        }
        parameter
    }));
    parameters.extend(operation.get("parameters").and_then(Value::as_array).into_iter().flatten().cloned());
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
}

fn complete(operation: &mut Value, examples: &Examples) {
    if let Some(body) = operation.pointer_mut("/requestBody/content/application~1json")
        && let Some(example) = examples.request(&body["schema"])
    {
        body["example"] = example;
    }
    let takes_input = ["security", "requestBody"].iter().any(|part| operation.get(part).is_some());
    let Some(responses) = operation["responses"].as_object_mut() else { return };
    for (status, response) in responses.iter_mut() {
        if !status.starts_with(['1', '2']) {
            response["content"] = error_content(status, response["description"].as_str().unwrap_or_default());
        } else if let Some(body) = response.pointer_mut("/content/application~1json") {
            body["example"] = examples.reply(&body["schema"]);
        }
    }
    for (status, name, _) in SHARED_ERRORS.into_iter().filter(|_| takes_input).chain([OTHER_ERROR]) {
        responses.entry(status).or_insert(json!({"$ref": format!("#/components/responses/{name}")}));
    }
}
