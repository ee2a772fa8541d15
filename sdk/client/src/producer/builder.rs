//! A producer's options, and its start.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rsc_logic::producer::{Config, LostWrites};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::driver::{Driver, LossHandler, OutcomeHandler, Shared};
use super::handle::Producer;
use super::inbox::Inbox;
use super::metrics::Metrics;
use super::named::NamedProducerBuilder;
use super::pending::FailureTracker;
use crate::admin::handle::Admin;
use crate::error::{Error, Result};
use crate::transport::connections::Connections;

/// The options of a [`Producer`]. Await it to start the producer.
#[must_use = "a producer starts only when it is awaited"]
pub struct ProducerBuilder {
    connections: Connections,
    stream: String,
    config: Config,
    on_data_loss: Option<LossHandler>,
    on_outcomes: Option<OutcomeHandler>,
}

impl ProducerBuilder {
    pub(crate) fn new(connections: Connections, stream: &str) -> Self {
        Self {
            connections,
            stream: stream.into(),
            config: Config::default(),
            on_data_loss: None,
            on_outcomes: None,
        }
    }

    /// How long one record may take, waiting for buffer space and all retries included: 2 minutes unless
    /// set, and at most 30.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = timeout;
        self
    }

    /// The most records in one batch: 500 unless set. A batch never waits to fill; it takes what arrived
    /// while the one before was on its way.
    pub fn batch_records(mut self, records: usize) -> Self {
        self.config.batch_records = records;
        self
    }

    /// The most bytes in one batch: 512 KiB unless set. A larger record goes alone.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.config.batch_bytes = bytes;
        self
    }

    /// The most records without an outcome: 32,768 unless set. Beyond that, sending waits. A quarter is kept in equal
    /// parts for the shards, so the keys of one shard wait from three quarters on.
    pub fn buffer_records(mut self, records: usize) -> Self {
        self.config.buffer_records = records;
        self
    }

    /// The most bytes in records without an outcome: 32 MiB unless set. Beyond that, sending waits. It is
    /// shared as [`Self::buffer_records`] is, and one record may take the buffer past it.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.config.buffer_bytes = bytes;
        self
    }

    /// Starts no record after an enqueued one has failed, so that no key has a hole in its records.
    ///
    /// Batches already on their way still get their true outcome. Every other record, waiting or new,
    /// fails with [`Cause::EarlierFailure`](crate::Cause::EarlierFailure).
    pub fn stop_on_failure(mut self) -> Self {
        self.config.stop_on_failure = true;
        self
    }

    /// Calls `handler` when a shard turns out to have lost writes. The loss is also logged, and sending
    /// goes on. The handler runs on the producer's task, so it must not block.
    pub fn on_data_loss(mut self, handler: impl Fn(LostWrites) + Send + Sync + 'static) -> Self {
        self.on_data_loss = Some(Arc::new(handler));
        self
    }

    /// For a client in another language that has futures of its own. Outcomes go to `handler` in batches, each with its record's
    /// ticket, and before the flush that waits for them ends. Neither a `Pending` nor a flush then reports them. An empty batch
    /// says that the records which are left will get none. It must not block.
    #[doc(hidden)]
    pub fn on_outcomes(
        mut self,
        handler: impl Fn(Vec<(u32, Result<crate::Receipt, crate::SendError>)>) + Send + Sync + 'static,
    ) -> Self {
        self.on_outcomes = Some(Box::new(handler));
        self
    }

    /// Makes it a [`NamedProducer`](crate::NamedProducer), which can start again and store only what is missing. It keeps the
    /// timeout, and the sizes of the batches and the buffer. Any failure or loss stops it.
    pub fn named(self, name: impl AsRef<str>) -> NamedProducerBuilder {
        NamedProducerBuilder::new(self.connections, self.stream, name.as_ref(), self.config)
    }

    async fn start(self) -> Result<Producer> {
        self.config.validate().map_err(Error::Config)?;
        let shards = self.connections.shards()?.clone();
        let routing = Admin::new(self.connections.coordinators.clone()).routing(&self.stream).await?;
        let stream = routing.stream_prefix.clone();
        if routing.shards.is_empty() {
            return Err(Error::NoShards(stream));
        }
        shards.redis().ping_any().await?;

        let shared = Arc::new(Shared {
            config: self.config,
            started: Instant::now(),
            inbox: Inbox::new(self.config.capacity(), routing.shard_count),
            failures: FailureTracker::new(stream.clone()),
            metrics: Metrics::register(&stream),
            ended: CancellationToken::new(),
            tracer: self.connections.tracer,
            stream,
        });
        let driver = Driver::new(shared.clone(), &routing, self.on_data_loss, self.on_outcomes);
        tokio::spawn(driver.run(self.connections.coordinators, shards, routing));
        Ok(Producer::new(shared))
    }
}

impl IntoFuture for ProducerBuilder {
    type Output = Result<Producer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("ProducerBuilder");
        builder.field("stream", &self.stream).field("config", &self.config).finish_non_exhaustive()
    }
}
