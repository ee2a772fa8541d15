//! Counts a slice's calls of the handler, for the leader to balance its group by.

use std::time::Duration;

use rsc_protocol::http::{KEY_PARTS, SliceWork};

use crate::limits::{LEAST_WORK_PER_READ, QUICKEST_OF, SAMPLED_KEYS};

/// All calls of the handler under one grant.
#[derive(Debug, Default)]
pub struct WorkCounters {
    calls: u64,
    records: u64,
    busy: Duration,
    /// The time of the quickest call in each earlier run of [`QUICKEST_OF`], summed.
    quickest: Duration,
    /// That in the latest run.
    quickest_in_run: Duration,
    /// Recent calls in each part of the slice's keys.
    by_keys: [u16; KEY_PARTS],
}

impl WorkCounters {
    /// Counts a call. `key_part` tells which of the slice's [`KEY_PARTS`] it was for, if the slice can be cut. That is asked only
    /// for a call that is long enough to be worth another reader.
    pub fn add(&mut self, time: Duration, records: usize, key_part: impl FnOnce() -> Option<usize>) {
        let is_first = self.calls.is_multiple_of(QUICKEST_OF);
        if is_first {
            self.quickest += self.quickest_in_run;
        }
        self.quickest_in_run = if is_first { time } else { time.min(self.quickest_in_run) };
        self.calls += 1;
        self.records += records as u64;
        self.busy += time;
        if time >= LEAST_WORK_PER_READ
            && let Some(calls) = key_part().and_then(|part| self.by_keys.get_mut(part))
        {
            *calls += 1;
            if self.by_keys.iter().sum::<u16>() >= SAMPLED_KEYS {
                self.by_keys = self.by_keys.map(|calls| calls / 2);
            }
        }
    }

    /// What a heartbeat reports, after the first call.
    pub fn report(&self, parallelism: usize) -> Option<SliceWork> {
        let in_run = self.calls.checked_sub(1)? % QUICKEST_OF + 1;
        let quickest = self.quickest * QUICKEST_OF as u32 + self.quickest_in_run * in_run as u32;
        let microseconds = |time: Duration| (time.as_micros() / parallelism.max(1) as u128) as u64;
        let most = self.by_keys.into_iter().max().filter(|&most| most > 0).map(u32::from);
        Some(SliceWork {
            calls: self.calls,
            records: self.records,
            busy_us: microseconds(self.busy),
            quickest_us: microseconds(quickest),
            by_keys: most.map(|most| self.by_keys.map(|calls| (u32::from(calls) * 255).div_ceil(most) as u8)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_call_of_each_run_stands_for_all_of_it() {
        let mut counters = WorkCounters::default();
        assert_eq!(counters.report(1), None);
        for ms in [5; 15].into_iter().chain([1, 3, 2]) {
            counters.add(Duration::from_millis(ms), 2, || None);
        }
        let work = SliceWork { calls: 18, records: 36, busy_us: 40_500, quickest_us: 10_000, by_keys: None };
        assert_eq!(counters.report(2), Some(work));
    }

    #[test]
    fn the_weights_of_keys_follow_the_load() {
        let mut counters = WorkCounters::default();
        for part in [2, 9] {
            (0..100_000)
                .for_each(|call| counters.add(Duration::from_millis(1), 1, || Some(part + call % 4 / 3)));
        }
        let weights = counters.report(1).unwrap().by_keys.unwrap();
        assert!(weights[2] == 0 && weights[9] == 255 && (84..=87).contains(&weights[10]), "{weights:?}");
    }
}
