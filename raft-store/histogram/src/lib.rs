//! Takes the place of `base2histogram`, through `[patch]` in the workspace's manifest.
//!
//! raft-log always keeps histograms of its own latency. With the first one, base2histogram 0.2.4 builds tables
//! for every precision that it offers: 25 MB, half of a node's budget, for figures that we do not read. This has
//! only what raft-log and openraft name, to within a factor of two. Remove it once those tables are built lazily.

/// Counts values by their number of bits.
#[derive(Debug, Clone)]
pub struct Histogram([u64; 65]);

/// How many values there were, and an upper bound of each percentile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each field is named for its percentile")]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl std::fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 65])
    }
}

impl Histogram {
    /// Counts one value.
    pub fn record(&mut self, value: u64) {
        self.0[(u64::BITS - value.leading_zeros()) as usize] += 1;
    }

    /// The percentiles of all values so far.
    pub fn percentile_stats(&self) -> PercentileStats {
        let samples: u64 = self.0.iter().sum();
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] =
            [1, 10, 50, 100, 500, 900, 990, 999].map(|per_mille| {
                let rank = samples.saturating_mul(per_mille).div_ceil(1000);
                let mut seen = 0;
                let bits = self.0.iter().take_while(|&&count| {
                    seen += count;
                    seen < rank
                });
                u64::MAX.unbounded_shr(u64::BITS - bits.count() as u32)
            });
        PercentileStats { samples, p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }
}

#[test]
fn a_percentile_is_the_top_of_its_power_of_two() {
    let mut histogram = Histogram::default();
    assert_eq!(histogram.percentile_stats().p99, 0);
    (0..99).chain([u64::MAX]).for_each(|value| histogram.record(value));
    let PercentileStats { samples, p1, p10, p50, p99, p99_9, .. } = histogram.percentile_stats();
    assert_eq!((samples, p1, p10, p50, p99, p99_9), (100, 0, 15, 63, 127, u64::MAX));
}
