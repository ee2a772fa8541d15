//! Every bound and timing of this crate.

use std::time::Duration;

use rsc_logic::Backoff;

/// The default timeout of one call.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a failed connection attempt or a fresh slot map is reused, so that errors cause no retry storm.
pub(crate) const DEBOUNCE: Duration = Duration::from_millis(50);
/// The age at which a slot map in use is read again although nothing failed.
pub(crate) const ROUTES_MAX_AGE: Duration = Duration::from_secs(5);
/// How long one node gets to describe the deployment before the next is asked too.
pub(crate) const HEDGE_DELAY: Duration = Duration::from_millis(50);
/// How long the connections to a node that is not a primary outlive their last use.
pub(crate) const NODE_IDLE: Duration = Duration::from_secs(60);
/// Before a request that Redis rejected without running it is sent again.
pub(crate) const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));
/// Redirects that a call follows before it starts to back off.
pub(crate) const IMMEDIATE_REDIRECTS: u32 = 3;
/// Before a channel is subscribed to again.
pub(crate) const RESUBSCRIBE_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
/// Messages buffered for one listener. A listener that falls further behind is told that it missed some.
pub(crate) const LISTENER_MESSAGES: usize = 128;
/// How often a subscriber connection is pinged. It only listens, so nothing else would show that it is dead.
pub(crate) const SUBSCRIBER_PING: Duration = Duration::from_secs(3);
/// Bytes read from a fetch connection at once.
pub(crate) const READ_BUFFER: usize = 64 << 10;
/// Bytes in a password file, which may hold a long token.
pub(crate) const PASSWORD_FILE_BYTES: usize = 64 << 10;
/// How long a password that has worked may be refused before that is final. Kubernetes can take over a minute to
/// update a mounted secret.
pub(crate) const ROTATION_GRACE: Duration = Duration::from_secs(120);
/// Characters in the detail of an error.
pub(crate) const ERROR_CHARS: usize = 600;
/// Keys that one step of a scan looks at.
pub(crate) const SCAN_KEYS: usize = 1000;
/// How long a reading of a server's clock is extrapolated with this machine's monotonic clock.
pub(crate) const CLOCK_MAX_AGE: Duration = Duration::from_secs(2);

/// The longest that one `WAIT` blocks for the replicas that a write requires.
pub(crate) const WAIT_FOR_REQUIRED: Duration = Duration::from_secs(1);
/// The longest that it blocks for the other replicas that are in sync.
pub(crate) const WAIT_FOR_ALL: Duration = Duration::from_millis(500);
/// Writes that share one `WAIT`, and that queue for the next.
pub(crate) const WRITES_PER_WAIT: usize = 256;
/// Connections to a primary for writes that need 1, 2, and 3 or more replicas.
pub(crate) const WAIT_CONNECTIONS: usize = 3;
/// How long a primary's list of replicas is cached.
pub(crate) const REPLICAS_MAX_AGE: Duration = Duration::from_secs(1);
/// How long a replica that has disconnected still counts as one that could be promoted.
pub(crate) const REPLICA_MEMORY: Duration = Duration::from_secs(60);
/// A replica that has been silent for longer is not waited for. Redis counts whole seconds.
pub(crate) const HEALTHY_LAG_SECONDS: u64 = 2;
/// Health checks stop counting a replica once it has been silent for longer than this, or is this far behind.
pub(crate) const REPLICA_OVERDUE: Duration = Duration::from_secs(3);
/// How long a primary gets to show that it takes writes.
pub(crate) const WRITE_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long writes fail after one of several replicas has left, if no server can be asked whether it was promoted.
pub(crate) const FAILOVER_PAUSE: Duration = Duration::from_secs(5);
/// The longest that a replica which keeps making `WAIT` time out is not waited for.
pub(crate) const SLOW_REPLICA_PAUSE: Duration = Duration::from_secs(30);
/// How long a Sentinel or a replica gets to say whether there is a failover.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Replicas, and other Sentinels, that are taken from one Sentinel's answer.
pub(crate) const SENTINEL_PEERS: usize = 64;

/// Bytes of log lines that are queued for a standard error that nobody reads.
pub(crate) const LOG_QUEUE_BYTES: usize = 8 << 20;
/// How long the writer lets lines gather after a write, so that a busy program does not wake it for each.
pub(crate) const LOG_GATHER: Duration = Duration::from_millis(2);
/// A pipe keeps a write of this size whole: `PIPE_BUF`, which is 4,096 on Linux and no less than 512 anywhere.
pub(crate) const LOG_WRITE_BYTES: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
/// Without a `tracing` subscriber, one call site writes at most [`LOG_LINES`] lines in this long.
pub(crate) const LOG_WINDOW: Duration = Duration::from_secs(5);
pub(crate) const LOG_LINES: u32 = 3;
pub(crate) const LOG_LINE_CHARS: usize = 2000;
/// How long the caller waits for such a line to be written, so that one just before the exit is not lost.
pub(crate) const LOG_LINE_WAIT: Duration = Duration::from_millis(50);
