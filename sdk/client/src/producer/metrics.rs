//! What a producer reports through the `metrics` crate.
//!
//! Handles are registered once, at the start. A stored record only raises a plain integer, which
//! [`BatchedMetrics::publish`] hands on for a whole batch. Gauges move by differences, so producers of one stream add up.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Unit, counter, gauge, histogram};
use metrics::{describe_counter, describe_gauge, describe_histogram};
use rsc_logic::producer::SendError;
use rsc_protocol::StreamName;

const RECORDS: &str = "rsc_producer_records_total";
const BYTES: &str = "rsc_producer_stored_bytes_total";
const BUFFERED: &str = "rsc_producer_buffered_records";
const BATCHES: &str = "rsc_producer_batches_total";
const DURATION: &str = "rsc_producer_batch_duration_seconds";
const DATA_LOSS: &str = "rsc_producer_data_loss_total";

pub(super) struct Metrics {
    pub(super) stored: Counter,
    not_stored: Counter,
    unknown: Counter,
    bytes: Counter,
    buffered: Gauge,
    batches_stored: Counter,
    batches_refused: Counter,
    batches_failed: Counter,
    duration: Histogram,
    pub(super) data_loss: Counter,
}

impl Metrics {
    pub(super) fn register(stream: &StreamName) -> Self {
        describe_counter!(RECORDS, "Records whose send has ended, by outcome");
        describe_counter!(BYTES, Unit::Bytes, "Keys and fields of the stored records");
        describe_gauge!(BUFFERED, "Records that wait for their outcome");
        describe_counter!(BATCHES, "Attempts to store a batch, by outcome");
        describe_histogram!(DURATION, Unit::Seconds, "One attempt to store a batch");
        describe_counter!(DATA_LOSS, "Times that a shard turned out to have lost writes");
        let labels = [("stream", stream.to_string())];
        let ended = |name, outcome| counter!(name, "stream" => stream.to_string(), "outcome" => outcome);
        Self {
            stored: ended(RECORDS, "stored"),
            not_stored: ended(RECORDS, "not_stored"),
            unknown: ended(RECORDS, "unknown"),
            bytes: counter!(BYTES, &labels),
            buffered: gauge!(BUFFERED, &labels),
            batches_stored: ended(BATCHES, "stored"),
            batches_refused: ended(BATCHES, "refused"),
            batches_failed: ended(BATCHES, "failed"),
            duration: histogram!(DURATION, &labels),
            data_loss: counter!(DATA_LOSS, &labels),
        }
    }

    pub(super) fn failed(&self, error: &SendError, records: usize) {
        match error {
            SendError::NotStored(_) => self.not_stored.increment(records as u64),
            SendError::Unknown(_) => self.unknown.increment(records as u64),
        }
    }

    /// `is_stored` is none if Redis did not answer.
    pub(super) fn attempted(&self, bytes: usize, is_stored: Option<bool>, took: Duration) {
        self.duration.record(took);
        match is_stored {
            Some(true) => {
                self.batches_stored.increment(1);
                self.bytes.increment(bytes as u64);
            }
            Some(false) => self.batches_refused.increment(1),
            None => self.batches_failed.increment(1),
        }
    }
}

/// What one producer has not yet published, and its share of the gauge.
#[derive(Default)]
pub(super) struct BatchedMetrics {
    pub(super) stored: u64,
    buffered: usize,
}

impl BatchedMetrics {
    pub(super) fn publish(&mut self, metrics: &Metrics, buffered: usize) {
        if self.stored > 0 {
            metrics.stored.increment(std::mem::take(&mut self.stored));
        }
        if buffered != self.buffered {
            metrics.buffered.increment(buffered as f64 - self.buffered as f64);
            self.buffered = buffered;
        }
    }
}
