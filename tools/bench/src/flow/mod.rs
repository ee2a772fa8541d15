//! One flow of records, through the SDK and through each baseline.
//!
//! Every side moves the same records over as many streams, in batches of the same size, and passes each to the
//! same check. Only what is particular to a side is in its file.

mod load;
#[cfg(feature = "nats")]
pub(crate) mod nats;
pub(crate) mod redis_streams;
pub(crate) mod sdk;
mod side;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::load::Arrivals;
pub(crate) use self::load::{Load, SHARDS, Sink, number_in};
pub(crate) use self::side::Side;
use crate::bench::Bench;
use crate::environment::Environment;
use crate::report::{Comparison, Measure};
use crate::usage;

/// About what Redis stores for a record beside its payload, in bytes.
const OVERHEAD: usize = 100;

/// What one round took for each record, in seconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordCost {
    wall: f64,
    server: f64,
    client: f64,
}

/// What a round times.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Workload {
    Produce,
    /// A backlog.
    Consume,
    /// Both at once.
    EndToEnd,
}

impl Workload {
    /// Runs one round on `side`, and then clears `env`.
    pub(crate) async fn run(self, env: &Environment, side: impl Side, load: &Load) -> Result<RecordCost> {
        let cpu = async || anyhow::Ok((side.server_cpu().await?, usage::cpu(std::process::id())?));
        let arrivals = Arrivals::of(load);
        if let Self::Consume = self {
            side.produce(load).await?;
        }
        let before = cpu().await?;
        let (wall, consuming) = match self {
            Self::Produce => {
                let start = Instant::now();
                side.produce(load).await?;
                (start.elapsed(), None)
            }
            Self::Consume => {
                let mut consuming = side.consume(arrivals.clone()).await?;
                consuming.during(arrivals.all()).await?;
                (consuming.since.elapsed(), Some(consuming))
            }
            Self::EndToEnd => {
                let mut consuming = side.consume(arrivals.clone()).await?;
                let start = Instant::now();
                consuming.during(async { tokio::try_join!(side.produce(load), arrivals.all()) }).await?;
                (start.elapsed(), Some(consuming))
            }
        };
        let after = cpu().await?;
        if let Some(consuming) = consuming {
            consuming.finish().await?;
            // A repeat may have come after the last record.
            arrivals.all().await?;
        }
        let stored = side.stored().await?;
        ensure!(stored == load.records, "{} records were sent and {stored} stored", load.records);
        env.clear().await?;
        let each = |time: Duration| time.as_secs_f64() / load.records as f64;
        let (server, client) = (after.0.saturating_sub(before.0), after.1.saturating_sub(before.1));
        Ok(RecordCost { wall: each(wall), server: each(server), client: each(client) })
    }

    /// Rounds of the SDK and of plain Redis commands in turn.
    pub(crate) async fn against_plain(
        self,
        bench: &Bench,
        env: &Environment,
        load: &Load,
        rounds: usize,
    ) -> Result<Rounds> {
        let stored = load.records * (load.bytes + OVERHEAD);
        env.redis.ensure_room(stored / env.redis.primaries().min(SHARDS)).await?;
        let ours = async || self.run(env, sdk::Stream::create(env, SHARDS).await?, load).await;
        let plain = async || self.run(env, redis_streams::Streams::create(env, SHARDS).await?, load).await;
        Ok(Rounds(bench.interleave(rounds, ours, plain).await?))
    }
}

/// Our rounds, each with the baseline's.
pub(crate) struct Rounds(pub(crate) Vec<(RecordCost, RecordCost)>);

impl Rounds {
    pub(crate) fn rate(&self, what: &str, against: &str, target: f64) -> Result<Comparison> {
        Measure::rate(what, "records/s", against).target(target).by(&self.0, |cost| 1.0 / cost.wall)
    }

    pub(crate) fn server_cpu(&self, what: &str, against: &str) -> Result<Comparison> {
        Measure::cost(format!("{what}: server CPU"), "µs/record", against)
            .by(&self.0, |cost| cost.server * 1e6)
    }

    pub(crate) fn client_cpu(&self, what: &str, against: &str) -> Result<Comparison> {
        Measure::cost(format!("{what}: client CPU"), "µs/record", against)
            .by(&self.0, |cost| cost.client * 1e6)
    }
}
