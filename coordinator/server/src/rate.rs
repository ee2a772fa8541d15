//! An allowance that refills at a steady rate, kept as one instant.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    /// The time in which one use comes back.
    pub(crate) every: Duration,
    /// The uses that a full allowance has. At least 1.
    pub(crate) burst: u32,
}

/// When the allowance will be full again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance(Option<Instant>);

impl Allowance {
    /// When there will be a use, if there is none now.
    pub(crate) fn next(self, rate: Rate, now: Instant) -> Option<Instant> {
        let wait = (self.0? - now).saturating_sub(rate.every * (rate.burst - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    /// Takes a use, if there is one.
    pub(crate) fn spend(&mut self, rate: Rate, now: Instant) -> bool {
        let has_one = self.next(rate, now).is_none();
        if has_one {
            self.0 = Some(self.0.map_or(now, |full| full.max(now)) + rate.every);
        }
        has_one
    }

    /// Gives back a use that was spent.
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
        let mut allowance = Allowance::default();
        let mut uses_at =
            |second| (0..9).filter(|_| allowance.spend(rate, start + Duration::from_secs(second))).count();
        assert_eq!([0, 0, 2, 60].map(&mut uses_at), [3, 0, 2, 3]);
    }
}
