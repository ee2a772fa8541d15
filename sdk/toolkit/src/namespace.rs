//! What all the handles of one toolkit share: its Redis, its identity and its options.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rsc_protocol::MinReplicas;
use rsc_redis::{Redis, Reply, RetryBudget, ScriptCall};
use tokio::time::Instant;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::limits;
use crate::origin::Origin;
use crate::sweeper::Sweeper;

pub(crate) struct Namespace {
    pub redis: Redis,
    pub name: String,
    pub origin: Origin,
    /// The origin as scripts are given it.
    pub writer_id: String,
    pub timeout: Duration,
    pub sweeper: Sweeper,
    min_replicas: MinReplicas,
    counter: AtomicU64,
}

impl Namespace {
    pub(crate) fn new(redis: Redis, name: String, timeout: Duration, min_replicas: MinReplicas) -> Self {
        let (origin, sweeper) = (Origin(Uuid::new_v4()), Sweeper::new(redis.clone(), &name, timeout));
        let (writer_id, counter) = (origin.to_string(), AtomicU64::new(1));
        Self { redis, name, origin, writer_id, timeout, sweeper, min_replicas, counter }
    }

    /// A number above every earlier one of this origin.
    pub(crate) fn next_number(&self) -> u64 {
        self.counter.fetch_add(1, Ordering::Relaxed)
    }

    /// Runs a script once, and waits until the replicas have its writes.
    pub(crate) async fn run_confirmed(&self, call: &ScriptCall<'_>) -> Result<Reply, rsc_redis::Error> {
        self.redis.run_confirmed(call, self.min_replicas).await
    }

    /// Retries an idempotent call while Redis is out of reach, up to the timeout.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let mut budget = RetryBudget::new(Instant::now() + self.timeout, limits::RETRY_BACKOFF);
        loop {
            match call().await {
                Err(Error::Redis(error)) if budget.back_off(&error.0).await => {}
                outcome => return outcome,
            }
        }
    }
}
