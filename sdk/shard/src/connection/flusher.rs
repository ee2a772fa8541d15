//! Sends writes that wait for replicas.
//!
//! `WAIT` covers only earlier writes on its own connection, and blocks that connection. So the writes that
//! queue up during one flush go out together in the next, with a single `WAIT` behind them.

use std::sync::Arc;

use redis::{Cmd, Pipeline, Value};
use rsc_protocol::replication::Witnesses;
use rsc_protocol::shard::Link;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::time::Instant;

use super::info::Info;
use super::line::Line;
use super::replicas::{Replicas, Replication};
use super::reply::{decode, server_error};
use crate::{Error, ErrorKind, limits};

/// A write's reply.
pub(super) struct Flushed {
    pub value: Value,
    pub link: Link,
    pub flush: Arc<Flush>,
}

/// What the writes of one flush share.
pub(super) struct Flush {
    /// The replicas that have the writes, or why Redis refused to count them.
    pub confirmed: Result<u32, Error>,
    /// The server's state just after the writes.
    pub replication: Replication,
    /// The first writer that needs them asks for all.
    pub witnesses: OnceCell<Witnesses>,
}

struct Write {
    command: Cmd,
    asking: bool,
    required: u32,
    answer: oneshot::Sender<Result<Flushed, Error>>,
}

/// A handle to the task that flushes one connection. The task ends with it.
pub(super) struct Flusher {
    line: Arc<Line>,
    queue: mpsc::Sender<Write>,
}

impl Flusher {
    pub(super) fn start(line: Line, replicas: Arc<Replicas>) -> Self {
        let line = Arc::new(line);
        let (queue, mut queued) = mpsc::channel(limits::WRITES_PER_WAIT);
        let own_line = line.clone();
        tokio::spawn(async move {
            let mut writes = Vec::new();
            while queued.recv_many(&mut writes, limits::WRITES_PER_WAIT).await > 0 {
                if let Err(error) = flush(&own_line, &replicas, &mut writes).await {
                    writes.drain(..).for_each(|write| _ = write.answer.send(Err(error.clone())));
                }
            }
        });
        Self { line, queue }
    }

    /// Waits for every replica that keeps up, and for at least `required`.
    pub(super) async fn write(&self, command: Cmd, asking: bool, required: u32) -> Result<Flushed, Error> {
        let (answer, answered) = oneshot::channel();
        let stopped = || Error::new(ErrorKind::Disconnected, "the runtime is shutting down").after_sending();
        self.queue.send(Write { command, asking, required, answer }).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    pub(super) fn close(&self) {
        self.line.close();
    }
}

/// Answers and removes all of `writes`, or fails and leaves them.
async fn flush(line: &Line, replicas: &Replicas, writes: &mut Vec<Write>) -> Result<(), Error> {
    let socket = line.socket().await?;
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
    let patience = if wanted > required { limits::WAIT_FOR_ALL } else { limits::WAIT_FOR_REQUIRED };
    // A caller sits through the flush before its own, and should still hear of the replicas in time.
    let timeout = line.dialer.timeout;
    commands.cmd("WAIT").arg(wanted).arg(patience.min(timeout / 4).as_millis().max(1) as u64);
    commands.cmd("INFO").arg("replication");
    let mut values = socket.send_all(&commands, commands.len(), Instant::now() + timeout).await?;

    let replication = Replication::of(&Info(decode(values.pop().unwrap_or_default()).unwrap_or_default()));
    let confirmed = match values.pop().unwrap_or_default() {
        Value::ServerError(error) => Err(server_error(&error).about("WAIT").after_sending()),
        count => decode(count),
    };
    let timed_out_with = confirmed.as_ref().ok().copied().filter(|&count| count < wanted);
    replicas.observe(&replication, timed_out_with, Instant::now());

    let flush = Arc::new(Flush { confirmed, replication, witnesses: OnceCell::new() });
    let mut values = values.into_iter();
    for write in writes.drain(..) {
        let value = values.nth(usize::from(write.asking)).unwrap_or_default();
        let _ = write.answer.send(Ok(Flushed { value, link: socket.link, flush: flush.clone() }));
    }
    Ok(())
}
