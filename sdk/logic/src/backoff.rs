//! Exponential backoff, for every retry in the workspace.

use std::time::Duration;

/// Delays that double up to a limit.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    retries: u32,
}

impl Backoff {
    /// Starts at `first`, and never exceeds `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, retries: 0 }
    }

    /// The delay after this many earlier retries, for callers that keep the count themselves.
    pub fn delay(&self, retries: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(retries)).min(self.longest)
    }

    /// The next delay, exactly.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.delay(self.retries);
        self.retries = self.retries.saturating_add(1);
        delay
    }

    /// Between half and all of the next delay, so that clients do not retry in step.
    pub fn next_jittered(&mut self) -> Duration {
        self.next_jittered_with(&mut fastrand::Rng::new())
    }

    /// [`next_jittered`](Self::next_jittered) for code that must replay from a seed.
    pub fn next_jittered_with(&mut self, rng: &mut fastrand::Rng) -> Duration {
        self.next_delay().mul_f64(0.5 + rng.f64() / 2.0)
    }

    /// Between three quarters and all of [`delay`](Self::delay), for pauses that should stay near their setting.
    pub fn delay_with_light_jitter(&self, retries: u32, rng: &mut fastrand::Rng) -> Duration {
        let delay = self.delay(retries);
        delay - (delay / 4).mul_f64(rng.f64())
    }

    /// The next such delay.
    pub fn next_with_light_jitter(&mut self, rng: &mut fastrand::Rng) -> Duration {
        let delay = self.delay_with_light_jitter(self.retries, rng);
        self.retries = self.retries.saturating_add(1);
        delay
    }

    /// Goes back to the first delay, after a success.
    pub fn reset(&mut self) {
        self.retries = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(50));

    #[test]
    fn delays_double_up_to_the_limit_until_a_reset() {
        let mut backoff = BACKOFF;
        assert_eq!([(); 5].map(|()| backoff.next_delay().as_millis()), [10, 20, 40, 50, 50]);
        assert_eq!(backoff.delay(u32::MAX).as_millis(), 50);
        backoff.reset();
        assert_eq!(backoff.next_delay().as_millis(), 10);
    }

    #[test]
    fn jitter_spreads_a_delay_over_its_upper_half() {
        let mut rng = fastrand::Rng::with_seed(1);
        let delays: std::collections::BTreeSet<_> =
            (0..200).map(|_| { BACKOFF }.next_jittered_with(&mut rng).as_millis()).collect();
        assert_eq!(Vec::from_iter(delays), [5, 6, 7, 8, 9]);
    }

    #[test]
    fn light_jitter_spreads_a_delay_over_its_top_quarter() {
        let mut rng = fastrand::Rng::with_seed(1);
        let delays: std::collections::BTreeSet<_> =
            (0..200).map(|_| BACKOFF.delay_with_light_jitter(1, &mut rng).as_millis()).collect();
        assert_eq!(Vec::from_iter(delays), [15, 16, 17, 18, 19]);
    }
}
