//! Takes requests from a name's log, each only when its owner asks for the next.
//!
//! A responder counts as present while its lease lasts, which a task of its own renews. It takes the requests
//! that counted it, and claims one that is for a single worker, unless it was alone.

use std::collections::VecDeque;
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
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::incoming::{Incoming, ReplyTo};
use super::wire::{Ask, Status};
use super::{Requests, inbox};
use crate::codec;
use crate::limits;
use crate::log::{APPEND, Entry, Log, Reader, Step, script};
use crate::{Origin, Result};

static LEASE: LazyLock<Script> = LazyLock::new(|| script(include_str!("../lua/lease.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| script(include_str!("../lua/claim.lua")));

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
        let toolkit = log.toolkit();
        let id = format!("{:x}", Uuid::new_v4().as_u64_pair().1);
        let reader = log.reader().await?.without_repeats();
        let closing = CancellationToken::new();
        let _close_on_drop = closing.clone().drop_guard();
        let lease = Lease { log: log.clone(), id: id.clone(), lost: Arc::default() };
        // The reader starts before the lease does, so it misses no request that counts this responder.
        toolkit.persist(|| lease.set(limits::LEASE)).await?;
        let (left, has_left) = watch::channel(None);
        let (lease_lost, prompt) = (lease.lost.clone(), reader.prompter());
        tokio::spawn({
            let closing = closing.clone();
            async move {
                lease.keep(&closing).await;
                left.send_replace(Some(Instant::now()));
                prompt.notify_one();
            }
        });
        let intake =
            Intake { log, id, reader, waiting: VecDeque::new(), lease_lost, has_left, drained: false };
        let requests = stream::unfold(intake, async |mut intake| Some((intake.next().await?, intake)));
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

struct Lease {
    log: Log,
    id: String,
    /// Redis lost data, and perhaps the lease with it.
    lost: Arc<Notify>,
}

impl Lease {
    async fn set(&self, lasts: Duration) -> Result<()> {
        let mut call = self.log.call(&LEASE, &[]);
        call.arg(&self.id).arg(lasts.as_micros() as u64);
        self.log.run(ConnectionKind::Control, &call).await
    }

    async fn keep(&self, closing: &CancellationToken) {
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
        // If this fails, the lease runs out.
        _ = self.set(Duration::ZERO).await;
    }
}

struct Waiting {
    caller: Origin,
    ask: Ask,
    needs_claim: bool,
}

struct Intake {
    log: Log,
    id: String,
    reader: Reader,
    /// From one fetch at most.
    waiting: VecDeque<Waiting>,
    lease_lost: Arc<Notify>,
    /// When the lease was given up.
    has_left: watch::Receiver<Option<Instant>>,
    /// Whether all that was sent before then is in `waiting`, or out of reach.
    drained: bool,
}

impl Intake {
    async fn next<Q: DeserializeOwned, A>(&mut self) -> Option<Incoming<Q, A>> {
        loop {
            let Waiting { caller, ask, .. } = self.take().await?;
            let now = Instant::now();
            let left = ask.deadline.saturating_sub(self.reader.clock().at_most(now));
            if left == 0 {
                continue;
            }
            let toolkit = self.log.toolkit();
            let inbox = Some(inbox::log_of(toolkit, caller).writer(&APPEND));
            let mut reply_to = ReplyTo { inbox, call: ask.call, deadline: now + Duration::from_micros(left) };
            match codec::decode("request", &ask.json) {
                Ok(request) => {
                    let own = caller == toolkit.origin();
                    return Some(Incoming { request, origin: caller, own, reply_to, answer: PhantomData });
                }
                Err(error) => reply_to.refuse(Status::Undecodable, &error.to_string()),
            }
        }
    }

    /// The next request that is this responder's to answer.
    async fn take(&mut self) -> Option<Waiting> {
        loop {
            match self.waiting.front() {
                Some(first) if !first.needs_claim => return self.waiting.pop_front(),
                Some(_) => self.claim().await,
                None if self.drained => return None,
                None => {
                    let mut step = Some(self.reader.next().await);
                    while let Some(next) = step {
                        self.absorb(next);
                        step = self.reader.at_hand();
                    }
                }
            }
        }
    }

    fn absorb(&mut self, step: Step) {
        let has_left = *self.has_left.borrow();
        match step {
            _ if self.drained => {}
            Step::Entry(entry) => self.admit(entry),
            Step::Lagged(_) => {
                rsc_redis::warning!(name = ?self.log.name(), "requests were trimmed unread, so their calls time out");
            }
            Step::Reset => self.lease_lost.notify_one(),
            Step::Current(instant) => self.drained = has_left.is_some_and(|left| left <= instant),
            Step::Failed(_) => self.drained = has_left.is_some(),
        }
    }

    fn admit(&mut self, Entry { origin, after, mut items, .. }: Entry) {
        let responders = items.next().unwrap_or_default();
        if !responders.split(|&byte| byte == b' ').any(|id| id == self.id.as_bytes()) {
            return;
        }
        for mut ask in items.filter_map(Ask::unpack) {
            ask.deadline = ask.deadline.min(after.stamp.saturating_add(ask.patience));
            let needs_claim = ask.exclusive && responders != self.id;
            self.waiting.push_back(Waiting { caller: origin, needs_claim, ask });
        }
    }

    /// Claims the first of the waiting requests that it can, and drops those before it. It claims only one,
    /// so that the rest go to whoever is free.
    async fn claim(&mut self) {
        let (log, toolkit) = (&self.log, self.log.toolkit());
        let mut call = log.call(&CLAIM, &[]);
        call.arg(&self.id);
        let mut offered = 0;
        for Waiting { caller, ask, .. } in
            self.waiting.iter().take_while(|next| next.needs_claim).take(limits::CLAIMS)
        {
            call.arg(format!("{caller}.{}", ask.call)).arg(ask.deadline);
            offered += 1;
        }
        let claim = || async {
            log.returned::<usize>(toolkit.redis().run_confirmed(&call, toolkit.0.min_replicas).await?).await
        };
        let won = toolkit.persist(claim).await.unwrap_or_else(|error| {
            rsc_redis::warning!(%error, name = ?log.name(), "cannot claim requests, and leaves them to others");
            0
        });
        if (1..=offered).contains(&won) {
            self.waiting.drain(..won - 1);
            self.waiting[0].needs_claim = false;
        } else {
            self.waiting.drain(..offered);
        }
    }
}
