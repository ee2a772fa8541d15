//! The OpenAPI description, made from the routes themselves.
//!
//! A route states what is particular to it. The errors that all share are added here.

use std::sync::Arc;

use axum::Router;

use axum::routing::get;
use rsc_protocol::UserName;
use rsc_protocol::http::{ErrorBody, ErrorCode};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::reply::Reply;
use crate::app::App;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Redis Stream Coordinator",
        description = "Shards Redis streams, and assigns the shards to consumers."
    ),
    components(schemas(ErrorBody, ErrorCode, UserName))
)]
struct Base;

/// The routes, and their description at `/v3/api-docs`.
pub(super) fn serve(routes: OpenApiRouter<Arc<App>>) -> Router<Arc<App>> {
    let (router, mut api) = OpenApiRouter::with_openapi(Base::openapi()).merge(routes).split_for_parts();
    let components = api.components.get_or_insert_default();
    components.add_security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.add_security_scheme("basic", SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)));
    for item in api.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            let responses = &mut operation.responses.responses;
            let mut errors = vec![("default", "Any other refusal or failure")];
            if operation.security.is_some() {
                errors.extend([
                    ("400", "`INVALID_REQUEST`"),
                    ("401", "`UNAUTHORIZED`"),
                    ("403", "`FORBIDDEN`"),
                    ("429", "`RATE_LIMIT_EXCEEDED`, with `Retry-After`"),
                    ("503", "`QUORUM_UNAVAILABLE`"),
                ]);
            }
            for (status, description) in errors {
                let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
                let response =
                    ResponseBuilder::new().description(description).content("application/json", body);
                responses.entry(status.into()).or_insert_with(|| response.into());
            }
        }
    }
    let api = Reply::ok(&api);
    router.route("/v3/api-docs", get(move || std::future::ready(api.clone())))
}
