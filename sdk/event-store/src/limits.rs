//! Every limit that users can meet, and every bound and timing of this crate.

use std::time::Duration;

use rsc_logic::Backoff;

pub(crate) use rsc_shard::SEGMENT;

/// Events in one append.
pub const APPEND_EVENTS: usize = 4096;
/// Bytes in one append: its events' types, metadata and payloads, and 36 more for each.
pub const APPEND_BYTES: usize = 4 << 20;
/// Bytes in an aggregate's id.
pub const AGGREGATE_ID_BYTES: usize = 512;
/// Bytes in an event's type.
pub const EVENT_TYPE_BYTES: usize = 256;
/// Entries in an event's metadata.
pub const METADATA_ENTRIES: usize = 256;
/// Bytes in a snapshot.
pub const SNAPSHOT_BYTES: usize = 8 << 20;
/// Events in one page of a read.
pub const PAGE_EVENTS: usize = 1000;

/// Lua's numbers are doubles, which hold versions exactly up to here.
pub(crate) const MAX_VERSION: u64 = 1 << 53;
/// Commits in one read of a bucket's log.
pub(crate) const PAGE_COMMITS: u64 = 256;

/// Bounds on the work of one script call. Each becomes a Lua constant of that name.
pub(crate) const SCRIPT_CONSTANTS: &[(&str, u64)] = &[
    ("SEGMENT", SEGMENT),
    // Arguments of one command, far below the 8,000 at which `unpack` fails.
    ("PAGE", 500),
    // Events are read in steps of this many, until they add up to this many bytes.
    ("READ_STEP", 4),
    ("PAGE_BYTES", 1 << 20),
    // The most events in an aggregate's list, since Redis walks a list to find a place in it.
    ("LISTED", 4096),
    // The most events of a list that is searched for an id. It is part of the layout.
    ("UNINDEXED", 32),
];

/// The default for how long a call is retried.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Before a failed call is retried.
pub(crate) const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
/// The relay logs a warning once its backoff has grown to this.
pub(crate) const RELAY_WARNING_DELAY: Duration = Duration::from_millis(500);
/// Before a command that met a conflict is run again.
pub(crate) const CONFLICT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
/// The first and the longest delay before a projection's handler is retried.
pub(crate) const HANDLER_BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// How long a store waits for the leader's audit, and how long it asks for none after one has failed.
pub(crate) const AUDIT_WAIT: Duration = Duration::from_secs(3);
pub(crate) const AUDIT_PAUSE: Duration = Duration::from_secs(10);
/// How long an append waits for another to check their bucket.
pub(crate) const CHECK_WAIT: Duration = Duration::from_secs(5);
/// Script calls with appends that are under way to a Redis that is not sharded. With two, Redis works on one while
/// this process prepares the other.
pub(crate) const STANDALONE_QUEUES: usize = 2;
/// Appends in one script call, and the bytes after which it takes no more.
pub(crate) const BATCH: (usize, usize) = (128, 256 << 10);

/// The relay's pause after a round, for each commit in it and at most. Above 4,000 commits a second the rounds
/// grow, so that a call to a shard and a bucket's watermark are shared by many commits.
pub(crate) const RELAY_PACE: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(25));
/// Bytes of a bucket's commits that wait in memory for the relay. It reads any others back from Redis.
pub(crate) const RELAY_BUFFER_BYTES: usize = 128 << 10;
/// Between two sweeps for commits that nobody has relayed, or that a projection has not handled.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// While sweeps find nothing, that time doubles up to this.
pub(crate) const IDLE_SWEEP_EVERY: Duration = Duration::from_secs(8);
/// The least and the most time between two requests for the feed's routing.
pub(crate) const ROUTING_EVERY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(5));
/// The least time between two rounds in which a projection stores its checkpoints for a shard.
pub(crate) const CHECKPOINT_EVERY: Duration = Duration::from_millis(100);
/// How long a record of the feed waits for earlier commits to be replayed. It is then retried, so that it does not
/// hold up a handover.
pub(crate) const REPLAY_BUDGET: Duration = Duration::from_secs(5);
/// The default for the events after which a repository takes a snapshot.
pub(crate) const SNAPSHOT_EVERY: u64 = 100;
