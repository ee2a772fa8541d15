//! Delivers records as a stream, which the application pulls from.
//!
//! What is queued here is the shards that have records, never the records. They take turns, one record each.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::task::AtomicWaker;

use super::builder::ConsumerBuilder;
use super::delivery::{Acker, Delivery};
use super::driver::ReadMode;
use super::shard_reader::{Dispatcher, ShardReader};
use super::supervisor::ConsumerHandle;
use crate::error::Result;
use crate::limits::SUBSCRIPTION_PARALLELISM;

impl ConsumerBuilder {
    /// Joins the group and returns its records as a stream.
    ///
    /// A key's next record comes only after the one before was acknowledged, and a handover waits for
    /// every unacknowledged delivery. So never wait for more deliveries without a time limit while holding some.
    pub async fn subscribe(mut self) -> Result<Subscription> {
        self.options.parallelism.get_or_insert(SUBSCRIPTION_PARALLELISM);
        let (shards, ready) = (self.connections.shards()?.clone(), Arc::new(ReadyShards::default()));
        let consumer = self.start(ReadMode { shards, dispatcher: ready.clone() }).await?;
        Ok(Subscription { ready, consumer })
    }
}

#[derive(Debug, Default)]
struct ReadyShards {
    shards: Mutex<VecDeque<Weak<ShardReader>>>,
    waker: AtomicWaker,
}

impl ReadyShards {
    fn shards(&self) -> MutexGuard<'_, VecDeque<Weak<ShardReader>>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_delivery(&self) -> Option<Delivery> {
        loop {
            let Some(shard) = self.shards().pop_front()?.upgrade() else { continue };
            if let Some((handle, mut message)) = shard.accept_offer(|reader, now| shard.take_one(reader, now))
            {
                shard.collect_outputs(std::slice::from_mut(&mut message));
                return Some(Delivery::new(message, Acker::Shard(shard, handle)));
            }
        }
    }
}

impl Dispatcher for ReadyShards {
    fn offer(self: Arc<Self>, shard: &Arc<ShardReader>) {
        let mut shards = self.shards();
        // Forget ended grants, which pile up while nobody polls.
        if shards.len() == shards.capacity() {
            shards.retain(|shard| shard.strong_count() > 0);
        }
        shards.push_back(Arc::downgrade(shard));
        drop(shards);
        self.waker.wake();
    }
}

/// A consumer's records. It ends after a shutdown, or after yielding the error that stopped the consumer.
///
/// Taking the next delivery is cancel-safe. Dropping it shuts the consumer down in the background; call
/// [`Self::close`] before the process exits, or the last acknowledgements may not be committed.
#[derive(Debug)]
pub struct Subscription {
    ready: Arc<ReadyShards>,
    consumer: ConsumerHandle,
}

impl Subscription {
    /// Waits for unacknowledged deliveries, commits, and leaves the group, all within the shutdown
    /// timeout. If this future is dropped, that goes on in the background.
    pub async fn close(self) -> Result<()> {
        self.consumer.close().await
    }
}

impl Stream for Subscription {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let delivery = self.ready.next_delivery().or_else(|| {
            self.ready.waker.register(context.waker());
            self.ready.next_delivery()
        });
        let Some(delivery) = delivery else {
            return self.consumer.poll_end(context).map(|end| end.err().map(Err));
        };
        budget.made_progress();
        Poll::Ready(Some(Ok(delivery)))
    }
}
