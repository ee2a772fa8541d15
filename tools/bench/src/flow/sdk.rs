//! Our side: the public SDK on its defaults.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rsc::api::Create;
use rsc::{ConsumerBuilder, Message, Producer};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::load::{Load, STALL_TIMEOUT, Sink};
use super::side::{Consuming, GROUP, Side};
use crate::environment::{Environment, with_shards};

pub(crate) struct Stream<'a> {
    env: &'a Environment,
    pub(crate) name: String,
    shards: usize,
    pub(crate) producer: Producer,
}

impl<'a> Stream<'a> {
    pub(crate) async fn create(env: &'a Environment, shards: usize) -> Result<Self> {
        // A large round is a backlog that the defaults would push back on, and then trim while it is counted.
        let (max_len, keep) = (Some(1 << 32), Some(1 << 32));
        let name = env.create_stream(GROUP, Create { max_len, keep, ..with_shards(shards as u32) }).await?;
        let (format, replicas) = (env.format, env.replicas());
        let routing = env.client.admin().routing(&name).await?;
        ensure!(routing.format == format, "the coordinator did not make the stream {format:?}; is it older?");
        ensure!(routing.min_replicas >= replicas, "sends would not wait for Redis's replica");
        Ok(Self { env, producer: env.client.producer(&name).await?, name, shards })
    }

    /// Starts the group's one member with `run`, and waits until it has every shard.
    pub(super) async fn start_consumer<F>(&self, run: impl FnOnce(ConsumerBuilder) -> F) -> Result<Consuming>
    where
        F: Future<Output = rsc::Result<()>> + Send + 'static,
    {
        let (stop, (assigned, mut assignments)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let consumer =
            self.env.client.consumer(&self.name, GROUP).shutdown_on(stop.clone().cancelled_owned());
        let consumer = consumer.on_assigned(move |_| {
            let _ = assigned.send(Instant::now());
            async {}
        });
        let running = run(consumer);
        let tasks = JoinSet::from_iter([async { Ok(running.await?) }]);
        let mut consuming = Consuming { since: Instant::now(), tasks, stop };
        let mut times = Vec::new();
        let every_shard = async {
            while times.len() < self.shards {
                let time =
                    timeout(STALL_TIMEOUT, assignments.recv()).await.context("a shard was not assigned")?;
                times.push(time.context("the consumer ended")?);
            }
            Ok(times[0])
        };
        consuming.since = consuming.during(every_shard).await?;
        Ok(consuming)
    }
}

impl Side for Stream<'_> {
    async fn produce(&self, load: &Load) -> Result<()> {
        let (producer, load) = (self.producer.clone(), load.clone());
        let sending = async move {
            for number in 0..load.records {
                drop(producer.enqueue(load.record(number)).await?);
            }
            Ok(producer.flush().await?)
        };
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(sending)).await?
    }

    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming> {
        let handler = move |message: Message| {
            sink.take(message.payload());
            async { anyhow::Ok(()) }
        };
        self.start_consumer(|consumer| consumer.run(handler)).await
    }

    async fn stored(&self) -> Result<usize> {
        let mut stored = 0;
        for shard in self.env.client.admin().routing(&self.name).await?.shards {
            stored += self.env.redis.records_added(shard.stream_key.as_str()).await?;
        }
        Ok(stored)
    }

    async fn server_cpu(&self) -> Result<Duration> {
        self.env.redis.cpu().await
    }
}
