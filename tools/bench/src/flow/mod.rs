//! One flow of records, through the SDK and through each baseline.
//!
//! Every side moves the same records over as many streams, in batches of the same size, and passes each to the
//! same check. Only what is particular to a side is in its file.

pub(crate) mod ceiling;
pub(crate) mod import;
pub(crate) mod kafka;
mod load;
pub(crate) mod nats;
mod payload;
pub(crate) mod peer;
pub(crate) mod program;
pub(crate) mod redis_streams;
pub(crate) mod sdk;
mod side;
pub(crate) mod stage;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::load::Arrivals;
pub(crate) use self::load::{Load, SHARDS, Sink};
pub(crate) use self::payload::Payload;
use self::redis_streams::{Reader, Streams};
pub(crate) use self::side::Side;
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

impl RecordCost {
    /// Records a second.
    pub(crate) fn rate(&self) -> f64 {
        1.0 / self.wall
    }
}

/// The clock, and the processor time of a side's server and of this process, when a round began.
struct Stopwatch {
    start: Instant,
    server: Duration,
    client: Duration,
}

impl Stopwatch {
    async fn start(side: &impl Side) -> Result<Self> {
        let (server, client) = (side.server_cpu().await?, usage::cpu(std::process::id())?);
        Ok(Self { start: Instant::now(), server, client })
    }

    async fn stop(self, side: &impl Side, load: &Load) -> Result<RecordCost> {
        let (wall, now) = (self.start.elapsed(), Self::start(side).await?);
        let each = |time: Duration| time.as_secs_f64() / load.records as f64;
        let (server, client) =
            (now.server.saturating_sub(self.server), now.client.saturating_sub(self.client));
        Ok(RecordCost { wall: each(wall), server: each(server), client: each(client) })
    }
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
        let arrivals = Arrivals::of(load);
        if let Self::Consume = self {
            side.produce(load).await?;
        }
        let mut stopwatch = Stopwatch::start(&side).await?;
        let consuming = match self {
            Self::Produce => side.produce(load).await.map(|()| None)?,
            Self::Consume => {
                let mut consuming = side.consume(arrivals.clone()).await?;
                stopwatch.start = consuming.since;
                consuming.during(arrivals.all()).await?;
                Some(consuming)
            }
            Self::EndToEnd => {
                let mut consuming = side.consume(arrivals.clone()).await?;
                stopwatch.start = Instant::now();
                consuming.during(async { tokio::try_join!(side.produce(load), arrivals.all()) }).await?;
                Some(consuming)
            }
        };
        let cost = stopwatch.stop(&side, load).await?;
        if let Some(consuming) = consuming {
            consuming.finish().await?;
            // A repeat may have come after the last record.
            arrivals.all().await?;
        }
        ensure_stored(&side, load).await?;
        env.clear().await.map(|()| cost)
    }

    /// One round of the SDK.
    pub(crate) async fn ours(self, env: &Environment, load: &Load) -> Result<RecordCost> {
        ensure_room(env, load).await?;
        self.run(env, sdk::Stream::create(env, SHARDS).await?, load).await
    }

    /// One round of plain Redis commands.
    pub(crate) async fn plain(self, env: &Environment, load: &Load, reader: Reader) -> Result<RecordCost> {
        ensure_room(env, load).await?;
        self.run(env, Streams::create(env, SHARDS).await?.read_by(reader), load).await
    }
}

pub(crate) async fn ensure_stored(side: &impl Side, load: &Load) -> Result<()> {
    let stored = side.stored().await?;
    ensure!(stored == load.records, "{} records were sent and {stored} stored", load.records);
    Ok(())
}

async fn ensure_room(env: &Environment, load: &Load) -> Result<()> {
    env.redis.ensure_room(load.records * (load.bytes + OVERHEAD) / env.redis.primaries().min(SHARDS)).await
}

/// Our rounds, each with a baseline's.
pub(crate) struct Rounds {
    what: String,
    against: String,
    costs: Vec<(RecordCost, RecordCost)>,
}

impl Rounds {
    pub(crate) fn new(
        what: &str,
        against: String,
        costs: impl IntoIterator<Item = (RecordCost, RecordCost)>,
    ) -> Self {
        Self { what: what.to_owned(), against, costs: Vec::from_iter(costs) }
    }

    pub(crate) fn rate(&self, target: impl Into<Option<f64>>) -> Result<Comparison> {
        Measure::rate(&self.what, "records/s", &self.against).target(target).by(&self.costs, RecordCost::rate)
    }

    pub(crate) fn server_cpu(&self) -> Result<Comparison> {
        Measure::cost(format!("{}: server CPU", self.what), "µs/record", &self.against)
            .by(&self.costs, |cost| cost.server * 1e6)
    }

    pub(crate) fn client_cpu(&self) -> Result<Comparison> {
        Measure::cost(format!("{}: client CPU", self.what), "µs/record", &self.against)
            .by(&self.costs, |cost| cost.client * 1e6)
    }
}
