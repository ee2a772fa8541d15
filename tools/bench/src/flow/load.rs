//! The records of a round, and the check that every one of them arrives once and in order.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rsc::Record;
use rsc_protocol::EncodedRecord;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::payload::Payload;
use crate::bench::Bench;

/// The default of a stream.
pub(crate) const SHARDS: usize = 12;

/// A multiple of [`SHARDS`], so that a baseline can route by the record's number and keep each key's order.
pub(crate) const KEYS: usize = 100 * SHARDS;

/// The SDK's default batch, in records and in bytes.
pub(crate) const BATCH: (usize, usize) = (500, 512 << 10);

/// How long a round may go without progress.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Records that are made before a round, so that no side pays for making them.
#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) records: usize,
    /// The mean size of a payload.
    pub(crate) bytes: usize,
    /// Record `n` has key `n`, counted round and round.
    keys: Arc<[Bytes]>,
    payloads: Arc<[Bytes]>,
    /// None for a user's records, which carry no number.
    kind: Option<Payload>,
}

impl Load {
    /// The same records in every run. Record `n` has key `n % KEYS`, and its payload carries `n`.
    pub(crate) fn new(records: usize, payload: Payload) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = (0..KEYS).map(|key| Bytes::from_owner(format!("customer-{key}")));
        let payloads = (0..records).map(|number| Bytes::from_owner(payload.generate(number, &mut random)));
        Self {
            records,
            bytes: payload.bytes(),
            keys: keys.collect(),
            payloads: payloads.collect(),
            kind: Some(payload),
        }
    }

    /// `usual` records times the scale. An unoptimised build gets fewer, so that it takes about as long.
    pub(crate) fn sized(bench: &Bench, usual: usize, payload: Payload) -> Self {
        Self::new(bench.size(2 * KEYS, if cfg!(debug_assertions) { usual / 20 } else { usual }), payload)
    }

    /// A record for each line of JSON that is not blank, with the field `key_field` as its key.
    pub(crate) fn from_file(file: &Path, key_field: &str) -> Result<Self> {
        let text =
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let (mut keys, mut payloads) = (Vec::new(), Vec::new());
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let place = || format!("line {} of {}", index + 1, file.display());
            let object: Value =
                serde_json::from_str(line).with_context(|| format!("{} is not JSON", place()))?;
            keys.push(Bytes::from(match &object[key_field] {
                Value::String(key) => key.clone(),
                Value::Number(key) => key.to_string(),
                _ => bail!("{} has no string or number in the field `{key_field}`", place()),
            }));
            payloads.push(Bytes::from(line.to_owned()));
        }
        let records = payloads.len();
        ensure!(records > 0, "{} has no records", file.display());
        Ok(Self {
            records,
            bytes: text.len() / records,
            keys: keys.into(),
            payloads: payloads.into(),
            kind: None,
        })
    }

    pub(super) fn key(&self, number: usize) -> &Bytes {
        &self.keys[number % self.keys.len()]
    }

    pub(crate) fn payload(&self, number: usize) -> &Bytes {
        &self.payloads[number]
    }

    pub(crate) fn record(&self, number: usize) -> Record {
        Record::new(self.payload(number).clone()).with_key(self.key(number).clone())
    }

    pub(super) fn encoded(&self, number: usize) -> EncodedRecord {
        EncodedRecord::new(&self.record(number), usize::MAX).expect("a generated record is valid")
    }

    /// The number of the record that has this payload.
    pub(crate) fn number_in(&self, payload: &[u8]) -> Option<usize> {
        self.kind?.number_in(payload)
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
        let number = self.load.number_in(payload).unwrap_or(usize::MAX);
        let due = self.due[number % KEYS].fetch_add(KEYS as u64, Relaxed);
        if due != number as u64 {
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
        let load = Load::new(3 * KEYS, Payload::Json);
        let arrivals = Arrivals::of(&load);
        numbers.into_iter().for_each(|number| arrivals.take(load.payload(number)));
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

    /// Real records of flights shrink from 91 bytes with their key to 16.4 in batches of 500.
    #[test]
    fn json_compresses_no_better_than_real_records_and_random_bytes_not_at_all() {
        let packed = |payload| {
            let load = Load::new(SHARDS * BATCH.0, payload);
            let batch = Vec::from_iter(load.batches(0).flatten().map(|number| load.encoded(number)));
            let whole = batch
                .iter()
                .map(|it| rsc_protocol::Routable::key(it).unwrap().len() + load.bytes)
                .sum::<usize>();
            (rsc_shard::pack(&batch).unwrap().len() as f64, whole as f64)
        };
        let (json, whole) = packed(Payload::Json);
        assert!(json / whole >= 16.4 / 91.0, "{json} of {whole} bytes");
        assert!(packed(Payload::Random(100)).0 >= 100.0 * BATCH.0 as f64);
    }

    #[test]
    fn a_baselines_batches_hold_every_record_and_are_as_large_as_the_sdks() {
        for (bytes, largest) in [(100, 500), (16 << 10, 32)] {
            let load = Load { records: 20_001, ..Load::new(0, Payload::Random(bytes)) };
            let batches =
                Vec::from_iter((0..SHARDS).flat_map(|stream| load.batches(stream)).map(Vec::from_iter));
            assert_eq!(batches.iter().map(Vec::len).max(), Some(largest));
            let mut numbers = batches.concat();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..20_001));
        }
    }
}
