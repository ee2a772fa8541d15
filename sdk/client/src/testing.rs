//! Tests a handler with no server: build a [`Message`], run the handler on it, and look at the [`Outcome`].
//!
//! ```
//! use rsc::Message;
//! use rsc::testing::{self, Outcome};
//!
//! async fn charge(message: Message) -> anyhow::Result<()> {
//!     match message.json::<u32>() {
//!         Ok(0) => anyhow::bail!("the bank is closed"),
//!         Ok(_) => {}
//!         Err(_) => message.dead_letter("not an amount"),
//!     }
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let order = |amount| testing::message(amount).key("customer-42").build();
//! assert_eq!(testing::run(order("5"), charge).await, Outcome::Acknowledged);
//! assert_eq!(testing::run(order("0"), charge).await, Outcome::Retry("the bank is closed".into()));
//! assert_eq!(testing::run(order("five"), charge).await, Outcome::DeadLetter("not an amount".into()));
//! # }
//! ```
//!
//! | The consumer starts with | Test it with |
//! |---|---|
//! | [`run`](crate::ConsumerBuilder::run) | [`run`] |
//! | [`run`](crate::ConsumerBuilder::run), with [outputs](crate::ConsumerBuilder::output) | [`run_stage`] |
//! | [`run_batch`](crate::ConsumerBuilder::run_batch) | [`run_batch`] |
//! | [`subscribe`](crate::ConsumerBuilder::subscribe) | [`delivery`] |
//!
//! One call is one attempt. Nothing is retried, and [`max_attempts`](crate::ConsumerBuilder::max_attempts) does not
//! apply. To see what a handler does on a later attempt, set [`MessageBuilder::attempt`].

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use rsc_protocol::limits::MAX_DELAY_MS;
use rsc_protocol::{
    Entry, EntryId, Generation, GrantEpoch, Incarnation, KeyRange, MemberId, Record, ShardIndex, ShardKey,
    StreamName, truncate_text,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::consumer::delivery::{Acker, Delivery};
use crate::consumer::handler::call_handler;
use crate::emit::Emitted;
use crate::message::{Message, OutcomeSink, ShardLease, Source};

/// What a consumer would do with a message. A text is cut to [`TEXT_BYTES`](crate::limits::TEXT_BYTES), as a
/// consumer cuts it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is done with.
    Acknowledged,
    /// It failed with this error, and comes again. After a panic the error is `it panicked`.
    Retry(String),
    /// It comes again after this delay, whatever the handler returned.
    RetryAfter(Duration),
    /// It becomes a dead letter with this reason, whatever the handler returned.
    DeadLetter(String),
}

/// Starts a message with this payload and no key.
pub fn message(payload: impl Into<Bytes>) -> MessageBuilder {
    record(Record::new(payload))
}

/// Starts a message from a record, such as one that the code under test would send.
pub fn record(record: Record) -> MessageBuilder {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    MessageBuilder {
        entry: Entry { id: EntryId { ms: LAST_ID.fetch_add(1, Ordering::Relaxed) + 1, seq: 0 }, record },
        stream: parse("test"),
        shard: ShardIndex(0),
        attempt: 1,
        fencing_token: GrantEpoch(1),
        generation: Generation(1),
        member: parse("test"),
        revoked: false,
        outputs: Vec::new(),
    }
}

/// Builds a [`Message`]. A method that is given an invalid name or id panics.
///
/// Its [`sequence`](Message::sequence) follows from its generation, then its id. So by default it is above that of every
/// message started earlier, and a clone of a message or a builder is a repeat.
///
/// ```
/// let message = rsc::testing::message("5").key("customer-42").field("currency", "EUR").attempt(3).build();
/// assert_eq!(message.field("currency").unwrap(), "EUR");
/// assert_eq!((message.attempt(), message.fencing_token().0), (3, 1));
/// assert!(message.sequence() < rsc::testing::message("6").build().sequence());
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct MessageBuilder {
    entry: Entry,
    stream: StreamName,
    shard: ShardIndex,
    attempt: u32,
    fencing_token: GrantEpoch,
    generation: Generation,
    member: MemberId,
    revoked: bool,
    outputs: Vec<StreamName>,
}

