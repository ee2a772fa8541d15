//! Takes a request to the leader, here or elsewhere, and keeps it through an election.
//!
//! Version 1 clients know one URL and cannot handle a 503, so a request is tried again for as long as its client
//! waits. A try may be cut off at any point, and so may run twice.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use bytes::Bytes;
use rsc_core::{Op, Rejection, State};
use rsc_logic::Backoff;
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, REQUEST_ID_HEADER};
use rsc_protocol::limits::MAX_HOLD_MS;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};
use url::{Position, Url};

use super::audit::AuditAction;
use super::forwarding::{FORWARDED_HEADER, Forwarded, NOT_LEADER, digest_of};
use super::memory::reply_dropped;
use super::reply::Reply;
use super::request::ApiRequest;
use crate::error::{Error, Result};
use crate::leader::{LeaderLocation, Leadership};
use crate::limits;
use crate::service::LeaderContext;
use crate::sync::lock;

impl ApiRequest {
    /// Answers with a linearizable view of the metadata.
    pub(super) async fn read<T: Serialize>(
        &self,
        view: impl Fn(&State) -> Result<T, Rejection>,
    ) -> Result<Reply> {
        self.at_leader(async |cx| Reply::ok(&cx.read_linearizable(&view).await?)).await
    }

    /// Makes a change, and answers with what it changed.
    pub(super) async fn commit(&self, op: Op) -> Result<Reply> {
        self.at_leader(async |cx| Reply::answer(StatusCode::OK, cx.commit(op.clone()).await?)).await
    }

    /// Runs `work` if this node leads, and otherwise has the leader run the same route.
    pub(super) async fn at_leader<F>(&self, work: impl Fn(LeaderContext) -> F) -> Result<Reply>
    where
        F: Future<Output = Result<Reply>>,
    {
        self.held_at_leader(Duration::ZERO, work).await
    }

    /// The same for work that keeps up to `bytes` while it waits for Redis. They count for the caller, so one
    /// user's requests take turns when they are many.
    pub(super) async fn at_leader_using<F>(
        &self,
        bytes: usize,
        work: impl Fn(LeaderContext) -> F,
    ) -> Result<Reply>
    where
        F: Future<Output = Result<Reply>>,
    {
        self.at_leader(async |cx| {
            let _reserved = cx.reserve(bytes).await?;
            Box::pin(work(cx)).await
        })
        .await
    }

