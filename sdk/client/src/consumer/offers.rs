//! Delivers records to threads that are not Tokio's, for the clients in other languages. It is not a stable API.
//!
//! Such a thread takes each record at the moment that it handles it, so no record waits where a revoke cannot reach it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rsc_logic::consumer::AckHandle;
use rsc_protocol::EntryId;

use super::builder::ConsumerBuilder;
use super::driver::ReadMode;
use super::shard_reader::{Dispatcher, ShardReader};
use crate::emit::Emitted;
use crate::error::{Error, Result};
use crate::message::Message;

impl ConsumerBuilder {
    /// Joins the group, and calls `notify`, which must not block, for each shard that has records. The inner future
    /// completes when the consumer has ended.
    #[doc(hidden)]
    pub async fn offer_to(
        self,
        notify: impl Fn(Offer) + Send + Sync + 'static,
    ) -> Result<impl Future<Output = Result<()>> + Send + 'static> {
        let (shards, dispatcher) = (self.connections.shards()?.clone(), Arc::new(Notifier(Box::new(notify))));
        Ok(self.start(ReadMode { shards, dispatcher }).await?.end())
    }
}

struct Notifier(Box<dyn Fn(Offer) + Send + Sync>);

impl Dispatcher for Notifier {
    fn offer(self: Arc<Self>, shard: &Arc<ShardReader>) {
        self.0(Offer(Arc::downgrade(shard)));
    }
}

/// A shard that has records. It is not offered again until this is accepted.
#[must_use]
pub struct Offer(Weak<ShardReader>);

impl Offer {
    /// Adds one record to `into`, or a batch, unless the shard has none after all.
    pub fn accept(self, batch: bool, into: &mut Vec<Message>) -> Option<Taken> {
        let shard = self.0.upgrade()?;
        let (handle, since) =
            shard.accept_offer(|reader, now| Some((shard.take_into(reader, now, batch, into)?, now)))?;
        Some(Taken { emitted: shard.collect_outputs(into), shard, handle, first: into[0].id(), batch, since })
    }
}

/// The records of one call of a handler.
#[must_use = "a revoke waits until it is settled"]
pub struct Taken {
    shard: Arc<ShardReader>,
    handle: AckHandle,
    emitted: Option<Arc<Emitted>>,
    first: EntryId,
    batch: bool,
    /// When the offer was accepted.
    since: Duration,
}

impl Taken {
    /// Acknowledges the records or fails them. If the offer was accepted less than `turn` ago, it also takes the shard's next.
    pub fn settle(self, outcome: Result<(), &str>, turn: Duration, into: &mut Vec<Message>) -> Option<Self> {
        let Self { shard, handle, emitted, first, batch, since } = self;
        let outputs = shard.take_outputs(emitted);
        if let Err(error) = outcome {
            shard.report_failure(first, handle.attempt(), error);
        }
        let handle = shard.with_reader(|reader, now| {
            match outcome {
                Ok(()) => reader.ack_with(now, handle, outputs),
                Err(error) => reader.fail_with(now, handle, error),
            }
            if now.saturating_sub(since) < turn { shard.take_into(reader, now, batch, into) } else { None }
        })?;
        Some(Self { emitted: shard.collect_outputs(into), shard, handle, first: into[0].id(), batch, since })
    }

    /// As [`Delivery::commit`](crate::Delivery::commit).
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let (shard, index) = (self.shard.clone(), self.handle.index());
        let not_committed = Error::NotCommitted { shard: self.handle.shard(), id: self.first };
        let _ = self.settle(Ok(()), Duration::ZERO, &mut Vec::new());
        async move { if shard.is_committed(index).await { Ok(()) } else { Err(not_committed) } }
    }

    /// Whether the grant has ended, so that another member may have these records.
    pub fn is_lost(&self) -> bool {
        self.shard.with_reader(|reader, _| reader.end().is_some())
    }

    /// Drops the grant as a crash would, without waiting for these records.
    pub fn lose(&self) {
        self.shard.with_reader(|reader, _| reader.lose());
    }
}
