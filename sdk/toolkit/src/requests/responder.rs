//! Takes requests from a name's log, each only when the application asks for the next.
//!
//! A responder counts as present while its registration lasts, which a background task renews. It takes only the
//! requests that list it. It must claim a request that is for a single responder, unless it was the only one listed.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use rsc_redis::{ConnectionKind, Script};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::backlog::{Backlog, Next, Waiting};
use super::caller::Requests;
use super::incoming::{Incoming, ReplyTo};
use crate::codec;
use crate::error::Result;
use crate::inbox::{self, Status};
use crate::limits;
use crate::log::{Log, Reader, Step, WriteQueues};
use crate::scripts::{log_script, writer_script};

static REGISTER: LazyLock<Script> = LazyLock::new(|| log_script(include_str!("../lua/register.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../lua/claim.lua")));
static REPLY: LazyLock<Script> = LazyLock::new(|| writer_script(include_str!("../lua/reply.lua")));

/// The requests for one responder. It is also a [`Stream`]. Dropping it withdraws the responder.
pub struct Responder<Q, A> {
    requests: BoxStream<'static, Incoming<Q, A>>,
    pub(super) closing: CancellationToken,
    _close_on_drop: DropGuard,
}

impl<Q: DeserializeOwned + Send + 'static, A: 'static> Requests<Q, A> {
    /// Becomes a responder, for the requests that are sent from now on. [`Self::serve`] does this with a handler.
    pub async fn responder(&self) -> Result<Responder<Q, A>> {
        let log = self.writer.log().clone();
        let namespace = log.namespace();
        let id = format!("{:x}", Uuid::new_v4().as_u64_pair().1);
        let reader = log.reader().await?.without_repeats();
        let closing = CancellationToken::new();
        let _close_on_drop = closing.clone().drop_guard();
        let registration = Registration { log: log.clone(), id: id.clone(), lost: Arc::default() };
        // The reader starts before the registration, so it misses no request that lists this responder.
        namespace.retry(|| registration.set(limits::LEASE)).await?;
        let (left, has_left) = watch::channel(None);
        let (registration_lost, poll_now) = (registration.lost.clone(), reader.poll_trigger());
        tokio::spawn({
            let closing = closing.clone();
            async move {
                registration.renew_until(&closing).await;
                left.send_replace(Some(Instant::now()));
                poll_now.notify_one();
            }
        });
        let receiver = Receiver {
            log,
            queues: self.queues.clone(),
            backlog: Backlog::new(id.clone()),
            id,
            reader,
            registration_lost,
            has_left,
            drained: false,
        };
        let requests =
            stream::unfold(receiver, async |mut receiver| Some((receiver.next().await?, receiver)));
        Ok(Responder { requests: requests.fuse().boxed(), closing, _close_on_drop })
    }
}

impl<Q, A> Responder<Q, A> {
    /// Waits for the next request that has not expired, through any outage. Cancel-safe.
    ///
    /// One that is not a `Q` fails its call and is passed over. `None` comes only after [`Self::close`].
    pub async fn recv(&mut self) -> Option<Incoming<Q, A>> {
        self.requests.next().await
    }

    /// Withdraws the responder. [`Self::recv`] still gives the requests that were sent before that.
    pub fn close(&self) {
        self.closing.cancel();
    }
}

impl<Q, A> Stream for Responder<Q, A> {
    type Item = Incoming<Q, A>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.requests.poll_next_unpin(context)
    }
}

impl<Q, A> fmt::Debug for Responder<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}

struct Registration {
    log: Log,
    id: String,
    /// Notified when Redis has lost data, and perhaps the registration with it.
    lost: Arc<Notify>,
}

impl Registration {
    async fn set(&self, lasts: Duration) -> Result<()> {
        let mut call = self.log.call(&REGISTER, &[]);
        call.arg(&self.id).arg(lasts.as_micros() as u64);
        self.log.run(ConnectionKind::Control, &call).await
    }

