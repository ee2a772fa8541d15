//! The timings of calls to the coordinators.

use std::time::Duration;

/// A call's deadline, unless the user sets another.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest deadline that a user may set.
pub(crate) const MAX_CALL_TIMEOUT: Duration = Duration::from_secs(3600);
/// The longest that one node gets for a call, beyond the time it was asked to hold it. It is above the
/// time that a node waits for a leader or for Redis, so that the node's own explanation arrives first.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
/// A node is asked to answer this long before the client stops waiting.
pub(super) const REPLY_MARGIN: Duration = Duration::from_millis(250);
/// After this long without a reply, and as often again, the node is asked for a sign of life.
pub(super) const PROBE_AFTER: Duration = Duration::from_millis(500);
/// A node that gives no sign of life in this time counts as frozen.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A request that Redis was too slow for is not sent again with less time than this.
pub(super) const LEAST_REPEAT: Duration = Duration::from_millis(1500);
/// The first pause after every node has failed. It doubles each time.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// The longest pause between two attempts.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(500);
