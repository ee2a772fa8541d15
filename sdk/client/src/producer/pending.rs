//! Carries each record's outcome to its sender, and counts the failures that nobody has looked at.
//!
//! A failure is reported by its [`Pending`], by the next flush, or at the very end in the log.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use rsc_logic::producer::{Cause, Receipt, SendError};
use rsc_protocol::StreamName;

/// The outcomes of some records that were enqueued in a row. They share one allocation, and the driver does not touch
/// it if all their [`Pending`]s were dropped.
#[derive(Debug, Default)]
pub(super) struct Outcomes(Mutex<Vec<Slot>>);

#[derive(Debug, Default)]
enum Slot {
    #[default]
    Empty,
    Awaited(Waker),
    Done(Result<Receipt, Box<TrackedError>>),
    /// The driver ended first.
    Abandoned,
}

impl Outcomes {
    fn with_slot<T>(&self, index: usize, change: impl FnOnce(&mut Slot) -> T) -> T {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() <= index {
            slots.resize_with(index + 1, Slot::default);
        }
        change(&mut slots[index])
    }
}

/// The driver's end of a [`Pending`].
#[derive(Debug)]
pub(super) struct Reply {
    /// None if nobody waits.
    outcomes: Option<Arc<Outcomes>>,
    index: usize,
}

impl Reply {
    pub(super) fn new(outcomes: Option<Arc<Outcomes>>, index: usize) -> Self {
        Self { outcomes, index }
    }

    pub(super) fn send(mut self, outcome: Result<Receipt, Box<TrackedError>>) {
        self.settle(Slot::Done(outcome));
    }

    fn settle(&mut self, outcome: Slot) {
        if let Some(outcomes) = self.outcomes.take()
            && let Slot::Awaited(waker) =
                outcomes.with_slot(self.index, |slot| std::mem::replace(slot, outcome))
        {
            waker.wake();
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.outcomes.is_some() {
            self.settle(Slot::Abandoned);
        }
    }
}

/// The outcome of an enqueued record. Dropping it does not cancel the send.
pub struct Pending {
    outcomes: Arc<Outcomes>,
    index: usize,
}

impl Pending {
    pub(super) fn new(outcomes: Arc<Outcomes>, index: usize) -> Self {
        Self { outcomes, index }
    }
}

impl Future for Pending {
    type Output = Result<Receipt, SendError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let before = self.outcomes.with_slot(self.index, |slot| match slot {
            Slot::Empty | Slot::Awaited(_) => std::mem::replace(slot, Slot::Awaited(context.waker().clone())),
            Slot::Done(_) | Slot::Abandoned => std::mem::take(slot),
        });
        match before {
            Slot::Empty | Slot::Awaited(_) => Poll::Pending,
            Slot::Done(outcome) => Poll::Ready(outcome.map_err(|failure| failure.mark_reported())),
            Slot::Abandoned => Poll::Ready(Err(SendError::Unknown(Cause::Closed))),
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

/// Failed records whose [`Pending`] nobody had awaited at the time of a flush.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "of the records that nobody awaited, {not_stored} were not stored and {unknown} are unknown: {cause}"
)]
#[non_exhaustive]
pub struct Unreported {
    /// How many are certainly not stored.
    pub not_stored: u64,
    /// How many may or may not be stored.
    pub unknown: u64,
    /// The cause of the first of them.
    pub cause: Cause,
}

impl Unreported {
    fn count_of(&mut self, error: &SendError) -> &mut u64 {
        match error {
            SendError::NotStored(_) => &mut self.not_stored,
            SendError::Unknown(_) => &mut self.unknown,
        }
    }
}

#[derive(Debug, Default)]
struct State {
    flushes: u64,
    unreported: Option<Unreported>,
}

/// The failures since the last flush that nobody has awaited.
#[derive(Debug)]
pub(super) struct FailureTracker {
    stream: StreamName,
    state: Mutex<State>,
}

impl FailureTracker {
    pub(super) fn new(stream: StreamName) -> Arc<Self> {
        Arc::new(Self { stream, state: Mutex::default() })
    }

    pub(super) fn add(self: &Arc<Self>, error: SendError) -> Box<TrackedError> {
        let mut state = self.state();
        let first = || Unreported { not_stored: 0, unknown: 0, cause: error.cause().clone() };
        *state.unreported.get_or_insert_with(first).count_of(&error) += 1;
        Box::new(TrackedError { error, flushes: state.flushes, failures: self.clone() })
    }

    /// Counts records that will never get an outcome.
    pub(super) fn abandon(&self, records: usize) {
        let first = Unreported { not_stored: 0, unknown: 0, cause: Cause::Closed };
        self.state().unreported.get_or_insert(first).unknown += records as u64;
    }

    pub(super) fn report(&self) -> Result<(), Unreported> {
        let mut state = self.state();
        state.flushes += 1;
        state.unreported.take().map_or(Ok(()), Err)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for FailureTracker {
    fn drop(&mut self) {
        if let Err(unreported) = self.report() {
            rsc_redis::failure!(stream = %self.stream, "a producer was dropped without `close`; {unreported}");
        }
    }
}

/// A failure that counts as unreported until someone awaits it.
#[derive(Debug)]
pub(super) struct TrackedError {
    error: SendError,
    flushes: u64,
    failures: Arc<FailureTracker>,
}

impl TrackedError {
    fn mark_reported(self) -> SendError {
        let mut state = self.failures.state();
        if state.flushes == self.flushes {
            state.unreported.take_if(|unreported| {
                *unreported.count_of(&self.error) -= 1;
                unreported.not_stored + unreported.unknown == 0
            });
        }
        self.error
    }
}
