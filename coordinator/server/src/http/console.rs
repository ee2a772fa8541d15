//! The console's files, which are part of the program.
//!
//! They hold no data, so they need no credentials. A page can load, run and call only what this node serves.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Redirect;
use axum::routing::get;

/// With no trusted types, the browser refuses every way of turning a string into markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../console/", $name))),)*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "admin.html",
    "admin/autoscale.js",
    "admin/lifetime.js",
    "admin/main.js",
    "admin/reshard.js",
    "admin/seek.js",
    "admin/settings.js",
    "admin/task.js",
    "index.html",
    "lib/action.js",
    "lib/api.js",
    "lib/code.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/group-admin.js",
    "lib/icons.js",
    "lib/page.js",
    "lib/parts.js",
    "lib/session.js",
    "lib/shell.js",
    "lib/theme.js",
    "logo.svg",
    "messages.html",
    "messages/main.js",
    "messages/record.js",
    "messages/table.js",
    "monitoring/autoscaling.js",
    "monitoring/diagnosis.js",
    "monitoring/group.js",
    "monitoring/held.js",
    "monitoring/letters.js",
    "monitoring/main.js",
    "monitoring/overview.js",
    "monitoring/plot.js",
    "monitoring/producers.js",
    "monitoring/reshard.js",
    "monitoring/shards.js",
    "monitoring/slices.js",
    "monitoring/stream.js",
    "sign-in.html",
    "sign-in.js",
    "styles/base.css",
    "styles/pages.css",
    "styles/parts.css",
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    // Relative, like every link in the pages, so that a proxy may serve them under a prefix.
    let home = |path| get(async move || Redirect::temporary(path));
    let ways_in = Router::new()
        .route("/", home("console/index.html"))
        .route("/console", home("console/index.html"))
        .route("/console/", home("index.html"));
    FILES.iter().fold(ways_in, |router, &(name, text)| {
        let headers = [
            (CONTENT_TYPE, content_type(name)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            // After an upgrade, no old module may meet a new one.
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("/console/{name}"), get(async move || (headers, text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
