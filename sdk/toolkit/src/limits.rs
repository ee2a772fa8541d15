//! Every limit that users can meet, and every bound and timing of this crate.

use std::num::NonZeroU32;
use std::time::Duration;

use rsc_logic::Backoff;

/// Bytes in a namespace, in the name of anything opened in it, and in the name of an event type.
pub const NAME_BYTES: usize = 256;
/// Bytes in one encoded event, request, reply, value or element.
pub const VALUE_BYTES: usize = 1 << 20;
/// Arrays and objects within one another in any of those: as many as serde_json reads.
pub const DEPTH: usize = 127;
/// Bytes in one encoded key of a map, or member of a set.
pub const KEY_BYTES: usize = 16 << 10;
/// Bytes in one replicated structure, where each element counts [`ELEMENT_OVERHEAD`] more than its encoding.
pub const STRUCTURE_BYTES: usize = 32 << 20;
/// What an element of a structure or an entry of a log is taken to cost beyond its content.
pub const ELEMENT_OVERHEAD: usize = 100;
/// Bytes of writes to one name that wait to be sent, in one process.
pub const QUEUE_BYTES: usize = 16 << 20;
/// Bytes of changes that wait for one listener. Beyond them, it is told the net difference.
pub const LISTENER_BYTES: usize = 8 << 20;
/// The default for the bytes of recent events that Redis keeps for subscribers that are behind.
pub const EVENT_HISTORY_BYTES: usize = 8 << 20;
/// The default for how long an open or a write keeps trying.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// The default for how long a request waits for its answer.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The default for how many requests a handler works on at once.
pub const CONCURRENCY: usize = 64;
/// The most that it can be set to.
pub const MAX_CONCURRENCY: usize = 65_536;
/// Bytes of a responder's failure that reach the caller.
pub const FAILURE_BYTES: usize = 4096;
/// Bytes of the latest requests to one name that Redis keeps for responders that are behind.
pub const REQUEST_HISTORY_BYTES: usize = 16 << 20;
/// Bytes of replies to one process that Redis keeps until they are read.
pub const REPLY_HISTORY_BYTES: usize = 64 << 20;
/// How long a responder that has died or is cut off still counts as present.
pub const LEASE: Duration = Duration::from_secs(5);
/// The longest timeout of any kind.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// The shortest and the longest idle time after which a structure may be set to expire.
pub const IDLE_TTL: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10 * 365 * 86_400));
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

/// The version of the layout in Redis.
pub(crate) const FORMAT: u64 = 1;
/// How often a reader polls when no notification arrives.
pub(crate) const POLL: Duration = Duration::from_secs(1);
/// Before a failed call is retried.
pub(crate) const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));
/// Bytes of operations in one script call, unless it has only one. A notification can still carry this many.
pub(crate) const BATCH_BYTES: usize = 60 << 10;
/// Operations in one script call.
pub(crate) const BATCH_OPERATIONS: usize = 1024;
/// The default for the bytes of recent entries that a log keeps.
pub(crate) const HISTORY_BYTES: usize = 1 << 20;

/// Writers whose last batch a reader remembers, to leave out a repeat after Redis has lost data.
pub(crate) const REMEMBERED_WRITERS: usize = 4096;
/// How long a write waits for a notification to bring its effect to the local copy, before it polls.
pub(crate) const NOTIFICATION_WAIT: Duration = Duration::from_millis(10);
/// Before an update that lost a race is tried again.
pub(crate) const CONFLICT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(1), Duration::from_millis(32));
/// How often a responder renews its registration.
pub(crate) const LEASE_RENEWAL: Duration = Duration::from_secs(1);
/// Requests that are offered to one script call, which claims the first that is free.
pub(crate) const CLAIMS: usize = 128;
/// How long a responder leaves a request to the one whose turn it is.
pub(crate) const TURN: Duration = Duration::from_millis(1);
/// How long it leaves none, once it has taken a request that another did not take in its turn.
pub(crate) const EAGER: Duration = Duration::from_millis(100);
/// How long the requests to a name outlive their last use. It has a margin, so that no claim ends before its request.
pub(crate) const REQUESTS_IDLE: Duration = MAX_TIMEOUT.saturating_add(Duration::from_secs(5));
/// How long the replies to a process outlive it.
pub(crate) const INBOX_IDLE: Duration = Duration::from_secs(60);
/// Positions that a reader remembers, to tell which entries it has already read after Redis rolls back.
pub(crate) const REMEMBERED_POSITIONS: usize = 1024;
/// How long a reading of Redis's clock is used to set deadlines.
pub(crate) const CLOCK_MAX_AGE: Duration = Duration::from_secs(30);
/// The longest time between two sweeps for names that have expired.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// How long a call waits for its name to be listed for expiry. After that, the listing goes on by itself.
pub(crate) const LISTING_WAIT: Duration = Duration::from_millis(250);

/// The partitions of a cache, each in a slot of its own. Part of the stored format.
pub(crate) const PARTITIONS: NonZeroU32 = NonZeroU32::new(16).unwrap();
/// Bytes of recently changed keys that each partition keeps. A near cache that is further behind empties itself.
pub(crate) const PARTITION_HISTORY_BYTES: usize = 64 << 10;
/// How many times within its idle time a near cache reads a sliding value from Redis again, to keep it alive.
pub(crate) const REFRESHES_PER_IDLE: u32 = 10;
/// Each partition of a near cache hashes keys to this many stripes, and remembers the last change in each.
pub(crate) const STRIPES: usize = 64;
/// Between polls by the one caller in a process that waits for another process's load.
pub(crate) const LOAD_POLL_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(50));

/// Each becomes a Lua constant of that name.
pub(crate) const SCRIPT_CONSTANTS: &[(&str, u64)] = &[
    ("FORMAT", FORMAT),
    ("OVERHEAD", ELEMENT_OVERHEAD as u64),
    ("STRUCTURE_BYTES", STRUCTURE_BYTES as u64),
    // A larger entry is announced by an empty notification, and then fetched.
    ("NOTIFICATION_BYTES", 64 << 10),
    // A fetch takes entries in steps of this many, until they add up to this many bytes.
    ("FETCH_STEP", 16),
    ("FETCH_BYTES", 512 << 10),
    // One removal searches a list for so many elements that have moved or gone, and then reads it whole.
    ("LIST_SEARCHES", 16),
    // How long a writer's last result is kept: beyond the longest timeout, and the 15 minutes for which TCP
    // may still deliver a request that was given up.
    ("WRITER_MEMORY_US", 1_800_000_000),
    // How long a log that expires caches the eviction policy.
    ("POLICY_MS", 2000),
    // A sweep takes this many names at once, and has this long before another process may take them.
    ("TIMER_PAGE", 64),
    ("TIMER_LEASE_US", 60_000_000),
    ("LEASE_MS", LOAD_LEASE.as_millis() as u64),
    ("INDEXED_BYTES", INDEXED_BYTES as u64),
    // One call looks at so many rows of an index, or fewer once their values add up to so many bytes.
    ("PAGE_ROWS", 256),
    ("PAGE_BYTES", 512 << 10),
    // Each call, and each value written, removes up to so many that have expired.
    ("SWEEP", 8),
];
