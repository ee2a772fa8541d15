//! Spreads keyless records over the shards.
//!
//! Shards take turns, and within a round each gets a run of the same length, so two healthy shards never
//! differ by more than one run. Runs are long only under load, where they make full batches.

use crate::limits::{MAX_RUN, MAX_SKIPS};

#[derive(Debug, Default)]
pub(super) struct RoundRobin {
    shards: usize,
    current: usize,
    turns_left: usize,
    run: u64,
    run_left: u64,
    placed: u64,
}

impl RoundRobin {
    /// Starts after a random shard, or short-lived producers would all fill the same one.
    pub(super) fn new(shards: usize, rng: &mut fastrand::Rng) -> Self {
        Self { shards, current: rng.usize(..shards.max(1)), ..Self::default() }
    }

    /// The shard for the next record, while `backlog` others wait. There must be a shard.
    pub(super) fn next(&mut self, backlog: usize, is_blocked: impl Fn(usize) -> bool) -> usize {
        for _ in 0..MAX_SKIPS {
            if self.run_left > 0 && !is_blocked(self.current) {
                break;
            }
            if self.turns_left == 0 {
                // A run stays small against a shard's share so far, so a short job is even too.
                let small_share = self.placed / (32 * self.shards as u64);
                self.run = (backlog as u64 / 4).min(small_share).clamp(1, MAX_RUN);
                self.turns_left = self.shards;
            }
            self.turns_left -= 1;
            self.current = (self.current + 1) % self.shards;
            self.run_left = self.run;
        }
        self.run_left -= 1;
        self.placed += 1;
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(records: usize, backlog: usize, is_blocked: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut round_robin = RoundRobin::new(7, &mut fastrand::Rng::with_seed(1));
        (0..records).map(|_| round_robin.next(backlog, &is_blocked)).collect()
    }

    fn counts(placed: &[usize]) -> Vec<usize> {
        (0..7).map(|shard| placed.iter().filter(|&&to| to == shard).count()).collect()
    }

    #[test]
    fn jobs_of_any_size_are_even() {
        for records in [7, 100, 1000, 12_345, 100_000] {
            let counts = counts(&place(records, 10_000, |_| false));
            let gap = counts.iter().max().unwrap() - counts.iter().min().unwrap();
            assert!(gap <= 1.max(records / 7 / 32), "{counts:?}");
        }
    }

    #[test]
    fn runs_are_long_only_under_load() {
        let runs = |backlog| place(100_000, backlog, |_| false).chunk_by(|a, b| a == b).count();
        assert_eq!(runs(0), 100_000);
        assert!(runs(10_000) < 3000);
    }

    #[test]
    fn a_blocked_shard_is_skipped_unless_all_are() {
        assert_eq!(counts(&place(60, 0, |shard| shard == 2)), [10, 10, 0, 10, 10, 10, 10]);
        assert_eq!(counts(&place(70, 0, |_| true)), [10; 7]);
    }
}
