//! Carries one request to one node, on the shared connection or on its own, and notices when that node is frozen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, RequestBuilder};
use rsc_multiplex::{Channel, Failure};
use rsc_protocol::http::{PATIENCE_HEADER, PREFIX, REQUEST_ID_HEADER};
use tokio::time::{Instant, sleep, timeout};

use super::channels::Channels;
use super::http::root_cause;
use super::liveness::Liveness;
use super::request::Request;
use crate::error::{Error, Result};
use crate::limits::{PROBE_AFTER, PROBE_TIMEOUT, REPLY_MARGIN};

pub(super) struct Links {
    http: reqwest::Client,
    channels: Channels,
    liveness: Mutex<BTreeMap<String, Arc<Liveness>>>,
    /// The deadline of a call, of which finding a node frozen takes only a part.
    timeout: Duration,
}

impl Links {
    pub(super) fn new(http: reqwest::Client, timeout: Duration) -> Self {
        Self { http, channels: Channels::default(), liveness: Mutex::default(), timeout }
    }

    /// Returns the node's reply, whatever its status. Requests with one `token` share a connection, and `sign` adds the
    /// headers that identify the client.
    pub(super) async fn send(
        &self,
        node: &str,
        request: &Request,
        token: Option<&HeaderValue>,
        limit: Instant,
        sign: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response<Bytes>> {
        let patience = request.hold.is_zero().then(|| {
            HeaderValue::from(
                limit.saturating_duration_since(Instant::now() + REPLY_MARGIN).as_millis() as u64
            )
        });
        let sent = match token.filter(|_| request.is_multiplexed()) {
            Some(token) => self.send_multiplexed(node, request, token, patience.as_ref(), &sign).await,
            None => Err(Failure::NotMultiplexed),
        };
        let reply = match sent {
            Ok(reply) => Ok(reply),
            Err(Failure::Broken(cause)) => Err(cause),
            // On the heap, so that a held request that is multiplexed does not pay for the room.
            Err(Failure::NotMultiplexed) => Box::pin(self.send_alone(node, request, patience, &sign))
                .await
                .map_err(|error| root_cause(&error)),
        };
        reply.map_err(|cause| Error::CoordinatorsUnreachable(format!("{node}: {cause}")))
    }

    async fn send_multiplexed(
        &self,
        node: &str,
        request: &Request,
        token: &HeaderValue,
        patience: Option<&HeaderValue>,
        sign: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response<Bytes>, Failure> {
        let handshake = || sign(self.http.get(format!("{node}{PREFIX}{}", rsc_multiplex::PATH)));
        let channel = self.channels.get_or_open(node, token, handshake);
        let headers = [
            (REQUEST_ID_HEADER, request.id.as_bytes()),
            (PATIENCE_HEADER, patience.map_or(&[][..], HeaderValue::as_bytes)),
        ];
        let (headers, body) = (&headers[..1 + usize::from(patience.is_some())], request.body.as_deref());
        let reply =
            channel.call((&request.method, &request.target()), headers, body.unwrap_or_default()).await?;
        self.liveness_of(node).record_reply();
        Ok(reply)
    }

    /// Sends `request` on a connection that carries nothing else meanwhile.
    async fn send_alone(
        &self,
        node: &str,
        request: &Request,
        patience: Option<HeaderValue>,
        sign: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> reqwest::Result<Response<Bytes>> {
        let http = self.http.request(request.method.clone(), request.url(node));
        let mut http = sign(http).header(REQUEST_ID_HEADER, &request.id);
        if let Some(patience) = patience {
            http = http.header(PATIENCE_HEADER, patience);
        }
        if let Some(body) = &request.body {
            http = http.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        let mut arriving = http.send().await?;
        self.liveness_of(node).record_reply();
        let mut reply = Response::new(Bytes::new());
        (*reply.status_mut(), *reply.headers_mut()) =
            (arriving.status(), std::mem::take(arriving.headers_mut()));
        *reply.body_mut() = arriving.bytes().await?;
        Ok(reply)
    }

    /// Tells the shared connection to `node` that a request has got no reply in time.
    pub(super) fn note_timeout(&self, node: &str) {
        self.channels.to(node).inspect(Channel::note_timeout);
    }

    /// Completes once `node` looks frozen. A healthy node may take seconds over a request while it waits for
    /// an election or for Redis, so only its other replies can tell the two apart.
    pub(super) async fn until_frozen(&self, node: &str, request: &Request) {
        // Even a sleep of zero takes a timer, and wakes the task once more.
        if !request.hold.is_zero() {
            sleep(request.hold).await;
        }
        loop {
            let since = Instant::now();
            sleep(PROBE_AFTER.min(self.timeout / 8)).await;
            if !self.liveness_of(node).is_alive_since(since, Box::pin(self.probe(node, request))).await {
                return;
            }
        }
    }

    /// Whether the node answers in time, on the connection that `request` shares if there is one. A node that is shutting
    /// down refuses the probe, and still finishes the request.
    async fn probe(&self, node: &str, request: &Request) -> bool {
        let probe = async {
            if let Some(channel) = self.channels.to(node).filter(|_| request.is_multiplexed())
                && !matches!(
                    channel.call((&Method::GET, "/healthz"), &[], b"").await,
                    Err(Failure::NotMultiplexed)
                )
            {
                return;
            }
            drop(self.http.get(format!("{node}/healthz")).send().await);
        };
        timeout(PROBE_TIMEOUT.min(self.timeout / 3), probe).await.is_ok()
    }

    fn liveness_of(&self, node: &str) -> Arc<Liveness> {
        self.liveness
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(node.to_owned())
            .or_default()
            .clone()
    }
}
