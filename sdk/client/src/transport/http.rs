//! Sets up the HTTP client: its TLS roots and its bearer header.

use std::path::Path;

use reqwest::header::HeaderValue;

use crate::error::{Error, Result};

pub(super) fn http_client(uses_tls: bool, ca_file: Option<&Path>) -> Result<reqwest::Client> {
    // Like Redis, the coordinators are reached directly, whatever HTTP_PROXY says. Only HTTP/1 can be upgraded. A held
    // request that is not multiplexed then has its own connection, whose closing tells the node that the client is gone.
    let mut http = reqwest::Client::builder()
        .no_proxy()
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("rsc-sdk/", env!("CARGO_PKG_VERSION")));
    if !uses_tls {
        // Loading the system's roots is slow, and fails in an image that has none.
        http = http.tls_certs_only([]);
    } else if let Some(path) = ca_file {
        http = http.tls_certs_only(roots(path)?);
    }
    http.build().map_err(|error| Error::Config(format!("TLS: {}", root_cause(&error))))
}

fn roots(path: &Path) -> Result<Vec<reqwest::Certificate>> {
    let unusable =
        |why: &dyn std::fmt::Display| Error::Config(format!("the CA file {}: {why}", path.display()));
    let pem = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
    let roots = reqwest::Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes());
    roots.ok().filter(|roots| !roots.is_empty()).ok_or_else(|| unusable(&"it holds no PEM certificate"))
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(&format!("Bearer {}", token.trim()))
        .map_err(|_| Error::Config("the token holds a control character".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
