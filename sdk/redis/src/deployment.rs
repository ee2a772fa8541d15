//! The handle on a Redis deployment: its nodes, and the discovery of which primary serves each slot.
//!
//! The routes may be stale. That costs a redirect or an error, never a write in the wrong place.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::channels::Channels;
use crate::config::{Address, Config, Options};
use crate::connection::{Connection, Mode};
use crate::error::{Error, ErrorKind};
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::node::{ConnectionKind, Node};
use crate::replicas::Summary;
use crate::routes::Routes;
use crate::sentinels::Sentinels;
use crate::singleflight::SingleFlight;
use crate::sync::lock;

/// A Redis deployment. Clones share their connections.
#[derive(Clone)]
pub struct Redis(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    config: Config,
    pub sentinels: Option<Sentinels>,
    /// Each with the time of its last use.
    nodes: Mutex<HashMap<Address, (Arc<Node>, Instant)>>,
    pub routes: watch::Sender<Option<Arc<Routes>>>,
    discovery: SingleFlight<Arc<Routes>>,
    pub channels: Arc<Channels>,
    /// The last reading of each primary's clock in milliseconds, and when it was taken.
    pub clocks: Mutex<HashMap<Address, (Instant, u64)>>,
}

impl Redis {
    /// Connects and finds out what kind of deployment it is. `urls` is comma-separated, and one reachable
    /// node is enough. `docs/guides/redis.md` lists the forms.
    pub async fn connect(urls: &str) -> Result<Self, Error> {
        Self::connect_with(urls, Options::default()).await
    }

    /// [`Self::connect`] with options.
    pub async fn connect_with(urls: &str, options: Options) -> Result<Self, Error> {
        let redis = Self::lazy_with(urls, options)?;
        redis.within_timeout(redis.routes()).await?;
        Ok(redis)
    }

    /// Only checks the URLs, and connects on first use: for a program that must start while Redis is down.
    pub fn lazy(urls: &str) -> Result<Self, Error> {
        Self::lazy_with(urls, Options::default())
    }

    /// [`Self::lazy`] with options.
    pub fn lazy_with(urls: &str, options: Options) -> Result<Self, Error> {
        let mut config = Config::parse(urls, options)?;
        let sentinels = config.sentinel.take().map(|settings| Sentinels::new(&config.seeds, settings));
        Ok(Self(Arc::new(Inner {
            config,
            sentinels,
            nodes: Mutex::default(),
            routes: watch::Sender::default(),
            discovery: SingleFlight::default(),
            channels: Arc::default(),
            clocks: Mutex::default(),
        })))
    }

    pub(crate) fn node(&self, address: &Address) -> Arc<Node> {
        let Inner { nodes, config, channels, .. } = &*self.0;
        let mut nodes = lock(nodes);
        let new = || (Arc::new(Node::new(address, &config.dialer, channels)), Instant::now());
        let (node, used) = nodes.entry(address.clone()).or_insert_with(new);
        *used = Instant::now();
        node.clone()
    }

    /// The routes as last seen. Only the first call waits for them.
    pub(crate) async fn routes(&self) -> Result<Arc<Routes>, Error> {
        let known = self.0.routes.borrow().clone();
        match known {
            Some(known) => {
                drop(self.refresh(limits::ROUTES_MAX_AGE));
                Ok(known)
            }
            None => self.refresh(limits::DEBOUNCE).await,
        }
    }

    pub(crate) fn refresh_soon(&self) {
        drop(self.refresh(limits::DEBOUNCE));
    }

    /// Starts to discover the routes, unless that was tried within `max_age`.
    pub(crate) fn refresh(&self, max_age: Duration) -> impl Future<Output = Result<Arc<Routes>, Error>> {
        let discover = || {
            let redis = self.clone();
            async move { redis.discover().await.map(|routes| redis.install_routes(routes)) }
        };
        self.0.discovery.join(move |_, age| age < max_age, discover)
    }

    pub(crate) async fn primary_of(&self, slot: u16, deadline: Instant) -> Result<Address, Error> {
        let routes = timeout_at(deadline, self.routes()).await.map_err(|_| self.unreachable())??;
        routes.primary_of(slot).cloned().ok_or_else(|| {
            self.refresh_soon();
            Error::new(ErrorKind::Unavailable, format_args!("no primary serves slot {slot}"))
        })
    }

    /// [`Self::primary_of`] with a whole timeout of its own.
    pub(crate) async fn primary_now(&self, slot: u16) -> Result<Address, Error> {
        self.primary_of(slot, Instant::now() + self.timeout()).await
    }

    /// Refreshes what is known of a primary's replicas, and returns whether any could be promoted.
    pub(crate) async fn has_replicas(&self, primary: &Address) -> Result<bool, Error> {
        let node = self.node(primary);
        let age = node.replicas.summary().observed_at.map(|at| at.elapsed());
        if age.is_none_or(|age| age > limits::REPLICAS_MAX_AGE) {
            // Since the last refresh, a replica may have joined and been promoted, so refresh the routes too.
            join(node.refresh_replicas(), self.fresh_routes()).await.0?;
        } else if age > Some(limits::REPLICAS_MAX_AGE / 2) {
            drop(node.refresh_replicas());
        }
        let Summary { seen, has_had_replica, .. } = node.replicas.summary();
        let listed = self.0.routes.borrow().as_ref().is_some_and(|it| !it.replicas_of(primary).is_empty());
        Ok(seen > 0 || has_had_replica || listed)
    }

    /// Routes that are at most a second old, unless discovery fails or is slow.
    pub(crate) async fn fresh_routes(&self) -> Option<Arc<Routes>> {
        timeout(self.probe_timeout(), self.refresh(limits::REPLICAS_MAX_AGE)).await.ok()?.ok()
    }

