//! Waits on conditions. Every wait has a deadline, and its failure says what was awaited.

use std::fmt::Display;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

use crate::limits::{POLL, TIMEOUT};

/// Repeats `attempt` until it succeeds. After a minute it fails with `what` and the last error.
pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    let mut last = String::from("the first attempt never ended");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = format!("{error:#}"),
            Err(_) => break,
        }
        sleep(POLL).await;
    }
    bail!("gave up after {TIMEOUT:?} waiting for {what}: {last}")
}

/// Repeats `attempt` until it returns `Ok`.
///
/// # Panics
///
/// After a minute, with `what` and the last error.
pub async fn eventually_ok<T, E: Display>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    // Not built on `retry`: an async closure may borrow its captures mutably, which tests want, while a
    // closure that returns a future may not, but can be proved `Send`, which libraries want.
    let deadline = Instant::now() + TIMEOUT;
    let mut last = String::from("the first attempt never ended");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => last = format!("{error:#}"),
            Err(_) => break,
        }
        sleep(POLL).await;
    }
    panic!("gave up after {TIMEOUT:?} waiting for {what}: {last}")
}

/// Repeats `attempt` until it returns `Some`.
///
/// # Panics
///
/// After a minute, with `what`.
pub async fn eventually_some<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    eventually_ok(what, async || attempt().await.ok_or("it never happened")).await
}

/// Waits until `condition` holds.
///
/// # Panics
///
/// After a minute, with `what`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}
