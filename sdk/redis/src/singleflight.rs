//! Deduplicates concurrent calls: the first caller starts the work, and all share its result.
//!
//! It runs in a task of its own, so a caller that gives up does not stop it for the others.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::sync::lock;

type Outcome<T> = Shared<BoxFuture<'static, (Result<T, Error>, Instant)>>;

pub(crate) struct SingleFlight<T>(Mutex<Option<Outcome<T>>>);

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    /// Joins the work in progress, or reuses the last result if `is_fresh` accepts it at its age, or else calls
    /// `start`. The work goes on whether or not the returned future is polled.
    pub(crate) fn join<F, IsFresh, Start>(
        &self,
        is_fresh: IsFresh,
        start: Start,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F, IsFresh, Start>
    where
        IsFresh: FnOnce(&Result<T, Error>, Duration) -> bool,
        Start: FnOnce() -> F,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let mut slot = lock(&self.0);
        let current = slot
            .take()
            .filter(|outcome| outcome.peek().is_none_or(|(result, at)| is_fresh(result, at.elapsed())));
        let outcome = current.unwrap_or_else(|| {
            let task = tokio::spawn(start());
            let stopped = |_| Err(Error::new(ErrorKind::Unreachable, "the runtime is shutting down"));
            let outcome = task.map(move |result| (result.unwrap_or_else(stopped), Instant::now()));
            let outcome = outcome.boxed().shared();
            // `peek` sees a result only once someone has awaited it.
            tokio::spawn(outcome.clone());
            outcome
        });
        *slot = Some(outcome.clone());
        outcome.map(|(result, _)| result)
    }

    /// The last result, if it was a success.
    pub(crate) fn last(&self) -> Option<T> {
        lock(&self.0).as_ref()?.peek()?.0.clone().ok()
    }
}
