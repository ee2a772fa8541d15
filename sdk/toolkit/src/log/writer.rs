//! Sends one process's operations on a log: in order, in batches, and each at most once.
//!
//! A toolkit has one queue for each log and one batch of it in flight. A batch keeps its number through every
//! retry, and the script answers a repeat with the first reply. An operation is sent whether or not its caller
//! still waits.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Shared;
use rsc_redis::sync::lock;
use rsc_redis::{ErrorKind, RetryBudget, Script};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::entry::{Position, first_line};
use super::handle::Log;
use crate::codec::{self, Parts};
use crate::error::{Error, RedisError, Result};
use crate::limits;
use crate::scripts::writer_script;

/// Appends each operation as an item.
pub(crate) static APPEND: LazyLock<Script> =
    LazyLock::new(|| writer_script(include_str!("../lua/publish.lua")));

/// What became of an operation.
#[derive(Debug)]
pub(crate) struct Written {
    /// Where the log ended after its batch.
    pub position: Position,
    /// What the script returned for it.
    pub result: Bytes,
}

struct Reply {
    position: Position,
    results: Vec<Bytes>,
}

type Outcome = Result<Arc<Reply>>;
type Awaited = Shared<oneshot::Receiver<Outcome>>;

struct Batch {
    /// Handles may differ in their options. Those of the batch's first operation apply.
    log: Log,
    operations: Vec<u8>,
    count: usize,
    /// The operations whose callers do not wait.
    unawaited: Vec<usize>,
    room: OwnedSemaphorePermit,
    deadline: Instant,
    done: oneshot::Sender<Outcome>,
}

#[derive(Default)]
struct State {
    batches: VecDeque<Batch>,
    /// The outcome of the last batch. Present exactly while a task is sending.
    last: Option<Awaited>,
    /// The first failure, since the last flush, of an operation whose caller did not wait.
    unreported: Option<Error>,
}

/// The operations that one toolkit has yet to send to one log.
struct Queue {
    registry: WriteQueues,
    log: Log,
    script: &'static Script,
    room: Arc<Semaphore>,
    /// Lets a thread outside the runtime queue a write.
    runtime: Handle,
    state: Mutex<State>,
}

/// A handle's access to a [`Queue`].
#[derive(Clone)]
pub(crate) struct Writer {
    log: Log,
    queue: Arc<Queue>,
}

/// The queues of one toolkit: one for each log that has a writer, by its key and kind.
#[derive(Clone, Default)]
pub(crate) struct WriteQueues(Arc<Mutex<HashMap<QueueKey, Weak<Queue>>>>);

