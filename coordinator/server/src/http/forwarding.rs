//! Signs and verifies a request that a follower forwards to the leader.
//!
//! It is the client's own request and credentials, with one more header. That header is signed with the cluster
//! secret over the whole request, so a client can neither make one nor reuse one for something else.

use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use axum::http::{HeaderValue, Method, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limits;
use crate::net::PeerTls;

pub(super) const FORWARDED_HEADER: &str = "x-rsc-hop";
/// The answer to a forwarded request if this node does not lead. None is forwarded twice, so there are no loops.
pub(super) const NOT_LEADER: StatusCode = StatusCode::MISDIRECTED_REQUEST;

/// What the follower tells the leader about a request. Releases share the names in its JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Forwarded {
    /// What is left of the client's timeout.
    #[serde(rename = "budget")]
    pub(super) timeout: Duration,
    /// What is left of the hold.
    pub(super) hold: Duration,
    #[serde(rename = "ticket")]
    pub(super) unique_id: u64,
    /// The address whose connection quota it counts for.
    pub(super) client: Option<IpAddr>,
    /// The body is signed through its digest, so that the signature can be checked before it is read.
    pub(super) body_digest: String,
}

impl Forwarded {
    pub(super) fn covers(&self, body: &[u8]) -> bool {
        self.body_digest == digest_of(body)
    }
}

pub(super) fn digest_of(body: &[u8]) -> String {
    BASE64.encode(digest::digest(&digest::SHA256, body))
}

/// What a signature covers, beside the header itself.
pub(super) struct RequestHead<'a> {
    pub(super) method: &'a Method,
    /// The path and the query.
    pub(super) target: &'a str,
    pub(super) request_id: &'a HeaderValue,
}

impl RequestHead<'_> {
    fn with(&self, json: &str) -> Vec<u8> {
        let (method, id) = (self.method.as_str(), self.request_id.as_bytes());
        [b"rsc hop", method.as_bytes(), self.target.as_bytes(), id, json.as_bytes()].join(&b'\n')
    }
}

pub(crate) struct Forwarder {
    pub(super) client: reqwest::Client,
    /// The first signs, and a peer may use any.
    keys: Vec<hmac::Key>,
}

impl Forwarder {
    pub(crate) fn new(cluster_secrets: &[String], tls: &PeerTls) -> reqwest::Result<Self> {
        let client = tls
            .client()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // Under HTTP/2, held requests would use up a connection's streams and block the others.
            .http1_only()
            .connect_timeout(limits::FORWARD_CONNECT_TIMEOUT)
            .pool_idle_timeout(limits::FORWARD_IDLE_TIMEOUT)
            .build()?;
        let keys = cluster_secrets.iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
        Ok(Self { client, keys: keys.collect() })
    }

    /// The value of [`FORWARDED_HEADER`].
    pub(super) fn sign(&self, head: RequestHead<'_>, forwarded: &Forwarded) -> Result<String> {
        let json = serde_json::to_string(forwarded).map_err(Error::internal)?;
        Ok(format!("{} {json}", BASE64.encode(hmac::sign(&self.keys[0], &head.with(&json)))))
    }

    /// What `header` says, if a node of this cluster signed it for this request.
    pub(super) fn verify(&self, head: RequestHead<'_>, header: &HeaderValue) -> Option<Forwarded> {
        let (signature, json) = header.to_str().ok()?.split_once(' ')?;
        let (signed, signature) = (head.with(json), BASE64.decode(signature).ok()?);
        self.keys.iter().find(|key| hmac::verify(key, &signed, &signature).is_ok())?;
        serde_json::from_str(json).ok()
    }
}
