//! The client's side of one multiplexed connection.
//!
//! Every call ends with its own reply, or when the connection does. Dropping a call tells the node, as closing its
//! connection would. The connection closes once the channel and all its calls are dropped.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use http::header::{CONNECTION, UPGRADE};
use http::{Method, Response, StatusCode};
use reqwest::{RequestBuilder, Upgraded};
use rsc_protocol::http::CLUSTER_ID_HEADER;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::frame::{self, Header};
use crate::{PROTOCOL, limits};

/// Why a call has no reply.
#[derive(Debug, Clone)]
pub enum Failure {
    /// It was not sent, and should go as an ordinary request: it is too large, or the upgrade was declined.
    NotMultiplexed,
    /// The connection failed, for this cause. The request may have run.
    Broken(String),
}

type Outcome = Result<Response<Bytes>, Failure>;

/// One connection to one node, with one user's credentials. Clones share it.
#[derive(Clone)]
pub struct Channel {
    shared: Arc<Shared>,
    _task: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    queued: Notify,
}

struct State {
    last_id: u64,
    unsent: Vec<u8>,
    waiting: HashMap<u64, oneshot::Sender<Outcome>>,
    /// Once the connection has ended, the outcome of every call.
    ended: Option<Outcome>,
    /// From when its owner should open another.
    replace_at: Option<Instant>,
    last_heard: Instant,
}

impl Channel {
    /// Starts to upgrade a connection with `handshake`, a request for [`PATH`](crate::PATH). Calls can be made at once.
    /// If the node refuses the handshake, as it does a wrong token, that is the reply to each of them.
    pub fn open(handshake: RequestBuilder) -> Self {
        let state = State {
            last_id: 0,
            unsent: Vec::new(),
            waiting: HashMap::new(),
            ended: None,
            replace_at: None,
            last_heard: Instant::now(),
        };
        let shared = Arc::new(Shared { state: state.into(), queued: Notify::new() });
        let task = tokio::spawn(Task(shared.clone()).run(handshake));
        Self { shared, _task: Arc::new(AbortOnDropHandle::new(task)) }
    }

    /// Whether new calls should go to this channel, and not to a new one.
    pub fn is_current(&self) -> bool {
        self.shared.state().replace_at.is_none_or(|at| Instant::now() < at)
    }

    /// Says that a call has timed out. A connection that has been silent too may be lost without either end knowing, so
    /// the channel is then no longer current. Its other calls go on.
    pub fn note_timeout(&self) {
        let mut state = self.shared.state();
        if state.last_heard.elapsed() >= limits::SILENCE {
            state.replace_at.get_or_insert_with(Instant::now);
        }
    }

