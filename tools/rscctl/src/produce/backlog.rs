//! Enqueues the input in order, and reads on past a shard that is full or down.
//!
//! Once a record has waited a moment for the producer's buffer, it and the later records of its shard go to a
//! backlog, which a task of its own enqueues in order. Every record that was read gets a [`PendingSend`], in input order.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::Result;
use rsc::{Pending, Producer, Receipt, Record, SendError, ShardIndex};
use rsc_protocol::shard_for_key;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::input::{BadInput, Item, Place};
use crate::limits::{BACKLOG_AFTER, BACKLOG_BYTES};

type Enqueued = Result<Pending, SendError>;

/// A handle for awaiting a record's outcome.
pub(super) enum PendingSend {
    Enqueued(Enqueued),
    InBacklog(oneshot::Receiver<Enqueued>),
}

impl PendingSend {
    /// `None` if the run ended while the record was still in a backlog.
    pub(super) async fn outcome(self) -> Option<Result<Receipt, SendError>> {
        let enqueued = match self {
            Self::Enqueued(enqueued) => enqueued,
            Self::InBacklog(later) => later.await.ok()?,
        };
        Some(async { enqueued?.await }.await)
    }
}

struct Waiting {
    record: Record,
    reply: oneshot::Sender<Enqueued>,
    _room: OwnedSemaphorePermit,
    _in_backlog: Arc<()>,
}

struct Backlog {
    records: mpsc::UnboundedSender<Waiting>,
    /// Each waiting record holds a clone, so a count of 1 means that the backlog is empty.
    waiting: Arc<()>,
}

async fn drain_backlog(
    producer: Producer,
    mut records: mpsc::UnboundedReceiver<Waiting>,
    stop: CancellationToken,
) {
    while let Some(Waiting { record, reply, _room, _in_backlog }) = records.recv().await {
        let enqueued = producer.enqueue(record).await;
        // A later record of its key must not be stored without this one.
        let failed = enqueued.is_err();
        drop(reply.send(enqueued));
        if failed {
            return stop.cancel();
        }
    }
}

/// Cancel-safe: the slot in `sent` is taken first, so no record is enqueued without being passed on.
pub(super) async fn enqueue(
    producer: &Producer,
    mut batches: Batches,
    sent: mpsc::Sender<(Place, PendingSend)>,
    stop: &CancellationToken,
) -> Result<(), BadInput> {
    // Keep the first shard count through a reshard, so that a key never has two backlogs.
    let shards = NonZeroU32::new(producer.shard_count()).unwrap_or(NonZeroU32::MIN);
    let (mut backlogs, mut tasks) = (HashMap::<ShardIndex, Backlog>::new(), JoinSet::new());
    let room = Arc::new(Semaphore::new(BACKLOG_BYTES));
    let read = async {
        while let Some(batch) = batches.recv().await {
            for Item { place, record } in batch? {
                let slot = sent.reserve().await.expect("outcomes are awaited until the sender is dropped");
                let Some(shard) = record.key.as_deref().map(|key| shard_for_key(key, shards)) else {
                    slot.send((place, PendingSend::Enqueued(producer.enqueue(record).await)));
                    continue;
                };
                if backlogs
                    .get(&shard)
                    .is_some_and(|it| Arc::strong_count(&it.waiting) == 1 && !stop.is_cancelled())
                {
                    backlogs.remove(&shard);
                    while tasks.try_join_next().is_some() {}
                }
                if !backlogs.contains_key(&shard)
                    && let Ok(enqueued) = timeout(BACKLOG_AFTER, producer.enqueue(record.clone())).await
                {
                    slot.send((place, PendingSend::Enqueued(enqueued)));
                    continue;
                }
                let backlog = backlogs.entry(shard).or_insert_with(|| {
                    let (records, queue) = mpsc::unbounded_channel();
                    tasks.spawn(drain_backlog(producer.clone(), queue, stop.clone()));
                    Backlog { records, waiting: Arc::default() }
                });
                let bytes = record.size().min(BACKLOG_BYTES) as u32;
                let _room = room.clone().acquire_many_owned(bytes).await.expect("it is never closed");
                let (reply, later) = oneshot::channel();
                drop(backlog.records.send(Waiting {
                    record,
                    reply,
                    _room,
                    _in_backlog: backlog.waiting.clone(),
                }));
                slot.send((place, PendingSend::InBacklog(later)));
            }
        }
        Ok(())
    };
    let ended = read.await;
    drop(backlogs);
    tasks.join_all().await;
    ended
}

pub(super) type Batches = mpsc::Receiver<Result<Vec<Item>, BadInput>>;
