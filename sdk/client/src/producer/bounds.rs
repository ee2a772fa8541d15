//! The timings of a producer's task. Those of its decisions are in `rsc_logic::producer`.

use std::time::Duration;

/// How long the coordinator holds a routing request while all is well. It is below proxies' idle limits.
pub(super) const CALM_HOLD: Duration = Duration::from_secs(25);
/// The same while sends wait for routing, when a frozen node must be noticed soon.
pub(super) const URGENT_HOLD: Duration = Duration::from_millis(500);
/// The least time between two routing requests that bring no news. It doubles while they fail.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// The longest such time.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How long a closing producer tries to void batches whose records it has reported as unknown.
pub(super) const VOID_GRACE: Duration = Duration::from_secs(2);
/// How long a shard stores nothing before the producer warns, and the least time between two such warnings.
pub(super) const STALL_WARNING: Duration = Duration::from_secs(5);
/// The most messages that the task takes from its inbox at once.
pub(super) const INBOX_CHUNK: usize = 4096;
