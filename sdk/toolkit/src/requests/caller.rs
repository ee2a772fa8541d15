//! The caller's side: sends a request, and collects its replies until the deadline.

use std::fmt;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use rsc_redis::Script;
use rsc_redis::sync::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::request::Request;
use crate::codec;
use crate::error::Error;
use crate::inbox::{Inbox, Reply, Status};
use crate::limits;
use crate::log::{Clock, Log, Spec, WriteQueues, Writer};
use crate::open::Open;
use crate::origin::Origin;
use crate::scripts::writer_script;
use crate::toolkit::{Toolkit, check_timeout};

static REQUEST: LazyLock<Script> = LazyLock::new(|| writer_script(include_str!("../lua/request.lua")));

/// Why a call, or one responder, gave no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// Nobody answers to the name now. No work was started.
    #[error("nobody is responding to {0:?}")]
    NoResponders(String),
    /// The responder failed, or dropped the request unanswered. This is what it said.
    #[error("the responder failed: {0:?}")]
    Remote(String),
    /// The responder could not decode the request, or its reply could not be decoded here.
    #[error("the two sides disagree on a type: {0:?}")]
    Decode(String),
    /// No answer came in time. The work may have been started, but will not be from now on.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The request could not be sent. No work was started.
    #[error(transparent)]
    NotSent(#[from] Error),
}

/// What [`Requests::gather`] collected.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gathered<A> {
    /// Each answer with its responder, in the order of arrival.
    pub answers: Vec<(Origin, A)>,
    /// Each [`RequestError::Remote`] or [`RequestError::Decode`] with its responder.
    pub failures: Vec<(Origin, RequestError)>,
    /// How many responders had said nothing at the timeout.
    pub silent: usize,
}

impl Toolkit {
    /// Opens a name for requests of type `Q` with answers of type `A`, to ask, to respond, or both.
    pub fn requests<Q: 'static, A: 'static>(&self, name: &str) -> Open<Requests<Q, A>> {
        let (history, idle) = (limits::REQUEST_HISTORY_BYTES, Some(limits::REQUESTS_IDLE));
        let spec = Spec { data: &["responders", "claims"], history, idle, ..Spec::new("requests") };
        Open::new(self, name, spec, |toolkit, log| Box::pin(Requests::open(toolkit, log)))
    }
}

/// A name at which requests of type `Q` get answers of type `A`.
///
/// A call that is cancelled leaves nothing behind here. Its request may still be worked on, until its timeout.
pub struct Requests<Q, A> {
    pub(super) writer: Writer,
    /// For a responder's replies.
    pub(super) queues: WriteQueues,
    inbox: Arc<Inbox>,
    clock: Arc<Mutex<Clock>>,
    timeout: Duration,
    pub(super) concurrency: usize,
    types: PhantomData<fn(Q) -> A>,
}

impl<Q, A> Requests<Q, A> {
    async fn open(toolkit: Toolkit, log: Log) -> Result<Self, Error> {
        let namespace = &toolkit.namespace;
        let (inbox, clock) = tokio::try_join!(toolkit.inbox.get(namespace), namespace.retry(|| log.clock()))?;
        Ok(Self {
            writer: toolkit.queues.writer(log, &REQUEST),
            queues: toolkit.queues,
            inbox,
            clock: Arc::new(Mutex::new(clock)),
            timeout: limits::REQUEST_TIMEOUT,
            concurrency: limits::CONCURRENCY,
            types: PhantomData,
        })
    }

    /// A handle whose calls wait so long: 5 s unless set.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// A handle that [serves](Self::serve) so many requests at once: 64 unless set.
    #[must_use]
    pub fn concurrency(&self, concurrency: usize) -> Self {
        Self { concurrency, ..self.clone() }
    }

    /// How many calls through this [`Toolkit`] are waiting for an answer, at any name.
    pub fn in_flight(&self) -> usize {
        self.inbox.waiting()
    }
}

impl<Q: Serialize, A: DeserializeOwned> Requests<Q, A> {
    /// Asks a single responder that is free. No other starts the work, even if that one dies.
    pub async fn one(&self, request: &Q) -> Result<A, RequestError> {
        let mut outcome = None;
        let take = |_, answer| {
            outcome = Some(answer);
            ControlFlow::Break(())
        };
        self.call(request, true, take).await?;
        outcome.unwrap_or(Err(RequestError::Timeout(self.timeout)))
    }

