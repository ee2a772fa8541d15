//! Answers requests with a handler, each in a task of its own, so that a slow one holds up no other.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::caller::Requests;
use super::incoming::Incoming;
use crate::codec;
use crate::error::{Error, Result};
use crate::limits;

/// A handler at work. Dropping this withdraws it, and lets it finish what was sent until then.
#[derive(Debug)]
#[must_use = "the handler is withdrawn when this is dropped"]
pub struct Service {
    close: DropGuard,
    serving: JoinHandle<()>,
}

impl Service {
    /// Withdraws the handler, and waits until it has answered the requests that were sent until then.
    pub async fn stop(self) {
        drop(self.close);
        _ = self.serving.await;
    }
}

impl<Q: DeserializeOwned + Send + 'static, A: Serialize + 'static> Requests<Q, A> {
    /// Answers the requests that are sent from now on, up to [`Self::concurrency`] at once.
    ///
    /// An `Err` or a panic fails that one call. A handler that has started is left to finish.
    pub async fn serve<F, E>(&self, handler: impl Fn(Q) -> F + Send + Sync + 'static) -> Result<Service>
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        E: Display,
    {
        let (concurrency, most) = (self.concurrency, limits::MAX_CONCURRENCY);
        if !(1..=most).contains(&concurrency) {
            return Err(Error::Config(format!("the concurrency is {concurrency}; it must be 1 to {most}")));
        }
        let mut responder = self.responder().await?;
        let close = responder.closing.clone().drop_guard();
        let (handler, free) = (Arc::new(handler), Arc::new(Semaphore::new(concurrency)));
        let serving = tokio::spawn(async move {
            while let Ok(slot) = free.clone().acquire_owned().await
                && let Some(Incoming { request, reply_to, .. }) = responder.recv().await
            {
                let handler = handler.clone();
                tokio::spawn(async move {
                    if Instant::now() >= reply_to.deadline {
                        return reply_to.abandon();
                    }
                    let outcome = handler(request)
                        .await
                        .map(|answer| codec::encode("reply", &answer))
                        .map_err(|cause| format!("{cause:#}"));
                    let sent = match outcome {
                        Ok(json) => reply_to.answer(json).await,
                        Err(cause) => reply_to.fail(cause).await,
                    };
                    if let Err(error) = sent {
                        rsc_redis::warning!(%error, "cannot send a reply");
                    }
                    drop(slot);
                });
            }
            _ = free.acquire_many(concurrency as u32).await;
        });
        Ok(Service { close, serving })
    }
}
