//! A stage that copies one stream to another, exactly once or at least once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rsc::Message;

use super::load::{Arrivals, Load, SHARDS, STALL_TIMEOUT, Sink};
use super::sdk::Stream;
use super::side::{Consuming, Side};
use super::{RecordCost, Stopwatch};
use crate::environment::Environment;

/// How often the output is counted once the handler has had every record.
const COUNT_INTERVAL: Duration = Duration::from_millis(1);

/// How a stage's batch handler passes records on.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Stage {
    /// It emits them.
    ExactlyOnce,
    /// It enqueues them to a producer, and flushes before it returns.
    AtLeastOnce,
}

impl Stage {
    /// Starts one member, whose handler also gives each payload to `sink`.
    pub(crate) async fn start(
        self,
        input: &Stream<'_>,
        output: &Stream<'_>,
        sink: Arc<impl Sink>,
    ) -> Result<Consuming> {
        match self {
            Self::ExactlyOnce => {
                let name = output.name.clone();
                let handler = move |messages: Vec<Message>| {
                    std::future::ready(messages.iter().try_for_each(|message| {
                        sink.take(message.payload());
                        message.emit_record(&name, message.record().clone())
                    }))
                };
                input.start_consumer(|consumer| consumer.output(&output.name).run_batch(handler)).await
            }
            Self::AtLeastOnce => {
                let producer = output.producer.clone();
                let handler = move |messages: Vec<Message>| {
                    let (producer, sink) = (producer.clone(), sink.clone());
                    async move {
                        for message in messages {
                            sink.take(message.payload());
                            drop(producer.enqueue(message.record().clone()).await?);
                        }
                        anyhow::Ok(producer.flush().await?)
                    }
                };
                input.start_consumer(|consumer| consumer.run_batch(handler)).await
            }
        }
    }

    /// Times a backlog until its outputs are stored. Then it reads and checks them, and clears `env`.
    pub(crate) async fn run(self, env: &Environment, load: &Load) -> Result<RecordCost> {
        let (input, output) = (Stream::create(env, SHARDS).await?, Stream::create(env, SHARDS).await?);
        input.produce(load).await?;

        let (inputs, mut stopwatch) = (Arrivals::of(load), Stopwatch::start(&input).await?);
        let mut stage = self.start(&input, &output, inputs.clone()).await?;
        stopwatch.start = stage.since;
        stage.during(inputs.all()).await?;
        stage.during(until_stored(&output, load)).await?;
        let cost = stopwatch.stop(&input, load).await?;
        stage.finish().await?;

        let outputs = Arrivals::of(load);
        let mut reader = output.consume(outputs.clone()).await?;
        reader.during(outputs.all()).await?;
        reader.finish().await?;
        super::ensure_stored(&output, load).await?;
        env.clear().await.map(|()| cost)
    }
}

async fn until_stored(output: &Stream<'_>, load: &Load) -> Result<()> {
    let start = Instant::now();
    loop {
        let stored = output.stored().await?;
        if stored >= load.records {
            return Ok(());
        }
        ensure!(start.elapsed() < STALL_TIMEOUT, "only {stored} of {} outputs were stored", load.records);
        tokio::time::sleep(COUNT_INTERVAL).await;
    }
}
