//! Keeps a log short while a fault repeats.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Admits a number of log lines in each window of time, and counts the rest.
#[derive(Debug)]
pub struct Throttle {
    lines: u32,
    window: Duration,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    window_start: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

impl Throttle {
    /// Admits `lines` in each `window`, which starts with its first line.
    pub const fn new(lines: u32, window: Duration) -> Self {
        Self { lines, window, state: Mutex::new(State { window_start: None, admitted: 0, suppressed: 0 }) }
    }

    /// If a line may be logged now, returns how many were suppressed since the last one.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.window_start.is_none_or(|start| now.duration_since(start) >= self.window) {
            (state.window_start, state.admitted) = (Some(now), 0);
        }
        if state.admitted == self.lines {
            state.suppressed += 1;
            return None;
        }
        state.admitted += 1;
        Some(std::mem::take(&mut state.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_of_a_window_reports_what_the_last_one_suppressed() {
        let (throttle, start) = (Throttle::new(2, Duration::from_secs(5)), Instant::now());
        let admitted =
            [0, 1, 2, 4, 5, 6, 7].map(|second| throttle.admit(start + Duration::from_secs(second)));
        assert_eq!(admitted, [Some(0), Some(0), None, None, Some(2), Some(0), None]);
    }
}
