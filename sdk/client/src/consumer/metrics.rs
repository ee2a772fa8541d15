//! What a consumer reports through the `metrics` crate.
//!
//! Handles are registered once, at the start. An acknowledgement only raises a plain integer under the lock
//! that it holds anyway, and the shard's driver hands that on when it commits.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Unit, counter, gauge, histogram};
use metrics::{describe_counter, describe_gauge, describe_histogram};
use rsc_protocol::EntryId;

const ACKNOWLEDGED: &str = "rsc_consumer_acknowledged_records_total";
const FAILURES: &str = "rsc_consumer_handler_failures_total";
const DELAYS: &str = "rsc_consumer_delays_total";
const HELD: &str = "rsc_consumer_held_records_total";
const EMITTED: &str = "rsc_consumer_emitted_records_total";
const DEAD_LETTERS: &str = "rsc_consumer_dead_letters_total";
const AGE: &str = "rsc_consumer_record_age_seconds";
const SHARDS: &str = "rsc_consumer_shards";
const SHARDS_LOST: &str = "rsc_consumer_shards_lost_total";
const ERRORS: &str = "rsc_consumer_errors_total";
const DATA_LOSS: &str = "rsc_consumer_data_loss_total";

pub(super) struct Metrics {
    pub(super) acknowledged: Counter,
    pub(super) failures: Counter,
    pub(super) delays: Counter,
    pub(super) held: Counter,
    pub(super) emitted: Counter,
    pub(super) dead_letters: Counter,
    age: Histogram,
    pub(super) shards: Gauge,
    pub(super) shards_lost: Counter,
    pub(super) redis_errors: Counter,
    pub(super) heartbeat_errors: Counter,
    pub(super) data_loss: Counter,
}

impl Metrics {
    pub(super) fn register(stream: &str, group: &str) -> Self {
        describe_counter!(ACKNOWLEDGED, "Records that the application acknowledged or gave up");
        describe_counter!(FAILURES, "Handler calls that failed or panicked, and deliveries given back");
        describe_counter!(DELAYS, "Calls of retry_after");
        describe_counter!(HELD, "Records that were set aside with their key");
        describe_counter!(EMITTED, "Outputs that a stage has committed");
        describe_counter!(DEAD_LETTERS, "Records that became dead letters");
        describe_histogram!(AGE, Unit::Seconds, "The time since the oldest record of a fetch was stored");
        describe_gauge!(SHARDS, "Shards, or slices of them, that are owned");
        describe_counter!(SHARDS_LOST, "Shards that were lost without a handover");
        describe_counter!(ERRORS, "Requests that failed, by peer");
        describe_counter!(DATA_LOSS, "Times that records turned out to be gone");
        let labels = [("stream", stream.to_owned()), ("group", group.to_owned())];
        let errors = |peer| counter!(ERRORS, "stream" => stream.to_owned(), "group" => group.to_owned(), "peer" => peer);
        Self {
            acknowledged: counter!(ACKNOWLEDGED, &labels),
            failures: counter!(FAILURES, &labels),
            delays: counter!(DELAYS, &labels),
            held: counter!(HELD, &labels),
            emitted: counter!(EMITTED, &labels),
            dead_letters: counter!(DEAD_LETTERS, &labels),
            age: histogram!(AGE, &labels),
            shards: gauge!(SHARDS, &labels),
            shards_lost: counter!(SHARDS_LOST, &labels),
            redis_errors: errors("redis"),
            heartbeat_errors: errors("coordinator"),
            data_loss: counter!(DATA_LOSS, &labels),
        }
    }

    /// An id begins with Redis's time, so `redis_ms` must be from that clock too.
    pub(super) fn fetched(&self, oldest: EntryId, redis_ms: u64) {
        self.age.record(Duration::from_millis(redis_ms.saturating_sub(oldest.ms)));
    }
}
