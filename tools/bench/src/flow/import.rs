//! Our side with a named producer in place of the ordinary one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rsc::NamedProducer;
use tokio_util::task::AbortOnDropHandle;

use super::load::{Load, SHARDS, Sink};
use super::sdk::Stream;
use super::side::{Consuming, Side};
use crate::environment::Environment;

pub(crate) struct Import<'a> {
    stream: Stream<'a>,
    producer: Arc<NamedProducer>,
}

impl<'a> Import<'a> {
    pub(crate) async fn create(env: &'a Environment) -> Result<Self> {
        let stream = Stream::create(env, SHARDS).await?;
        let producer = Arc::new(env.client.producer(&stream.name).named("import").await?);
        Ok(Self { stream, producer })
    }
}

impl Side for Import<'_> {
    async fn produce(&self, load: &Load) -> Result<()> {
        let (producer, load) = (self.producer.clone(), load.clone());
        let sending = async move {
            for number in 0..load.records {
                producer.enqueue(number as u64 + 1, load.record(number)).await?;
            }
            Ok(producer.close().await?)
        };
        AbortOnDropHandle::new(tokio::spawn(sending)).await?
    }

    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming> {
        self.stream.consume(sink).await
    }

    async fn stored(&self) -> Result<usize> {
        self.stream.stored().await
    }

    async fn server_cpu(&self) -> Result<Duration> {
        self.stream.server_cpu().await
    }
}
