//! How long a fetch shows that the reader still owns its shard.
//!
//! Every fetch reads the guard. The time counts from when it was sent, because its answer may have waited in
//! a socket while the process was frozen. So one slow answer shows nothing. Two in a row mean a slow network,
//! where no answer would ever be recent enough, and then the faster of the two round trips is added to the
//! time.

use std::time::Duration;

use crate::limits::{OWNERSHIP_TTL, SLOW_ROUND_TRIP, SLOW_ROUND_TRIP_ALLOWANCE};

#[derive(Debug, Default)]
pub(super) struct Ownership {
    expires: Duration,
    last_round_trip: Duration,
}

impl Ownership {
    pub(super) fn renew(&mut self, sent: Duration, now: Duration) {
        let round_trip = now.saturating_sub(sent);
        let usual = round_trip.min(self.last_round_trip);
        let allowance =
            if usual >= SLOW_ROUND_TRIP { usual.min(SLOW_ROUND_TRIP_ALLOWANCE) } else { Duration::ZERO };
        *self = Self { expires: sent + OWNERSHIP_TTL + allowance, last_round_trip: round_trip };
    }

    pub(super) fn invalidate(&mut self) {
        self.expires = Duration::ZERO;
    }

    pub(super) fn is_valid(&self, now: Duration) -> bool {
        now < self.expires
    }

    /// Whether to renew now, so that a busy reader never has to wait for that.
    pub(super) fn expires_soon(&self, now: Duration) -> bool {
        !self.is_valid(now + OWNERSHIP_TTL / 2)
    }
}
