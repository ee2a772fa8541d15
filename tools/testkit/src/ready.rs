//! Waits for a coordinator cluster to serve.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::limits::{PROBE, SIGN_IN};
use crate::wait::retry;

/// Waits until the nodes at `urls` have formed their cluster and are all ready. Returns a token of `admin`.
pub async fn sign_in_when_ready(http: &reqwest::Client, urls: &[String], password: &str) -> Result<String> {
    let token = sign_in(http, urls.first().context("a cluster needs a node")?, password).await?;
    retry("every node to be ready", || async {
        for url in urls {
            http.get(format!("{url}/readyz")).timeout(PROBE).send().await?.error_for_status()?;
        }
        anyhow::Ok(())
    })
    .await?;
    Ok(token)
}

/// Signs in as `admin` at one node, as soon as its cluster has formed.
pub(crate) async fn sign_in(http: &reqwest::Client, url: &str, password: &str) -> Result<String> {
    retry("the cluster to form", || async {
        let request = http.post(format!("{url}/coord/v1/auth/login")).timeout(SIGN_IN);
        let reply = request.json(&json!({ "username": "admin", "password": password })).send().await?;
        let login: Value = reply.error_for_status()?.json().await?;
        login["accessToken"].as_str().map(str::to_owned).context("the sign-in returned no token")
    })
    .await
}
