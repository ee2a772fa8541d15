//! Serves many requests on one connection.
//!
//! Each frame is a request of its own, in a task of its own, and goes through the same routes and checks as any other.
//! Dropping it, at a cancellation or when the connection closes, is what closing its own connection would be. Only
//! a heartbeat that passes every check skips the router, whose layers would double what a held one takes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONNECTION, RETRY_AFTER, UPGRADE};
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use rsc_multiplex::limits::{BUFFER_BYTES, REPLY_BYTES, REQUEST_BYTES};
use rsc_multiplex::{PROTOCOL, frame};
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, LEADER_HEADER};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::{AbortHandle, JoinError, JoinSet, yield_now};
use tokio::time::{Instant, sleep};

use super::heartbeat;
use crate::auth::{Credential, Role, Scope};
use crate::error::{Error, Result};
use crate::http::app::App;
use crate::http::audit::AuditLine;
use crate::http::auth::{SignedIn, parse_authorization};
use crate::http::multiplexed::{Multiplexed, NotHeld};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::limits;
use crate::net::{Connection, CountedRequest};
use crate::sync::lock;

/// Carry many requests on this connection
///
/// With `Connection: upgrade` and `Upgrade: rsc-multiplex/1`, the connection goes on with frames. Each is a request to
/// any route under these credentials, or its reply. The manual's page on the HTTP API describes them.
#[utoipa::path(
    get, path = "/multiplex", operation_id = "openMultiplexedConnection", tag = "consumers",
    responses((status = 101, description = "Frames follow")),
)]
pub(super) async fn open(SignedIn(mut req): SignedIn) -> Result<Response> {
    let is_asked = req.headers.get(UPGRADE).is_some_and(|protocol| protocol == PROTOCOL);
    let (true, Some(upgrade), Some(connection), Some(authorization)) =
        (is_asked, req.upgrade.take(), req.connection.take(), req.headers.remove(AUTHORIZATION))
    else {
        return Err(Error::invalid(format!(
            "this route needs the headers `Connection: upgrade` and `Upgrade: {PROTOCOL}`, which a proxy may have dropped"
        )));
    };
    let token = match parse_authorization(&authorization) {
        Some(Credential::Token(token)) => Some(token),
        _ => None,
    };
    let is_forwarded = req.forwarded.is_some();
    let (app, user, counted) = (req.app, req.caller.name().into(), req.counted_forward);
    let shared = Arc::new(Multiplexed::new(authorization, token));
    upgrade.then(async move |io, routes| {
        let _counted = counted;
        Session::new(app, routes, (connection, user, is_forwarded), shared).serve(io).await
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)]).into_response())
}

/// A request's id and reply. It counts as open until that is written.
type Answered = (u64, Reply, CountedRequest);

struct Session {
    app: Arc<App>,
    routes: Router,
    connection: Arc<Connection>,
    /// For whom the open requests count.
    user: Arc<str>,
    /// Whether a follower opened it.
    is_forwarded: bool,
    shared: Arc<Multiplexed>,
    tasks: JoinSet<Answered>,
    /// Those that are neither answered nor cancelled.
    open: HashMap<u64, AbortHandle>,
    unsent: Vec<u8>,
}

impl Session {
    fn new(
        app: Arc<App>,
        routes: Router,
        (connection, user, is_forwarded): (Arc<Connection>, Arc<str>, bool),
        shared: Arc<Multiplexed>,
    ) -> Self {
        app.metrics.multiplexed_connections.inc();
        let (tasks, open, unsent) = Default::default();
        Self { app, routes, connection, user, is_forwarded, shared, tasks, open, unsent }
    }

    /// It reads nothing while a write is blocked, so a client that takes no replies cannot pile them up.
    async fn serve(mut self, io: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (mut frames, closing) = (frame::reader(io, REQUEST_BYTES), self.app.coordinator.closing.clone());
        loop {
            let (mut arrived, mut ended, is_idle) = (None, None, self.tasks.is_empty());
            tokio::select! {
                biased;
                Some(task) = self.tasks.join_next() => ended = Some(task),
                () = closing.cancelled(), if is_idle => return Ok(()),
                frame = frames.next() => arrived = Some(frame),
                () = sleep(limits::IDLE_TIMEOUT), if is_idle => return Ok(()),
            }
            for _ in 0..limits::FRAMES_AT_ONCE {
                match arrived.take().or_else(|| frames.next().now_or_never()) {
                    // A copy, or a held request would keep the whole read buffer.
                    Some(Some(bytes)) => self.receive(Bytes::copy_from_slice(&bytes?))?,
                    Some(None) => return Ok(()),
                    None => break,
                }
            }
            // Lets other connections have their turn, and the requests that are ready add their replies to this write.
            yield_now().await;
            let io = frames.get_mut();
            while let Some(task) = ended.take().or_else(|| self.tasks.try_join_next()) {
                self.finish(task, io).await?;
            }
            self.send(io).await?;
        }
    }

    fn receive(&mut self, bytes: Bytes) -> io::Result<()> {
        let size = bytes.len();
        match frame::read_request(bytes)? {
            (id, None) => self.forget(id).iter().for_each(AbortHandle::abort),
            (id, Some(_)) if self.open.contains_key(&id) => {
                return Err(io::Error::other("a frame has the id of an open request"));
            }
            (id, Some(request)) => match self.start(id, request, size) {
                Ok(task) => {
                    self.open.insert(id, task);
                    self.app.metrics.multiplexed_requests.inc();
                }
                Err(refusal) => {
                    let reply = Reply::from(refusal);
                    self.app.metrics.record(("other", "other"), reply.status, Instant::now());
                    self.write_head(id, &reply);
                    self.unsent.extend_from_slice(&reply.body);
                }
            },
        }
        Ok(())
    }

