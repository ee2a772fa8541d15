//! One flow of records, through the SDK and through each baseline.
//!
//! Every side moves the same records over as many streams, in batches of the same size, and passes each to the
//! same check. Only what is particular to a side is in its file.

#[cfg(feature = "nats")]
pub(crate) mod nats;
pub(crate) mod plain;
pub(crate) mod sdk;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::bench::Bench;
use crate::report::{Comparison, Measure};
use crate::site::Site;
use crate::usage;

/// The default of a stream.
pub(crate) const SHARDS: usize = 12;
/// A multiple of [`SHARDS`], so that a baseline can route by the record's number and keep each key's order.
const KEYS: usize = 100 * SHARDS;
/// The SDK's default batch, in records and in bytes.
const BATCH: (usize, usize) = (500, 512 << 10);
/// About what Redis stores for a record beside its payload, in bytes.
const OVERHEAD: usize = 100;
const GROUP: &str = "bench";
/// How long a flow may stand still.
const PATIENCE: Duration = Duration::from_secs(30);

/// So many records with payloads of so many bytes. Record `n` has key `n % KEYS`, and its payload begins with `n`.
#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
    keys: Arc<[Bytes]>,
}

impl Load {
    pub(crate) fn new(records: usize, bytes: usize) -> Self {
        Self { records, bytes, keys: (0..KEYS).map(|key| format!("customer-{key}").into()).collect() }
    }

    /// `usual` records times the scale. An unoptimised build gets fewer, so that it takes about as long.
    pub(crate) fn sized(bench: &Bench, usual: usize, bytes: usize) -> Self {
        Self::new(bench.size(2 * KEYS, if cfg!(debug_assertions) { usual / 20 } else { usual }), bytes)
    }

    fn key(&self, number: usize) -> &Bytes {
        &self.keys[number % KEYS]
    }

    /// No two are equal, or Redis's Lua would keep one copy for all.
    fn payload(&self, number: usize) -> Vec<u8> {
        let mut payload = vec![b'x'; self.bytes];
        payload[..8].copy_from_slice(&(number as u64).to_le_bytes());
        payload
    }

    /// The numbers of one of [`SHARDS`] streams' records, in batches.
    fn batches(&self, stream: usize) -> impl Iterator<Item = impl Iterator<Item = usize> + use<>> + use<> {
        let (records, span) = (self.records, SHARDS * BATCH.0.min(BATCH.1 / self.bytes).max(1));
        (stream..records).step_by(span).map(move |from| (from..records.min(from + span)).step_by(SHARDS))
    }
}

pub(crate) fn number_in(payload: &[u8]) -> Option<usize> {
    Some(u64::from_le_bytes(*payload.first_chunk()?) as usize)
}

/// What a consumer does with a payload.
pub(crate) trait Sink: Send + Sync + 'static {
    fn take(&self, payload: &[u8]);
}

impl Sink for () {
    fn take(&self, _: &[u8]) {}
}

/// Checks that every record of a load arrives whole, once, and in its key's order.
pub(crate) struct Arrivals {
    load: Load,
    /// For each key, the number that is due.
    due: Vec<AtomicU64>,
    /// Keys with records to come. Counting records would make every handler write to one cache line.
    open_keys: AtomicUsize,
    fault: OnceLock<String>,
    over: CancellationToken,
}

impl Arrivals {
    pub(crate) fn of(load: &Load) -> Arc<Self> {
        Arc::new(Self {
            load: load.clone(),
            due: (0..KEYS as u64).map(AtomicU64::new).collect(),
            open_keys: AtomicUsize::new(KEYS.min(load.records)),
            fault: OnceLock::new(),
            over: CancellationToken::new(),
        })
    }

    fn count(&self) -> usize {
        self.due.iter().map(|due| due.load(Relaxed) as usize / KEYS).sum()
    }

    /// Waits for the last record.
    pub(crate) async fn all(&self) -> Result<()> {
        let mut before = 0;
        while timeout(PATIENCE, self.over.cancelled()).await.is_err() {
            let count = self.count();
            ensure!(count > before, "only {count} of {} records arrived", self.load.records);
            before = count;
        }
        self.fault.get().map_or(Ok(()), |fault| bail!("{fault}"))
    }
}

impl Sink for Arrivals {
    fn take(&self, payload: &[u8]) {
        let number = number_in(payload).unwrap_or(usize::MAX);
        let due = self.due[number % KEYS].fetch_add(KEYS as u64, Relaxed);
        if due != number as u64 || payload.len() != self.load.bytes {
            let bytes = payload.len();
            self.fault
                .get_or_init(|| format!("record {number} arrived with {bytes} bytes when {due} was due"));
            self.over.cancel();
        } else if number + KEYS >= self.load.records && self.open_keys.fetch_sub(1, Relaxed) == 1 {
            self.over.cancel();
        }
    }
}

