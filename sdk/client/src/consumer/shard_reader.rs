//! One grant's [`Reader`], shared between the driver that fills it and the application that takes from it.
//!
//! There is no queue in between. A record is taken under the reader's lock at the moment of its delivery, so
//! a revoke waits only for records that the application really has.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use rsc_logic::consumer::{AckHandle, CommitStatus, Output, Reader};
use rsc_protocol::shard::RecordId;
use rsc_protocol::{Entry, EntryId, Incarnation, Record, StreamName};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::shared::Shared;
use crate::emit::Emitted;
use crate::limits::LOGGED_CHARS;
use crate::message::{Message, OutcomeSink, ShardLease, Source};

/// Delivers a shard's records to the application.
pub(super) trait Dispatcher: Send + Sync + 'static {
    /// `shard` has records. It is not offered again until [`ShardReader::accept_offer`] was called.
    fn offer(self: Arc<Self>, shard: &Arc<ShardReader>);
}

pub(crate) struct ShardReader {
    pub(super) shared: Arc<Shared>,
    pub(super) source: Arc<Source>,
    dispatcher: Arc<dyn Dispatcher>,
    state: Mutex<State>,
    pub(super) wake_driver: Notify,
    /// Notified after each answer from Redis, for those who wait for a commit.
    pub(super) answered: Notify,
    pub(super) handlers: TaskTracker,
    closed: CancellationToken,
}

struct State {
    reader: Reader,
    /// When the driver's timer will wake it.
    driver_wakes_at: Duration,
    offered: bool,
}

