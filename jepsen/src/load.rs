//! How heavy a run is: its rate, its shard counts and its large records, and what follows from them.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::limits::{
    FEW_SHARDS, KEYS, KEYS_PER_SHARD, LARGE_RATE, MOST_SHARDS, RATE, SATURATING_RATE, SHARDS,
};

/// The stream that has more consumers than shards, however many the others have.
pub(crate) const NARROW_STREAM: &str = "flights";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::Args)]
pub(crate) struct Load {
    /// Records a second from each producer. All workloads together have seven
    #[arg(long, default_value_t = RATE, value_name = "N", value_parser = clap::value_parser!(u32).range(20..=5_000))]
    pub(crate) rate: u32,
    /// The most shards of a stream. Reshards move between half of that and that
    #[arg(long, default_value_t = *SHARDS.end(), value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(*SHARDS.end())..=MOST_SHARDS))]
    pub(crate) shards: u32,
    /// The share of records that have 16 KiB to 8 MB
    #[arg(long, default_value_t = 0, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(..=100))]
    pub(crate) large: u32,
}

impl Load {
    pub(crate) const ORDINARY: Self = Self { rate: RATE, shards: *SHARDS.end(), large: 0 };

    pub(crate) fn checked(self) -> Result<Self> {
        ensure!(
            self.rate * self.large <= 100 * LARGE_RATE,
            "--large {} at --rate {} is over {LARGE_RATE} large records a second from each producer; lower either",
            self.large,
            self.rate
        );
        Ok(self)
    }

    /// The shard counts that a stream moves between.
    pub(crate) fn shard_counts(self, stream: &str) -> RangeInclusive<u32> {
        if stream == NARROW_STREAM { FEW_SHARDS } else { self.shards / 2..=self.shards }
    }

    /// How many keys the stream's producers use.
    pub(crate) fn keys(self, stream: &str) -> u32 {
        match *self.shard_counts(stream).end() {
            most if most > *SHARDS.end() => most * KEYS_PER_SHARD,
            _ => KEYS,
        }
    }

    pub(crate) fn large_share(self) -> f64 {
        f64::from(self.large) / 100.0
    }

    /// By what factor fewer records are slow or fail. Where handlers would never catch up, they meet as many of those in
    /// a second as at the default rate.
    pub(crate) fn rarity(self) -> u32 {
        if self.rate > SATURATING_RATE { self.rate / RATE } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stream_but_the_narrow_one_grows_with_the_option() {
        let wide = Load { shards: 300, ..Load::ORDINARY };
        let of = |load: Load, stream| (load.shard_counts(stream), load.keys(stream));
        assert_eq!(of(Load::ORDINARY, "orders"), (SHARDS, KEYS));
        assert_eq!(of(wide, "orders"), (150..=300, 3_000));
        assert_eq!(of(wide, NARROW_STREAM), (FEW_SHARDS, KEYS));
    }

    #[test]
    fn too_many_large_records_are_refused() {
        assert!(Load { rate: 500, large: 2, ..Load::ORDINARY }.checked().is_ok());
        let error = Load { rate: 500, large: 3, ..Load::ORDINARY }.checked().unwrap_err();
        assert!(error.to_string().starts_with("--large 3 at --rate 500"));
    }
}