    pub(crate) fn probe_timeout(&self) -> Duration {
        limits::PROBE_TIMEOUT.min(self.timeout() / 4)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.config.dialer.timeout
    }

    fn install_routes(&self, routes: Routes) -> Arc<Routes> {
        let routes = Arc::new(routes);
        let old = self.0.routes.borrow().clone();
        lock(&self.0.nodes).retain(|address, (node, used)| {
            let serves = routes.primaries.contains(address);
            let demoted = !serves && old.as_ref().is_some_and(|old| old.primaries.contains(address));
            if demoted {
                tracing::info!(%address, "a Redis node is no longer a primary");
                node.close();
            }
            serves || !demoted && used.elapsed() < limits::NODE_IDLE
        });
        if old.as_ref() != Some(&routes) {
            self.0.routes.send_replace(Some(routes.clone()));
        }
        routes
    }

    pub(crate) async fn within_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout(self.timeout(), work).await.unwrap_or_else(|_| Err(self.unreachable()))
    }

    fn unreachable(&self) -> Error {
        let timeout = self.timeout();
        Error::new(ErrorKind::Unreachable, format_args!("no answer in time ({timeout:?})")).at(self.seeds())
    }

    /// The number of the database that the URL names. All databases of a server share its Pub/Sub channels.
    pub fn database(&self) -> i64 {
        self.0.config.dialer.login.fixed.db()
    }

    fn seeds(&self) -> String {
        self.0.config.seeds.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }
}

/// Discovery.
impl Redis {
    async fn discover(&self) -> Result<Routes, Error> {
        let config = &self.0.config;
        if let Some(sentinels) = &self.0.sentinels {
            return first_success(
                sentinels.all().iter().map(|it| self.routes_from_sentinel(sentinels, &it.connection)),
            )
            .await;
        }
        let known = self.0.routes.borrow().clone();
        if let Some(known) = known.filter(|known| known.is_cluster) {
            // Shuffled, so that clients spread over the nodes and one node's stale view is not taken every time.
            let mut nodes = known.primaries.clone();
            fastrand::shuffle(&mut nodes);
            let others = config.seeds.iter().chain(known.replicas.iter().flatten());
            nodes.extend(others.filter(|node| !known.primaries.contains(node)).cloned());
            return first_success(nodes.iter().map(|address| self.routes_from_cluster(address))).await;
        }

        let first = first_success(config.seeds.iter().map(|address| self.routes_from_seed(address))).await?;
        if first.is_cluster || config.seeds.len() == 1 {
            return Ok(first);
        }
        // Two standalone primaries share no data, so picking either could split a stream between them.
        let others = config.seeds.iter().filter(|seed| !first.primaries.contains(seed));
        let timeout = config.dialer.timeout / 4;
        let other_primaries = join_all(
            others.map(async |seed| self.node(seed).probe.query(timeout, self.routes_from_seed(seed)).await),
        )
        .await;
        match other_primaries.into_iter().flatten().next() {
            Some(second) => {
                let (one, other) = (&first.primaries[0], &second.primaries[0]);
                let problem = format_args!("{one} and {other} are both primaries, and not of one cluster");
                Err(Error::new(ErrorKind::Invalid, problem))
            }
            None => Ok(first),
        }
    }

    pub(crate) async fn control(&self, address: &Address) -> Result<Arc<Connection>, Error> {
        self.node(address).connection(ConnectionKind::Control).get().await
    }

    async fn routes_from_seed(&self, address: &Address) -> Result<Routes, Error> {
        match self.control(address).await?.hello().await? {
            Mode::Standalone => {
                let others = self.0.config.seeds.iter().filter(|seed| *seed != address);
                Ok(Routes::single(address.clone(), others.cloned().collect()))
            }
            Mode::Cluster => self.routes_from_cluster(address).await,
            Mode::Sentinel => {
                let advice =
                    format_args!("it is a Sentinel; use redis+sentinel://{address}/<primary's name>");
                Err(Error::new(ErrorKind::Invalid, advice).at(address))
            }
        }
    }

    async fn routes_from_cluster(&self, address: &Address) -> Result<Routes, Error> {
        let rows = self.control(address).await?.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        Routes::of_cluster(rows, address).map_err(|error| error.at(address))
    }

    async fn routes_from_sentinel(
        &self,
        sentinels: &Sentinels,
        connection: &LazyConnection,
    ) -> Result<Routes, Error> {
        let (primary, replicas) = sentinels.locate(connection).await?;
        // A Sentinel that missed a failover names a replica, which this refuses.
        self.control(&primary).await?.hello().await?;
        Ok(Routes::single(primary, replicas))
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redis").field(&self.seeds()).finish()
    }
}

/// Hedges: starts the attempts a short delay apart, and returns the first success. If all fail, an error that needs
/// an operator is preferred to a retryable one.
pub(crate) async fn first_success<T>(
    attempts: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<T, Error> {
    let mut running = FuturesUnordered::new();
    for (index, attempt) in (0u32..).zip(attempts) {
        running.push(async move {
            if index > 0 {
                sleep(limits::HEDGE_DELAY * index).await;
            }
            attempt.await
        });
    }
    let mut worst: Option<Error> = None;
    while let Some(result) = running.next().await {
        match result {
            Ok(answer) => return Ok(answer),
            Err(error) => {
                worst = worst.filter(|worst| !worst.is_retryable() || error.is_retryable()).or(Some(error))
            }
        }
    }
    Err(worst.unwrap_or_else(|| Error::new(ErrorKind::Invalid, "no node is known")).before_sending())
}
