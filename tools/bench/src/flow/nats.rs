//! The baseline of NATS JetStream: memory storage and one replica, on a server of our own.
//!
//! Each stream has a batch of publishes in flight. Its pull consumer acknowledges cumulatively, once a batch, which
//! is JetStream's cheapest safe way and the same as the SDK's commit. Records carry no key.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, StorageType, Stream};
use async_nats::jetstream::{self, Context as JetStream};
use futures_util::StreamExt;
use rsc_testkit::{Port, Process, Sandbox, retry};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::load::{BATCH, Load, SHARDS, STALL_TIMEOUT, Sink};
use super::side::{Consuming, GROUP, Side, all_of};
use crate::usage;

pub(crate) struct Nats {
    server: Process,
    publisher: JetStream,
    /// Over a connection of their own.
    streams: Vec<Stream>,
    _port: Port,
}

fn name(stream: usize) -> String {
    format!("s{stream}")
}

impl Nats {
    pub(crate) async fn start() -> Result<Self> {
        let (sandbox, port) = (Sandbox::new()?, Port::reserve()?);
        let mut command = Command::new("nats-server");
        // Debian puts it where only root looks.
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &port.number().to_string()]);
        command.arg("--store_dir").arg(sandbox.path());
        let server =
            sandbox.spawn("nats", command).context("install it with `apt-get install nats-server`")?;
        let connect = || async_nats::connect(port.address().to_string());
        let reader = jetstream::new(retry("nats-server to start", connect).await?);
        let publisher = jetstream::ContextBuilder::new().max_ack_inflight(SHARDS * BATCH.0);
        let publisher = publisher.timeout(STALL_TIMEOUT).build(connect().await?);
        let mut streams = Vec::new();
        for stream in 0..SHARDS {
            let config = Config { name: name(stream), storage: StorageType::Memory, ..Config::default() };
            streams.push(reader.create_stream(config).await?);
        }
        Ok(Self { server, publisher, streams, _port: port })
    }
}

impl Side for Nats {
    async fn produce(&self, load: &Load) -> Result<()> {
        let writers = (0..SHARDS).map(|stream| {
            let (load, publisher) = (load.clone(), self.publisher.clone());
            let subject = async_nats::Subject::from(name(stream));
            async move {
                for batch in load.batches(stream) {
                    let mut acks = Vec::with_capacity(BATCH.0);
                    for number in batch {
                        acks.push(publisher.publish(subject.clone(), load.payload(number).into()).await?);
                    }
                    for ack in acks {
                        ack.await?;
                    }
                }
                Ok(())
            }
        });
        all_of(writers.collect()).await
    }

    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming> {
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        for stream in &self.streams {
            let config = pull::Config {
                durable_name: Some(GROUP.into()),
                ack_policy: AckPolicy::All,
                max_ack_pending: 4 * BATCH.0 as i64,
                memory_storage: true,
                ..pull::Config::default()
            };
            let consumer = stream.create_consumer(config).await?;
            let messages = consumer.stream().max_messages_per_batch(BATCH.0).messages().await?;
            let mut messages = Box::pin(messages.take_until(stop.clone().cancelled_owned()).enumerate());
            let sink = sink.clone();
            tasks.spawn(async move {
                while let Some((index, message)) = messages.next().await {
                    let message = message?;
                    sink.take(&message.payload);
                    if (index + 1) % BATCH.0 == 0 {
                        message.ack().await.map_err(anyhow::Error::from_boxed)?;
                    }
                }
                Ok(())
            });
        }
        Ok(Consuming { since: Instant::now(), tasks, stop })
    }

    async fn stored(&self) -> Result<usize> {
        let mut stored = 0;
        for stream in &self.streams {
            stored += stream.get_info().await?.state.messages as usize;
        }
        Ok(stored)
    }

    async fn server_cpu(&self) -> Result<Duration> {
        usage::cpu(self.server.pid())
    }
}
