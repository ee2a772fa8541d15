//! Every bound and timing of the caches.

use std::num::NonZeroU32;
use std::time::Duration;

use rsc_logic::Backoff;

/// The shortest and the longest time for which a cache keeps a value.
pub const CACHE_TTL: (Duration, Duration) =
    (Duration::from_millis(1), Duration::from_secs(10 * 365 * 86_400));
/// How long after a change a near cache may still give what was there before.
pub const NEAR_STALENESS: Duration = Duration::from_secs(2);
/// How long after a loader's last sign of life another takes over.
pub const LOAD_LEASE: Duration = Duration::from_secs(5);
/// Indexes of one indexed cache.
pub const INDEXES: usize = 64;
/// Terms of one value, in all its indexes.
pub const TERMS: usize = 4096;
/// Bytes of values and index entries in one write to an indexed cache.
pub const INDEXED_WRITE_BYTES: usize = 8 << 20;
/// Bytes of values and index entries in one indexed cache, which lives on one primary.
pub const INDEXED_BYTES: usize = 1 << 30;

/// The slots that a cache is spread over. Part of the stored format.
pub(super) const PARTS: NonZeroU32 = NonZeroU32::new(16).unwrap();
/// Bytes of recently changed keys that each part keeps. A near cache that is further behind empties itself.
pub(super) const PART_HISTORY_BYTES: usize = 64 << 10;
/// A near cache goes back to Redis for a sliding value so many times within its idle time, to keep it alive.
pub(super) const SLIDES: u32 = 10;
/// The groups of keys whose last change each part of a near cache remembers.
pub(super) const STRIPES: usize = 64;
/// The first and the longest pause of the one caller in a process that watches another's load.
pub(super) const LOAD_POLL_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(50));

/// Each becomes a Lua constant of that name.
pub(super) const SCRIPT_BOUNDS: &[(&str, u64)] = &[
    ("LEASE_MS", LOAD_LEASE.as_millis() as u64),
    ("INDEXED_BYTES", INDEXED_BYTES as u64),
    // One call looks at so many rows of an index, or fewer once their values add up to so many bytes.
    ("PAGE_ROWS", 256),
    ("PAGE_BYTES", 512 << 10),
    // Each call, and each value written, removes up to so many that have expired.
    ("SWEEP", 8),
];
