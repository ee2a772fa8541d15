//! Work whose result the host waits for, on a thread or on an event loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Kind, Result};
use crate::process::{Local, Process};

/// A future that any thread may poll. Dropping it cancels the work, as far as the SDK's method says. A panic in it becomes
/// [`Kind::Internal`].
#[must_use = "dropping it cancels the work"]
pub struct Call<T>(Local<Option<BoxFuture<'static, Result<T>>>>);

impl<T: Send + 'static> Call<T> {
    /// Starts `work` on the runtime's threads.
    pub fn spawn(process: &'static Process, work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        // A host may fork without telling.
        Process::current();
        let task = process.runtime().map(|runtime| AbortOnDropHandle::new(runtime.spawn(work)));
        Self::inline(process, async { task?.await.unwrap_or_else(|_| Err(Error::panicked())) })
    }

    /// Runs `work` on the thread that polls it, and only then. For work that is short, or must keep its caller's order.
    pub fn inline(process: &'static Process, work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Local::new(process, Some(work.boxed())))
    }

    /// Converts the result, on the thread that polls.
    pub fn map<U: Send + 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Call<U> {
        Call::inline(self.0.process(), async { self.await.map(convert) })
    }

    /// The result, or else `waker` is woken when it is worth asking again. After the result it fails.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let _entered = self.0.process().runtime()?.enter();
        let slot = self.0.get_mut()?;
        let work = slot.as_mut().ok_or_else(|| Error::new(Kind::Closed, "the call has ended"))?;
        let poll = catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(&mut Context::from_waker(waker))));
        let poll = poll.unwrap_or_else(|_| Poll::Ready(Err(Error::panicked())));
        if poll.is_ready() {
            *slot = None;
        }
        poll
    }

    /// Blocks until there is a result, or for `timeout`. A host that must notice signals or interrupts waits in slices.
    pub fn wait(&mut self, timeout: Duration) -> Poll<Result<T>> {
        block_on(timeout, |waker| self.poll(waker))
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        // Unfinished work may start a task to clean up.
        let process = self.0.process();
        if let Ok(work @ Some(_)) = self.0.get_mut() {
            let _entered = process.runtime().map(|runtime| runtime.enter());
            *work = None;
        }
    }
}

impl<T: Send + 'static> Future for Call<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.get_mut().poll(context.waker())
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Parks this thread until `poll` is ready, or for `timeout`. [`Duration::MAX`] is no limit.
pub fn block_on<T>(timeout: Duration, mut poll: impl FnMut(&Waker) -> Poll<T>) -> Poll<T> {
    thread_local! {
        static WAKER: Waker = Arc::new(Unparker(thread::current())).into();
    }
    let mut started = None;
    loop {
        let result = WAKER.with(&mut poll);
        if result.is_ready() {
            return result;
        }
        match timeout.saturating_sub(started.get_or_insert_with(Instant::now).elapsed()) {
            Duration::ZERO => return Poll::Pending,
            left => thread::park_timeout(left),
        }
    }
}
