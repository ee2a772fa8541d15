//! The form in which the application pulls records and acknowledges each.
//!
//! What waits here is shards that have records, never the records. They take turns, one record each.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::task::AtomicWaker;
use rsc_logic::consumer::Ticket;

use super::bounds::SUBSCRIPTION_PARALLELISM;
use super::handler::note_failure;
use super::run::Running;
use super::shard::{Outlet, Reading, Shard};
use super::{ConsumerBuilder, Message};
use crate::{Error, Result};

impl ConsumerBuilder {
    /// Joins the group and returns its records as a stream.
    ///
    /// A key's next record comes only after the one before was acknowledged, and a handover waits for
    /// every delivery that is out. So never wait for more deliveries without a time limit while holding some.
    pub async fn subscribe(mut self) -> Result<Subscription> {
        self.options.parallelism.get_or_insert(SUBSCRIPTION_PARALLELISM);
        let (shards, turns) = (self.client.shards()?.clone(), Arc::new(Turns::default()));
        let running = self.start(Reading { shards, outlet: turns.clone() }).await?;
        Ok(Subscription { turns, running })
    }
}

#[derive(Debug, Default)]
struct Turns {
    shards: Mutex<VecDeque<Weak<Shard>>>,
    waker: AtomicWaker,
}

impl Turns {
    fn shards(&self) -> MutexGuard<'_, VecDeque<Weak<Shard>>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_delivery(&self) -> Option<Delivery> {
        loop {
            let Some(shard) = self.shards().pop_front()?.upgrade() else { continue };
            if let Some((ticket, message)) = shard.accept_offer(|reader, now| shard.take_one(reader, now)) {
                return Some(Delivery { message, ticket: Some(ticket), shard });
            }
        }
    }
}

impl Outlet for Turns {
    fn offer(self: Arc<Self>, shard: &Arc<Shard>) {
        let mut shards = self.shards();
        // Grants come and go also while nobody polls.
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
    turns: Arc<Turns>,
    running: Running,
}

impl Subscription {
    /// Waits for the deliveries that are out, commits, and leaves the group, all within the shutdown
    /// timeout. If this future is dropped, that goes on in the background.
    pub async fn close(self) -> Result<()> {
        self.running.close().await
    }
}

impl Stream for Subscription {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let delivery = self.turns.next_delivery().or_else(|| {
            self.turns.waker.register(context.waker());
            self.turns.next_delivery()
        });
        let Some(delivery) = delivery else {
            return self.running.poll_end(context).map(|end| end.err().map(Err));
        };
        budget.made_progress();
        Poll::Ready(Some(Ok(delivery)))
    }
}

/// A [`Message`] that waits to be acknowledged. If it is dropped instead, it comes again after a pause.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    message: Message,
    ticket: Option<Ticket>,
    shard: Arc<Shard>,
}

impl Delivery {
    /// Acknowledges the record. That is committed in the background, with others.
    pub fn ack(mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.shard.acknowledging(1, |reader, now| reader.ack(now, ticket));
        }
    }

    /// Gives the record up. It becomes a dead letter in the background, and only then does its key go on.
    pub fn dead_letter(self, reason: impl fmt::Display) {
        self.message.dead_letter(reason);
        self.ack();
    }

    /// Says that the record failed. Unlike a drop, this gives the error to status and to a dead letter.
    pub fn retry(mut self, error: impl fmt::Display) {
        let error = format!("{error:#}");
        if let Some(ticket) = self.ticket.take() {
            note_failure(&self.shard, self.id(), ticket.attempt(), &error);
            self.shard.with_reader(|reader, now| reader.fail_with(now, ticket, &error));
        }
    }

    /// Acknowledges the record at once. The future waits until Redis has the commit, for which every
    /// earlier record of the shard must be acknowledged too, and fails with [`Error::NotCommitted`] if
    /// the shard is lost first. Dropping it takes nothing back.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let (shard, id, place) = (self.shard.clone(), self.id(), self.ticket.as_ref().map(Ticket::place));
        self.ack();
        async move {
            match place {
                Some(place) if shard.is_committed(place).await => Ok(()),
                _ => Err(Error::NotCommitted { shard: shard.lease.shard, id }),
            }
        }
    }
}

impl Deref for Delivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            note_failure(&self.shard, self.id(), ticket.attempt(), "the delivery was dropped without `ack`");
            self.shard.with_reader(|reader, now| reader.fail(now, ticket));
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}
