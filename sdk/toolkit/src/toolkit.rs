//! The handle that every tool is opened from, and its builder.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rsc_protocol::MinReplicas;
use rsc_redis::{CredentialsProvider, Options, Redis};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::keys::check_name;
use crate::limits;
use crate::log::{Queue, Sweeper};
use crate::requests::Inbox;
use crate::{Error, Result};

/// Tells one [`Toolkit`], with its clones, from every other. It is random, and new at each start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin(pub(crate) Uuid);

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

/// One application's namespace in Redis. Clones share everything, so a process needs only one.
#[derive(Clone)]
pub struct Toolkit(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub redis: Redis,
    pub namespace: String,
    pub origin: Origin,
    /// The origin as scripts are given it.
    pub writer_id: String,
    pub timeout: Duration,
    pub min_replicas: MinReplicas,
    counter: AtomicU64,
    /// The one queue of writes to each log, by its key and kind.
    pub queues: Mutex<HashMap<(String, &'static str), Weak<Queue>>>,
    pub inbox: tokio::sync::Mutex<Weak<Inbox>>,
    pub sweeper: Sweeper,
}

impl Toolkit {
    /// Uses the connections of an SDK client, which must have been given a Redis URL.
    pub fn new(client: &rsc::Client, namespace: impl Into<String>) -> Result<Self> {
        Self::builder(namespace).with_client(client)
    }

    /// Connects to Redis alone: standalone, Sentinel or Cluster. `urls` is comma-separated.
    pub async fn connect(urls: &str, namespace: impl Into<String>) -> Result<Self> {
        Self::builder(namespace).connect(urls).await
    }

    /// Starts from options. Programs that use the same `namespace` share what they open by the same name.
    pub fn builder(namespace: impl Into<String>) -> ToolkitBuilder {
        let namespace = namespace.into();
        ToolkitBuilder {
            namespace,
            timeout: limits::TIMEOUT,
            min_replicas: MinReplicas::AUTO,
            redis: Options::default(),
        }
    }

    /// What marks the events, requests and changes that come from here.
    pub fn origin(&self) -> Origin {
        self.0.origin
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    pub(crate) fn redis(&self) -> &Redis {
        &self.0.redis
    }

    /// A number above every one that this origin has had.
    pub(crate) fn next_number(&self) -> u64 {
        self.0.counter.fetch_add(1, Ordering::Relaxed)
    }

    /// Repeats a call that is safe to repeat while Redis is out of reach, up to the timeout.
    pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + self.0.timeout;
        let mut backoff = limits::RETRY_BACKOFF;
        loop {
            match call().await {
                Err(Error::Redis(error)) if passes(&error) && Instant::now() < deadline => {
                    sleep(backoff.next_jittered()).await
                }
                outcome => return outcome,
            }
        }
    }
}

/// Whether a failure is worth waiting out. Full memory is not: it lasts, and the caller should know at once.
pub(crate) fn passes(error: &rsc_redis::Error) -> bool {
    error.is_retryable() && error.kind() != rsc_redis::ErrorKind::OutOfMemory
}

/// Refuses a timeout that is zero or above the limit.
pub(crate) fn check_timeout(timeout: Duration) -> Result<Duration> {
    let most = limits::MAX_TIMEOUT;
    if timeout.is_zero() || timeout > most {
        return Err(Error::Config(format!(
            "the timeout is {timeout:?}; it must be above 0 and at most {most:?}"
        )));
    }
    Ok(timeout)
}

impl fmt::Debug for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { namespace, origin, .. } = &*self.0;
        f.debug_struct("Toolkit")
            .field("namespace", namespace)
            .field("origin", origin)
            .finish_non_exhaustive()
    }
}

/// The options of a [`Toolkit`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ToolkitBuilder {
    namespace: String,
    timeout: Duration,
    min_replicas: MinReplicas,
    redis: Options,
}

impl ToolkitBuilder {
    /// How long an open or a write keeps trying while Redis is out of reach: 30 s unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many of Redis's replicas must have a write before it succeeds. Unless set, one must, once the
    /// primary has had one. With 0, writes do not wait, and a failover can lose the latest.
    pub fn min_replicas(self, replicas: u32) -> Self {
        Self { min_replicas: MinReplicas::fixed(replicas), ..self }
    }

    /// For [`Self::connect`], a file of PEM certificates to trust in place of the system's.
    pub fn redis_ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.redis.ca_file = Some(file.into());
        self
    }

    /// For [`Self::connect`], where Redis's password comes from if it can change.
    pub fn redis_credentials(mut self, provider: CredentialsProvider) -> Self {
        self.redis.credentials = Some(provider);
        self
    }

    /// Connects to Redis alone, and fails now if it cannot. `urls` is comma-separated.
    pub async fn connect(self, urls: &str) -> Result<Toolkit> {
        let redis = Redis::connect_with(urls, self.redis.clone()).await?;
        self.with_redis(redis)
    }

    /// Uses the connections of an SDK client, which must have been given a Redis URL.
    pub fn with_client(self, client: &rsc::Client) -> Result<Toolkit> {
        self.with_redis(client.redis()?.clone())
    }

    /// Uses these connections.
    pub fn with_redis(self, redis: Redis) -> Result<Toolkit> {
        check_name("namespace", &self.namespace)?;
        let origin = Origin(Uuid::new_v4());
        Ok(Toolkit(Arc::new(Shared {
            sweeper: Sweeper::new(redis.clone(), &self.namespace),
            redis,
            namespace: self.namespace,
            origin,
            writer_id: origin.to_string(),
            timeout: check_timeout(self.timeout)?,
            min_replicas: self.min_replicas,
            counter: AtomicU64::new(1),
            queues: Mutex::default(),
            inbox: Default::default(),
        })))
    }
}