    /// Sends a request for a method and a target, which begins with the API's prefix. Cancel-safe.
    pub async fn call(&self, line: (&Method, &str), headers: &[Header<'_>], body: &[u8]) -> Outcome {
        let (sender, outcome) = oneshot::channel();
        let _open = {
            let mut state = self.shared.state();
            if let Some(ended) = &state.ended {
                return ended.clone();
            }
            let id = state.last_id + 1;
            if !frame::write_request(&mut state.unsent, id, line, headers, body) {
                return Err(Failure::NotMultiplexed);
            }
            state.last_id = id;
            state.waiting.insert(id, sender);
            OpenCall { shared: &self.shared, id }
        };
        self.shared.queued.notify_one();
        outcome.await.expect("a sender is dropped unused only with its call")
    }
}

/// Cancels a call that is dropped before its reply.
struct OpenCall<'a> {
    shared: &'a Shared,
    id: u64,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut state = self.shared.state();
        if state.waiting.remove(&self.id).is_some() {
            frame::write_cancel(&mut state.unsent, self.id);
            self.shared.queued.notify_one();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `outcome` to every call, and to those of the next `lasts`. Only the first end counts.
    fn end(&self, outcome: Outcome, lasts: Duration) {
        let mut state = self.state();
        if state.ended.is_none() {
            state.waiting.drain().for_each(|(_, sender)| drop(sender.send(outcome.clone())));
            (state.ended, state.replace_at) = (Some(outcome), Some(Instant::now() + lasts));
            state.unsent = Vec::new();
        }
    }

    async fn read(&self, io: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        let mut frames = frame::reader(io, limits::REPLY_BYTES);
        while let Some(bytes) = frames.next().await {
            let bytes = bytes?.freeze();
            if bytes.len() > limits::BUFFER_BYTES {
                // The buffer has grown to hold this frame, and would stay that size.
                let grown = std::mem::replace(
                    frames.read_buffer_mut(),
                    BytesMut::with_capacity(limits::BUFFER_BYTES),
                );
                frames.read_buffer_mut().extend_from_slice(&grown);
            }
            let (id, reply) = frame::read_reply(bytes)?;
            let sender = {
                let mut state = self.state();
                state.last_heard = Instant::now();
                state.waiting.remove(&id)
            };
            drop(sender.map(|sender| sender.send(Ok(reply))));
        }
        Err(io::Error::other("it closed the connection"))
    }

    async fn write(&self, mut io: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        let mut bytes = Vec::new();
        loop {
            self.queued.notified().await;
            // Lets the other tasks that are ready add their requests to this write.
            tokio::task::yield_now().await;
            std::mem::swap(&mut bytes, &mut self.state().unsent);
            io.write_all(&bytes).await?;
            io.flush().await?;
            bytes.clear();
            bytes.shrink_to(limits::BUFFER_BYTES);
        }
    }

    async fn until_idle(&self) -> io::Result<Infallible> {
        loop {
            sleep(limits::IDLE_CHECK).await;
            let state = self.state();
            if state.waiting.is_empty() && state.last_heard.elapsed() >= limits::IDLE_CHECK {
                return Err(io::Error::other("the connection was idle"));
            }
        }
    }
}

/// The task that owns the connection.
struct Task(Arc<Shared>);

impl Task {
    async fn run(self, handshake: RequestBuilder) {
        let (reader, writer) = match upgrade(handshake).await {
            Ok(io) => tokio::io::split(io),
            Err(ended) => return self.0.end(ended.0, ended.1),
        };
        self.0.state().last_heard = Instant::now();
        let Err(error) = tokio::select! {
            biased;
            ended = self.0.write(writer) => ended,
            ended = self.0.read(reader) => ended,
            ended = self.0.until_idle() => ended,
        };
        self.0.end(broken(&error), Duration::ZERO);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.end(Err(Failure::Broken("the runtime of its connection has ended".into())), Duration::ZERO);
    }
}

/// The connection, or else the outcome of every call and how long that stands.
async fn upgrade(handshake: RequestBuilder) -> Result<Upgraded, Box<(Outcome, Duration)>> {
    let failed = |error: reqwest::Error| Box::new((broken(&error), Duration::ZERO));
    let declined = |lasts| Box::new((Err(Failure::NotMultiplexed), lasts));
    let ask =
        |request: RequestBuilder| request.header(CONNECTION, "upgrade").header(UPGRADE, PROTOCOL).send();
    let copies = handshake.try_clone().zip(handshake.try_clone());
    let reply = match (ask(handshake).await, copies) {
        // Some proxies close a connection that asks for an upgrade. Falling back costs every member a connection, so it
        // takes a second failure, after an ordinary request got through.
        (Err(error), Some((ordinary, again))) if !error.is_connect() => {
            ordinary.send().await.map_err(failed)?;
            let reply = ask(again).await;
            reply.map_err(|it| if it.is_connect() { failed(it) } else { declined(limits::MAYBE_DECLINED) })?
        }
        (reply, _) => reply.map_err(failed)?,
    };
    let (status, headers) = (reply.status(), reply.headers().clone());
    match status {
        StatusCode::SWITCHING_PROTOCOLS if headers.get(UPGRADE).is_some_and(|it| it == PROTOCOL) => {
            reply.upgrade().await.map_err(failed)
        }
        // An ordinary request would be refused in the same way.
        StatusCode::UNAUTHORIZED
        | StatusCode::CONFLICT
        | StatusCode::TOO_MANY_REQUESTS
        | StatusCode::SERVICE_UNAVAILABLE
            if headers.contains_key(CLUSTER_ID_HEADER) =>
        {
            let mut refusal = Response::new(reply.bytes().await.map_err(failed)?);
            (*refusal.status_mut(), *refusal.headers_mut()) = (status, headers);
            Err(Box::new((Ok(refusal), Duration::ZERO)))
        }
        _ if status.is_server_error() => Err(declined(limits::MAYBE_DECLINED)),
        _ => Err(declined(limits::DECLINED)),
    }
}

/// reqwest's own text says only that a request failed, and the last cause says how.
fn broken(error: &dyn Error) -> Outcome {
    error.source().map_or_else(|| Err(Failure::Broken(error.to_string())), broken)
}
