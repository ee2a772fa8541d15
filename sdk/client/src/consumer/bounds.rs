//! A consumer's defaults, and the limits on its options.

use std::time::Duration;

/// Records in one fetch, unless set.
pub(super) const BATCH_SIZE: usize = 500;
/// The largest `batch_size`.
pub(super) const MAX_BATCH_SIZE: usize = 10_000;
/// Deliveries of one shard that a subscription has out at once, unless set.
pub(super) const SUBSCRIPTION_PARALLELISM: usize = 1024;
/// The largest `parallelism`.
pub(super) const MAX_PARALLELISM: usize = 2048;
/// The largest `concurrency`.
pub(super) const MAX_CONCURRENCY: usize = 1024;
/// The first and the longest pause before a failed record comes again, unless set.
pub(super) const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));
/// The largest `max_attempts`.
pub(super) const MAX_ATTEMPTS: usize = 1_000_000;
/// The deadline of a shutdown, unless set. Kubernetes kills a pod after 30 s.
pub(super) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);
/// The longest that any option may be.
pub(super) const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
/// How long `on_lost` waits for cancelled handlers. One that blocks its thread cannot be cancelled.
pub(super) const CANCEL_WAIT: Duration = Duration::from_millis(200);
/// How long `on_lost` may take. The shard's next grant to this member waits for it.
pub(super) const ON_LOST_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes that wait for a membership-only consumer to take them.
pub(super) const QUEUED_CHANGES: usize = 1024;
/// The least time between two warnings of one kind.
pub(super) const WARNING_GAP: Duration = Duration::from_secs(5);
/// How long a record is in hand before the consumer warns, and the least time between two such warnings.
pub(super) const HUNG_WARNING: Duration = Duration::from_secs(60);
/// The most characters of a handler's error that reach the log.
pub(super) const LOGGED_CHARS: usize = 500;
