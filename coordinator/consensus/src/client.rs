//! Calls a peer over HTTP. Every call has a deadline, and only an authentic reply is returned.

use std::error::Error;
use std::io;
use std::sync::OnceLock;

use reqwest::StatusCode;
use rsc_raft_store::{Peer, RaftId, codec};
use uuid::Uuid;

use crate::auth::{self, Address, Keys};
use crate::config::Timings;
use crate::limits::{INSTALL_TIMEOUT, MAX_REPLY_BYTES};
use crate::message::{Hello, PATH, RaftRequest, Reply, Request, VERSION};
use crate::warnings::Warnings;

/// Why a call has no answer, in words for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct NoAnswer {
    cause: String,
    /// The peer's host says that nothing listens on the port.
    pub(crate) connection_refused: bool,
}

impl NoAnswer {
    fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), connection_refused: false }
    }

    /// reqwest's own text is only "error sending request"; the last cause says what happened.
    fn because(error: impl Error + 'static) -> Self {
        let mut cause: &(dyn Error + 'static) = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        let kind = cause.downcast_ref().map(io::Error::kind);
        Self { cause: cause.to_string(), connection_refused: kind == Some(io::ErrorKind::ConnectionRefused) }
    }

    pub(crate) fn wrong_reply() -> Self {
        Self::new("it answered another kind of request")
    }
}

/// Use it only on the node's own runtime, where its connections then live.
pub(crate) struct Client {
    pub(crate) http: reqwest::Client,
    pub(crate) keys: Keys,
    pub(crate) node_id: u64,
    /// Set once it is on disk.
    pub(crate) cluster_id: OnceLock<Uuid>,
    pub(crate) timings: Timings,
    pub(crate) warnings: Warnings,
}

impl Client {
    /// Asks who listens at `peer`'s URL, and checks that it has `peer`'s node id.
    pub(crate) async fn hello(&self, peer: &Peer) -> Result<Hello, NoAnswer> {
        match self.call(&peer.url, None, &Request::Hello).await? {
            Reply::Hello(hello) if hello.node_id == peer.node_id => Ok(hello),
            Reply::Hello(hello) => Err(NoAnswer::new(format!("node {} listens there", hello.node_id))),
            _ => Err(NoAnswer::wrong_reply()),
        }
    }

    pub(crate) async fn call(
        &self,
        url: &str,
        to: Option<RaftId>,
        request: &Request,
    ) -> Result<Reply, NoAnswer> {
        let body = codec::encode(VERSION, request).map_err(NoAnswer::because)?;
        let address = Address { from: self.node_id, to, cluster_id: self.cluster_id.get().copied() };
        let (header, exchange) = self.keys.sign(address, &body).map_err(NoAnswer::new)?;
        let mut timeout = self.timings.call_timeout(body.len());
        if matches!(request, Request::Raft(RaftRequest::Snapshot(..))) {
            timeout += INSTALL_TIMEOUT;
        }

        let post = self.http.post(format!("{url}{PATH}")).header(auth::HEADER, header);
        let mut response = post.timeout(timeout).body(body).send().await.map_err(NoAnswer::because)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(NoAnswer::new("it does not accept our cluster secret")),
            status => return Err(NoAnswer::new(format!("it answered HTTP {status}"))),
        }
        let mut signed = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(NoAnswer::because)? {
            if signed.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(NoAnswer::new("its reply is too long"));
            }
            signed.extend_from_slice(&chunk);
        }
        let reply =
            exchange.verify_reply(&signed).ok_or_else(|| NoAnswer::new("its reply is not authentic"))?;
        match codec::decode(VERSION, reply).map_err(NoAnswer::because)? {
            Reply::Refused(why) => Err(NoAnswer::new(why)),
            reply => Ok(reply),
        }
    }

    pub(crate) fn report(&self, peer: &Peer, why: &NoAnswer) {
        let Peer { node_id, url } = peer;
        self.warnings.warn("call", *node_id, format_args!("cannot reach node {node_id} at {url}: {why}"));
    }
}
