//! Throttles the warnings about a lasting fault.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use rsc_logic::Throttle;

use crate::limits::WARNING_INTERVAL;

/// One throttle for each topic and node, so that one fault does not hide another.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<HashMap<(&'static str, u64), Throttle>>);

impl Warnings {
    /// Logs `message`, unless `topic` was logged for `peer` recently.
    pub(crate) fn warn(&self, topic: &'static str, peer: u64, message: std::fmt::Arguments<'_>) {
        let mut throttles = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let throttle = throttles.entry((topic, peer)).or_insert_with(|| Throttle::new(1, WARNING_INTERVAL));
        if throttle.admit(Instant::now()).is_some() {
            tracing::warn!(peer, "{message}");
        }
    }
}