    /// The same for a request that may be held. What is left of `hold` moves with it to a new leader.
    pub(super) async fn held_at_leader<F>(
        &self,
        hold: Duration,
        work: impl Fn(LeaderContext) -> F,
    ) -> Result<Reply>
    where
        F: Future<Output = Result<Reply>>,
    {
        let coordinator = &self.app.coordinator;
        let mut hold_until = self.arrived + self.forwarded.as_ref().map_or(hold, |forwarded| forwarded.hold);
        let deadline = match self.forwarded {
            Some(_) => self.deadline,
            None => self.deadline.max(hold_until + limits::TIMEOUT_AFTER_HOLD),
        };
        let mut leaders = coordinator.leader.subscribe();
        let mut backoff = Backoff::new(limits::MIN_BACKOFF, limits::MAX_BACKOFF);
        loop {
            let leader = leaders.borrow_and_update().clone();
            let now = Instant::now();
            let once = async {
                match leader {
                    LeaderLocation::Local(leadership) => {
                        work(self.context(leadership, deadline - limits::MARGIN, hold_until)).await
                    }
                    LeaderLocation::Remote { url, .. } if self.forwarded.is_none() => {
                        // On the heap, so that the requests that the leader holds do not pay for the room.
                        let timeout = deadline - limits::MARGIN - now;
                        Box::pin(self.forward(&url, timeout, hold_until - now)).await
                    }
                    _ => Err(Error::no_quorum()),
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = once => outcome,
                // A frozen leader never closes the connection, so its successor is the only sign.
                _ = leaders.changed() => continue,
                () = coordinator.closing.cancelled(), if hold_until > now => {
                    hold_until = now;
                    continue;
                }
                () = sleep_until(deadline) => return Err(Error::no_quorum()),
            };
            match outcome {
                Err(error) if error.code == ErrorCode::QuorumUnavailable => {}
                outcome => return outcome,
            }
            if self.forwarded.is_some() {
                return Ok(Reply { status: NOT_LEADER, body: Bytes::new(), retry: false });
            }
            let pause = backoff.next_delay();
            // With its port closed, this node would hear of no new leader.
            if coordinator.closing.is_cancelled() && pause == limits::MAX_BACKOFF {
                return Err(Error::new(
                    ErrorCode::CoordinatorTerminating,
                    "this node is shutting down; use another",
                ));
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Err(Error::no_quorum()),
                _ = leaders.changed() => backoff.reset(),
                () = sleep(pause) => {}
            }
        }
    }

    fn context(&self, leadership: Arc<Leadership>, deadline: Instant, hold_until: Instant) -> LeaderContext {
        let is_change = matches!(lock(&self.audit).action, Some(AuditAction::Change));
        LeaderContext {
            coordinator: self.app.coordinator.clone(),
            leadership,
            caller: self.caller.clone(),
            idempotency_key: is_change.then(|| self.idempotency_key()),
            deadline,
            hold_until,
        }
    }

    /// Tries the request once at `leader`. Cancel-safe, in that any request may be repeated.
    async fn forward(&self, leader: &str, timeout: Duration, hold: Duration) -> Result<Reply> {
        let connection = self.connection.as_ref();
        let _counted = connection.map(|it| it.count_forward(it.origin(), self.caller.name())).transpose()?;
        let (forwarder, client) = (&self.app.forwarder, self.caller.origin);
        let forwarded = Forwarded {
            timeout,
            hold,
            unique_id: self.unique_id,
            client,
            body_digest: digest_of(&self.body),
        };
        // Parsing escapes some characters that a client may send bare, so sign what will be sent.
        // It would also turn a member id's backslash into a slash.
        let url = Url::parse(&format!("{leader}{}", self.path_and_query().replace('\\', "%5C")))
            .map_err(Error::invalid)?;
        let header = forwarder.sign(self.head(&url[Position::BeforePath..]), &forwarded)?;
        let mut request = forwarder
            .client
            .request(self.method.clone(), url)
            .header(FORWARDED_HEADER, header)
            .header(REQUEST_ID_HEADER, &self.request_id)
            .body(self.body.clone());
        if let Some(credentials) = self.headers.get(AUTHORIZATION) {
            request = request.header(AUTHORIZATION, credentials);
        }
        let broken = |error: reqwest::Error| {
            tracing::debug!(leader, %error, "a forwarded request failed");
            Error::no_quorum()
        };
        let mut response = request.send().await.map_err(broken)?;
        // Anything else at that address, such as a proxy with its 502, does not speak for the cluster.
        let cluster = response.headers().get(CLUSTER_ID_HEADER).map(HeaderValue::as_bytes);
        let ours = cluster.is_some() && cluster == self.app.coordinator.cluster_id().map(str::as_bytes);
        match response.status() {
            status if ours && status != NOT_LEADER => {
                let retry = response.headers().contains_key(RETRY_AFTER);
                let length = response.content_length().unwrap_or(0) as usize;
                let counted = if status.is_success() { length } else { 0 };
                let _arriving =
                    self.try_reserve(counted).map_err(|cause| reply_dropped(&self.audit, cause))?;
                let mut body = Vec::with_capacity(counted);
                while let Some(chunk) = response.chunk().await.map_err(broken)? {
                    body.extend_from_slice(&chunk);
                }
                Ok(Reply { status, body: body.into(), retry })
            }
            _ => Err(Error::no_quorum()),
        }
    }
}

/// How long a request may be held, given what its client asked for.
pub(super) fn hold_time(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0).min(MAX_HOLD_MS))
}
