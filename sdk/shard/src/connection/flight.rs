//! Work that many callers need and one does.
//!
//! It runs in a task of its own, so a caller that gives up does not stop it for the others.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

use super::lock;
use crate::{Error, ErrorKind};

type Outcome<T> = Shared<BoxFuture<'static, (Result<T, Error>, Instant)>>;

pub(super) struct Flight<T>(Mutex<Option<Outcome<T>>>);

impl<T> Default for Flight<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> Flight<T> {
    /// Joins the work in progress, or takes the last result if it `stands` at its age, or else calls
    /// `start`. The work goes on whether or not the returned future is polled.
    pub(super) fn join<F, Stands, Start>(
        &self,
        stands: Stands,
        start: Start,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F, Stands, Start>
    where
        Stands: FnOnce(&Result<T, Error>, Duration) -> bool,
        Start: FnOnce() -> F,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let mut slot = lock(&self.0);
        let current = slot
            .take()
            .filter(|outcome| outcome.peek().is_none_or(|(result, at)| stands(result, at.elapsed())));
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
    pub(super) fn last(&self) -> Option<T> {
        lock(&self.0).as_ref()?.peek()?.0.clone().ok()
    }
}