    fn forget(&mut self, id: u64) -> Option<AbortHandle> {
        self.open.remove(&id).inspect(|_| _ = self.app.metrics.multiplexed_requests.dec())
    }

    fn start(&mut self, id: u64, mut request: Request<Bytes>, size: usize) -> Result<AbortHandle> {
        if self.app.coordinator.closing.is_cancelled() {
            return Err(Error::terminating());
        }
        if let Some((mut req, names)) = self.checked_heartbeat(&request) {
            let counted = self.count(&mut request, limits::HELD_HEARTBEAT_BYTES + size)?;
            req.may_hold = counted.may_hold();
            // Boxed, as a future keeps room for its captures beside that for what it makes of them.
            let req = Box::new(req);
            return Ok(self.tasks.spawn(async move {
                let reply = heartbeat::answer(&req, &names).await;
                let reply = reply.and_then(|reply| count_reply(&req, reply)).unwrap_or_else(Reply::from);
                if req.forwarded.is_none() {
                    req.app.metrics.record(("POST", heartbeat::ROUTE), reply.status, req.arrived);
                }
                (id, reply, counted)
            }));
        }
        let counted = self.count(&mut request, limits::OPEN_REQUEST_BYTES + size)?;
        if !counted.may_hold() {
            request.extensions_mut().insert(NotHeld);
        }
        request.headers_mut().insert(AUTHORIZATION, self.shared.authorization.clone());
        request.extensions_mut().insert(self.connection.clone());
        request.extensions_mut().insert(self.shared.clone());
        let routed = TowerToHyperService::new(self.routes.clone()).call(request.map(Body::from));
        Ok(self.tasks.spawn(async move {
            let Ok(response) = routed.await;
            (id, read_response(response).await.unwrap_or_else(Reply::from), counted)
        }))
    }

    /// Finds room for `request`, or audits its refusal.
    fn count(&self, request: &mut Request<Bytes>, bytes: usize) -> Result<CountedRequest> {
        let counted = self.connection.count_request(&self.user, bytes, || heartbeat::is_renewal(request));
        counted.map_err(|cause| {
            tracing::warn!(user = &*self.user, error = %cause, "a request was refused");
            let refusal = Error::from(cause);
            request.extensions_mut().insert(self.connection.clone());
            let line = AuditLine::begin(&self.app.audit, request);
            {
                let mut fields = lock(line.record());
                (fields.user, fields.forwarded) = (Some(self.user.to_string()), self.is_forwarded);
            }
            line.end(&mut refusal.clone().into_response());
            refusal
        })
    }

    /// `None` for any other request, and for a heartbeat that the router has to decode, or to refuse and audit.
    fn checked_heartbeat(&self, request: &Request<Bytes>) -> Option<(ApiRequest, heartbeat::Names)> {
        let is_plain = request.method() == Method::POST && request.uri().query().is_none();
        let names = is_plain.then(|| heartbeat::names_in(request.uri().path()))??;
        let user = self.shared.user(&self.app.coordinator.replica.auth())?;
        if !user.has(Role::Member, Scope::Stream(names.0.as_str())) {
            return None;
        }
        let mut req = ApiRequest::of_frame(&self.app, (&self.connection, &self.shared), request).ok()?;
        req.caller.user = Some(user);
        Some((req, names))
    }

    async fn finish(
        &mut self,
        task: Result<Answered, JoinError>,
        io: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let (id, reply, _counted) = match task {
            Ok(answered) => answered,
            Err(error) if error.is_cancelled() => return Ok(()),
            Err(panic) => return Err(io::Error::other(panic)),
        };
        if self.forget(id).is_none() {
            return Ok(());
        }
        self.write_head(id, &reply);
        if self.unsent.len() + reply.body.len() <= BUFFER_BYTES {
            self.unsent.extend_from_slice(&reply.body);
            return Ok(());
        }
        // It is not copied, so its memory stays reserved until it is written.
        io.write_all_buf(&mut bytes::Buf::chain(&self.unsent[..], reply.body)).await?;
        self.unsent.clear();
        Ok(())
    }

    fn write_head(&mut self, id: u64, reply: &Reply) {
        let coordinator = &self.app.coordinator;
        let leader = coordinator.leader_id().map(|id| id.to_string());
        let headers = [
            (CLUSTER_ID_HEADER, coordinator.cluster_id()),
            (LEADER_HEADER, leader.as_deref()),
            ("retry-after", reply.retry_after()),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?.as_bytes())));
        frame::write_reply_head(&mut self.unsent, (id, reply.status), headers, reply.body.len());
    }

    async fn send(&mut self, io: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        io.write_all(&self.unsent).await?;
        self.unsent.clear();
        self.unsent.shrink_to(BUFFER_BYTES);
        io.flush().await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.app.metrics.multiplexed_connections.dec();
        self.app.metrics.multiplexed_requests.dec_by(self.open.len() as i64);
    }
}

/// Counts a reply that skipped the router against its caller's memory, as the router would.
fn count_reply(req: &ApiRequest, reply: Reply) -> Result<Reply> {
    Ok(match req.try_reserve(reply.body.len())? {
        Some(reservation) => Reply { body: reservation.attach(reply.body), ..reply },
        None => reply,
    })
}

async fn read_response(response: Response) -> Result<Reply> {
    let (status, retry) = (response.status(), response.headers().contains_key(RETRY_AFTER));
    let too_large = |_| Error::new(ErrorCode::PayloadTooLarge, "the reply needs a connection of its own");
    let body = to_bytes(response.into_body(), REPLY_BYTES - BUFFER_BYTES).await.map_err(too_large)?;
    Ok(Reply { status, body, retry })
}
