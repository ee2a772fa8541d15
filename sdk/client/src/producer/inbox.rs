//! Passes records from a producer's handles to its driver.
//!
//! A sender takes one lock for a record: under it the record gets its room in the buffer and its place in the order.
//! The driver takes all that have arrived at once, and is woken for a record only if it could send it.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rsc_logic::producer::{Buffer, Cause, Permit, WaiterId};
use rsc_protocol::{EncodedRecord, Routable};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::pending::{Outcomes, Pending};
use crate::limits::SHARED_OUTCOMES;

/// A record that has its room in the buffer.
pub(super) struct Enqueued {
    pub(super) sent_at: Duration,
    pub(super) record: EncodedRecord,
    pub(super) permit: Permit,
    pub(super) ticket: u32,
}

/// What has arrived since the driver last looked.
#[derive(Default)]
pub(super) struct Arrivals {
    pub(super) records: Vec<Enqueued>,
    /// One for every [`SHARED_OUTCOMES`] of `records`.
    pub(super) outcomes: Vec<Arc<Outcomes>>,
    /// Each with the number of `records` that came before it.
    pub(super) flushes: Vec<(usize, oneshot::Sender<()>)>,
    /// Nothing will follow these.
    pub(super) is_last: bool,
}

pub(super) struct Inbox {
    state: Mutex<State>,
    closed: CancellationToken,
}

struct State {
    buffer: Buffer,
    arrivals: Arrivals,
    is_closed: bool,
    /// The driver, while it sleeps.
    driver: Option<Waker>,
    /// It could send a record that arrived now.
    wants_records: bool,
}

/// A sender that waits in its shard's queue. Dropping this leaves the queue.
struct QueuedSender<'a> {
    inbox: &'a Inbox,
    key: Option<&'a [u8]>,
    waiting: WaiterId,
}

impl Drop for QueuedSender<'_> {
    fn drop(&mut self) {
        self.inbox.lock().buffer.leave(self.key, self.waiting);
    }
}

impl Inbox {
    pub(super) fn new(capacity: usize, shards: u32) -> Self {
        let state = State {
            buffer: Buffer::new(capacity, shards),
            arrivals: Arrivals::default(),
            is_closed: false,
            driver: None,
            wants_records: true,
        };
        Self { state: Mutex::new(state), closed: CancellationToken::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a record, once the buffer has room for its `weight`. Cancel-safe.
    pub(super) async fn enqueue(
        &self,
        record: EncodedRecord,
        ticket: u32,
        weight: usize,
        sent_at: Duration,
        deadline: impl FnOnce() -> Instant,
    ) -> Result<Pending, Cause> {
        let waiting = {
            let mut state = self.lock();
            if state.is_closed {
                return Err(Cause::Closed);
            }
            match state.buffer.take(record.key(), weight) {
                Ok(permit) => return push(state, Enqueued { sent_at, record, permit, ticket }),
                Err(waiting) => waiting,
            }
        };
        // Few records wait, and the timers would make every record's future large.
        let queued = QueuedSender { inbox: self, key: record.key(), waiting };
        let permit = Box::pin(self.wait_for_room(queued, deadline())).await?;
        push(self.lock(), Enqueued { sent_at, record, permit, ticket })
    }

    async fn wait_for_room(&self, queued: QueuedSender<'_>, deadline: Instant) -> Result<Permit, Cause> {
        let permit = poll_fn(|cx| {
            self.lock().buffer.poll(queued.key, queued.waiting, cx.waker()).map_or(Poll::Pending, Poll::Ready)
        });
        let permit = timeout_at(deadline, self.closed.run_until_cancelled(permit)).await;
        permit.map_err(|_| Cause::BufferFull)?.ok_or(Cause::Closed)
    }

    /// Completes once every record so far has its outcome, and fails if the producer is closing.
    pub(super) fn flush(&self) -> oneshot::Receiver<()> {
        let ((done, flushed), mut state) = (oneshot::channel(), self.lock());
        if !state.is_closed {
            let before = state.arrivals.records.len();
            state.arrivals.flushes.push((before, done));
            wake_driver(state);
        }
        flushed
    }

    /// Refuses further records, and ends every wait for room.
    pub(super) fn close(&self) {
        let mut state = self.lock();
        state.arrivals.is_last |= !std::mem::replace(&mut state.is_closed, true);
        wake_driver(state);
        self.closed.cancel();
    }

    /// The shard count that the buffer goes by.
    pub(super) fn shards(&self) -> u32 {
        self.lock().buffer.shards()
    }

    pub(super) fn set_shards(&self, shards: u32) {
        self.lock().buffer.set_shards(shards);
    }

    /// Ready if the driver has something to take. Records count only if it `wants_records`; otherwise it must take them
    /// when it next wakes.
    pub(super) fn poll_arrived(&self, context: &mut Context<'_>, wants_records: bool) -> Poll<()> {
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let mut state = self.lock();
        let Arrivals { records, flushes, is_last, .. } = &state.arrivals;
        if *is_last || !flushes.is_empty() || wants_records && !records.is_empty() {
            budget.made_progress();
            return Poll::Ready(());
        }
        (state.driver, state.wants_records) = (Some(context.waker().clone()), wants_records);
        Poll::Pending
    }

    /// Exchanges `empty` for what has arrived.
    pub(super) fn take(&self, empty: &mut Arrivals) {
        let mut state = self.lock();
        state.driver = None;
        std::mem::swap(&mut state.arrivals, empty);
    }

    /// Frees room in the buffer.
    pub(super) fn release(&self, permits: impl Iterator<Item = Permit>) {
        self.lock().buffer.release(permits);
    }

    /// Gives back the memory that a burst has left, if the burst is over.
    pub(super) fn shrink(&self, keep: usize) {
        let mut state = self.lock();
        if state.arrivals.records.is_empty() {
            state.arrivals.records.shrink_to(keep);
        }
    }
}

fn push(mut state: MutexGuard<'_, State>, enqueued: Enqueued) -> Result<Pending, Cause> {
    if state.is_closed {
        return Err(Cause::Closed);
    }
    let Arrivals { records, outcomes, .. } = &mut state.arrivals;
    let (group, index) = (records.len() / SHARED_OUTCOMES, records.len() % SHARED_OUTCOMES);
    if index == 0 {
        outcomes.push(Arc::default());
    }
    let pending = Pending::new(outcomes[group].clone(), index);
    records.push(enqueued);
    if state.wants_records {
        wake_driver(state);
    }
    Ok(pending)
}

fn wake_driver(mut state: MutexGuard<'_, State>) {
    let driver = state.driver.take();
    drop(state);
    if let Some(driver) = driver {
        driver.wake();
    }
}
