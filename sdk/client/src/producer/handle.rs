//! The producer's handle: it admits records to the buffer and passes them to the driver.
//!
//! A record holds its share of the buffer from admission to outcome, which is what bounds the driver's inbox.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use rsc_logic::producer::{Cause, Receipt, SendError};
use rsc_protocol::{EncodedRecord, Record, Routable, StreamName};
use tokio::time::Instant;

use super::driver::Shared;
use super::pending::{Pending, Unreported};

/// Sends records to one stream. Clones share one buffer and one order.
///
/// Each record is stored once, however often it is retried, and records with equal keys are stored in the
/// order in which they were enqueued. If one fails, the later ones of its key still go out, unless the
/// producer was started with [`stop_on_failure`](crate::ProducerBuilder::stop_on_failure).
///
/// Await [`close`](Self::close) before the program ends. If the last clone is dropped instead, the records
/// in the buffer are still sent for as long as the runtime lives, and failures are logged.
#[derive(Clone)]
pub struct Producer {
    handle: Arc<Handle>,
}

/// Closes the producer when its last clone is dropped.
struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.inbox.close();
    }
}

impl Producer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { handle: Arc::new(Handle(shared)) }
    }

    fn shared(&self) -> &Shared {
        &self.handle.0
    }

    /// Sends `payload` under `key`, and returns once it is stored.
    ///
    /// Not cancel-safe: the record may be stored although the future was dropped.
    pub async fn send(&self, key: impl AsRef<[u8]>, payload: impl Into<Bytes>) -> Result<Receipt, SendError> {
        self.send_record(Record::new(payload).with_key(Bytes::copy_from_slice(key.as_ref()))).await
    }

    /// Sends a record, with or without a key, and returns once it is stored.
    ///
    /// Not cancel-safe: the record may be stored although the future was dropped.
    pub async fn send_record(&self, mut record: Record) -> Result<Receipt, SendError> {
        let span = self.shared().tracer.as_ref().map(|tracer| tracer.send(self.stream(), &mut record));
        let outcome = match self.enqueue(record).await {
            Ok(pending) => pending.await,
            Err(error) => Err(error),
        };
        if let Some(span) = span {
            span.end_send(&outcome);
        }
        outcome
    }

    /// Waits for buffer space only, and fixes the record's place in the order. Await the [`Pending`] for the
    /// outcome, or drop it and let [`flush`](Self::flush) or [`close`](Self::close) report a failure.
    ///
    /// Part of the buffer is kept for each shard. So while one shard is full or down, only its keys wait here.
    ///
    /// Cancel-safe: if this fails or its future is dropped, the record is not sent.
    pub async fn enqueue(&self, record: Record) -> Result<Pending, SendError> {
        self.enqueue_with_ticket(record, 0).await
    }

    /// See [`ProducerBuilder::on_outcomes`](crate::ProducerBuilder::on_outcomes).
    #[doc(hidden)]
    pub async fn enqueue_with_ticket(&self, mut record: Record, ticket: u32) -> Result<Pending, SendError> {
        if let Some(tracer) = &self.shared().tracer {
            tracer.stamp(self.stream(), &mut record);
        }
        let Shared { config, started, inbox, metrics, .. } = self.shared();
        let encoded = EncodedRecord::new(&record, config.weight(0));
        drop(record);
        let enqueued = match encoded {
            Ok(record) => {
                let (now, weight) = (Instant::now(), config.weight(record.size()));
                inbox.enqueue(record, ticket, weight, now - *started, || now + config.timeout).await
            }
            Err(invalid) => Err(Cause::Invalid(invalid)),
        };
        enqueued.map_err(SendError::NotStored).inspect_err(|error| metrics.failed(error, 1))
    }

    /// Waits until every record enqueued before has its outcome. It fails if any record has failed since
    /// the last flush and nobody has awaited that failure.
    ///
    /// Cancel-safe.
    pub async fn flush(&self) -> Result<(), Unreported> {
        if self.shared().inbox.flush().await.is_err() {
            self.shared().ended.cancelled().await;
        }
        self.shared().failures.report()
    }

    /// Refuses further records, from every clone, and then does as [`flush`](Self::flush). It returns at
    /// most 2 s after the last record's timeout.
    ///
    /// Cancel-safe: closing goes on, and it can be awaited again.
    pub async fn close(&self) -> Result<(), Unreported> {
        self.shared().inbox.close();
        self.shared().ended.cancelled().await;
        self.shared().failures.report()
    }

    /// The stream's shard count, as the producer last heard it.
    pub fn shard_count(&self) -> u32 {
        self.shared().inbox.shards()
    }

    /// The stream that it sends to.
    pub fn stream(&self) -> &StreamName {
        &self.shared().stream
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("stream", self.stream()).finish_non_exhaustive()
    }
}
