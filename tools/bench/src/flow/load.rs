//! The records of a round, and the check that every one of them arrives once and in order.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::bench::Bench;

/// The default of a stream.
pub(crate) const SHARDS: usize = 12;

/// A multiple of [`SHARDS`], so that a baseline can route by the record's number and keep each key's order.
pub(crate) const KEYS: usize = 100 * SHARDS;

/// The SDK's default batch, in records and in bytes.
pub(crate) const BATCH: (usize, usize) = (500, 512 << 10);

/// How long a round may go without progress.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);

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

    pub(super) fn key(&self, number: usize) -> &Bytes {
        &self.keys[number % KEYS]
    }

    /// No two are equal, or Redis's Lua would keep one copy for all.
    pub(super) fn payload(&self, number: usize) -> Vec<u8> {
        let mut payload = vec![b'x'; self.bytes];
        payload[..8].copy_from_slice(&(number as u64).to_le_bytes());
        payload
    }

    /// The numbers of one of [`SHARDS`] streams' records, in batches.
    pub(super) fn batches(
        &self,
        stream: usize,
    ) -> impl Iterator<Item = impl Iterator<Item = usize> + use<>> + use<> {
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
    /// For each key, the number of the record that must come next.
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
        while timeout(STALL_TIMEOUT, self.over.cancelled()).await.is_err() {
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
        verdict(all()).await.unwrap().unwrap();
        assert!(verdict(all().filter(|&number| number != 3 * KEYS - 5)).await.is_none());
        let error = |verdict: Option<Result<()>>| verdict.unwrap().unwrap_err().to_string();
        assert!(error(verdict(all().filter(|&number| number != 5)).await).ends_with("when 5 was due"));
        assert!(error(verdict(all().chain([7])).await).starts_with("record 7 arrived"));
        assert!(error(verdict(all().rev()).await).starts_with("record 3599 arrived"));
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
