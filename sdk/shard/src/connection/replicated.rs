//! Writes that wait for replicas.
//!
//! `WAIT` vouches only for earlier writes on its own connection, and blocks that connection. So the writes
//! that queue up during one flush go out together in the next, with a single `WAIT` behind them.

use std::sync::Arc;

use redis::{Cmd, Pipeline, Value};
use rsc_protocol::shard::Link;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::node::Line;
use super::reply::{decode, server_error};
use crate::{Error, ErrorKind, limits};

/// A write's reply, and the replicas that have the write.
pub(super) struct Flushed {
    pub value: Value,
    pub link: Link,
    pub replicas: Result<u32, Error>,
}

struct Write {
    command: Cmd,
    asking: bool,
    replicas: u32,
    answer: oneshot::Sender<Result<Flushed, Error>>,
}

/// A handle to the task that flushes one connection. The task ends with it.
pub(super) struct Flusher {
    line: Arc<Line>,
    queue: mpsc::Sender<Write>,
}

impl Flusher {
    pub(super) fn start(line: Line) -> Self {
        let line = Arc::new(line);
        let (queue, mut queued) = mpsc::channel(limits::WRITES_PER_WAIT);
        let own_line = line.clone();
        tokio::spawn(async move {
            let mut writes = Vec::new();
            while queued.recv_many(&mut writes, limits::WRITES_PER_WAIT).await > 0 {
                if let Err(error) = flush(&own_line, &mut writes).await {
                    writes.drain(..).for_each(|write| _ = write.answer.send(Err(error.clone())));
                }
            }
        });
        Self { line, queue }
    }

    pub(super) async fn write(&self, command: Cmd, asking: bool, replicas: u32) -> Result<Flushed, Error> {
        let (answer, answered) = oneshot::channel();
        let stopped = || Error::new(ErrorKind::Disconnected, "the runtime is shutting down").after_sending();
        self.queue.send(Write { command, asking, replicas, answer }).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    pub(super) fn close(&self) {
        self.line.close();
    }
}

/// Answers and removes all of `writes`, or fails and leaves them.
async fn flush(line: &Line, writes: &mut Vec<Write>) -> Result<(), Error> {
    let socket = line.socket().await?;
    writes.retain(|write| !write.answer.is_closed());
    let Some(wanted) = writes.iter().map(|write| write.replicas).max() else { return Ok(()) };

    let mut commands = Pipeline::with_capacity(writes.len() + 1);
    for write in writes.iter_mut() {
        if write.asking {
            commands.cmd("ASKING");
        }
        commands.add_command(write.command.take());
    }
    // A caller sits through the flush before its own, and should still hear of the replicas in time.
    let timeout = line.dialer.timeout;
    let wait_ms = limits::WAIT_TIMEOUT.min(timeout / 4).as_millis().max(1) as u64;
    commands.cmd("WAIT").arg(wanted).arg(wait_ms);
    let mut values = socket.send_all(&commands, commands.len(), Instant::now() + timeout).await?;

    let replicas = match values.pop().unwrap_or_default() {
        Value::ServerError(error) => Err(server_error(&error).about("WAIT").after_sending()),
        count => decode(count),
    };
    let mut values = values.into_iter();
    for write in writes.drain(..) {
        let value = values.nth(usize::from(write.asking)).unwrap_or_default();
        let _ = write.answer.send(Ok(Flushed { value, link: socket.link, replicas: replicas.clone() }));
    }
    Ok(())
}