impl MessageBuilder {
    /// Sets the key.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.entry.record.key = Some(key.into());
        self
    }

    /// Adds a field.
    pub fn field(mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.entry.record.fields.push((name.into(), value.into()));
        self
    }

    /// The id, as an [`EntryId`] or as text like `1700000000000-0`. Unless set, it is above every earlier default.
    #[track_caller]
    pub fn id(mut self, id: impl Display) -> Self {
        self.entry.id = parse(&id.to_string());
        self
    }

    /// The stream: `test` unless set.
    #[track_caller]
    pub fn stream(self, stream: &str) -> Self {
        Self { stream: parse(stream), ..self }
    }

    /// The shard: 0 unless set.
    pub fn shard(self, shard: u32) -> Self {
        Self { shard: ShardIndex(shard), ..self }
    }

    /// The attempt: 1 unless set.
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// The fencing token: 1 unless set.
    pub fn fencing_token(self, token: u64) -> Self {
        Self { fencing_token: GrantEpoch(token), ..self }
    }

    /// The stream's generation: 1 unless set.
    pub fn generation(self, generation: u64) -> Self {
        Self { generation: Generation(generation), ..self }
    }

    /// The member that read it: `test` unless set.
    #[track_caller]
    pub fn member(self, member: &str) -> Self {
        Self { member: parse(member), ..self }
    }

    /// Makes [`Message::revoked`] complete at once, as during a handover. Otherwise it never does.
    pub fn revoked(self) -> Self {
        Self { revoked: true, ..self }
    }

    /// Lets the handler emit to this stream, as [`ConsumerBuilder::output`](crate::ConsumerBuilder::output) does. See [`run_stage`].
    #[track_caller]
    pub fn output(mut self, stream: &str) -> Self {
        self.outputs.push(parse(stream));
        self
    }

    /// The message.
    pub fn build(self) -> Message {
        let Self { entry, stream, shard, attempt, fencing_token, generation, member, .. } = self;
        let key = ShardKey::plain(&stream, shard);
        let lease = ShardLease {
            member,
            shard,
            keys: KeyRange::ALL,
            key,
            generation,
            fencing_token,
            group_incarnation: Incarnation(1),
        };
        let revoked = CancellationToken::new();
        if self.revoked {
            revoked.cancel();
        }
        let source = Source {
            stream,
            stream_incarnation: Incarnation(1),
            lease,
            outputs: self.outputs.into(),
            is_traced: false,
            revoked,
            reader: Weak::<Recorder>::new(),
        };
        Message {
            entry: Arc::new(entry),
            source: Arc::new(source),
            shard,
            attempt,
            held_sequence: None,
            emitted: Some(Arc::default()),
        }
    }
}

#[track_caller]
fn parse<T: std::str::FromStr<Err: Display>>(text: &str) -> T {
    match text.parse() {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Calls `handler` once, as [`ConsumerBuilder::run`](crate::ConsumerBuilder::run) would.
///
/// A panic is caught, so a failed assertion inside the handler shows only as an [`Outcome::Retry`].
#[must_use = "a handler's error or panic shows only in the outcome"]
pub async fn run<F, E>(message: Message, handler: impl FnOnce(Message) -> F) -> Outcome
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let (message, recorder) = Recorder::attach(message);
    recorder.outcome(&call_handler(handler, message).await)
}

/// [`run`] for a stage. It also returns the outputs that would be stored, each with its stream: none unless the message is
/// acknowledged.
///
/// ```
/// use rsc::testing::{self, Outcome};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let message = testing::message("hello").output("loud").build();
/// let shout = async |it: rsc::Message| it.emit("loud", "everyone", it.payload().to_ascii_uppercase());
/// let (outcome, outputs) = testing::run_stage(message, shout).await;
/// assert_eq!(outcome, Outcome::Acknowledged);
/// assert_eq!(outputs, [("loud".into(), rsc::Record::new("HELLO").with_key("everyone"))]);
/// # }
/// ```
#[must_use = "a handler's error or panic shows only in the outcome"]
pub async fn run_stage<F, E>(
    message: Message,
    handler: impl FnOnce(Message) -> F,
) -> (Outcome, Vec<(String, Record)>)
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let (emitted, streams) = (Arc::<Emitted>::default(), message.source.outputs.clone());
    let outcome = run(Message { emitted: Some(emitted.clone()), ..message }, handler).await;
    let kept = emitted.take(&streams).filter(|_| outcome == Outcome::Acknowledged);
    let outputs = kept.map(|(stream, record)| (stream.to_string(), record.decode())).collect();
    (outcome, outputs)
}

