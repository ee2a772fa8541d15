//! Gathers the outcomes of a producer's sends, so that one thread of the host completes its own futures in batches.

use std::sync::Mutex;
use std::task::{Poll, Waker};

use futures_util::task::AtomicWaker;
use rsc::{Receipt, SendError};

use crate::sync::lock;

/// What has ended. A ticket is a number that the host chose.
#[derive(Debug)]
pub enum Completion {
    /// Sends, by their tickets.
    Sends(Vec<(u32, Result<Receipt, SendError>)>),
    /// A flush or a close, by its ticket. It comes after the sends that it waited for.
    Flush(u32),
    /// The producer has failed, and the sends that are left get no outcome.
    Abandoned,
}

/// See [`Client::producer_into`](crate::Client::producer_into). Reporting the failures is the host's duty.
#[derive(Default)]
pub struct Completions {
    ready: Mutex<Vec<Completion>>,
    waker: AtomicWaker,
}

impl Completions {
    /// Adds one, from any thread.
    pub fn push(&self, completion: Completion) {
        lock(&self.ready).push(completion);
        self.waker.wake();
    }

    /// All that there are, in the order in which they ended. Only one thread may poll.
    pub fn poll(&self, waker: &Waker) -> Poll<Vec<Completion>> {
        self.waker.register(waker);
        let ready = std::mem::take(&mut *lock(&self.ready));
        if ready.is_empty() { Poll::Pending } else { Poll::Ready(ready) }
    }
}
