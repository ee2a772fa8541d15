//! Scalar and Swagger UI. Their files are part of the program, and the browser is told to reach nothing else.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::middleware::map_response;
use axum::response::{Html, Redirect, Response};
use axum::routing::get;
use bytes::Bytes;
use serde_json::json;
use utoipa_swagger_ui::{Config, SwaggerUi};

/// Both set styles inline. No script is inline, as these pages share an origin with the console's sign-in.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    base-uri 'none'; frame-ancestors 'none'";

const SCALAR_PAGE: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="console/logo.svg">
<title>Redis Stream Coordinator API</title>
<div id="app"></div>
<script src="scalar/start.js"></script>
<script src="scalar/scalar.js"></script>
</html>
"#;

/// Its 5 MB are copied once, and only if someone opens the page.
static SCALAR: LazyLock<Bytes> =
    LazyLock::new(|| scalar_api_reference::get_asset("scalar.js").unwrap_or_default().into());

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let script = [(CONTENT_TYPE, "text/javascript; charset=utf-8")];
    let settings = json!({
        "url": "v3/api-docs",
        "withDefaultFonts": false,
        "proxyUrl": "",
        "telemetry": false,
        "showDeveloperTools": "never",
        "hideClientButton": true,
        "agent": {"disabled": true},
        "mcp": {"disabled": true},
    });
    // Without the first line, Scalar's validator tries `eval`, and the browser logs a breach of the policy.
    let start = format!(
        "globalThis.__zod_globalConfig = {{jitless: true}};\n\
         addEventListener('DOMContentLoaded', () => Scalar.createApiReference('#app', {settings}));\n"
    );
    let start = (script.clone(), start);
    let swagger = Config::new(["../v3/api-docs"]).validator_url("none").use_base_layout();
    Router::new()
        .route("/scalar", get(Html(SCALAR_PAGE)))
        .route("/scalar/scalar.js", get(async move || (script, SCALAR.clone())))
        .route("/scalar/start.js", get(start))
        .route("/swagger-ui.html", get(Redirect::temporary("swagger-ui/")))
        .merge(SwaggerUi::new("/swagger-ui").config(swagger))
        .layer(map_response(async |response: Response| ([(CONTENT_SECURITY_POLICY, POLICY)], response)))
}