type QueueKey = (String, &'static str);

fn queue_key(log: &Log) -> QueueKey {
    (log.key("log"), log.spec().kind)
}

impl WriteQueues {
    /// The writer that runs `script`, which is a [`writer_script`] and the same for every log of this kind.
    pub(crate) fn writer(&self, log: Log, script: &'static Script) -> Writer {
        let mut queues = lock(&self.0);
        let known = queues.entry(queue_key(&log)).or_default();
        let queue = known.upgrade().unwrap_or_else(|| {
            Arc::new(Queue {
                registry: self.clone(),
                log: log.clone(),
                script,
                room: Arc::new(Semaphore::new(limits::QUEUE_BYTES)),
                runtime: Handle::current(),
                state: Mutex::default(),
            })
        });
        *known = Arc::downgrade(&queue);
        Writer { log, queue }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (mut queues, key) = (lock(&self.registry.0), queue_key(&self.log));
        if queues.get(&key).map(Weak::strong_count) == Some(0) {
            queues.remove(&key);
        }
    }
}

impl Writer {
    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// Runs an operation. If this is cancelled, it may still run.
    pub(crate) async fn write(&self, operation: &[u8]) -> Result<Written> {
        self.submit(operation).await?.await
    }

    /// Waits for room in the queue, and gives a future of the outcome. Cancel-safe.
    pub(crate) async fn submit(
        &self,
        operation: &[u8],
    ) -> Result<impl Future<Output = Result<Written>> + use<>> {
        let deadline = Instant::now() + self.log.namespace().timeout;
        let room = self.room(operation).await?;
        let (outcome, index) = self.push(operation, room, Some(deadline));
        let log = self.log.clone();
        Ok(async move { written(&log, &outcome.await.unwrap_or_else(|_| Err(stopped())), index) })
    }

    /// Waits only for room in the queue. [`Self::flush`] reports a failure. Cancel-safe.
    pub(crate) async fn enqueue(&self, operation: &[u8]) -> Result<()> {
        let room = self.room(operation).await?;
        _ = self.push(operation, room, None);
        Ok(())
    }

    /// Like [`Self::enqueue`], but fails where that would wait.
    pub(crate) fn try_enqueue(&self, operation: &[u8]) -> Result<()> {
        let room = self.queue.room.clone().try_acquire_many_owned(cost(operation));
        _ = self.push(operation, room.map_err(|_| self.queue_full())?, None);
        Ok(())
    }

    /// Waits for all that is queued, and gives the first failure that nobody waited for since the last flush.
    pub(crate) async fn flush(&self) -> Result<()> {
        let last = lock(&self.queue.state).last.clone();
        if let Some(last) = last {
            _ = last.await.map_err(|_| stopped())?;
        }
        lock(&self.queue.state).unreported.take().map_or(Ok(()), Err)
    }

    async fn room(&self, operation: &[u8]) -> Result<OwnedSemaphorePermit> {
        self.queue.room.clone().acquire_many_owned(cost(operation)).await.map_err(|_| self.queue_full())
    }

    fn queue_full(&self) -> Error {
        Error::QueueFull(self.log.name().to_owned())
    }

    /// `awaited_until` is absent if the caller will not wait.
    fn push(
        &self,
        operation: &[u8],
        room: OwnedSemaphorePermit,
        awaited_until: Option<Instant>,
    ) -> (Awaited, usize) {
        let mut state = lock(&self.queue.state);
        let idle = state.last.is_none();
        let fits = |batch: &&mut Batch| {
            batch.count < limits::BATCH_OPERATIONS
                && batch.operations.len() + operation.len() < limits::BATCH_BYTES
        };
        let deadline = || awaited_until.unwrap_or_else(|| Instant::now() + self.log.namespace().timeout);
        if let Some(batch) = state.batches.back_mut().filter(fits) {
            batch.room.merge(room);
            batch.deadline = batch.deadline.max(deadline());
        } else {
            let (done, outcome) = oneshot::channel();
            let (log, operations, unawaited) = (self.log.clone(), Vec::new(), Vec::new());
            state.batches.push_back(Batch {
                log,
                operations,
                count: 0,
                unawaited,
                room,
                deadline: deadline(),
                done,
            });
            state.last = Some(outcome.shared());
        }
        let State { batches, last: Some(outcome), .. } = &mut *state else {
            unreachable!("a batch is queued")
        };
        let batch = batches.back_mut().expect("a batch is queued");
        let index = batch.count;
        codec::push(&mut batch.operations, operation);
        batch.count += 1;
        if awaited_until.is_none() {
            batch.unawaited.push(index);
        }
        let outcome = outcome.clone();
        drop(state);
        if idle {
            self.queue.runtime.spawn(self.queue.clone().drain());
        }
        (outcome, index)
    }
}

impl Queue {
    async fn drain(self: Arc<Self>) {
        let mut failure = None;
        while let Some(batch) = self.take() {
            let outcome = match failure.take() {
                // Its deadline passed behind a batch that failed. Sending it would take as long again, and fail the
                // same way.
                Some(error) if Instant::now() >= batch.deadline => Err(Error::Redis(error)),
                _ => self.send(&batch).await,
            };
            if let Err(Error::Redis(error) | Error::InDoubt(error)) = &outcome {
                failure = Some(error.clone());
            }
            let unseen = batch.unawaited.iter().find_map(|&index| written(&self.log, &outcome, index).err());
            if let Some(error) = unseen {
                lock(&self.state).unreported.get_or_insert_with(|| {
                    rsc_redis::warning!(%error, name = ?self.log.name(), "a queued write failed");
                    error
                });
            }
            _ = batch.done.send(outcome);
        }
    }

    fn take(&self) -> Option<Batch> {
        let mut state = lock(&self.state);
        if state.batches.is_empty() {
            state.last = None;
        }
        state.batches.pop_front()
    }

    async fn send(&self, Batch { log, operations, count, deadline, .. }: &Batch) -> Outcome {
        let namespace = log.namespace();
        let mut call = log.numbered_call(self.script, &[], namespace.next_number(), operations.len());
        call.arg(count).arg(operations.as_slice());
        let mut budget = RetryBudget::new(*deadline, limits::RETRY_BACKOFF);
        let mut in_doubt = false;
        let reply = loop {
            let error = match namespace.run_confirmed(&call).await {
                Ok(reply) => break reply,
                Err(error) => error,
            };
            // A key of the wrong type stops a script before it has changed any data.
            in_doubt |= error.may_have_run() && error.kind() != ErrorKind::WrongType;
            if !budget.back_off(&error).await {
                let error = RedisError(error);
                return Err(if in_doubt { Error::InDoubt(error) } else { Error::Redis(error) });
            }
        };
        let (position, results) =
            first_line(log.unwrap_reply(reply).await?).ok_or_else(|| Error::malformed("reply"))?;
        Ok(Arc::new(Reply { position: Position::parse(&position)?, results: Parts(results).collect() }))
    }
}

/// One operation's result from its batch's outcome. A script refuses an operation with a result that begins with `!`.
fn written(log: &Log, outcome: &Outcome, index: usize) -> Result<Written> {
    let reply = outcome.as_ref().map_err(Error::clone)?;
    let result = reply.results.get(index).cloned().unwrap_or_default();
    match &*result {
        b"!full" => Err(Error::Full(log.name().to_owned())),
        b"!integer" => Err(Error::NotIncrementable(log.name().to_owned())),
        _ => Ok(Written { position: reply.position, result }),
    }
}

fn cost(operation: &[u8]) -> u32 {
    (operation.len() + 16) as u32
}

fn stopped() -> Error {
    Error::InDoubt(RedisError(rsc_redis::Error::new(ErrorKind::Disconnected, "the runtime is shutting down")))
}
