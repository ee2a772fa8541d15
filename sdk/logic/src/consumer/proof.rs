//! How long a fetch proves that a grant is the newest.
//!
//! Age counts from when the fetch was sent: its answer may have lain in a socket while the process was
//! frozen. One slow answer therefore proves nothing. Two in a row show a slow link, on which no answer
//! could ever be young enough, and the faster of the two is then allowed for.

use std::time::Duration;

use super::bounds::{PROOF_AGE, SLOW_TRIP, SLOW_TRIP_ALLOWANCE};

#[derive(Debug, Default)]
pub(super) struct Proof {
    expires: Duration,
    last_trip: Duration,
}

impl Proof {
    pub(super) fn renew(&mut self, sent: Duration, now: Duration) {
        let trip = now.saturating_sub(sent);
        let usual = trip.min(self.last_trip);
        let allowance = if usual >= SLOW_TRIP { usual.min(SLOW_TRIP_ALLOWANCE) } else { Duration::ZERO };
        *self = Self { expires: sent + PROOF_AGE + allowance, last_trip: trip };
    }

    pub(super) fn void(&mut self) {
        self.expires = Duration::ZERO;
    }

    pub(super) fn holds(&self, now: Duration) -> bool {
        now < self.expires
    }

    /// Whether to ask for the next one now, so that a busy reader never has to wait for it.
    pub(super) fn is_fading(&self, now: Duration) -> bool {
        !self.holds(now + PROOF_AGE / 2)
    }
}
