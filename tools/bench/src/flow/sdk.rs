//! Our side: the public SDK on its defaults.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rsc::api::Create;
use rsc::{Producer, Record};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Consuming, GROUP, Load, PATIENCE, Side, Sink};
use crate::site::Site;

pub(crate) struct Stream<'a> {
    site: &'a Site,
    name: String,
    shards: usize,
    pub(crate) producer: Producer,
}

impl<'a> Stream<'a> {
    pub(crate) async fn create(site: &'a Site, shards: usize) -> Result<Self> {
        let name = site.stream();
        // A large round is a backlog that the defaults would push back on, and then trim while it is counted.
        let (max_len, keep) = (Some(1 << 32), Some(1 << 32));
        let options = Create { initial_shard_count: Some(shards as u32), max_len, keep, ..Create::default() };
        site.client.admin().create_group(&name, GROUP, options).await?;
        Ok(Self { site, producer: site.client.producer(&name).await?, name, shards })
    }
}

pub(crate) fn record(load: &Load, number: usize) -> Record {
    Record::new(load.payload(number)).with_key(load.key(number).clone())
}

impl Side for Stream<'_> {
    async fn produce(&self, load: &Load) -> Result<()> {
        let (producer, load) = (self.producer.clone(), load.clone());
        let sending = async move {
            for number in 0..load.records {
                drop(producer.enqueue(record(&load, number)).await?);
            }
            Ok(producer.flush().await?)
        };
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(sending)).await?
    }

    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming> {
        let (stop, (assigned, mut assignments)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let consumer =
            self.site.client.consumer(&self.name, GROUP).shutdown_on(stop.clone().cancelled_owned());
        let consumer = consumer.on_assigned(move |_| {
            let _ = assigned.send(Instant::now());
            async {}
        });
        let running = consumer.run(move |message| {
            sink.take(message.payload());
            async { anyhow::Ok(()) }
        });
        let tasks = JoinSet::from_iter([async { Ok(running.await?) }]);
        let mut consuming = Consuming { since: Instant::now(), tasks, stop };
        let mut times = Vec::new();
        let every_shard = async {
            while times.len() < self.shards {
                let time = timeout(PATIENCE, assignments.recv()).await.context("a shard was not assigned")?;
                times.push(time.context("the consumer ended")?);
            }
            Ok(times[0])
        };
        consuming.since = consuming.during(every_shard).await?;
        Ok(consuming)
    }

    async fn stored(&self) -> Result<usize> {
        let mut stored = 0;
        for shard in self.site.client.admin().routing(&self.name).await?.shards {
            stored += self.site.plain.length(shard.stream_key.as_str()).await?;
        }
        Ok(stored)
    }

    async fn server_cpu(&self) -> Result<Duration> {
        self.site.plain.cpu().await
    }
}
