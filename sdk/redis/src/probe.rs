//! A connection, with a circuit breaker, to a Sentinel or replica that is asked about failovers.
//!
//! A server that hangs must not delay every write. After one timeout it is skipped until it reacts to a `PING`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Address, Dialer};
use crate::error::Error;
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::sync::lock;

pub(crate) struct Probe {
    pub connection: Arc<LazyConnection>,
    ping: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Probe {
    pub(crate) fn new(address: &Address, dialer: &Dialer) -> Self {
        Self { connection: Arc::new(LazyConnection::new(address, dialer)), ping: Mutex::default() }
    }

    /// Runs `request`, which uses [`Self::connection`]. `None` if it fails, exceeds `limit`, or the server is being
    /// skipped.
    pub(crate) async fn query<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        if lock(&self.ping).as_ref().is_some_and(|ping| !ping.is_finished()) {
            return None;
        }
        let answer = timeout(limit, request).await;
        if answer.is_err() {
            let ping = tokio::spawn(until_responsive(self.connection.clone()));
            *lock(&self.ping) = Some(AbortOnDropHandle::new(ping));
        }
        answer.ok()?.ok()
    }
}

/// Returns once the server answers or refuses promptly. Neither delays a write much.
async fn until_responsive(connection: Arc<LazyConnection>) {
    loop {
        let started = Instant::now();
        if connection.query::<()>(&redis::cmd("PING")).await.is_ok() || started.elapsed() < limits::DEBOUNCE {
            return;
        }
    }
}
