//! The hop from the node that faces a client to the leader.
//!
//! A hop is the client's own request and credentials, with one more header. That header is signed with the
//! cluster secret over the whole request, so a client can neither make one nor reuse one for something else.

use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rsc_protocol::http::{CLUSTER_ID_HEADER, REQUEST_ID_HEADER};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::call::Call;
use super::memory;
use super::reply::{ApiError, Outcome, Reply};
use crate::bounds;
use crate::port::Trust;

pub(super) const HEADER: &str = "x-rsc-hop";
/// A hop's answer when the node does not lead. A hop is never forwarded again, so there are no loops.
pub(super) const NOT_LEADER: StatusCode = StatusCode::MISDIRECTED_REQUEST;

/// What the first node tells the leader about a request.
#[derive(Serialize, Deserialize)]
pub(super) struct Hop {
    /// What is left of the client's patience.
    pub(super) budget: Duration,
    /// What is left of the hold.
    pub(super) hold: Duration,
    pub(super) ticket: u64,
    /// The address whose limit on connections the hop counts for.
    pub(super) client: Option<IpAddr>,
    /// The body is signed through its digest, so that the signature can be checked before it is read.
    body_digest: String,
}

impl Hop {
    pub(super) fn covers(&self, body: &[u8]) -> bool {
        self.body_digest == digest_of(body)
    }
}

fn digest_of(body: &[u8]) -> String {
    BASE64.encode(digest::digest(&digest::SHA256, body))
}

fn signed_part(call: &Call, target: &str, hop: &str) -> Vec<u8> {
    let (method, id) = (call.method.as_str(), call.request_id.as_bytes());
    [b"rsc hop", method.as_bytes(), target.as_bytes(), id, hop.as_bytes()].join(&b'\n')
}

pub(crate) struct Hops {
    client: reqwest::Client,
    /// The first signs, and a peer may use any.
    keys: Vec<hmac::Key>,
}

impl Hops {
    pub(crate) fn new(cluster_secrets: &[String], trust: &Trust) -> reqwest::Result<Self> {
        let client = trust
            .client()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // Under HTTP/2, held requests would use up a connection's streams and block the others.
            .http1_only()
            .connect_timeout(bounds::HOP_CONNECT)
            .pool_idle_timeout(bounds::HOP_IDLE)
            .build()?;
        let keys = cluster_secrets.iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
        Ok(Self { client, keys: keys.collect() })
    }

    /// The hop in `header`, if a node of this cluster signed it for this request.
    pub(super) fn open(&self, call: &Call, header: &HeaderValue) -> Option<Hop> {
        let (signature, hop) = header.to_str().ok()?.split_once(' ')?;
        let (signed, signature) =
            (signed_part(call, call.path_and_query(), hop), BASE64.decode(signature).ok()?);
        self.keys.iter().find(|key| hmac::verify(key, &signed, &signature).is_ok())?;
        serde_json::from_str(hop).ok()
    }

    /// Tries `call` once at `leader`. Cancel-safe, in that any call may be repeated.
    pub(super) async fn send(&self, leader: &str, call: &Call, budget: Duration, hold: Duration) -> Outcome {
        let connection = call.connection.as_ref();
        let _counted = connection.map(|it| it.count_hop(it.origin(), call.user_name())).transpose()?;
        let client = connection.map(|connection| connection.origin());
        let hop = Hop { budget, hold, ticket: call.ticket, client, body_digest: digest_of(&call.body) };
        let hop = serde_json::to_string(&hop).map_err(ApiError::internal)?;
        // Parsing escapes some characters that a client may send bare, so sign what will be sent.
        // It would also turn a member id's backslash into a slash.
        let url = Url::parse(&format!("{leader}{}", call.path_and_query().replace('\\', "%5C")))
            .map_err(ApiError::invalid)?;
        let signed = signed_part(call, &url[Position::BeforePath..], &hop);
        let signature = BASE64.encode(hmac::sign(&self.keys[0], &signed));
        let mut request = self
            .client
            .request(call.method.clone(), url)
            .header(HEADER, format!("{signature} {hop}"))
            .header(REQUEST_ID_HEADER, &call.request_id)
            .body(call.body.clone());
        if let Some(credentials) = call.headers.get(AUTHORIZATION) {
            request = request.header(AUTHORIZATION, credentials);
        }
        let broken = |error: reqwest::Error| {
            tracing::debug!(leader, %error, "a hop broke");
            ApiError::no_quorum()
        };
        let mut response = request.send().await.map_err(broken)?;
        // Anything else at that address, such as a proxy with its 502, does not speak for the cluster.
        let cluster = response.headers().get(CLUSTER_ID_HEADER).map(HeaderValue::as_bytes);
        let ours = cluster.is_some() && cluster == call.app.cluster_id().map(str::as_bytes);
        match response.status() {
            status if ours && status != NOT_LEADER => {
                let retry = response.headers().contains_key(RETRY_AFTER);
                let length = response.content_length().unwrap_or(0) as usize;
                let counted = if status.is_success() { length } else { 0 };
                let _arriving =
                    call.try_charge(counted).map_err(|cause| memory::unsent(&call.trail, cause))?;
                let mut body = Vec::with_capacity(counted);
                while let Some(chunk) = response.chunk().await.map_err(broken)? {
                    body.extend_from_slice(&chunk);
                }
                Ok(Reply { status, body: body.into(), retry })
            }
            _ => Err(ApiError::no_quorum()),
        }
    }
}
