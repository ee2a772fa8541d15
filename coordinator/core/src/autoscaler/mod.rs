//! Decides how many shards a stream should have, from the rates at which its shards grow.
//!
//! It is a pure function of a [`Load`], which the leader fills from the audit's views.
//!
//! It does not flap, because no rule undoes another. A stream grows when it is over its capacity, to 80 % of the new
//! one. It shrinks only after minutes under 50 %, and again to at most 80 %. A new leader starts with an empty
//! [`Load`], which can only delay a change.

pub(crate) mod backlog;
mod keys;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rsc_protocol::ShardIndex;
use rsc_protocol::http::HotKey;

pub use self::keys::KeySample;
use crate::limits;

/// A stream's shard count and settings. They stay the same for the life of a [`Load`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Policy {
    pub(crate) count: u32,
    pub(crate) min: u32,
    pub(crate) max: u32,
    pub(crate) target_rate: u64,
    /// How long the rate must stay low before a shrink.
    pub(crate) shrink_after: Duration,
}

impl Policy {
    fn target(self) -> f64 {
        self.target_rate as f64
    }

    fn capacity(self) -> f64 {
        f64::from(self.count) * self.target()
    }

    /// The shards for `rate`, with room to spare.
    fn shards_for(self, rate: f64) -> u32 {
        (rate * limits::AUTOSCALE_HEADROOM / self.target()).ceil() as u32
    }
}

/// The records a second that each shard took between two views of it.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub(crate) seconds: f64,
    pub(crate) rates: Vec<f64>,
}

impl Reading {
    fn total(&self) -> f64 {
        self.rates.iter().sum()
    }
}

/// What the load calls for.
#[derive(Debug)]
pub(crate) struct Advice {
    /// Within the range.
    pub(crate) shards: u32,
    /// The load needs more than the range allows.
    pub(crate) is_capped: bool,
    pub(crate) rate: u64,
    pub(crate) hot_key: Option<HotKey>,
    pub(crate) reason: String,
}

/// The recent writes to one generation of a stream.
#[derive(Debug)]
pub(crate) struct Load {
    policy: Policy,
    /// Newest first.
    readings: VecDeque<Reading>,
    /// The last samples of the busiest shards, newest first.
    samples: BTreeMap<ShardIndex, VecDeque<KeySample>>,
    /// Since when fewer shards would have done, and the highest rate since.
    calm: Option<(Duration, f64)>,
}

