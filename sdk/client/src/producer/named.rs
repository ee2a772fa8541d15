//! A named producer's options and its handle.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rsc_logic::producer::{Cause, Config};
use rsc_logic::source::{NamedConfig, NamedError, NamedSource, fingerprint};
use rsc_protocol::{EncodedRecord, ProducerName, Record, StreamName};

use super::named_driver::Shared;
use crate::admin::handle::Admin;
use crate::error::{Error, Result};
use crate::traces::Tracer;
use crate::transport::connections::Connections;

/// The options of a [`NamedProducer`]. Await it to take the name.
#[must_use = "a producer starts only when it is awaited"]
pub struct NamedProducerBuilder {
    connections: Connections,
    stream: String,
    name: String,
    config: Config,
    whole_input: bool,
    keys_only: bool,
}

impl NamedProducerBuilder {
    pub(super) fn new(connections: Connections, stream: String, name: &str, config: Config) -> Self {
        Self { connections, stream, name: name.into(), config, whole_input: false, keys_only: false }
    }

    /// Says that every run sends its input from the start to the end, as from a file. A run that begins at a later number, or
    /// sends nothing, then fails as a different input does. The input may grow.
    pub fn whole_input(self) -> Self {
        Self { whole_input: true, ..self }
    }

    /// Compares only numbers and keys with earlier runs, for records whose fields differ each time, such as by a timestamp. Every
    /// run under the name must make the same choice.
    pub fn compare_keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }

    async fn start(self) -> Result<NamedProducer> {
        let Self { connections, stream, name, config, whole_input, keys_only } = self;
        config.validate().map_err(Error::Config)?;
        let name: ProducerName = name.parse()?;
        let routing = Admin::new(connections.coordinators.clone()).routing(&stream).await?;
        let stream = routing.stream_prefix.clone();
        // Two runs with one seed would take each other's claim for their own, so it comes from the OS.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let config = NamedConfig { name: name.clone(), producer: config, whole_input };
        let source = NamedSource::new(config, Arc::new(routing.clone()), high ^ low);
        let source = source.map_err(|_| Error::NoShards(stream.clone()))?;
        connections.shards()?.redis().ping_any().await?;
        let producer = NamedProducer {
            shared: Shared::start(name, source, &connections, routing)?,
            keys_only,
            tracer: connections.tracer,
        };
        producer.shared.until(|source| source.is_ready().then_some(())).await?;
        Ok(producer)
    }
}

impl IntoFuture for NamedProducerBuilder {
    type Output = Result<NamedProducer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for NamedProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("NamedProducerBuilder");
        builder.field("stream", &self.stream).field("name", &self.name).finish_non_exhaustive()
    }
}

/// Sends records under a name and the caller's own numbers, such as a file's lines or a table's ids. However often a run is
/// killed and started again, each number is stored once, and the records of a key are stored in the order of their numbers.
///
/// ```no_run
/// # async fn example(client: rsc::Client, rows: Vec<(u64, String, String)>) -> anyhow::Result<()> {
/// let import = client.producer("flights").named("import").await?;
/// let done = import.stored_through();
/// for (id, airport, flight) in rows.into_iter().filter(|(id, ..)| *id > done) {
///     import.enqueue(id, rsc::Record::new(flight).with_key(airport)).await?;
/// }
/// import.close().await?;
/// # Ok(())
/// # }
/// ```
///
/// A run may also send everything again: what is stored is skipped, and records that differ from it are an error. Starting a run
/// stops the name's earlier one. The first failure stops a run, and every later call returns it.
///
/// Await [`close`](Self::close) before the program ends. If the producer is dropped instead, it closes in the background.
pub struct NamedProducer {
    shared: Arc<Shared>,
    keys_only: bool,
    tracer: Option<Tracer>,
}

impl NamedProducer {
    /// Every record through this number is stored, so a run can resume after it. Some later ones may be stored too. It is 0 for
    /// a new name.
    pub fn stored_through(&self) -> u64 {
        self.shared.update(|source| source.stored_through())
    }

    /// How many of this run's records an earlier run had stored.
    pub fn skipped(&self) -> u64 {
        self.shared.update(|source| source.skipped())
    }

    /// Takes the record with this number, and waits for buffer space only. Numbers start at 1 and must rise, with or without gaps.
    ///
    /// Cancel-safe: if its future is dropped, the record is not sent.
    pub async fn enqueue(&self, number: u64, record: Record) -> Result<(), NamedError> {
        self.push(number, fingerprint(&record, self.keys_only), record).await
    }

    /// Like [`enqueue`](Self::enqueue), but `compared` stands for the record's fields where runs are compared. Leave out of it what may
    /// differ between runs of one input.
    pub async fn enqueue_compared_as(
        &self,
        number: u64,
        record: Record,
        compared: &Record,
    ) -> Result<(), NamedError> {
        let compared = Record { key: record.key.clone(), ..compared.clone() };
        self.push(number, fingerprint(&compared, self.keys_only), record).await
    }

    async fn push(&self, number: u64, fingerprint: u64, mut record: Record) -> Result<(), NamedError> {
        if let Some(tracer) = &self.tracer {
            tracer.stamp(self.stream(), &mut record);
        }
        let mut record = Some(EncodedRecord::new(&record, usize::MAX).map_err(Cause::Invalid));
        // A caller that never has to wait would otherwise keep the driver from its thread.
        tokio::task::coop::consume_budget().await;
        let push = |source: &mut NamedSource| {
            match record.take_if(|_| source.has_room())? {
                Ok(record) => source.push(number, fingerprint, record),
                Err(cause) => source.fail(NamedError::Send(cause)),
            }
            Some(())
        };
        self.shared.until(push).await
    }

    /// Sends `payload` under `key`, and returns once it and every earlier record are stored.
    ///
    /// Not cancel-safe: the record may be stored although the future was dropped.
    pub async fn send(
        &self,
        number: u64,
        key: impl AsRef<[u8]>,
        payload: impl Into<Bytes>,
    ) -> Result<(), NamedError> {
        self.enqueue(number, Record::new(payload).with_key(Bytes::copy_from_slice(key.as_ref()))).await?;
        self.flush().await
    }

    /// Waits until every record enqueued before is stored.
    ///
    /// Cancel-safe.
    pub async fn flush(&self) -> Result<(), NamedError> {
        let last = self.shared.update(|source| source.last());
        self.shared.until(|source| source.has_stored(last).then_some(())).await
    }

    /// Refuses further records, and waits until all are stored and Redis knows where the run has ended.
    ///
    /// Cancel-safe: closing goes on, and it can be awaited again.
    pub async fn close(&self) -> Result<(), NamedError> {
        self.shared.update(NamedSource::close);
        self.shared.until(|source| source.is_closed().then_some(())).await
    }

    /// Waits until the run fails, for a caller that is waiting for its input meanwhile.
    ///
    /// Cancel-safe.
    pub async fn failed(&self) -> NamedError {
        self.shared.until(|_| None).await.expect_err("only a failure ends the wait")
    }

    /// The stream that it sends to.
    pub fn stream(&self) -> &StreamName {
        &self.shared.stream
    }

    /// Its name.
    pub fn name(&self) -> &ProducerName {
        &self.shared.name
    }
}

impl Drop for NamedProducer {
    fn drop(&mut self) {
        self.shared.update(NamedSource::abandon);
    }
}

impl fmt::Debug for NamedProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedProducer").field("stream", self.stream()).field("name", self.name()).finish()
    }
}
