//! What is known of a Redis server's clock, so that deadlines need no agreement between machines.

use tokio::time::Instant;

/// Bounds on a server's clock, in microseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    /// The instant at which the bounds held.
    pub read: Instant,
    low: u64,
    high: u64,
}

impl Clock {
    /// The clock showed `micros` at some instant between `sent` and now.
    pub(crate) fn new(micros: u64, sent: Instant) -> Self {
        let read = Instant::now();
        Self { read, low: micros, high: micros + (read - sent).as_micros() as u64 }
    }

    /// The clock shows no less at `instant`.
    pub(crate) fn at_least(&self, instant: Instant) -> u64 {
        self.low + self.until(instant)
    }

    /// The clock shows no more at `instant`.
    pub(crate) fn at_most(&self, instant: Instant) -> u64 {
        self.high + self.until(instant)
    }

    /// Takes a later reading. A slow reply gives wide bounds, so they are intersected with the known ones. If the two
    /// do not overlap, the clock has changed and the new reading replaces the old.
    pub(crate) fn update(&mut self, later: Self) {
        let (low, high) =
            (later.low.max(self.at_least(later.read)), later.high.min(self.at_most(later.read)));
        *self = if low <= high { Self { low, high, ..later } } else { later };
    }

    fn until(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.read).as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_slow_reading_keeps_the_bounds_and_another_clock_replaces_them() {
        let start = Instant::now();
        let read = start + Duration::from_micros(5000);
        let mut clock = Clock { read: start, low: 100, high: 110 };
        clock.update(Clock { read, low: 200, high: 5200 });
        assert_eq!((clock.at_least(read), clock.at_most(read)), (5100, 5110));
        clock.update(Clock { read, low: 90_000, high: 90_020 });
        assert_eq!((clock.at_least(read), clock.at_most(read)), (90_000, 90_020));
    }
}