impl ShardReader {
    pub(super) fn new(
        shared: Arc<Shared>,
        stream_incarnation: Incarnation,
        lease: ShardLease,
        reader: Reader,
        dispatcher: Arc<dyn Dispatcher>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            source: Arc::new(Source {
                stream: shared.stream.clone(),
                stream_incarnation,
                lease,
                outputs: shared.outputs.clone(),
                is_traced: shared.connections.tracer.is_some(),
                revoked: CancellationToken::new(),
                reader: this.clone(),
            }),
            shared,
            dispatcher,
            state: Mutex::new(State { reader, driver_wakes_at: Duration::ZERO, offered: false }),
            wake_driver: Notify::new(),
            answered: Notify::new(),
            handlers: TaskTracker::new(),
            closed: CancellationToken::new(),
        })
    }

    pub(super) fn lease(&self) -> &ShardLease {
        &self.source.lease
    }

    /// Changes the state, and then wakes the driver or the dispatcher if there is new work for it.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.shared.now();
        let result = change(&mut state, now);
        let wake_driver = state.reader.end().is_some()
            || state.reader.wake_at(now).is_some_and(|at| at < state.driver_wakes_at);
        if wake_driver {
            state.driver_wakes_at = Duration::ZERO;
        }
        let offer = !state.offered && state.reader.has_work(now);
        state.offered |= offer;
        drop(state);
        if wake_driver {
            self.wake_driver.notify_one();
        }
        if offer {
            self.dispatcher.clone().offer(self);
        }
        result
    }

    pub(super) fn with_reader<T>(self: &Arc<Self>, change: impl FnOnce(&mut Reader, Duration) -> T) -> T {
        self.update(|state, now| change(&mut state.reader, now))
    }

    /// [`Self::with_reader`] for the driver. It also returns when the driver must poll again.
    pub(super) fn poll_reader<T>(
        self: &Arc<Self>,
        poll: impl FnOnce(&mut Reader, Duration) -> T,
    ) -> (T, Option<Duration>) {
        self.update(|state, now| {
            self.count(&mut state.reader);
            let result = poll(&mut state.reader, now);
            let wake_at = state.reader.wake_at(now);
            state.driver_wakes_at = wake_at.unwrap_or(Duration::MAX);
            (result, wake_at)
        })
    }

    fn count(&self, reader: &mut Reader) {
        if let records @ 1.. = reader.take_acknowledged() {
            self.shared.metrics.acknowledged.increment(records);
        }
        if let records @ 1.. = reader.take_emitted() {
            self.shared.metrics.emitted.increment(records);
        }
    }

    pub(super) fn accept_offer<T>(self: &Arc<Self>, take: impl FnOnce(&mut Reader, Duration) -> T) -> T {
        self.update(|state, now| {
            state.offered = false;
            take(&mut state.reader, now)
        })
    }

    fn message(&self, entry: &Arc<Entry>, attempt: u32) -> Message {
        Message {
            entry: entry.clone(),
            source: self.source.clone(),
            shard: self.lease().shard,
            attempt,
            held_sequence: None,
            emitted: None,
        }
    }

    pub(super) fn take_one(&self, reader: &mut Reader, now: Duration) -> Option<(AckHandle, Message)> {
        let mut taken = None;
        let handle = reader.take(now, 1, |entry, attempt| {
            taken = Some(self.message(entry, attempt));
        });
        let (handle, mut message) = handle.zip(taken)?;
        Self::locate(reader, &handle, std::slice::from_mut(&mut message));
        Some((handle, message))
    }

    /// Replaces the messages in `into` with the next one, or with the next `batch`.
    pub(super) fn take_into(
        &self,
        reader: &mut Reader,
        now: Duration,
        batch: bool,
        into: &mut Vec<Message>,
    ) -> Option<AckHandle> {
        into.clear();
        let most = if batch { self.shared.options.batch_size } else { 1 };
        let handle = reader.take(now, most, |entry, attempt| into.push(self.message(entry, attempt)))?;
        Self::locate(reader, &handle, into);
        Some(handle)
    }

    /// Tells the messages of a delivery where they were stored. If they were held, that may be another shard and generation.
    fn locate(reader: &Reader, handle: &AckHandle, messages: &mut [Message]) {
        if handle.has_copies() {
            for (message, sequence) in messages.iter_mut().zip(reader.sequences(handle)) {
                (message.shard, message.held_sequence) = (handle.shard(), Some(Arc::new(sequence)));
            }
        }
    }

    /// In a stage, gives the messages of a delivery a place for their outputs.
    pub(super) fn collect_outputs(&self, messages: &mut [Message]) -> Option<Arc<Emitted>> {
        let emitted = (!self.source.outputs.is_empty()).then(Arc::<Emitted>::default)?;
        messages.iter_mut().for_each(|message| message.emitted = Some(emitted.clone()));
        Some(emitted)
    }

    /// Ends a delivery, and returns what it has emitted.
    pub(super) fn take_outputs(&self, emitted: Option<Arc<Emitted>>) -> impl Iterator<Item = Output<'_>> {
        emitted.map(|emitted| emitted.take(&self.source.outputs)).into_iter().flatten()
    }

    /// Counts and logs a failure of the application.
    pub(super) fn report_failure(&self, id: EntryId, attempt: u32, error: &str) {
        self.shared.metrics.failures.increment(1);
        if let Some(suppressed) = self.shared.warnings.handler.admit(Instant::now()) {
            let error: String = error.chars().take(LOGGED_CHARS).collect();
            rsc_redis::warning!(group = %self.shared.group, shard = %self.lease().key, %id, attempt, ?error, suppressed, "the handler failed");
        }
    }

    /// Runs a handler's task until it ends or the grant does.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.handlers.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Waits until the acknowledgement at `index` is committed, or never will be.
    pub(super) async fn is_committed(self: &Arc<Self>, index: u64) -> bool {
        loop {
            let answered = self.answered.notified();
            match self.with_reader(|reader, _| reader.commit_status(index)) {
                CommitStatus::Pending => answered.await,
                known => return known == CommitStatus::Committed,
            }
        }
    }

    /// Ends the grant if it has not ended, cancels the handlers and wakes everyone who waits.
    pub(super) fn close(self: &Arc<Self>) {
        self.update(|state, _| {
            state.reader.lose();
            self.count(&mut state.reader);
        });
        self.closed.cancel();
        self.source.revoked.cancel();
        self.answered.notify_waiters();
    }
}

impl OutcomeSink for ShardReader {
    fn trace_output(&self, message: &Message, stream: &StreamName, output: &mut Record) {
        if let Some(tracer) = &self.shared.connections.tracer {
            tracer.stamp_output(message.record(), stream, output);
        }
    }

    fn dead_letter(self: Arc<Self>, message: &Message, reason: &str) {
        self.with_reader(|reader, _| reader.give_up(record_id(message), message.attempt, reason));
    }

    fn retry_after(self: Arc<Self>, message: &Message, delay: Duration) {
        self.shared.metrics.delays.increment(1);
        self.with_reader(|reader, _| reader.retry_after(record_id(message), delay));
    }
}

fn record_id(message: &Message) -> RecordId {
    RecordId { shard: message.shard(), id: message.id() }
}
