//! The timings of the native module.

use std::time::Duration;

/// How long a blocking call waits before it lets Python's signal handlers run.
pub(crate) const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// The same outside the main thread, where no signal handler runs.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(1);
