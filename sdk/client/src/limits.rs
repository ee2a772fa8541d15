//! The limits that users can meet. Each is enforced where the input enters, with an error that names it.

// The SDK's private defaults and timings live here too. Those of its decisions are in `rsc-logic`.

use std::time::Duration;

use rsc_logic::Backoff;

pub use rsc_protocol::limits::*;

// Calls to the coordinators.

/// A call's deadline, unless the user sets another.
pub(crate) const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest deadline that a user may set.
pub(crate) const MAX_CALL_TIMEOUT: Duration = Duration::from_secs(3600);
/// The timeout of one attempt at one node, on top of any hold. It exceeds the time that a node waits for a
/// leader or for Redis, so that the node's own error arrives first.
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
/// A node is asked to answer this long before the client stops waiting.
pub(crate) const REPLY_MARGIN: Duration = Duration::from_millis(250);
/// A node that has not replied for this long gets a health probe, and again at this interval.
pub(crate) const PROBE_AFTER: Duration = Duration::from_millis(500);
/// A node that does not answer the probe in this time counts as frozen.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A request that Redis was too slow for is retried only with this much time left.
pub(crate) const MIN_RETRY_BUDGET: Duration = Duration::from_millis(1500);
/// The pauses after every node has failed.
pub(crate) const CALL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
/// The pause before a node is asked again for something that waits for Redis.
pub(crate) const REDIS_RETRY_DELAY: Duration = Duration::from_millis(500);

// Producers.

/// How long the coordinator holds a routing request while all is well. It is below proxies' idle limits.
pub(crate) const ROUTING_HOLD: Duration = Duration::from_secs(25);
/// The same while sends wait for routing, when a frozen node must be noticed soon.
pub(crate) const URGENT_ROUTING_HOLD: Duration = Duration::from_millis(500);
/// The least time between two routing requests that bring no change. It grows while they fail.
pub(crate) const ROUTING_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(1));
/// Failed routing requests in a row before a warning. One node's failure is routine; by now all were tried.
pub(crate) const ROUTING_FAILURES_TO_WARN: u32 = 6;
/// How long a closing producer tries to void batches whose records it has reported as unknown.
pub(crate) const VOID_GRACE: Duration = Duration::from_secs(2);
/// How long a shard stores nothing before the producer warns, and the least time between two such warnings.
pub(crate) const STALL_WARNING: Duration = Duration::from_secs(5);
/// Records enqueued in a row whose outcomes share one allocation, which any of their `Pending`s keeps.
pub(crate) const SHARED_OUTCOMES: usize = 64;
/// The records that the inbox of an idle producer keeps memory for.
pub(crate) const IDLE_INBOX_RECORDS: usize = 1024;

// Reading without a group.

/// Bytes of entries in one read of a shard, and in the reads made at once. A larger entry is read whole.
pub(crate) const PEEK_READ_BYTES: usize = 256 << 10;
pub(crate) const PEEK_ROUND_BYTES: usize = 8 << 20;
/// How often a reader that follows looks for records of which it was not notified.
pub(crate) const PEEK_POLL: Duration = Duration::from_secs(2);
/// The pauses while Redis or the coordinators are unavailable.
pub(crate) const PEEK_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

// Traces.

/// The longest `traceparent` or `tracestate` that is read.
#[cfg(feature = "opentelemetry")]
pub(crate) const TRACE_FIELD_BYTES: usize = 1024;

// Consumers.

/// Records in one fetch, unless set.
pub(crate) const DEFAULT_BATCH_SIZE: usize = 500;
/// The largest `batch_size`.
pub(crate) const MAX_BATCH_SIZE: usize = 10_000;
/// Unacknowledged deliveries of one shard in a subscription, unless set.
pub(crate) const SUBSCRIPTION_PARALLELISM: usize = 1024;
/// The largest `parallelism`.
pub(crate) const MAX_PARALLELISM: usize = 2048;
/// The largest `concurrency`.
pub(crate) const MAX_CONCURRENCY: usize = 1024;
/// The first and the longest pause before a failed record comes again, unless set.
pub(crate) const DEFAULT_RETRY_BACKOFF: (Duration, Duration) =
    (Duration::from_millis(100), Duration::from_secs(10));
/// The largest `max_attempts`.
pub(crate) const MAX_ATTEMPTS: usize = 1_000_000;
/// The deadline of a shutdown, unless set. Kubernetes kills a pod after 30 s.
pub(crate) const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);
/// The longest that any option may be.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
/// How long `on_lost` waits for cancelled handlers. One that blocks its thread cannot be cancelled.
pub(crate) const CANCEL_WAIT: Duration = Duration::from_millis(200);
/// How long `on_lost` may take. The shard's next grant to this member waits for it.
pub(crate) const ON_LOST_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes that wait for a membership-only consumer to take them.
pub(crate) const QUEUED_CHANGES: usize = 1024;
/// The least time between two warnings of one kind.
pub(crate) const WARNING_INTERVAL: Duration = Duration::from_secs(5);
/// How long a record stays unacknowledged before a warning, and the least time between two such warnings.
pub(crate) const HUNG_WARNING: Duration = Duration::from_secs(60);
/// The most characters of a handler's error that reach the log.
pub(crate) const LOGGED_CHARS: usize = 500;
/// How often a stage looks for an output stream that was deleted.
pub(crate) const MISSING_OUTPUT_POLL: Duration = Duration::from_secs(1);
