//! Broadcast events. Every running subscriber sees each event once, in one order, or is told what it missed.
//!
//! A subscription is a cursor in the log and nothing else. One that is slow falls behind in Redis, where it
//! takes nothing from the others.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::codec;
use crate::error::{Error, Result};
use crate::keys::check_name;
use crate::limits;
use crate::log::{APPEND, Entry, Spec, Step, Writer};
use crate::open::Open;
use crate::origin::Origin;
use crate::toolkit::Toolkit;

/// A type of event.
pub trait Event: Serialize + DeserializeOwned {
    /// Its name on the wire, which outlives any renaming in Rust: `"order.placed"`.
    const NAME: &'static str;
}

pub(crate) const KIND: &str = "events";

impl Toolkit {
    /// Opens a topic of events. It may carry many types, and all of them share one order.
    pub fn events(&self, topic: &str) -> Open<Events> {
        let spec = Spec { history: limits::EVENT_HISTORY_BYTES, ..Spec::new(KIND) };
        Open::new(self, topic, spec, |toolkit, log| {
            Box::pin(async move { Ok(Events { writer: toolkit.queues.writer(log, &APPEND) }) })
        })
    }
}

impl Open<Events> {
    /// How many bytes of the latest events this publisher leaves in Redis for subscribers that are behind:
    /// 8 MiB unless set. Redis holds up to twice as many.
    pub fn history(self, bytes: usize) -> Self {
        self.with(|spec| Ok(Spec { history: bytes, ..spec }))
    }
}

/// A topic of events. What one process publishes keeps its order.
#[derive(Clone)]
pub struct Events {
    writer: Writer,
}

impl Events {
    /// Publishes an event, and waits until Redis has it. If cancelled, it may still be published.
    pub async fn publish<E: Event>(&self, event: &E) -> Result<()> {
        self.writer.write(&item(E::NAME, &codec::encode("event", event)?)?).await.map(drop)
    }

    /// Queues an event, and waits only if the queue is full. [`Self::flush`] reports a failure. Cancel-safe.
    pub async fn enqueue<E: Event>(&self, event: &E) -> Result<()> {
        self.writer.enqueue(&item(E::NAME, &codec::encode("event", event)?)?).await
    }

    /// Like [`Self::publish`], for an event that is JSON already.
    pub async fn publish_json(&self, name: &str, json: &[u8]) -> Result<()> {
        self.writer.write(&checked_item(name, json)?).await.map(drop)
    }

    /// Like [`Self::enqueue`], for an event that is JSON already.
    pub async fn enqueue_json(&self, name: &str, json: &[u8]) -> Result<()> {
        self.writer.enqueue(&checked_item(name, json)?).await
    }

    /// Waits until Redis has all that this process queued, and gives the first failure since the last flush.
    pub async fn flush(&self) -> Result<()> {
        self.writer.flush().await
    }

    /// Subscribes to the events of one type that are published from now on.
    pub async fn subscribe<E: Event>(&self) -> Result<Subscription<E>> {
        self.subscribe_to(|event| event.decode()).await
    }

    /// Subscribes to the events of every type that are published from now on.
    pub async fn subscribe_all(&self) -> Result<Subscription<AnyEvent>> {
        self.subscribe_to(|event| Some(Ok(event))).await
    }

    async fn subscribe_to<E>(&self, select: fn(AnyEvent) -> Option<Result<E>>) -> Result<Subscription<E>> {
        let log = self.writer.log();
        let reader = log.reader().await?.without_repeats();
        let steps = stream::unfold(reader, async |mut reader| Some((reader.next().await, reader))).boxed();
        Ok(Subscription { steps, entry: None, select, origin: log.namespace().origin, skip_own: false })
    }
}

fn checked_item(name: &str, json: &[u8]) -> Result<Vec<u8>> {
    codec::check_size("event", json, limits::VALUE_BYTES)?;
    let invalid =
        |cause: &dyn fmt::Display| Error::Encode { what: "event", cause: format!("it is not JSON: {cause}") };
    let text = std::str::from_utf8(json).map_err(|cause| invalid(&cause))?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| invalid(&cause))?;
    item(name, json)
}