impl Load {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, readings: VecDeque::new(), samples: BTreeMap::new(), calm: None }
    }

    /// Takes the next reading. Returns the shards whose keys should be sampled, each with how many records to look at.
    pub(crate) fn push(&mut self, reading: Reading, now: Duration) -> Vec<(ShardIndex, usize)> {
        let policy = self.policy;
        let rates = (0..).map(ShardIndex).zip(reading.rates.iter().copied());
        let mut busy = Vec::from_iter(rates.filter(|(_, rate)| *rate > policy.target()));
        busy.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (shard, _) in busy.split_off(busy.len().min(limits::SAMPLED_SHARDS)) {
            self.samples.remove(&shard);
        }
        // Records from before this reading would dilute a key that has just become hot.
        let new_records = |rate: f64| ((rate * reading.seconds) as usize).min(limits::SAMPLED_RECORDS);
        let wanted = busy.into_iter().map(|(shard, rate)| (shard, new_records(rate))).collect();

        self.readings.push_front(reading);
        self.readings.truncate(limits::RISE_READINGS * limits::MEAN_READINGS);
        let lowest =
            self.readings.iter().take(limits::RISE_READINGS).map(Reading::total).fold(f64::MAX, f64::min);
        let level = lowest.max(self.mean(0, limits::MEAN_READINGS).iter().sum());
        let is_calm =
            level < policy.capacity() * limits::CALM_SHARE && policy.shards_for(level) < policy.count;
        let (since, peak) = self.calm.unwrap_or((now, 0.0));
        self.calm = is_calm.then_some((since, peak.max(level)));
        wanted
    }

    pub(crate) fn add_sample(&mut self, shard: ShardIndex, sample: KeySample) {
        let samples = self.samples.entry(shard).or_default();
        samples.push_front(sample);
        samples.truncate(limits::KEY_SAMPLES);
    }

    /// Each shard's rate over `readings` readings, after skipping the newest `skipped`.
    fn mean(&self, skipped: usize, readings: usize) -> Vec<f64> {
        let (mut records, mut seconds) = (vec![0.0; self.policy.count as usize], 0.0);
        for reading in self.readings.iter().skip(skipped).take(readings) {
            seconds += reading.seconds;
            records.iter_mut().zip(&reading.rates).for_each(|(sum, rate)| *sum += rate * reading.seconds);
        }
        records.into_iter().map(|sum| sum / seconds).collect()
    }

    fn demand(&self, rates: &[f64]) -> keys::Demand {
        keys::demand(rates, &self.samples, self.policy.target())
    }

    /// The rate that more shards would spread, if it has lasted and is over the capacity.
    fn sustained_rise(&self) -> Option<f64> {
        let newest = self.readings.iter().take(limits::RISE_READINGS + 1);
        let recent = Vec::from_iter(newest.map(|reading| self.demand(&reading.rates).rate));
        let (window, before) = recent.split_at_checked(limits::RISE_READINGS)?;
        let lowest = |rates: &[f64]| rates.iter().copied().fold(f64::MAX, f64::min);
        // A short burst can touch every reading of the window, but then fills the outer two only in part.
        let is_level = lowest(window) >= limits::LEVEL_SHARE * window.iter().copied().fold(0.0, f64::max);
        let is_over = |rate: &f64| *rate > self.policy.capacity();
        let has_lasted = window.iter().all(is_over) && (is_level || before.first().is_some_and(is_over));
        // The oldest reading may have begun before the rise.
        let step = has_lasted.then(|| lowest(&window[..window.len() - 1]));

        // Bursts that keep coming are a load too. A single one cannot raise the mean of all these periods.
        let is_full = self.readings.len() == limits::RISE_READINGS * limits::MEAN_READINGS;
        let period = |at| self.demand(&self.mean(at * limits::MEAN_READINGS, limits::MEAN_READINGS)).rate;
        let mean = is_full.then(|| lowest(&Vec::from_iter((0..limits::RISE_READINGS).map(period))));
        step.into_iter().chain(mean.filter(is_over)).reduce(f64::max)
    }

    /// None until there are enough readings.
    pub(crate) fn advice(&self, now: Duration) -> Option<Advice> {
        let Policy { count, min, max, target_rate, shrink_after } = self.policy;
        let recent = self.readings.iter().take(limits::RISE_READINGS);
        let hot_keys: Option<Vec<_>> = recent.map(|reading| self.demand(&reading.rates).hot_key).collect();
        self.readings.get(limits::RISE_READINGS - 1)?;
        let hot_key = hot_keys.and_then(|keys| keys.into_iter().next());
        let rate = self.mean(0, limits::RISE_READINGS - 1).iter().sum::<f64>().round() as u64;

        let calm = self.calm.filter(|(since, _)| now >= *since + shrink_after);
        let (needed, mut reason) = match (self.sustained_rise(), calm) {
            (Some(rise), _) => {
                let needed = self.policy.shards_for(rise);
                let besides = if hot_key.is_some() { " besides the hot key's" } else { "" };
                let rise = format!("{rise:.0} records a second{besides}");
                (
                    needed,
                    format!("{rise} need {needed} shards, at a target of {target_rate} with room to spare"),
                )
            }
            (None, Some((_, peak))) if count > min => (
                self.policy.shards_for(peak).max(count.div_ceil(2)),
                format!(
                    "for {} minutes it took at most {peak:.0} records a second, under half of what {count} shards are \
                     for at a target of {target_rate}",
                    shrink_after.as_secs() / 60
                ),
            ),
            _ => (
                count,
                format!("it takes {rate} records a second, at a target of {target_rate} for each shard"),
            ),
        };
        let shards = needed.max(min).min(max);
        if shards != needed {
            reason += &format!("; its range is {min}..{max}");
        }
        Some(Advice { shards, is_capped: needed > max, rate, hot_key, reason })
    }
}