    async fn renew_until(&self, closing: &CancellationToken) {
        loop {
            tokio::select! {
                () = closing.cancelled() => break,
                () = self.lost.notified() => {}
                () = sleep(limits::LEASE_RENEWAL) => {}
            }
            if let Err(error) = self.set(limits::LEASE).await {
                tracing::debug!(%error, name = ?self.log.name(), "cannot renew a responder's lease");
            }
        }
        // If this fails, the registration expires.
        _ = self.set(Duration::ZERO).await;
    }
}

struct Receiver {
    log: Log,
    queues: WriteQueues,
    id: String,
    reader: Reader,
    backlog: Backlog,
    registration_lost: Arc<Notify>,
    /// When the registration was withdrawn.
    has_left: watch::Receiver<Option<Instant>>,
    /// Whether all that was sent before then is in the backlog, or out of reach.
    drained: bool,
}

impl Receiver {
    async fn next<Q: DeserializeOwned, A>(&mut self) -> Option<Incoming<Q, A>> {
        loop {
            let Waiting { caller, request, .. } = self.take().await?;
            let now = Instant::now();
            let left = request.deadline.saturating_sub(self.reader.clock().at_most(now));
            if left == 0 {
                continue;
            }
            let namespace = self.log.namespace();
            let inbox = Some(self.queues.writer(inbox::log_of(namespace, caller), &REPLY));
            let mut reply_to =
                ReplyTo { inbox, call: request.call, deadline: now + Duration::from_micros(left) };
            match codec::decode("request", &request.json) {
                Ok(decoded) => {
                    let is_own = caller == namespace.origin;
                    return Some(Incoming {
                        request: decoded,
                        origin: caller,
                        is_own,
                        reply_to,
                        answer: PhantomData,
                    });
                }
                Err(error) => reply_to.refuse(Status::Undecodable, &error.to_string()),
            }
        }
    }

    /// The next request that is this responder's to answer.
    async fn take(&mut self) -> Option<Waiting> {
        loop {
            match self.backlog.next(Instant::now()) {
                Next::Answer(waiting) => return Some(waiting),
                Next::Claim => self.claim().await,
                Next::Read(None) if self.drained => return None,
                Next::Read(until) => {
                    let mut step = match until {
                        Some(until) => timeout_at(until, self.reader.next()).await.ok(),
                        None => Some(self.reader.next().await),
                    };
                    while let Some(next) = step {
                        self.on_step(next);
                        step = self.reader.try_next();
                    }
                }
            }
        }
    }

    fn on_step(&mut self, step: Step) {
        let has_left = *self.has_left.borrow();
        match step {
            _ if self.drained => {}
            Step::Entry(entry) => {
                let now = Instant::now();
                self.backlog.add(entry, now, self.reader.clock().at_least(now));
            }
            Step::Lagged(_) => {
                rsc_redis::warning!(name = ?self.log.name(), "requests were trimmed unread, so their calls time out");
            }
            Step::Reset => self.registration_lost.notify_one(),
            Step::CaughtUp(instant) => self.drained = has_left.is_some_and(|left| left <= instant),
            Step::Failed(_) => self.drained = has_left.is_some(),
        }
    }

    async fn claim(&mut self) {
        let (log, namespace) = (&self.log, self.log.namespace());
        let mut call = CLAIM.call(&[&log.key("meta"), &log.key("claims")]);
        call.arg(&self.id).arg(limits::REQUESTS_IDLE.as_millis() as u64);
        for Waiting { caller, request, .. } in self.backlog.claimable() {
            call.arg(format!("{caller}.{}", request.call)).arg(request.deadline);
        }
        let claim = || async { Ok(namespace.run_confirmed(&call).await?.decode::<usize>()?) };
        let won = namespace.retry(claim).await.unwrap_or_else(|error| {
            rsc_redis::warning!(%error, name = ?log.name(), "cannot claim requests, and leaves them to others");
            0
        });
        self.backlog.on_claim(won.checked_sub(1), Instant::now());
    }
}