fn item(name: &str, json: &[u8]) -> Result<Vec<u8>> {
    check_name("name of the event's type", name)?;
    Ok(codec::pack(&[name.as_bytes(), json]))
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Events").field(&self.writer.log().name()).finish()
    }
}

/// An event of any type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AnyEvent {
    name: Bytes,
    json: Bytes,
}

impl AnyEvent {
    /// The name of its type.
    pub fn name(&self) -> &str {
        std::str::from_utf8(&self.name).unwrap_or_default()
    }

    /// Its content.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The event, if it has the name of the type `E`.
    pub fn decode<E: Event>(&self) -> Option<Result<E>> {
        (self.name == E::NAME).then(|| codec::decode("event", &self.json))
    }
}

/// An event as a subscriber gets it. It dereferences to the event.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received<E> {
    /// What was published.
    pub event: E,
    /// Who published it.
    pub origin: Origin,
    /// When Redis took it, by Redis's clock.
    pub time: SystemTime,
    /// Its place among the topic's events of all types, from 1. Numbers can recur after [`Error::Reset`].
    pub sequence: u64,
    is_own: bool,
}

impl<E> Received<E> {
    /// Whether it was published through this [`Toolkit`].
    pub fn is_own(&self) -> bool {
        self.is_own
    }
}

impl<E> Deref for Received<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.event
    }
}

/// Events in the topic's order. It is also a [`Stream`], which never ends.
pub struct Subscription<E> {
    steps: BoxStream<'static, Step>,
    /// What is left of an entry. Its `before` counts the items that were taken.
    entry: Option<Entry>,
    select: fn(AnyEvent) -> Option<Result<E>>,
    origin: Origin,
    skip_own: bool,
}

impl<E> Subscription<E> {
    /// Leaves out what is published through this [`Toolkit`].
    #[must_use]
    pub fn skip_own(self) -> Self {
        Self { skip_own: true, ..self }
    }

    /// Waits for the next event, through any outage. Cancel-safe.
    ///
    /// No error ends the subscription. [`Error::Lagged`] and [`Error::Reset`] stand for events that were
    /// missed, and [`Error::Decode`] for one that is not an `E`. If Redis refuses the reads, as after a change
    /// of password, that is an error once a second.
    pub async fn recv(&mut self) -> Result<Received<E>> {
        std::future::poll_fn(|context| self.poll_recv(context)).await
    }

    fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Received<E>>> {
        loop {
            if let Some(received) = self.next_in_entry() {
                return Poll::Ready(received);
            }
            match ready!(self.steps.poll_next_unpin(context)).expect("a reader has no end") {
                Step::Entry(entry) if self.skip_own && entry.origin == self.origin => {}
                Step::Entry(entry) => self.entry = Some(entry),
                Step::Lagged(count) => return Poll::Ready(Err(Error::Lagged(count))),
                Step::Reset => return Poll::Ready(Err(Error::Reset)),
                Step::Failed(error) if !error.is_retryable() => return Poll::Ready(Err(error)),
                Step::Failed(_) | Step::CaughtUp(_) => {}
            }
        }
    }

    fn next_in_entry(&mut self) -> Option<Result<Received<E>>> {
        let entry = self.entry.as_mut()?;
        while let Some(item) = entry.items.next() {
            entry.before.seq += 1;
            let event = match codec::unpack(item) {
                Some([name, json]) => (self.select)(AnyEvent { name, json }),
                None => Some(Err(Error::malformed("event"))),
            };
            if let Some(event) = event {
                let (origin, time, sequence) = (entry.origin, entry.time(), entry.before.seq);
                return Some(event.map(|event| Received {
                    event,
                    origin,
                    time,
                    sequence,
                    is_own: origin == self.origin,
                }));
            }
        }
        self.entry = None;
        None
    }
}

impl<E> Stream for Subscription<E> {
    type Item = Result<Received<E>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_recv(context).map(Some)
    }
}

impl<E> fmt::Debug for Subscription<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
