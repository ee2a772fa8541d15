//! Delivers records by calling a handler, with one record or with a batch.
//!
//! A worker is a task that takes from one shard and calls the handler until the shard has nothing for it. The
//! reader bounds the records in progress, and with that the number of workers.

use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rsc_logic::consumer::{AckHandle, Reader};
use rsc_protocol::GroupName;

use super::builder::ConsumerBuilder;
use super::driver::ReadMode;
use super::shard_reader::{Dispatcher, ShardReader};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::traces::{Span, Tracer};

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

    async fn work<I: HandlerInput, F, E>(self, handler: impl Fn(I) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let shards = self.connections.shards()?.clone();
        let dispatcher = Arc::new(Handler { handler, input: PhantomData });
        self.start(ReadMode { shards, dispatcher }).await?.end().await
    }
}

/// What a handler is called with.
trait HandlerInput: Sized + Send + 'static {
    fn take(shard: &ShardReader, reader: &mut Reader, now: Duration) -> Option<(AckHandle, Self)>;
    fn messages(&mut self) -> &mut [Message];
    fn begin_span(&self, tracer: &Tracer, group: &GroupName) -> Span;
}

impl HandlerInput for Message {
    fn take(shard: &ShardReader, reader: &mut Reader, now: Duration) -> Option<(AckHandle, Self)> {
        shard.take_one(reader, now)
    }

    fn messages(&mut self) -> &mut [Message] {
        std::slice::from_mut(self)
    }

    fn begin_span(&self, tracer: &Tracer, group: &GroupName) -> Span {
        tracer.process(group, self)
    }
}

impl HandlerInput for Vec<Message> {
    fn take(shard: &ShardReader, reader: &mut Reader, now: Duration) -> Option<(AckHandle, Self)> {
        let mut batch = Vec::new();
        shard.take_into(reader, now, true, &mut batch).map(|handle| (handle, batch))
    }

    fn messages(&mut self) -> &mut [Message] {
        self
    }

    fn begin_span(&self, tracer: &Tracer, group: &GroupName) -> Span {
        tracer.process_batch(group, self)
    }
}

struct Handler<H, I> {
    handler: H,
    input: PhantomData<fn(I)>,
}

impl<H, I, F, E> Dispatcher for Handler<H, I>
where
    H: Fn(I) -> F + Send + Sync + 'static,
    I: HandlerInput,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Display,
{
    fn offer(self: Arc<Self>, offered: &Arc<ShardReader>) {
        let shard = offered.clone();
        offered.spawn(async move {
            let mut next = shard.accept_offer(|reader, now| I::take(&shard, reader, now));
            while let Some((handle, mut input)) = next {
                let (id, emitted) = (input.messages()[0].id(), shard.collect_outputs(input.messages()));
                let outcome = match &shard.shared.connections.tracer {
                    None => call_handler(&self.handler, input).await,
                    Some(tracer) => {
                        let span = input.begin_span(tracer, &shard.shared.group);
                        let outcome = span.around(call_handler(&self.handler, input)).await;
                        span.end_process(outcome.as_ref().err().map(String::as_str));
                        outcome
                    }
                };
                let outputs = shard.take_outputs(emitted);
                if let Err(error) = &outcome {
                    shard.report_failure(id, handle.attempt(), error);
                }
                // A handler that never waits would otherwise keep this thread from the heartbeats.
                tokio::task::coop::consume_budget().await;
                next = shard.with_reader(|reader, now| {
                    match outcome {
                        Ok(()) => reader.ack_with(now, handle, outputs),
                        Err(error) => reader.fail_with(now, handle, &error),
                    }
                    I::take(&shard, reader, now)
                });
            }
        });
    }
}

/// Calls a handler, and turns its error or its panic into the text that is logged and stored.
pub(crate) async fn call_handler<I, F, E>(handler: impl FnOnce(I) -> F, input: I) -> Result<(), String>
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let call = async { handler(input).await.map_err(|error| format!("{error:#}")) };
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()))
}
