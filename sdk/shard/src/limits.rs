//! Every bound and timing of this crate.

use std::time::Duration;

use rsc_protocol::limits::{
    DEAD_LETTER_BYTES, DEAD_LETTERS, FETCH_BYTES, PRODUCER_MEMORY_MS, SHOWN_KEY_BYTES,
};
use rsc_protocol::shard::Run;

/// The default for the longest that one call takes.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a failed connection attempt or a fresh slot map stands, so that errors cause no storm.
pub(crate) const SETTLE: Duration = Duration::from_millis(50);
/// The age at which a slot map in use is read again although nothing failed.
pub(crate) const ROUTES_MAX_AGE: Duration = Duration::from_secs(5);
/// How long one node gets to describe the deployment before the next is asked too.
pub(crate) const PROBE_STAGGER: Duration = Duration::from_millis(50);
/// How long the connections to a node that is no primary outlive their last use.
pub(crate) const NODE_IDLE: Duration = Duration::from_secs(60);
/// The first and the longest pause before a request that Redis turned away is sent again.
pub(crate) const RETRY_PAUSE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
/// Redirects that a call follows without a pause.
pub(crate) const PROMPT_REDIRECTS: u32 = 3;
/// The first and the longest pause before a bell is subscribed to again.
pub(crate) const BELL_PAUSE: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));
/// Messages that wait for a listener to a bell. One that falls further behind looks for itself.
pub(crate) const BELL_MESSAGES: usize = 128;
/// How often a subscriber connection, which only listens, is checked.
pub(crate) const BELL_PING: Duration = Duration::from_secs(3);
/// Bytes taken from the fetch lane's socket at once.
pub(crate) const READ_BUFFER: usize = 64 << 10;
/// Bytes in a password file, which may hold a long token.
pub(crate) const PASSWORD_FILE_BYTES: usize = 64 << 10;
/// How long a password that has worked may be refused before that is final. Kubernetes can take over a minute to
/// update a mounted secret.
pub(crate) const ROTATION_GRACE: Duration = Duration::from_secs(120);
/// Characters in the detail of an error.
pub(crate) const ERROR_CHARS: usize = 600;

/// The longest that one `WAIT` blocks for the replicas that a write requires.
pub(crate) const WAIT_FOR_REQUIRED: Duration = Duration::from_secs(1);
/// The longest that it blocks for the others.
pub(crate) const WAIT_FOR_ALL: Duration = Duration::from_millis(500);
/// Writes that share one `WAIT`, and that queue for the next.
pub(crate) const WRITES_PER_WAIT: usize = 256;
/// Connections to a primary for writes that need 1, 2, and 3 or more replicas.
pub(crate) const QUORUM_LANES: usize = 3;
/// How long a look at a primary's replicas stands.
pub(crate) const REPLICAS_MAX_AGE: Duration = Duration::from_secs(1);
/// How long a replica that has disconnected still counts as one that could be promoted.
pub(crate) const REPLICA_MEMORY: Duration = Duration::from_secs(60);
/// A replica that has been silent for longer is not waited for. Redis counts whole seconds.
pub(crate) const HEALTHY_LAG_SECONDS: u64 = 2;
/// Health counts a replica out once it has been silent for longer than this, or is this far behind.
pub(crate) const REPLICA_OVERDUE: Duration = Duration::from_secs(3);
/// How long a primary gets to show that it takes writes.
pub(crate) const WRITE_PROBE: Duration = Duration::from_secs(2);
/// How long writes pause after one of several replicas has left, if nobody can be asked why.
pub(crate) const FAILOVER_PAUSE: Duration = Duration::from_secs(5);
/// The longest that a replica which keeps making `WAIT` time out is not waited for.
pub(crate) const SLOW_REPLICA_PAUSE: Duration = Duration::from_secs(30);
/// How long a Sentinel or a replica gets to say whether there is a failover.
pub(crate) const WITNESS_PATIENCE: Duration = Duration::from_secs(1);
/// Replicas, and other Sentinels, that are taken from one Sentinel's answer.
pub(crate) const WITNESSES: usize = 64;

/// Lua's numbers are doubles, which hold counters exactly up to here.
pub(crate) const MAX_COUNTER: u64 = 1 << 53;
/// Bytes in one append, well below the 1 GiB at which Redis drops a client.
pub(crate) const BATCH_BYTES: usize = 256 << 20;
/// Script calls for one request that works through a pending list.
pub(crate) const PENDING_ROUNDS: usize = 1000;

/// Bounds on the work of one script call. Each becomes a Lua constant of that name.
pub(crate) const SCRIPT_BOUNDS: &[(&str, u64)] = &[
    // Arguments of one command, far below the 8,000 at which `unpack` fails.
    ("PAGE", 500),
    // Pending entries looked at.
    ("PENDING_SCAN", 5000),
    // Consumers of one group whose pending entries are looked at.
    ("HOLDERS", 16),
    // Redis counts entries only by returning them. This many are read to set a group's count...
    ("COUNT_ENTRIES", 4096),
    // ...and this many to report a lag, which happens far more often...
    ("GLANCE_ENTRIES", 256),
    // ...in steps of this many, and only while they average this many bytes.
    ("READ_STEP", 2),
    ("ENTRY_BYTES", 1 << 10),
    // Bytes of entries after which a call that walks over them stops.
    ("COUNT_BYTES", 4 << 20),
    // An answer that took more bytes of entries than this is cached in the guard, for so long.
    ("LARGE_BYTES", 8 << 10),
    ("NOTE_MS", 3_600_000),
    ("RUN_BYTES", Run::LEAST_ENTRY_BYTES as u64),
    // Entries trimmed in whole nodes of the stream, and then one by one.
    ("TRIM_ENTRIES", 20_000),
    ("TRIM_EXACT", 128),
    // Ids that a group keeps as acknowledged ahead. Those beyond are delivered again.
    ("ACKED_IDS", 65_536),
    ("FETCH_BYTES", FETCH_BYTES as u64),
    ("DEAD_LETTERS", DEAD_LETTERS),
    ("DEAD_LETTER_BYTES", DEAD_LETTER_BYTES),
    ("SHOWN_KEY_BYTES", SHOWN_KEY_BYTES as u64),
    ("PRODUCER_MEMORY_MS", PRODUCER_MEMORY_MS),
    // A tombstone answers producers' repeats, so it lasts as long as they are remembered.
    ("TOMBSTONE_MS", PRODUCER_MEMORY_MS),
];

/// Keys that one step of a scan looks at.
pub(crate) const SCAN_KEYS: usize = 1000;
/// Guards that a survey reads or adopts at once.
pub(crate) const SURVEYS_AT_ONCE: usize = 64;
/// Numbers in one page of a search for existing shard keys. A gap of twice this hides the keys after it.
pub(crate) const KEYS_IN_A_SEARCH: u32 = 128;
