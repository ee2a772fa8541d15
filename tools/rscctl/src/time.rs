//! A time on the command line: a moment, or an age by Redis's clock.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rsc::Admin;

#[derive(Clone, Copy)]
pub(crate) enum Time {
    At(Timestamp),
    Ago(Duration),
}

pub(crate) fn time(text: &str) -> Result<Time> {
    let time =
        humantime::parse_duration(text).ok().map(Time::Ago).or_else(|| text.parse().ok().map(Time::At));
    time.context("give a time with its offset, as in 2026-01-31T09:00:00Z, or an age such as 2h")
}

impl Time {
    /// Records are found by their ids, which hold Redis's time. Where primaries disagree, an age counts from the
    /// clock that is furthest behind, so that no record is skipped.
    pub(crate) async fn resolve(self, admin: &Admin, stream: &str) -> Result<Timestamp> {
        let age = match self {
            Self::At(time) => return Ok(time),
            Self::Ago(age) => age,
        };
        let shards = admin.stream_shards(stream).await?.shards;
        let slowest = shards.iter().filter_map(|shard| shard.redis_time).min();
        let unknown = "Redis did not tell its time; see `rscctl doctor`, or give a time in place of an age";
        let now = if shards.is_empty() { Timestamp::now() } else { slowest.context(unknown)? };
        Ok(now.checked_sub(age)?)
    }

    /// The same for a seek, which cannot go into the future.
    pub(crate) async fn resolve_past(self, admin: &Admin, stream: &str) -> Result<Timestamp> {
        if let Self::At(time) = self {
            let shards = admin.stream_shards(stream).await?.shards;
            let now = shards.iter().filter_map(|shard| shard.redis_time).max().unwrap_or_else(Timestamp::now);
            ensure!(time <= now, "that is in the future; --latest passes every record that exists");
        }
        self.resolve(admin, stream).await
    }
}
