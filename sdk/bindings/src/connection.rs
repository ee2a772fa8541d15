//! What a client shares with its producers and consumers.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::process::{Process, Scope};
use crate::sync::lock;

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) process: &'static Process,
    pub(crate) sdk: rsc::Client,
    pub(crate) scope: Scope,
    /// The first failure that a producer found when it was closed for its owner.
    unreported: Arc<Mutex<Option<Error>>>,
}

impl Connection {
    pub(crate) fn new(process: &'static Process, sdk: rsc::Client) -> Self {
        Self { process, sdk, scope: process.scope.child(), unreported: Arc::default() }
    }

    /// Closes its consumers, and then its producers.
    pub(crate) async fn close(self) -> Result<()> {
        self.scope.close().await;
        lock(&self.unreported).take().map_or(Ok(()), Err)
    }

    /// Runs a writer's `close` in the background once the token is cancelled, at the latest with the client or the process.
    /// A failure is logged after `context`.
    pub(crate) fn close_later(
        &self,
        context: &'static str,
        close: impl Future<Output = Result<()>> + Send + 'static,
    ) -> CancellationToken {
        let (tasks, unreported) = (&self.scope.producers, self.unreported.clone());
        let closing = tasks.stop.child_token();
        let closed = closing.clone().cancelled_owned();
        self.process.scope.producers.running.spawn(tasks.running.track_future(async move {
            closed.await;
            if let Err(failure) = close.await {
                tracing::error!("{context}; {failure}");
                lock(&unreported).get_or_insert(failure);
            }
        }));
        closing
    }
}
