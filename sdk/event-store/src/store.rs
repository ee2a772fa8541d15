//! The handle of an open category, and the tasks that live as long as it does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rsc::{Client, StreamName};
use rsc_redis::RetryBudget;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::batch::Queued;
use crate::category::Category;
use crate::error::{Error, Result};
use crate::limits;

/// One category of aggregates. Clones share everything, so a process needs only one.
///
/// While a clone lives, it relays its own commits to the feed and sweeps up those that other processes left.
#[derive(Clone)]
pub struct EventStore {
    pub(crate) category: Arc<Category>,
    /// One for each bucket. While a script can reach any bucket, only the first few are used.
    pub(crate) queues: Arc<[mpsc::UnboundedSender<Queued>]>,
    pub(crate) timeout: Duration,
    pub(crate) confirms_reads: bool,
    _tasks: Arc<JoinSet<()>>,
}

impl EventStore {
    /// Opens a category that [`Admin::create_category`](rsc::Admin::create_category) has made. This needs a
    /// coordinator and Redis; from then on, only [`subscribe`](Self::subscribe) needs a coordinator.
    pub async fn open(client: &Client, category: &str) -> Result<Self> {
        let category = Arc::new(Category::new(client, client.admin().category(category).await?)?);
        category.refresh_topology().await?;

        let mut tasks = JoinSet::new();
        tasks.spawn(category.clone().follow_routing());
        tasks.spawn(category.clone().follow_topology());
        tasks.spawn(category.clone().relay());
        tasks.spawn(category.clone().sweep());
        let queue = |_| {
            let (queue, queued) = mpsc::unbounded_channel();
            tasks.spawn(category.clone().run_appends(queued));
            queue
        };
        let queues = (0..category.buckets.len().max(limits::STANDALONE_QUEUES)).map(queue).collect();
        Ok(Self {
            category,
            queues,
            timeout: limits::TIMEOUT,
            confirms_reads: false,
            _tasks: Arc::new(tasks),
        })
    }

    /// How long this handle's calls are retried while Redis is out of reach: 30 s unless set, and at most a day.
    /// The last attempt can take some seconds more.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(limits::MAX_TIMEOUT), ..self }
    }

    /// Makes this handle's reads of aggregates need the feed's `minReplicas`, as appends do. Otherwise they wait
    /// only for the replicas that keep up, and so go on while none does.
    /// [`Repository::execute`](crate::Repository::execute) always reads this way.
    #[must_use]
    pub fn with_confirmed_reads(self) -> Self {
        Self { confirms_reads: true, ..self }
    }

    /// The category's name, which is also that of its feed.
    pub fn name(&self) -> &StreamName {
        &self.category.name
    }

    /// Waits until the feed has every commit that this store has made so far, and briefly until the leader has seen
    /// them. Call it before the program ends: projections then need not wait for a sweep, and if Redis loses those
    /// commits in the next seconds, that is noticed. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        let relay_targets = || self.category.buckets.iter().map(|bucket| bucket.progress().relay_target);
        tokio::join!(
            self.category.auditor.audit_commits(|| relay_targets().sum()),
            self.until_relayed(relay_targets().collect())
        )
        .1
    }

    async fn until_relayed(&self, relay_target: Vec<u64>) -> Result<()> {
        let (deadline, mut changes) = (Instant::now() + self.timeout, self.category.relay_status.subscribe());
        let mut cause = String::from("Redis is slow to answer");
        for (bucket, relay_target) in self.category.buckets.iter().zip(relay_target) {
            while bucket.progress().relayed < relay_target {
                timeout_at(deadline, changes.changed())
                    .await
                    .map_err(|_| Error::NotRelayed(cause.clone()))?
                    .ok();
                cause = Some(changes.borrow().clone()).filter(|cause| !cause.is_empty()).unwrap_or(cause);
            }
        }
        Ok(())
    }

    pub(crate) fn retry_budget(&self) -> RetryBudget {
        RetryBudget::new(Instant::now() + self.timeout, limits::RETRY_BACKOFF)
    }

    /// Retries an idempotent call while Redis is out of reach, up to the timeout.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut budget = self.retry_budget();
        loop {
            match call().await {
                Err(Error::Redis(error)) if budget.back_off(&error.0).await => {}
                outcome => return outcome,
            }
        }
    }
}

impl fmt::Debug for EventStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStore").field("category", self.name()).finish_non_exhaustive()
    }
}
