//! Every bound and timing of this crate.

use std::time::Duration;

/// A log file is closed at this size or count. Only whole files are deleted, so they are small.
pub(crate) const LOG_FILE_BYTES: usize = 1 << 20;
pub(crate) const LOG_FILE_RECORDS: usize = 4096;

/// Entries kept in memory. raft-log reads only closed files back, so this must exceed one file and one entry.
pub(crate) const LOG_CACHE_BYTES: usize = 8 << 20;

/// Bytes that may wait for the disk before an append blocks.
pub(crate) const LOG_QUEUE_BYTES: usize = 16 << 20;

/// The buffer for reading a log file at start.
pub(crate) const LOG_READ_BUFFER_BYTES: usize = 64 << 10;

/// How long the writer gathers appends for one sync. At zero it would sync each queued append by itself.
pub(crate) const GROUP_COMMIT_WAIT: Duration = Duration::from_micros(50);

/// A batch for a follower ends with the entry that takes it to this size.
pub const BATCH_BYTES: usize = 1 << 20;

/// The most entries applied in one blocking task.
pub(crate) const APPLY_BATCH: usize = 64;

/// sled's page cache, which by default is 1 GiB.
pub(crate) const SLED_CACHE_BYTES: u64 = 1 << 20;

/// sled's write buffers, which it frees late. A value too large for one goes to a file of its own.
/// sled opens a database only with the size that it was made with, so this is part of the format.
pub(crate) const SLED_SEGMENT_BYTES: usize = 16 << 10;

/// The size of the durable watermark. It fits in one sector, which a disk writes whole or not at all.
pub(crate) const WATERMARK_BYTES: usize = 256;
/// What a database takes on disk beyond its one value.
pub(crate) const SLED_OVERHEAD_BYTES: u64 = 128 << 10;
/// After this long, sled is taken to hang.
pub(crate) const SLED_TIMEOUT: Duration = Duration::from_secs(300);
