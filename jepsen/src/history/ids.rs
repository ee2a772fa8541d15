//! Times, and the names of processes and records, as a history stores them.

use rsc::EntryId;
use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock, which every process shares and no fault moves.
pub(crate) type Time = u64;

/// One process of one client. A restarted client has a new number.
pub(crate) type ProcessId = u32;

/// The author of what the harness itself records.
pub(crate) const HARNESS: ProcessId = 0;

/// The producer's process and its count of sends. It is the record's payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RecordId(pub(crate) ProcessId, pub(crate) u64);

/// A shard, and an entry in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Place(pub(crate) u32, pub(crate) EntryId);
