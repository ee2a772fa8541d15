//! The handle that every tool is opened from, and its builder.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::MinReplicas;
use rsc_redis::{CredentialsProvider, Options, Redis};

use crate::error::{Error, Result};
use crate::inbox::SharedInbox;
use crate::keys::check_name;
use crate::limits;
use crate::log::WriteQueues;
use crate::namespace::Namespace;
use crate::origin::Origin;

/// One application's namespace in Redis. Clones share everything, so a process needs only one.
#[derive(Clone)]
pub struct Toolkit {
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) queues: WriteQueues,
    pub(crate) inbox: SharedInbox,
}

impl Toolkit {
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
        self.namespace.origin
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace.name
    }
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
        f.debug_struct("Toolkit")
            .field("namespace", &self.namespace())
            .field("origin", &self.origin())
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

    /// Uses these connections. For the programs of this workspace, which have the router at hand.
    #[doc(hidden)]
    pub fn with_redis(self, redis: Redis) -> Result<Toolkit> {
        check_name("namespace", &self.namespace)?;
        let namespace =
            Namespace::new(redis, self.namespace, check_timeout(self.timeout)?, self.min_replicas);
        Ok(Toolkit {
            namespace: Arc::new(namespace),
            queues: WriteQueues::default(),
            inbox: SharedInbox::default(),
        })
    }
}
