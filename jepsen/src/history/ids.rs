//! Times and process numbers, as a history stores them.

/// Microseconds on the machine's monotonic clock, which every process shares and no fault moves.
pub(crate) type Time = u64;

/// One process of one client. A restarted client has a new number.
pub(crate) type ProcessId = u32;

/// The author of what the harness itself records.
pub(crate) const HARNESS: ProcessId = 0;