/// Consumers at work. Dropping this stops them.
pub(crate) struct Consuming {
    /// When they could first read.
    pub(crate) since: Instant,
    tasks: JoinSet<Result<()>>,
    stop: CancellationToken,
}

impl Consuming {
    /// Waits for `work`, unless a consumer fails first.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            Some(ended) = self.tasks.join_next() => ended?.and_then(|()| bail!("a consumer ended early")),
        }
    }

    /// Stops them once they have acknowledged what they handled.
    pub(crate) async fn finish(self) -> Result<()> {
        self.stop.cancel();
        all_of(self.tasks).await
    }
}

async fn all_of(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// Empty streams with one consumer group, on one side of a comparison.
pub(crate) trait Side {
    /// Returns once every record is stored.
    async fn produce(&self, load: &Load) -> Result<()>;
    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming>;
    /// The records that the server holds.
    async fn stored(&self) -> Result<usize>;
    /// The processor time that the server has used so far.
    async fn server_cpu(&self) -> Result<Duration>;
}

/// What one round took for each record, in seconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spent {
    wall: f64,
    server: f64,
    client: f64,
}

/// What a round times.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Job {
    Produce,
    /// A backlog.
    Consume,
    /// Both at once.
    EndToEnd,
}

impl Job {
    /// Runs one round on `side`, and then empties `site`.
    pub(crate) async fn run(self, site: &Site, side: impl Side, load: &Load) -> Result<Spent> {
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
        site.clear().await?;
        let each = |time: Duration| time.as_secs_f64() / load.records as f64;
        let (server, client) = (after.0.saturating_sub(before.0), after.1.saturating_sub(before.1));
        Ok(Spent { wall: each(wall), server: each(server), client: each(client) })
    }

    /// Rounds of the SDK and of plain Redis commands in turn.
    pub(crate) async fn against_plain(
        self,
        bench: &Bench,
        site: &Site,
        load: &Load,
        rounds: usize,
    ) -> Result<Rounds> {
        let stored = load.records * (load.bytes + OVERHEAD);
        site.plain.ensure_room(stored / site.plain.primaries().min(SHARDS)).await?;
        let ours = async || self.run(site, sdk::Stream::create(site, SHARDS).await?, load).await;
        let plain = async || self.run(site, plain::Streams::create(site, SHARDS).await?, load).await;
        Ok(Rounds(bench.interleave(rounds, ours, plain).await?))
    }
}

/// Our rounds, each with the baseline's.
pub(crate) struct Rounds(pub(crate) Vec<(Spent, Spent)>);

impl Rounds {
    fn of(&self, measure: Measure, figure: fn(&Spent) -> f64) -> Result<Comparison> {
        measure.of(self.0.iter().map(|(ours, baseline)| (figure(ours), figure(baseline))))
    }

    pub(crate) fn rate(&self, what: &str, against: &str, target: f64) -> Result<Comparison> {
        self.of(Measure::rate(what, "records/s", against).target(target), |spent| 1.0 / spent.wall)
    }

    pub(crate) fn server_cpu(&self, what: &str, against: &str) -> Result<Comparison> {
        self.of(Measure::cost(format!("{what}: server CPU"), "µs/record", against), |spent| {
            spent.server * 1e6
        })
    }

    pub(crate) fn client_cpu(&self, what: &str, against: &str) -> Result<Comparison> {
        self.of(Measure::cost(format!("{what}: client CPU"), "µs/record", against), |spent| {
            spent.client * 1e6
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn verdict(numbers: impl IntoIterator<Item = usize>) -> Option<Result<()>> {
        let load = Load::new(3 * KEYS, 100);
        let arrivals = Arrivals::of(&load);
        numbers.into_iter().for_each(|number| arrivals.take(&load.payload(number)));
        futures_util::FutureExt::now_or_never(arrivals.all())
    }

    #[tokio::test]
    async fn a_round_counts_only_if_every_record_came_once_and_in_order() {
        let all = || 0..3 * KEYS;
        assert!(verdict(all()).await.unwrap().is_ok());
        assert!(verdict(all().filter(|&number| number != 3 * KEYS - 5)).await.is_none());
        assert!(verdict(all().filter(|&number| number != 5)).await.unwrap().is_err());
        assert!(verdict(all().chain([7])).await.unwrap().is_err());
        assert!(verdict(all().rev()).await.unwrap().is_err());
    }

    #[test]
    fn a_baselines_batches_hold_every_record_and_are_as_large_as_the_sdks() {
        for (bytes, largest) in [(100, 500), (16 << 10, 32)] {
            let load = Load::new(20_001, bytes);
            let batches =
                Vec::from_iter((0..SHARDS).flat_map(|stream| load.batches(stream)).map(Vec::from_iter));
            assert_eq!(batches.iter().map(Vec::len).max(), Some(largest));
            let mut numbers = batches.concat();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..20_001));
        }
    }
}
