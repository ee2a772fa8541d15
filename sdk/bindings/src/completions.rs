//! Gathers the results of many calls, so that one thread of the host completes its futures in batches.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;

use crate::process::lock;

/// Futures, such as [`Call`](crate::Call)s or [`rsc::Pending`]s, each under a number that the host chose. Their results come
/// out in the order in which they were ready.
///
/// A send whose failure comes out of here counts as seen, so a flush does not report it.
pub struct Completions<F: Future>(Arc<Queue<F>>);

struct Queue<F: Future> {
    ready: Mutex<Vec<Ready<F>>>,
    waker: AtomicWaker,
}

enum Ready<F: Future> {
    Woken(Arc<Task<F>>),
    Done(u64, F::Output),
}

/// Whatever will wake it keeps it alive.
struct Task<F: Future> {
    number: u64,
    future: Mutex<Option<F>>,
    queue: Weak<Queue<F>>,
}

impl<F: Future> Queue<F> {
    fn push(&self, item: Ready<F>) {
        let mut ready = lock(&self.ready);
        ready.push(item);
        let is_first = ready.len() == 1;
        drop(ready);
        if is_first {
            self.waker.wake();
        }
    }
}

impl<F: Future<Output: Send> + Unpin + Send + 'static> Task<F> {
    fn poll(self: &Arc<Self>) -> Option<F::Output> {
        let (waker, mut future) = (Waker::from(self.clone()), lock(&self.future));
        let Poll::Ready(output) = future.as_mut()?.poll_unpin(&mut Context::from_waker(&waker)) else {
            return None;
        };
        *future = None;
        Some(output)
    }
}

impl<F: Future<Output: Send> + Send> Wake for Task<F> {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.queue.upgrade() {
            queue.push(Ready::Woken(self));
        }
    }
}

impl<F: Future> Default for Completions<F> {
    fn default() -> Self {
        Self(Arc::new(Queue { ready: Mutex::default(), waker: AtomicWaker::new() }))
    }
}

impl<F: Future<Output: Send> + Unpin + Send + 'static> Completions<F> {
    /// Adds a future, from any thread. That thread polls it first, so the one that takes the results sleeps until there is one.
    pub fn add(&self, number: u64, future: F) {
        let task =
            Arc::new(Task { number, future: Mutex::new(Some(future)), queue: Arc::downgrade(&self.0) });
        if let Some(output) = task.poll() {
            self.0.push(Ready::Done(number, output));
        }
    }

    /// Moves every result that there is to `into`. It is ready if there was one. Only one thread may poll.
    pub fn poll(&self, waker: &Waker, into: &mut Vec<(u64, F::Output)>) -> Poll<()> {
        self.0.waker.register(waker);
        let (ready, before) = (std::mem::take(&mut *lock(&self.0.ready)), into.len());
        into.extend(ready.into_iter().filter_map(|item| match item {
            Ready::Woken(task) => Some((task.number, task.poll()?)),
            Ready::Done(number, output) => Some((number, output)),
        }));
        if into.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}
