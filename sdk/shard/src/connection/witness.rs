//! The Sentinels and replicas that are asked about a failover.
//!
//! One that hangs must not delay every write. After it has once failed to answer in time, it is skipped for as
//! long as a `PING` to it stays unanswered.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::config::{Address, Dialer};
use super::line::Line;
use super::lock;
use crate::{Error, limits};

pub(super) struct Witness {
    pub line: Arc<Line>,
    ping: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Witness {
    pub(super) fn new(address: &Address, dialer: &Dialer) -> Self {
        Self { line: Arc::new(Line::new(address, dialer)), ping: Mutex::default() }
    }

    /// The answer to a question that goes over [`Self::line`], unless it fails or takes too long.
    pub(super) async fn ask<T>(
        &self,
        patience: Duration,
        question: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        if lock(&self.ping).as_ref().is_some_and(|ping| !ping.is_finished()) {
            return None;
        }
        let answer = timeout(patience, question).await;
        if answer.is_err() {
            let ping = tokio::spawn(until_it_reacts(self.line.clone()));
            *lock(&self.ping) = Some(AbortOnDropHandle::new(ping));
        }
        answer.ok()?.ok()
    }
}

/// Ends at an answer or a prompt refusal, either of which costs a write little.
async fn until_it_reacts(line: Arc<Line>) {
    loop {
        let started = Instant::now();
        if line.query::<()>(&redis::cmd("PING")).await.is_ok() || started.elapsed() < limits::SETTLE {
            return;
        }
    }
}