/// Calls `handler` once, as [`ConsumerBuilder::run_batch`](crate::ConsumerBuilder::run_batch) would, and returns
/// each message's outcome. It panics if there is no message, as a consumer's batch is never empty.
///
/// ```
/// use rsc::testing::{self, Outcome};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let batch = ["5", ""].map(|amount| testing::message(amount).build());
/// let outcomes = testing::run_batch(batch, async |messages| {
///     messages.iter().filter(|it| it.payload().is_empty()).for_each(|it| it.dead_letter("empty"));
///     anyhow::Ok(())
/// });
/// assert_eq!(outcomes.await, [Outcome::Acknowledged, Outcome::DeadLetter("empty".into())]);
/// # }
/// ```
#[must_use = "a handler's error or panic shows only in the outcomes"]
pub async fn run_batch<F, E>(
    messages: impl IntoIterator<Item = Message>,
    handler: impl FnOnce(Vec<Message>) -> F,
) -> Vec<Outcome>
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let (messages, recorders): (Vec<_>, Vec<_>) = messages.into_iter().map(Recorder::attach).unzip();
    assert!(!messages.is_empty(), "a batch needs at least one message");
    let result = call_handler(handler, messages).await;
    recorders.iter().map(|recorder| recorder.outcome(&result)).collect()
}

/// Wraps a message as a [`Subscription`](crate::Subscription) would. The future completes once the delivery is
/// acknowledged, retried, given up or dropped. [`Delivery::commit`] succeeds at once.
///
/// ```
/// use rsc::testing::{self, Outcome};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let (delivery, outcome) = testing::delivery(testing::message("5").build());
/// delivery.retry("the bank is closed");
/// assert_eq!(outcome.await, Outcome::Retry("the bank is closed".into()));
/// # }
/// ```
pub fn delivery(message: Message) -> (Delivery, impl Future<Output = Outcome> + Send + Unpin + 'static) {
    let (message, recorder) = Recorder::attach(message);
    let (sender, outcome) = oneshot::channel();
    let report = Box::new(move |result| drop(sender.send(recorder.outcome(&result))));
    let outcome =
        futures_util::FutureExt::map(outcome, |it| it.expect("a delivery reports when it is dropped"));
    (Delivery::new(message, Acker::Test(report)), outcome)
}

/// Stands in for a shard's reader, and keeps the first reason for which one message was given up, and its last delay.
#[derive(Default)]
struct Recorder {
    reason: OnceLock<String>,
    delay: Mutex<Option<Duration>>,
}

impl Recorder {
    fn attach(message: Message) -> (Message, Arc<Self>) {
        let recorder = Arc::new(Self::default());
        let Source { stream, stream_incarnation, lease, outputs, revoked, .. } = &*message.source;
        let reader: Weak<Self> = Arc::downgrade(&recorder);
        let source = Source {
            stream: stream.clone(),
            stream_incarnation: *stream_incarnation,
            lease: lease.clone(),
            outputs: outputs.clone(),
            is_traced: false,
            revoked: revoked.clone(),
            reader,
        };
        (Message { source: Arc::new(source), ..message }, recorder)
    }

    fn outcome(&self, result: &Result<(), String>) -> Outcome {
        match (self.reason.get(), *self.delay.lock().unwrap_or_else(PoisonError::into_inner), result) {
            (Some(reason), ..) => Outcome::DeadLetter(truncate_text(reason).into()),
            (None, Some(delay), _) => Outcome::RetryAfter(delay.min(Duration::from_millis(MAX_DELAY_MS))),
            (None, None, Err(error)) => Outcome::Retry(truncate_text(error).into()),
            (None, None, Ok(())) => Outcome::Acknowledged,
        }
    }
}

impl OutcomeSink for Recorder {
    fn dead_letter(self: Arc<Self>, _: &Message, reason: &str) {
        self.reason.get_or_init(|| reason.into());
    }

    fn retry_after(self: Arc<Self>, _: &Message, delay: Duration) {
        *self.delay.lock().unwrap_or_else(PoisonError::into_inner) = Some(delay);
    }
}
