//! What every client process has: its configuration, its journal, and the signal to leave.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::history::{Journal, Kind, ProcessId, Role, Time, now};
use crate::input::Input;
use crate::limits::{POLL, TICK};
use crate::load::Load;

/// What the harness tells a client. Addresses and the token come in the usual variables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClientConfig {
    pub(crate) process: ProcessId,
    pub(crate) role: Role,
    pub(crate) seed: u64,
    pub(crate) load: Load,
    /// For the toolkit, in place of its default.
    pub(crate) min_replicas: Option<u32>,
    /// What a producer sends in place of generated records, and how many lines it sent before its last restart.
    pub(crate) input: Option<(Input, usize)>,
    /// The command of a driver that sends or consumes in place of the Rust SDK.
    pub(crate) driver: Option<String>,
    pub(crate) journal: PathBuf,
    /// `on_revoked` waits while this file exists.
    pub(crate) hold_file: PathBuf,
    /// While this file exists, it holds the [`Trouble`](super::Trouble) that the harness has ordered.
    pub(crate) trouble_file: PathBuf,
    /// When the run began.
    pub(crate) began: Time,
    /// [`clock_skew`] under the true wall clock.
    pub(crate) true_skew: i64,
}

/// What every role works with.
pub(crate) struct ClientContext {
    pub(crate) config: ClientConfig,
    pub(crate) journal: Journal,
    pub(crate) leave: CancellationToken,
}

pub(crate) const MEMBER_PREFIX: &str = "process-";

/// The process behind a member id.
pub(crate) fn process_of(member: &str) -> Option<ProcessId> {
    member.strip_prefix(MEMBER_PREFIX)?.parse().ok()
}

/// How many milliseconds the wall clock is ahead of the monotonic one.
pub(crate) fn clock_skew() -> i64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    wall - (now() / 1000).cast_signed()
}

impl ClientContext {
    /// Repeats `attempt` while its error is transient. Returns `None` if the client is told to leave first.
    pub(crate) async fn retry_transient<T>(
        &self,
        attempt: impl AsyncFn() -> rsc::Result<T>,
    ) -> Result<Option<T>> {
        while !self.leave.is_cancelled() {
            match attempt().await {
                Ok(value) => return Ok(Some(value)),
                Err(error) if error.is_retryable() => sleep(POLL).await,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    pub(crate) async fn connect(&self) -> Result<Option<rsc::Client>> {
        self.retry_transient(rsc::Client::from_env).await
    }

    pub(crate) async fn watch_clock(&self) -> Infallible {
        let mut known = 0;
        loop {
            let seconds = ((clock_skew() - self.config.true_skew) as f64 / 1000.0).round() as i64;
            if std::mem::replace(&mut known, seconds) != seconds {
                self.journal.record(Kind::ClockJumped { seconds });
            }
            sleep(TICK).await;
        }
    }
}
