//! Every bound and timing of the log, events, requests and replicated structures.

use std::time::Duration;

use rsc_logic::Backoff;

pub use crate::cache::limits::*;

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

/// The version of the layout in Redis.
pub(crate) const FORMAT: u64 = 1;
/// How often a reader looks although no bell rang.
pub(crate) const POLL: Duration = Duration::from_secs(1);
/// The first and the longest pause before a failed call is repeated.
pub(crate) const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));
/// Bytes of operations in one script call, unless it has only one. The bell can still carry so many.
pub(crate) const BATCH_BYTES: usize = 60 << 10;
/// Operations in one script call.
pub(crate) const BATCH_OPERATIONS: usize = 1024;
/// The default for the bytes of recent entries that a log keeps.
pub(crate) const HISTORY_BYTES: usize = 1 << 20;

/// Writers whose last batch a reader remembers, to leave out a repeat after Redis has lost data.
pub(crate) const REMEMBERED_WRITERS: usize = 4096;
/// How long a write waits for the bell to bring its effect, before the copy fetches it.
pub(crate) const RING_PATIENCE: Duration = Duration::from_millis(10);
/// The first and the longest pause before an update that lost a race is tried again.
pub(crate) const CONFLICT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(1), Duration::from_millis(32));
/// How often a responder renews its lease.
pub(crate) const LEASE_RENEWAL: Duration = Duration::from_secs(1);
/// Requests of which one script call claims the first that is free.
pub(crate) const CLAIMS: usize = 128;
/// How long the replies to a process outlive it.
pub(crate) const INBOX_IDLE: Duration = Duration::from_secs(60);
/// Positions that a reader remembers, to tell which entries of a log that was set back it has read.
pub(crate) const REMEMBERED_POSITIONS: usize = 1024;
/// How long a reading of Redis's clock serves to set deadlines.
pub(crate) const CLOCK_MAX_AGE: Duration = Duration::from_secs(30);
/// The longest time between two looks for names that have expired.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// How long a call waits for its name to be listed for expiry. After that, the listing goes on by itself.
pub(crate) const LISTING_WAIT: Duration = Duration::from_millis(250);

/// Each becomes a Lua constant of that name.
pub(crate) const SCRIPT_BOUNDS: &[(&str, u64)] = &[
    ("FORMAT", FORMAT),
    ("OVERHEAD", ELEMENT_OVERHEAD as u64),
    ("STRUCTURE_BYTES", STRUCTURE_BYTES as u64),
    // A larger entry is announced by an empty ring, and fetched.
    ("BELL_BYTES", 64 << 10),
    // A fetch takes entries in steps of this many, until they add up to this many bytes.
    ("FETCH_STEP", 16),
    ("FETCH_BYTES", 512 << 10),
    // One removal searches a list for so many elements that have moved or gone, and then reads it whole.
    ("LIST_SEARCHES", 16),
    // How long a writer's last result is kept: beyond the longest timeout, and the 15 minutes for which TCP
    // may still deliver a request that was given up.
    ("WRITER_MEMORY_US", 1_800_000_000),
    // How long a log that expires goes by its last reading of the eviction policy.
    ("POLICY_MS", 2000),
    // A sweep takes so many names at once, and has so long before another process takes them.
    ("TIMER_PAGE", 64),
    ("TIMER_LEASE_US", 60_000_000),
];
