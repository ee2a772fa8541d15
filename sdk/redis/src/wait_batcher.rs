//! Group commit for replication: several writes share one `WAIT`.
//!
//! `WAIT` covers only earlier writes on its own connection, and blocks that connection. So the writes that queue up
//! during one batch go out together as the next, with a single `WAIT` behind them.

use std::sync::Arc;

use redis::{Cmd, Pipeline, Value};
use rsc_protocol::replication::Witnesses;
use rsc_protocol::shard::ConnectionId;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::info::Info;
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::replicas::{Replicas, Replication};
use crate::reply::{decode, server_error};

/// A write's reply.
pub(crate) struct Written {
    pub value: Value,
    pub connection_id: ConnectionId,
    pub batch: Arc<WaitBatch>,
}

/// What the writes of one batch share.
pub(crate) struct WaitBatch {
    /// The replicas that have the writes, or why Redis refused to count them.
    pub confirmed: Result<u32, Error>,
    /// The server's state just after the writes.
    pub replication: Replication,
    /// What the Sentinels and replicas said after the batch. The first writer that needs it asks on behalf of all.
    pub witnesses: OnceCell<Witnesses>,
}

struct Write {
    command: Cmd,
    asking: bool,
    required: u32,
    answer: oneshot::Sender<Result<Written, Error>>,
}

/// A handle to the task that sends batches over one connection. Dropping it ends the task.
pub(crate) struct WaitBatcher {
    connection: Arc<LazyConnection>,
    queue: mpsc::Sender<Write>,
}

impl WaitBatcher {
    pub(crate) fn start(connection: LazyConnection, replicas: Arc<Replicas>) -> Self {
        let connection = Arc::new(connection);
        let (queue, mut queued) = mpsc::channel(limits::WRITES_PER_WAIT);
        let shared = connection.clone();
        tokio::spawn(async move {
            let mut writes = Vec::new();
            while queued.recv_many(&mut writes, limits::WRITES_PER_WAIT).await > 0 {
                if let Err(error) = send_batch(&shared, &replicas, &mut writes).await {
                    writes.drain(..).for_each(|write| _ = write.answer.send(Err(error.clone())));
                }
            }
        });
        Self { connection, queue }
    }

    /// Sends a write, and waits for every in-sync replica and for at least `required`.
    pub(crate) async fn write(&self, command: Cmd, asking: bool, required: u32) -> Result<Written, Error> {
        let (answer, answered) = oneshot::channel();
        let stopped = || Error::new(ErrorKind::Disconnected, "the runtime is shutting down").after_sending();
        self.queue.send(Write { command, asking, required, answer }).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    pub(crate) fn close(&self) {
        self.connection.close();
    }
}

/// Answers and removes all of `writes`, or fails and leaves them.
async fn send_batch(
    connection: &LazyConnection,
    replicas: &Replicas,
    writes: &mut Vec<Write>,
) -> Result<(), Error> {
    let open = connection.get().await?;
    writes.retain(|write| !write.answer.is_closed());
    let Some(required) = writes.iter().map(|write| write.required).max() else { return Ok(()) };

    let mut commands = Pipeline::with_capacity(writes.len() + 2);
    for write in writes.iter_mut() {
        if write.asking {
            commands.cmd("ASKING");
        }
        commands.add_command(write.command.take());
    }
    let wanted = required.max(replicas.summary().in_sync);
    let wait = if wanted > required { limits::WAIT_FOR_ALL } else { limits::WAIT_FOR_REQUIRED };
    // A caller also waits out the batch before its own, and must still get its answer within the timeout.
    let timeout = connection.dialer.timeout;
    commands.cmd("WAIT").arg(wanted).arg(wait.min(timeout / 4).as_millis().max(1) as u64);
    commands.cmd("INFO").arg("replication");
    let mut values = open.send_all(&commands, commands.len(), Instant::now() + timeout).await?;

    let replication = Replication::of(&Info(decode(values.pop().unwrap_or_default()).unwrap_or_default()));
    let confirmed = match values.pop().unwrap_or_default() {
        Value::ServerError(error) => Err(server_error(&error).about("WAIT").after_sending()),
        count => decode(count),
    };
    let timed_out_with = confirmed.as_ref().ok().copied().filter(|&count| count < wanted);
    replicas.observe(&replication, timed_out_with, Instant::now());

    let batch = Arc::new(WaitBatch { confirmed, replication, witnesses: OnceCell::new() });
    let mut values = values.into_iter();
    for write in writes.drain(..) {
        let value = values.nth(usize::from(write.asking)).unwrap_or_default();
        let _ = write.answer.send(Ok(Written { value, connection_id: open.id, batch: batch.clone() }));
    }
    Ok(())
}
