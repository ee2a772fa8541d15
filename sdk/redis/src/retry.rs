//! Retries for callers whose requests are idempotent. The router itself never repeats one that may have run.

use rsc_logic::Backoff;
use tokio::time::{Instant, sleep};

use crate::error::Error;

/// The time that one call has left to wait out an outage of Redis.
#[derive(Debug)]
pub struct RetryBudget {
    deadline: Instant,
    backoff: Backoff,
}

impl RetryBudget {
    /// Allows retries until `deadline`.
    pub fn new(deadline: Instant, backoff: Backoff) -> Self {
        Self { deadline, backoff }
    }

    /// Backs off and returns true if the call should be tried again after `error`.
    ///
    /// Full memory is not waited out: it lasts, and the caller should know at once.
    pub async fn back_off(&mut self, error: &Error) -> bool {
        let again = error.is_retryable() && !error.is_out_of_memory() && Instant::now() < self.deadline;
        if again {
            sleep(self.backoff.next_jittered()).await;
        }
        again
    }
}
