//! Transcripts and seeded histories of the consumer's decisions, against a model of one shard.

mod histories;
mod membership;
mod model;
mod reader;

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
