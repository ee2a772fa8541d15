//! Keeps the log short while a trouble lasts.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::config::WARNING_INTERVAL;

/// When each topic was last logged, for each node.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<HashMap<(&'static str, u64), Instant>>);

impl Warnings {
    /// Logs `message`, unless `topic` was logged for `peer` lately.
    pub(crate) fn warn(&self, topic: &'static str, peer: u64, message: std::fmt::Arguments<'_>) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
        last.entry((topic, peer)).or_insert_with(|| {
            tracing::warn!(peer, "{message}");
            Instant::now()
        });
    }
}
