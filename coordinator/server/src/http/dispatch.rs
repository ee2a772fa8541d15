//! Takes a request to the leader, here or elsewhere, and keeps it through an election.
//!
//! Version 1 clients know one URL and cannot handle a 503, so a request is tried again for as long as its client
//! waits. A try may be cut off at any point, and so may run twice.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use bytes::Bytes;
use rsc_core::{Op, Rejection, State};
use rsc_logic::Backoff;
use rsc_multiplex::{Channel, Failure};
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, PREFIX, REQUEST_ID_HEADER};
use rsc_protocol::limits::MAX_HOLD_MS;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};
use url::{Position, Url};

use super::audit::AuditAction;
use super::forwarding::{FORWARDED_HEADER, Forwarded, NOT_LEADER, RequestHead, digest_of};
use super::memory::reply_dropped;
use super::multiplexed::Multiplexed;
use super::reply::Reply;
use super::request::ApiRequest;
use crate::error::{Error, Result};
use crate::leader::{LeaderLocation, Leadership};
use crate::limits;
use crate::net::CountedForward;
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
        let hold = self.forwarded.as_ref().map_or(hold, |forwarded| forwarded.hold);
        let mut hold_until = if self.may_hold { self.arrived + hold } else { self.arrived };
        let deadline = match self.forwarded {
            Some(_) => self.deadline,
            None => self.deadline.max(hold_until + limits::TIMEOUT_AFTER_HOLD),
        };
        let mut leaders = coordinator.leader.subscribe();
        let mut backoff = Backoff::new(limits::MIN_BACKOFF, limits::MAX_BACKOFF);
        loop {
            let leader = leaders.borrow_and_update().clone();
            let (now, until) = (Instant::now(), hold_until);
            let outcome = {
                // Pinned here, or `select!` would keep room for it twice in every held request.
                let once = pin!(async {
                    match leader {
                        LeaderLocation::Local(leadership) => {
                            work(self.context(leadership, deadline - limits::MARGIN, until)).await
                        }
                        LeaderLocation::Remote { url, .. } if self.forwarded.is_none() => {
                            // On the heap, so that the requests that the leader holds do not pay for the room.
                            let timeout = deadline - limits::MARGIN - now;
                            Box::pin(self.forward(&url, timeout, until - now)).await
                        }
                        _ => Err(Error::no_quorum()),
                    }
                });
                tokio::select! {
                    biased;
                    outcome = once => outcome,
                    // A frozen leader never closes the connection, so its successor is the only sign.
                    _ = leaders.changed() => continue,
                    () = coordinator.closing.cancelled(), if hold_until > now => {
                        hold_until = now;
                        continue;
                    }
                    () = sleep_until(deadline) => return Err(Error::no_quorum()),
                }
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
                return Err(Error::terminating());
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
        let forwarded = self.forwarded_as(timeout, hold, &self.body);
        if let Some(multiplexed) = &self.multiplexed
            // Other reads can have large replies, which must be counted before they are taken in.
            && (!self.method.is_safe() || self.path().ends_with("/producer-routing"))
            && let Some(reply) = self.forward_multiplexed(multiplexed, leader, &forwarded).await?
        {
            return Ok(reply);
        }
        Box::pin(self.forward_alone(leader, &forwarded)).await
    }

    /// Forwards on the one connection to the leader that the client's own has. `None` if it cannot go there.
    async fn forward_multiplexed(
        &self,
        multiplexed: &Multiplexed,
        leader: &str,
        forwarded: &Forwarded,
    ) -> Result<Option<Reply>> {
        let channel = multiplexed.upstream(leader, || {
            let (counted, target) = (self.count_forward()?, format!("{PREFIX}{}", rsc_multiplex::PATH));
            let upgrade = self.forwarded_as(limits::REQUEST_TIMEOUT, Duration::ZERO, b"");
            Ok((Channel::open(self.signed(leader, (&Method::GET, &target), &upgrade)?), counted))
        })?;
        let target = self.path_and_query();
        let signature = self.app.forwarder.sign(self.head(target), forwarded)?;
        let headers =
            [(FORWARDED_HEADER, signature.as_bytes()), (REQUEST_ID_HEADER, self.request_id.as_bytes())];
        let overdue_at = Instant::now() + forwarded.hold + limits::OVERDUE_AFTER_HOLD;
        let mut unanswered = Unanswered { channel: &channel, overdue_at: Some(overdue_at) };
        let outcome = channel.call((&self.method, target), &headers, &self.body).await;
        unanswered.disarm();
        match outcome {
            Ok(response) => {
                let reply = self.leaders_reply(response.status(), response.headers())?;
                // A copy, or the reply would keep the channel's whole read buffer until it is written.
                Ok(Some(Reply { body: Bytes::copy_from_slice(response.body()), ..reply }))
            }
            Err(Failure::NotMultiplexed) => Ok(None),
            Err(Failure::Broken(cause)) => Err(broken(leader, cause)),
        }
    }

    /// Forwards on a connection that carries nothing else meanwhile.
    async fn forward_alone(&self, leader: &str, forwarded: &Forwarded) -> Result<Reply> {
        let _counted = self.count_forward()?;
        let request = self.signed(leader, (&self.method, self.path_and_query()), forwarded)?;
        let broken = |error| broken(leader, error);
        let mut response = request.body(self.body.clone()).send().await.map_err(broken)?;
        let reply = self.leaders_reply(response.status(), response.headers())?;
        let length = response.content_length().unwrap_or(0) as usize;
        let counted = if reply.status.is_success() { length } else { 0 };
        let _arriving = self.try_reserve(counted).map_err(|cause| reply_dropped(&self.audit, cause))?;
        let mut body = Vec::with_capacity(counted);
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { body: body.into(), ..reply })
    }

    fn forwarded_as(&self, timeout: Duration, hold: Duration, body: &[u8]) -> Forwarded {
        let (unique_id, client) = (self.unique_id, self.caller.origin);
        Forwarded { timeout, hold, unique_id, client, body_digest: digest_of(body) }
    }

    fn count_forward(&self) -> Result<Option<CountedForward>> {
        let connection = self.connection.as_ref();
        Ok(connection.map(|it| it.count_forward(it.origin(), self.caller.name())).transpose()?)
    }

    /// A request to `leader` with this one's id and credentials, and as yet no body.
    fn signed(
        &self,
        leader: &str,
        (method, target): (&Method, &str),
        forwarded: &Forwarded,
    ) -> Result<reqwest::RequestBuilder> {
        // Parsing escapes some characters that a client may send bare, so sign what will be sent.
        // It would also turn a member id's backslash into a slash.
        let url = Url::parse(&format!("{leader}{}", target.replace('\\', "%5C"))).map_err(Error::invalid)?;
        let head = RequestHead { method, target: &url[Position::BeforePath..], request_id: &self.request_id };
        let signature = self.app.forwarder.sign(head, forwarded)?;
        let request = self.app.forwarder.client.request(method.clone(), url);
        let request = request.header(FORWARDED_HEADER, signature).header(REQUEST_ID_HEADER, &self.request_id);
        let shared = self.multiplexed.as_ref().map(|multiplexed| &multiplexed.authorization);
        Ok(match shared.or(self.headers.get(AUTHORIZATION)) {
            Some(credentials) => request.header(AUTHORIZATION, credentials),
            None => request,
        })
    }

    /// The reply to a forwarded request, without its body, if it is the leader's. Anything else at that address, such
    /// as a proxy with its 502, does not speak for the cluster.
    fn leaders_reply(&self, status: StatusCode, headers: &HeaderMap) -> Result<Reply> {
        let cluster = headers.get(CLUSTER_ID_HEADER).map(HeaderValue::as_bytes);
        let ours = cluster.is_some() && cluster == self.app.coordinator.cluster_id().map(str::as_bytes);
        if !ours || status == NOT_LEADER {
            return Err(Error::no_quorum());
        }
        Ok(Reply { status, body: Bytes::new(), retry: headers.contains_key(RETRY_AFTER) })
    }
}

/// Tells a channel of a call that is dropped when its reply is overdue. The deadline here would not do, as a member
/// with a short lease cancels before it.
struct Unanswered<'a> {
    channel: &'a Channel,
    overdue_at: Option<Instant>,
}

impl Unanswered<'_> {
    fn disarm(&mut self) {
        self.overdue_at = None;
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.overdue_at.is_some_and(|at| Instant::now() >= at) {
            self.channel.note_timeout();
        }
    }
}

fn broken(leader: &str, error: impl std::fmt::Display) -> Error {
    tracing::debug!(leader, %error, "a forwarded request failed");
    Error::no_quorum()
}

/// How long a request may be held, given what its client asked for.
pub(super) fn hold_time(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0).min(MAX_HOLD_MS))
}
