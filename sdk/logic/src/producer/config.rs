//! A producer's settings.

use std::time::Duration;

use rsc_protocol::StreamFormat;
use rsc_protocol::limits::{MAX_SEND_TIMEOUT_MS, PACKED_BYTES, PACKED_RECORDS};

use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_RECORDS, MAX_BUFFER, MAX_DEADLINE_MARGIN};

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

    /// These settings, with batches that fit the format.
    pub(crate) fn for_format(self, format: StreamFormat) -> Self {
        match format {
            StreamFormat::Plain => self,
            StreamFormat::Packed => Self {
                batch_records: self.batch_records.min(PACKED_RECORDS),
                batch_bytes: self.batch_bytes.min(PACKED_BYTES),
                ..self
            },
        }
    }

    /// A record with less time left than this joins no batch. If the deadline cut its attempt off, a certain
    /// "not stored" would become "unknown".
    pub(super) fn deadline_margin(&self) -> Duration {
        MAX_DEADLINE_MARGIN.min(self.timeout / 10)
    }
}
