//! The bounds and timings of the clients in other languages.

use std::time::Duration;

/// The most threads of the runtime, unless `TOKIO_WORKER_THREADS` is set.
pub const RUNTIME_THREADS: usize = 4;
/// How long a worker stays with one shard, before other shards and an event loop get their turn.
pub const TURN: Duration = Duration::from_millis(2);
/// How long a handler or a callback may take, unless set.
pub const DEFAULT_PROCESSING_TIMEOUT: Duration = Duration::from_secs(300);
/// The shortest and the longest that it may be set to.
pub const PROCESSING_TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(30 * 24 * 3600);
/// How often a consumer looks at its workers within that time.
pub const CHECKS_PER_TIMEOUT: u32 = 8;
/// How often a consumer that has left its group looks whether it can join again.
pub const REJOIN_INTERVAL: Duration = Duration::from_millis(100);
/// How long an exiting process waits for the records that its handlers have.
pub const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How long an exiting process waits in all, for its consumers to leave and its records to be stored.
pub const EXIT_TIMEOUT: Duration = Duration::from_secs(15);
/// Log records that wait for the host. Further ones are counted and dropped.
pub const QUEUED_LOGS: usize = 1024;
/// Reports of lost data that wait for the host. Further ones are only logged.
pub const QUEUED_LOSSES: usize = 1024;
/// The most records that one call of a peek returns.
pub const PEEK_RECORDS: usize = 500;
/// The most dead letters or held keys that one request asks for.
pub const PAGE_ITEMS: usize = 100;
/// How often a reshard is looked at by a call that waits for it.
pub const RESHARD_POLL: Duration = Duration::from_millis(100);
/// The upper bounds of a histogram's buckets, in seconds.
pub const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0];
