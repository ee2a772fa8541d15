//! The consume mode for applications that read Redis themselves, and only need to know which shards.
//!
//! A revoked shard stays this member's until the application releases it or the coordinator fences it.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use rsc_logic::consumer::GrantEnd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::builder::ConsumerBuilder;
use super::shard_task::{ConsumeMode, ShardTask};
use super::supervisor::ConsumerHandle;
use crate::error::Result;
use crate::limits::QUEUED_CHANGES;
use crate::message::ShardLease;

impl ConsumerBuilder {
    /// Joins the group, and tells which shards to read with `XREADGROUP` under the group's name. The
    /// client needs no Redis for this.
    ///
    /// Such reads bypass the guards, so nothing fences them, and while this member is in the group a
    /// reshard keeps no order between old and new shards.
    pub async fn assignments(self) -> Result<Assignments> {
        let (sender, changes) = mpsc::channel(QUEUED_CHANGES);
        Ok(Assignments { changes, consumer: self.start(AssignmentMode(sender)).await? })
    }
}

/// A change in what a member may read.
#[derive(Debug)]
pub enum Change {
    /// Start reading the shard.
    Assigned(ShardLease),
    /// Stop reading it, acknowledge the records in progress, and release it.
    Revoked(Revocation),
    /// Stop at once: another member may own it already. This also follows a revocation that was not
    /// released in time.
    Lost(ShardLease),
}

/// A shard that another member is waiting for. Dropping this does not release it.
#[derive(Debug)]
#[must_use = "the shard is held until it is released, or until the group's rebalance timeout"]
pub struct Revocation {
    lease: ShardLease,
    released: CancellationToken,
}

impl Revocation {
    /// The grant that ends.
    pub fn lease(&self) -> &ShardLease {
        &self.lease
    }

    /// Lets the next owner start.
    pub fn release(self) {
        self.released.cancel();
    }
}

/// The changes to a consumer's shards. It ends after a shutdown, or after yielding the error that stopped
/// the consumer. Taking the next change is cancel-safe. Dropping it is [`Self::close`] without the wait.
#[derive(Debug)]
pub struct Assignments {
    consumer: ConsumerHandle,
    changes: mpsc::Receiver<Change>,
}

impl Assignments {
    /// Releases every shard and leaves the group. Stop reading first.
    pub async fn close(self) -> Result<()> {
        drop(self.changes);
        self.consumer.close().await
    }
}

impl Stream for Assignments {
    type Item = Result<Change>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // The senders live as long as the members do, so the last change comes before the end.
        match std::task::ready!(self.changes.poll_recv(context)) {
            Some(change) => Poll::Ready(Some(Ok(change))),
            None => self.consumer.poll_end(context).map(|end| end.err().map(Err)),
        }
    }
}

struct AssignmentMode(mpsc::Sender<Change>);

impl ConsumeMode for AssignmentMode {
    const GUARDED: bool = false;

    async fn consume(&self, task: &ShardTask) -> GrantEnd {
        let (lease, handle) = (|| task.lease.clone(), &task.handle);
        if handle.lost.run_until_cancelled(self.0.send(Change::Assigned(lease()))).await.is_none() {
            return GrantEnd::Lost;
        }
        let handover = async {
            handle.revoked.cancelled().await;
            let released = CancellationToken::new();
            let _ =
                self.0.send(Change::Revoked(Revocation { lease: lease(), released: released.clone() })).await;
            released.run_until_cancelled(self.0.closed()).await;
        };
        if handle.lost.run_until_cancelled(handover).await.is_some() {
            return GrantEnd::Released;
        }
        let _ = self.0.send(Change::Lost(lease())).await;
        GrantEnd::Lost
    }
}