    /// Asks every responder, and gives the first success. If all of them fail, it gives the first failure.
    pub async fn first(&self, request: &Q) -> Result<A, RequestError> {
        let mut outcome = None;
        let take = |_, answer: Result<A, _>| {
            let succeeded = answer.is_ok();
            if succeeded || outcome.is_none() {
                outcome = Some(answer);
            }
            if succeeded { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let silent = self.call(request, false, take).await?;
        outcome.filter(|_| silent == 0).unwrap_or(Err(RequestError::Timeout(self.timeout)))
    }

    /// Asks every responder, and waits for all of them or the timeout. That is an error only if none replied.
    pub async fn gather(&self, request: &Q) -> Result<Gathered<A>, RequestError> {
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        let take = |origin, answer| {
            match answer {
                Ok(answer) => answers.push((origin, answer)),
                Err(error) => failures.push((origin, error)),
            }
            ControlFlow::Continue(())
        };
        let silent = self.call(request, false, take).await?;
        if answers.is_empty() && failures.is_empty() {
            return Err(RequestError::Timeout(self.timeout));
        }
        Ok(Gathered { answers, failures, silent })
    }

    /// Passes replies to `take` until it has enough or all have come. Gives how many the timeout cut off.
    async fn call(
        &self,
        request: &Q,
        exclusive: bool,
        mut take: impl FnMut(Origin, Result<A, RequestError>) -> ControlFlow<()>,
    ) -> Result<usize, RequestError> {
        let deadline = Instant::now() + check_timeout(self.timeout)?;
        let (log, json) = (self.writer.log(), codec::encode("request", request)?);
        let call = log.namespace().next_number();
        let mut replies = self.inbox.expect(call);
        let (mut asked, mut heard) = (None, 0);
        let exchange = async {
            let mut sending = pin!(self.send(call, exclusive, json, deadline));
            while asked.is_none_or(|asked| heard < asked) {
                tokio::select! {
                    biased;
                    (origin, reply) = replies.next() => {
                        heard += 1;
                        if take(origin, answer(reply)).is_break() {
                            break;
                        }
                    }
                    sent = &mut sending, if asked.is_none() => asked = Some(match sent {
                        Ok(0) if heard == 0 => return Err(RequestError::NoResponders(log.name().to_owned())),
                        Ok(responders) => responders,
                        // Replies may come all the same, from who knows how many.
                        Err(Error::InDoubt(_)) => usize::MAX,
                        Err(error) => return Err(error.into()),
                    })
                }
            }
            Ok(0)
        };
        let ended = timeout_at(deadline, exchange).await;
        ended.unwrap_or_else(|_| {
            Ok(asked.filter(|&asked| asked < usize::MAX).map_or(1, |asked| asked - heard))
        })
    }

    /// Appends a request, and says to how many responders.
    async fn send(
        &self,
        call: u64,
        exclusive: bool,
        json: Vec<u8>,
        deadline: Instant,
    ) -> Result<usize, Error> {
        let log = self.writer.log();
        if lock(&self.clock).read.elapsed() > limits::CLOCK_MAX_AGE {
            let reading = log.namespace().retry(|| log.clock()).await?;
            lock(&self.clock).update(reading);
        }
        let sent = Instant::now();
        let remaining = deadline.saturating_duration_since(sent).as_micros() as u64;
        let deadline = lock(&self.clock).at_least(deadline);
        let request = Request { call, exclusive, deadline, remaining, json: json.into() };
        let result = self.writer.write(&request.pack()).await?.result;
        let mut numbers = result.split(|&byte| byte == b' ').filter_map(codec::parse::<u64>);
        let (responders, micros) =
            numbers.next().zip(numbers.next()).ok_or_else(|| Error::malformed("reply"))?;
        lock(&self.clock).update(Clock::new(micros, sent));
        Ok(responders as usize)
    }
}

fn answer<A: DeserializeOwned>(Reply { status, body, .. }: Reply) -> Result<A, RequestError> {
    let text = || String::from_utf8_lossy(&body).into_owned();
    match status {
        Status::Answered => {
            codec::decode("reply", &body).map_err(|error| RequestError::Decode(error.to_string()))
        }
        Status::Failed => Err(RequestError::Remote(text())),
        Status::Undecodable => Err(RequestError::Decode(text())),
    }
}

impl<Q, A> Clone for Requests<Q, A> {
    fn clone(&self) -> Self {
        Self {
            writer: self.writer.clone(),
            queues: self.queues.clone(),
            inbox: self.inbox.clone(),
            clock: self.clock.clone(),
            ..*self
        }
    }
}

impl<Q, A> fmt::Debug for Requests<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Requests").field(&self.writer.log().name()).finish()
    }
}
