//! Gathers the results of many calls, so that one thread of the host completes its futures in batches.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};

use crate::process::lock;

/// Futures, such as [`Call`](crate::Call)s or [`rsc::Pending`]s, each under a number that the host chose.
///
/// A send whose failure comes out of here counts as seen, so a flush does not report it.
pub struct Completions<F> {
    /// Apart from `running`, so that adding never waits for a poll.
    added: Mutex<Vec<Numbered<F>>>,
    running: Mutex<FuturesUnordered<Numbered<F>>>,
    waker: AtomicWaker,
}

struct Numbered<F>(u64, F);

impl<F: Future + Unpin> Future for Numbered<F> {
    type Output = (u64, F::Output);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.1.poll_unpin(context).map(|output| (self.0, output))
    }
}

impl<F> Default for Completions<F> {
    fn default() -> Self {
        Self { added: Mutex::default(), running: Mutex::default(), waker: AtomicWaker::new() }
    }
}

impl<F: Future + Unpin> Completions<F> {
    /// Adds a future, from any thread.
    pub fn add(&self, number: u64, future: F) {
        lock(&self.added).push(Numbered(number, future));
        self.waker.wake();
    }

    /// Moves every result that there is to `into`. It is ready if there was one. Only one thread may poll.
    pub fn poll(&self, waker: &Waker, into: &mut Vec<(u64, F::Output)>) -> Poll<()> {
        self.waker.register(waker);
        let (mut running, before) = (lock(&self.running), into.len());
        let added = std::mem::take(&mut *lock(&self.added));
        running.extend(added);
        while let Poll::Ready(Some(result)) = running.poll_next_unpin(&mut Context::from_waker(waker)) {
            into.push(result);
        }
        if into.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}
