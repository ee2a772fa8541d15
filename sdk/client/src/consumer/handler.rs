//! The forms that call a handler.
//!
//! A worker is a task that takes from one shard and calls the handler, until the shard has nothing for
//! it. The reader bounds what is in hand, and with that the number of workers.

use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rsc_logic::consumer::{Reader, Ticket};
use rsc_protocol::EntryId;

use super::bounds::LOGGED_CHARS;
use super::shard::{Outlet, Reading, Shard};
use super::{ConsumerBuilder, Message};
use crate::{Error, Result};

impl ConsumerBuilder {
    /// Calls `handler` for each record until a shutdown or a final error.
    ///
    /// `Ok` acknowledges the record. After an `Err` or a panic it comes again, and no later record of its
    /// key comes before it has succeeded. Shards are handled at the same time. A handler may take as long
    /// as it likes, but must not block its thread, and it is cancelled if its shard is lost.
    ///
    /// Dropping this future shuts the consumer down gracefully, in the background.
    pub async fn run<F, E>(self, handler: impl Fn(Message) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        self.work(handler).await
    }

    /// Like [`Self::run`], with consecutive records of one shard that succeed or fail together. A batch
    /// holds what has arrived, from one record up to [`Self::batch_size`], and never waits for more.
    pub async fn run_batch<F, E>(
        self,
        handler: impl Fn(Vec<Message>) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        if self.options.parallelism.is_some_and(|parallelism| parallelism > 1) {
            return Err(Error::Config(
                "run_batch takes a shard's batches in order, so parallelism must be 1".into(),
            ));
        }
        self.work(handler).await
    }

    async fn work<U: Unit, F, E>(self, handler: impl Fn(U) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let shards = self.client.shards()?.clone();
        let outlet = Arc::new(Handler { handler, unit: PhantomData });
        self.start(Reading { shards, outlet }).await?.end().await
    }
}

/// What a handler is called with.
trait Unit: Sized + Send + 'static {
    fn take(shard: &Arc<Shard>, reader: &mut Reader, now: Duration) -> Option<(Ticket, Self)>;
    fn first_id(&self) -> EntryId;
    fn records(&self) -> usize;
}

impl Unit for Message {
    fn take(shard: &Arc<Shard>, reader: &mut Reader, now: Duration) -> Option<(Ticket, Self)> {
        shard.take_one(reader, now)
    }

    fn first_id(&self) -> EntryId {
        self.id()
    }

    fn records(&self) -> usize {
        1
    }
}

impl Unit for Vec<Message> {
    fn take(shard: &Arc<Shard>, reader: &mut Reader, now: Duration) -> Option<(Ticket, Self)> {
        let mut batch = Vec::new();
        let ticket = reader.take(now, shard.run.options.batch_size, |entry, attempt| {
            batch.push(shard.message(entry, attempt));
        })?;
        Some((ticket, batch))
    }

    fn first_id(&self) -> EntryId {
        self[0].id()
    }

    fn records(&self) -> usize {
        self.len()
    }
}

struct Handler<H, U> {
    handler: H,
    unit: PhantomData<fn(U)>,
}

impl<H, U, F, E> Outlet for Handler<H, U>
where
    H: Fn(U) -> F + Send + Sync + 'static,
    U: Unit,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Display,
{
    fn offer(self: Arc<Self>, offered: &Arc<Shard>) {
        let shard = offered.clone();
        offered.spawn(async move {
            let mut next = shard.accept_offer(|reader, now| U::take(&shard, reader, now));
            while let Some((ticket, unit)) = next {
                let (id, records) = (unit.first_id(), unit.records());
                let call = async { (self.handler)(unit).await.map_err(|error| format!("{error:#}")) };
                let outcome = AssertUnwindSafe(call).catch_unwind().await;
                let outcome = outcome.unwrap_or_else(|_| Err("it panicked".into()));
                if let Err(error) = &outcome {
                    note_failure(&shard, id, ticket.attempt(), error);
                }
                // A handler that never waits would otherwise keep this thread from the heartbeats.
                tokio::task::coop::consume_budget().await;
                next = shard.acknowledging(if outcome.is_ok() { records } else { 0 }, |reader, now| {
                    match outcome {
                        Ok(()) => reader.ack(now, ticket),
                        Err(error) => reader.fail_with(now, ticket, &error),
                    }
                    U::take(&shard, reader, now)
                });
            }
        });
    }
}

/// Counts and logs a failure of the application.
pub(super) fn note_failure(shard: &Shard, id: EntryId, attempt: u32, error: &str) {
    shard.run.metrics.failures.increment(1);
    if let Some(suppressed) = shard.run.handler_warnings.admit() {
        let error: String = error.chars().take(LOGGED_CHARS).collect();
        rsc_shard::warning!(group = %shard.run.group, shard = %shard.lease.key, %id, attempt, ?error, suppressed, "the handler failed");
    }
}
