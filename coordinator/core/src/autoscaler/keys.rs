//! Finds hot keys in samples of a shard's newest records, and takes them out of the stream's rate.
//!
//! A key's records all go to one shard, so more shards do nothing for a key that alone is over the target.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use rsc_protocol::http::HotKey;
use rsc_protocol::{KeyHash, Record, ShardIndex, key_preview};

use crate::limits;

/// The commonest keys among some of a shard's records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeySample {
    records: usize,
    has_keys: bool,
    /// Each with its start as text, and its records.
    common: BTreeMap<KeyHash, (String, usize)>,
}

impl KeySample {
    /// Counts the keys of `records`.
    pub fn of(records: impl IntoIterator<Item = Record>) -> Self {
        let mut sample = Self::default();
        for record in records {
            sample.records += 1;
            if let Some(key) = record.key.as_deref() {
                sample.has_keys = true;
                sample.common.entry(KeyHash::of(Some(key))).or_insert_with(|| (key_preview(key), 0)).1 += 1;
            }
        }
        sample.common.retain(|_, (_, count)| *count as f64 >= limits::HOT_SHARE * sample.records as f64);
        sample
    }
}

/// A stream's rate as far as more shards would spread it.
pub(super) struct Demand {
    pub(super) rate: f64,
    pub(super) hot_key: Option<HotKey>,
}

/// The hottest key counts for nothing, and any other for one shard at most, since keys can at least be parted.
pub(super) fn demand(
    rates: &[f64],
    samples: &BTreeMap<ShardIndex, VecDeque<KeySample>>,
    target: f64,
) -> Demand {
    let mut hot = Vec::new();
    for (&shard_index, samples) in samples {
        let rate = rates.get(shard_index.0 as usize).copied().unwrap_or_default();
        for (key, share, error) in lasting_keys(samples).filter(|(_, share, _)| rate * share > target) {
            let records_per_second = (rate * share).round() as u64;
            let key = HotKey { key: Some(key.to_owned()), shard_index, records_per_second };
            hot.push((key, rate * (share + error).min(1.0)));
        }
    }
    hot.extend(unexplained(rates, samples, target));
    hot.sort_by_key(|(key, _)| Reverse(key.records_per_second));
    let mut hot = hot.into_iter();
    let (hot_key, at_most) = hot.next().unzip();
    let excess: f64 = hot.map(|(key, _)| (key.records_per_second as f64 - target).max(0.0)).sum();
    Demand { rate: (rates.iter().sum::<f64>() - at_most.unwrap_or_default() - excess).max(0.0), hot_key }
}

/// The keys that are common in every sample, each with its share and twice the standard error of that. A key that is
/// common in only one was a run in its producer's input.
fn lasting_keys(samples: &VecDeque<KeySample>) -> impl Iterator<Item = (&str, f64, f64)> {
    let records = samples.iter().map(|sample| sample.records).sum::<usize>() as f64;
    samples.front().into_iter().flat_map(|newest| &newest.common).filter_map(move |(hash, (key, _))| {
        let count = samples.iter().map(|sample| Some(sample.common.get(hash)?.1)).sum::<Option<usize>>()?;
        let share = count as f64 / records;
        Some((key.as_str(), share, 2.0 * (share * (1.0 - share) / records).sqrt()))
    })
}

/// Where no key can be seen, a shard that is far busier than every other is taken to have a hot one.
fn unexplained(
    rates: &[f64],
    samples: &BTreeMap<ShardIndex, VecDeque<KeySample>>,
    target: f64,
) -> Option<(HotKey, f64)> {
    let rates = || (0..).map(ShardIndex).zip(rates.iter().copied());
    let (shard_index, busiest) = rates().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let second = rates().filter(|(shard, _)| *shard != shard_index).map(|(_, rate)| rate).reduce(f64::max)?;
    let shows_keys = samples.get(&shard_index).is_some_and(|samples| samples.iter().all(|it| it.has_keys));
    let excess = busiest - second;
    let key = HotKey { key: None, shard_index, records_per_second: excess.round() as u64 };
    (!shows_keys && excess > target.max(second)).then_some((key, excess))
}
