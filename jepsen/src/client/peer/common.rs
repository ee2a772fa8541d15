//! What a peer's parts share.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use rsc_protocol::slot_of;
use rsc_toolkit::Error;
use tokio::time::sleep;

use crate::history::{ProcessId, Tag};
use crate::limits::{POLL, REDIS_PRIMARIES};

const SLOTS: usize = 16_384;

/// A peer that has begun must finish, since the others wait for its last event.
pub(super) async fn retry_transient<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if is_transient(&error) => sleep(POLL).await,
            outcome => return Ok(outcome?),
        }
    }
}

pub(super) fn is_transient(error: &Error) -> bool {
    error.is_retryable() || matches!(error, Error::InDoubt(_))
}

/// A name in the range of slots that the primary with this number starts with.
pub(super) fn name_at(dataset: usize, kind: &str) -> String {
    let is_there = |name: &String| usize::from(slot_of(name.as_bytes())) * REDIS_PRIMARIES / SLOTS == dataset;
    (0..).map(|n: u32| format!("{kind}-{n}")).find(is_there).expect("names spread over all slots")
}

/// Waits for a random number of milliseconds.
pub(super) async fn pause(milliseconds: RangeInclusive<u64>) {
    sleep(Duration::from_millis(fastrand::u64(milliseconds))).await;
}

/// Numbers a process's calls.
pub(super) struct Calls(ProcessId, Cell<u64>);

impl Calls {
    pub(super) fn new(process: ProcessId) -> Self {
        Self(process, Cell::new(1))
    }

    pub(super) fn next(&self) -> Tag {
        Tag(self.0, self.1.replace(self.1.get() + 1))
    }
}
