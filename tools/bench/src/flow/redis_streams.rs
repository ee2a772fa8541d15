//! The baseline of plain Redis Streams, sharded by hand and written for speed.
//!
//! Every stream has a task with a full pipeline in flight, which is the most that keeps a key's order. It makes
//! its records in place, so it pays for no routing and no queue. A reader has a connection to itself, sends the
//! `XACK` of one batch in the same round trip as the read of the next, and takes the reply apart without copies.
//! Where Redis has a replica, each pipeline ends with `WAIT`, and so has a connection to itself too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::load::{BATCH, Load, SHARDS, STALL_TIMEOUT, Sink};
use super::side::{Consuming, GROUP, Side, all_of};
use crate::environment::Environment;

/// Long, so that an idle reader costs next to nothing.
const BLOCK_MS: u32 = 30_000;

/// How a consumer reads, and keeps its place.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reader {
    /// `XREADGROUP`, and `XACK` for every record.
    Group,
    /// `XREAD`, and one command for each batch that saves the last id.
    Position,
}

pub(crate) struct Streams<'a> {
    env: &'a Environment,
    /// Each key, with its primary's connection for writes.
    pub(super) streams: Vec<(Arc<str>, MultiplexedConnection)>,
    reader: Reader,
}

impl<'a> Streams<'a> {
    /// The keys are spread evenly over the primaries, as the SDK's are.
    pub(crate) async fn create(env: &'a Environment, count: usize) -> Result<Self> {
        let mut connections = Vec::new();
        for primary in 0..env.redis.primaries().min(count) {
            connections.push(env.redis.connection(primary).await?);
        }
        let mut streams = Vec::new();
        while streams.len() < count {
            let (key, wanted) = (env.key(), streams.len() % connections.len());
            if env.redis.primary_of(&key).await? == wanted {
                let mut create = redis::cmd("XGROUP");
                create
                    .arg(&["CREATE", &key, GROUP, "0", "MKSTREAM"])
                    .exec_async(&mut connections[wanted])
                    .await?;
                let connection = match env.replicas() {
                    0 => connections[wanted].clone(),
                    _ => env.redis.connection(wanted).await?,
                };
                streams.push((key.into(), connection));
            }
        }
        Ok(Self { env, streams, reader: Reader::Group })
    }

    pub(crate) fn read_by(self, reader: Reader) -> Self {
        Self { reader, ..self }
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        self.streams.iter().map(|(key, _)| key.to_string()).collect()
    }

    /// Stores one record.
    pub(crate) fn send(&self, load: &Load, number: usize) -> impl Future<Output = Result<()>> + use<> {
        let (key, mut connection) = self.streams[number % SHARDS].clone();
        let command = xadd(&key, load, number);
        async move { Ok(command.exec_async(&mut connection).await?) }
    }
}

fn xadd(stream: &str, load: &Load, number: usize) -> Cmd {
    let mut command = Cmd::with_capacity(7, load.bytes + 80);
    command.arg("XADD").arg(stream).arg("*").arg("key").arg(&load.key(number)[..]);
    command.arg("payload").arg(&load.payload(number)[..]);
    command
}

impl Side for Streams<'_> {
    async fn produce(&self, load: &Load) -> Result<()> {
        let writers = self.streams.iter().cloned().enumerate().map(|(index, (key, mut connection))| {
            let (load, replicas) = (load.clone(), self.env.replicas());
            async move {
                for batch in load.batches(index) {
                    let mut pipeline = Pipeline::with_capacity(BATCH.0);
                    batch.for_each(|number| _ = pipeline.add_command(xadd(&key, &load, number)));
                    if replicas == 0 {
                        pipeline.exec_async(&mut connection).await?;
                    } else {
                        pipeline.cmd("WAIT").arg(replicas).arg(STALL_TIMEOUT.as_millis() as u64);
                        let replies: Vec<Value> = pipeline.query_async(&mut connection).await?;
                        ensure!(replies.last() == Some(&Value::Int(replicas.into())), "a replica is behind");
                    }
                }
                Ok(())
            }
        });
        all_of(writers.collect()).await
    }

    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming> {
        let (stop, mut readers) = (CancellationToken::new(), Vec::new());
        for (key, _) in &self.streams {
            let reading =
                self.reader.read(self.env.redis.connection_for(key).await?, key.clone(), sink.clone());
            let stop = stop.clone();
            readers.push(async move { stop.run_until_cancelled(reading).await.unwrap_or(Ok(())) });
        }
        Ok(Consuming { since: Instant::now(), tasks: JoinSet::from_iter(readers), stop })
    }

    async fn stored(&self) -> Result<usize> {
        let mut stored = 0;
        for (key, _) in &self.streams {
            stored += self.env.redis.records_added(key).await?;
        }
        Ok(stored)
    }

    async fn server_cpu(&self) -> Result<Duration> {
        self.env.redis.cpu().await
    }
}

impl Reader {
    async fn read(
        self,
        mut connection: MultiplexedConnection,
        key: Arc<str>,
        sink: Arc<impl Sink>,
    ) -> Result<()> {
        let (mut pipeline, mut position) = (Pipeline::new(), b"0".to_vec());
        loop {
            let from = match self {
                Self::Group => {
                    pipeline.cmd("XREADGROUP").arg(&["GROUP", GROUP, "reader"]);
                    &b">"[..]
                }
                Self::Position => {
                    pipeline.cmd("XREAD");
                    &position
                }
            };
            pipeline.arg("COUNT").arg(BATCH.0).arg("BLOCK").arg(BLOCK_MS).arg("STREAMS").arg(&*key).arg(from);
            let mut replies: Vec<Value> = pipeline.query_async(&mut connection).await?;
            pipeline.clear();
            let reply = replies.pop().unwrap_or_default();
            let entries = match &reply {
                Value::Nil => continue,
                Value::Map(streams) => streams.first().map(|(_, entries)| entries),
                other => other.as_sequence().and_then(|streams| streams.first()?.as_sequence()?.get(1)),
            };
            let Some(Value::Array(entries)) = entries else { bail!("a read returned no list of entries") };
            if let Self::Group = self {
                pipeline.cmd("XACK").arg(&*key).arg(GROUP);
            }
            for entry in entries {
                let Some([Value::BulkString(id), Value::Array(fields)]) = entry.as_sequence() else {
                    bail!("a read returned a malformed entry")
                };
                let Some(Value::BulkString(payload)) = fields.last() else {
                    bail!("an entry has no payload")
                };
                sink.take(payload);
                match self {
                    Self::Group => _ = pipeline.arg(&id[..]),
                    Self::Position => position.clone_from(id),
                }
            }
            if let Self::Position = self {
                pipeline.cmd("XGROUP").arg(&["SETID", &key, GROUP]).arg(&position[..]);
            }
        }
    }
}
