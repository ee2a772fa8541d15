//! A producer's settings, and all of its bounds and timings.

use std::time::Duration;

use rsc_protocol::limits::{MAX_SEND_TIMEOUT_MS, PRODUCER_MEMORY_MS};

/// The first pause of a lane that met an obstacle. It doubles each time.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// The longest such pause.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(500);
/// Deadlines are checked at most this often, because a check visits every lane.
pub(super) const EXPIRY_TICK: Duration = Duration::from_millis(10);
/// How long a shard remembers a producer id.
pub(super) const SHARD_MEMORY: Duration = Duration::from_millis(PRODUCER_MEMORY_MS);
/// When a quiet lane asks whether its last batch is still there. By then the leader has a checkpoint of it.
pub(super) const CHECK_WHEN_QUIET: Duration = Duration::from_secs(10);
/// A closing producer asks for the batches that are at least this old, so a short run costs no further call.
pub(super) const CHECK_AT_CLOSE: Duration = Duration::from_millis(100);
/// The pause after such a question got no answer, or found no guard.
pub(super) const CHECK_AGAIN: Duration = Duration::from_secs(1);
/// How often a producer tries to leave its report in a shard that has no guard.
pub(super) const REPORT_TRIES: u32 = 120;
/// The most keyless records that go to one shard in a row.
pub(super) const MAX_RUN: u64 = 128;
/// How many obstructed shards a keyless record passes over before it takes the next anyway.
pub(super) const MAX_SKIPS: usize = 8;

const MAX_LAST_CALL: Duration = Duration::from_secs(1);
const MAX_BATCH_RECORDS: usize = 10_000;
const MAX_BATCH_BYTES: usize = 16 << 20;
const MAX_BUFFER: usize = 1 << 31;

/// A producer's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    /// How long a record may take, from the call that sends it to its outcome.
    pub timeout: Duration,
    /// The most records in a batch.
    pub batch_records: usize,
    /// The most bytes in a batch. A larger record goes alone.
    pub batch_bytes: usize,
    /// The most records without an outcome.
    pub buffer_records: usize,
    /// The most bytes in records without an outcome. One record may take the buffer past this.
    pub buffer_bytes: usize,
    /// After one record fails, start no other.
    pub stop_on_failure: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            batch_records: 500,
            batch_bytes: 512 << 10,
            buffer_records: 32_768,
            buffer_bytes: 32 << 20,
            stop_on_failure: false,
        }
    }
}

impl Config {
    /// Names the setting that is out of range, if one is.
    pub fn validate(&self) -> Result<(), String> {
        let (timeout, most) = (self.timeout, Duration::from_millis(MAX_SEND_TIMEOUT_MS));
        if timeout.is_zero() || timeout > most {
            return Err(format!("the send timeout is {timeout:?}; it must be above 0 and at most {most:?}"));
        }
        for (name, value, most) in [
            ("batch_records", self.batch_records, MAX_BATCH_RECORDS),
            ("batch_bytes", self.batch_bytes, MAX_BATCH_BYTES),
            ("buffer_records", self.buffer_records, MAX_BUFFER),
            ("buffer_bytes", self.buffer_bytes, MAX_BUFFER),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("`{name}` is {value}; it must be from 1 to {most}"));
            }
        }
        Ok(())
    }

    /// The room in the buffer: `buffer_bytes`, rounded down to hold no more than `buffer_records`.
    pub fn capacity(&self) -> usize {
        self.buffer_bytes.min(self.least_weight() * self.buffer_records)
    }

    /// How much of [`Self::capacity`] a record of `size` bytes takes. Small records are rounded up, so that
    /// one counter enforces both bounds.
    pub fn weight(&self, size: usize) -> usize {
        size.clamp(self.least_weight(), self.capacity())
    }

    fn least_weight(&self) -> usize {
        (self.buffer_bytes / self.buffer_records).max(1)
    }

    /// A record with less time left than this joins no batch: an attempt cut off by the deadline would turn
    /// a sure "not stored" into "unknown".
    pub(super) fn last_call(&self) -> Duration {
        MAX_LAST_CALL.min(self.timeout / 10)
    }
}
