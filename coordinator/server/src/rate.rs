//! A rate limiter that keeps only one instant (the generic cell rate algorithm).

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    /// The time in which one permit comes back.
    pub(crate) every: Duration,
    /// The most permits that can be saved up. At least 1.
    pub(crate) burst: u32,
}

/// Holds the time at which all permits will be back.
#[derive(Clone, Copy, Default)]
pub(crate) struct RateLimiter(Option<Instant>);

impl RateLimiter {
    /// When there will be a permit, if there is none now.
    pub(crate) fn ready_at(self, rate: Rate, now: Instant) -> Option<Instant> {
        let wait = (self.0? - now).saturating_sub(rate.every * (rate.burst - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    /// Takes a permit, if there is one.
    pub(crate) fn try_acquire(&mut self, rate: Rate, now: Instant) -> bool {
        let has_one = self.ready_at(rate, now).is_none();
        if has_one {
            self.0 = Some(self.0.map_or(now, |full| full.max(now)) + rate.every);
        }
        has_one
    }

    /// Gives back a permit that was taken.
    pub(crate) fn refund(&mut self, rate: Rate) {
        self.0 = self.0.map(|full| full - rate.every);
    }

    pub(crate) fn is_full(self, now: Instant) -> bool {
        self.0.is_none_or(|full| full <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_its_burst_and_then_its_rate_and_saves_no_more_than_the_burst() {
        let (rate, start) = (Rate { every: Duration::from_secs(1), burst: 3 }, Instant::now());
        let mut limiter = RateLimiter::default();
        let mut uses_at = |second| {
            (0..9).filter(|_| limiter.try_acquire(rate, start + Duration::from_secs(second))).count()
        };
        assert_eq!([0, 0, 2, 60].map(&mut uses_at), [3, 0, 2, 3]);
    }
}
