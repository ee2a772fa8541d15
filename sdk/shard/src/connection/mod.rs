//! Connections to standalone Redis, Sentinel or Redis Cluster.
//!
//! Every call ends within the timeout, and nothing that Redis may have run is sent again behind the
//! caller's back. All calls are cancel-safe, in that a dropped one leaves the connections usable; its
//! request may still run.
//!
//! ```no_run
//! use rsc_shard::connection::{Lane, Redis, Script};
//!
//! # async fn example() -> Result<(), rsc_shard::Error> {
//! let redis = Redis::connect("redis://127.0.0.1:6379").await?;
//! let add = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
//! let total: u64 = redis.run(Lane::Control, add.call(&["visits"]).arg(2)).await?.decode()?;
//! # Ok(()) }
//! ```

mod bell;
mod clock;
mod config;
mod confirm;
mod credentials;
mod flight;
mod flusher;
mod info;
mod line;
mod node;
mod replicas;
mod reply;
mod router;
mod routes;
mod scan;
mod script;
mod sentinels;
mod sieve;
mod socket;
mod tls;
mod topology;
mod wire;
mod witness;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use bell::{Listener, Watch};
pub use config::Options;
pub use credentials::{Credentials, CredentialsProvider};
pub use node::Lane;
pub use redis::{Cmd, Value, cmd};
pub use reply::decode;
pub use routes::SlotOwner;
pub use script::{Script, ScriptCall};
pub use topology::{Primary, Topology};

use redis::FromRedisValue;
use rsc_protocol::shard::Link;
use rsc_protocol::slot_of;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::bell::Bells;
use self::config::{Address, Config};
use self::flight::Flight;
use self::node::Node;
use self::router::{Answer, Request, Via};
use self::routes::Routes;
use self::sentinels::Sentinels;
use crate::{Error, ErrorKind, limits};

/// A Redis deployment. Clones share their connections.
#[derive(Clone)]
pub struct Redis(Arc<Inner>);

struct Inner {
    config: Config,
    sentinels: Option<Sentinels>,
    /// Each with the time of its last use.
    nodes: Mutex<HashMap<Address, (Arc<Node>, Instant)>>,
    routes: watch::Sender<Option<Arc<Routes>>>,
    discovery: Flight<Arc<Routes>>,
    bells: Arc<Bells>,
    clocks: clock::Clocks,
}

/// A reply that is not an error.
#[derive(Debug)]
pub struct Reply<T = Value> {
    /// What Redis said.
    pub value: T,
    /// The connection that it came over.
    pub link: Link,
}

impl Reply {
    /// Converts the value.
    pub fn decode<T: FromRedisValue>(self) -> Result<T, Error> {
        decode(self.value)
    }
}

impl From<Answer> for Reply {
    fn from(mut answer: Answer) -> Self {
        Self { value: answer.values.pop().unwrap_or_default(), link: answer.link }
    }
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
            discovery: Flight::default(),
            bells: Arc::default(),
            clocks: clock::Clocks::default(),
        })))
    }

    /// Runs one command on the primary of `key`. It must not block: others share the connection.
    pub async fn command(&self, lane: Lane, key: &str, command: &Cmd) -> Result<Reply, Error> {
        Ok(self.route(slot_of(key.as_bytes()), Request::Command(command), Via::Lane(lane)).await?.into())
    }

    /// Runs commands that change nothing on the primary of `key`: in order, over [`Lane::Fetch`], and again
    /// from the first if any is turned away.
    pub async fn read(&self, key: &str, commands: &[Cmd]) -> Result<Reply<Vec<Value>>, Error> {
        if commands.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "a read needs a command"));
        }
        let answer =
            self.route(slot_of(key.as_bytes()), Request::Reads(commands), Via::Lane(Lane::Fetch)).await?;
        Ok(Reply { value: answer.values, link: answer.link })
    }

    /// Runs a script.
    pub async fn run(&self, lane: Lane, call: &ScriptCall<'_>) -> Result<Reply, Error> {
        Ok(self.route(call.slot, Request::Script(call), Via::Lane(lane)).await?.into())
    }

    /// Runs a script in the control lane, but names the fetch lane's link. A later read with that same
    /// link comes from a server that has neither restarted nor been replaced since the script ran.
    pub(crate) async fn run_before_reads(&self, call: &ScriptCall<'_>) -> Result<Reply, Error> {
        Ok(self.route(call.slot, Request::Script(call), Via::ControlForReads).await?.into())
    }

    fn node(&self, address: &Address) -> Arc<Node> {
        let Inner { nodes, config, bells, .. } = &*self.0;
        let mut nodes = lock(nodes);
        let new = || (Arc::new(Node::new(address, &config.dialer, bells)), Instant::now());
        let (node, used) = nodes.entry(address.clone()).or_insert_with(new);
        *used = Instant::now();
        node.clone()
    }

    /// The routes as last seen. Only the first call waits for them.
    async fn routes(&self) -> Result<Arc<Routes>, Error> {
        let known = self.0.routes.borrow().clone();
        match known {
            Some(known) => {
                drop(self.refresh(limits::ROUTES_MAX_AGE));
                Ok(known)
            }
            None => self.refresh(limits::SETTLE).await,
        }
    }

    fn refresh_soon(&self) {
        drop(self.refresh(limits::SETTLE));
    }

    /// Starts to discover the routes, unless that was tried within `max_age`.
    fn refresh(&self, max_age: Duration) -> impl Future<Output = Result<Arc<Routes>, Error>> {
        let discover = || {
            let redis = self.clone();
            async move { redis.discover().await.map(|routes| redis.adopt(routes)) }
        };
        self.0.discovery.join(move |_, age| age < max_age, discover)
    }

    fn adopt(&self, routes: Routes) -> Arc<Routes> {
        let routes = Arc::new(routes);
        let old = self.0.routes.borrow().clone();
        lock(&self.0.nodes).retain(|address, (node, used)| {
            let serves = routes.primaries.contains(address);
            let deposed = !serves && old.as_ref().is_some_and(|old| old.primaries.contains(address));
            if deposed {
                tracing::info!(%address, "a Redis node is no longer a primary");
                node.close();
            }
            serves || !deposed && used.elapsed() < limits::NODE_IDLE
        });
        if old.as_ref() != Some(&routes) {
            self.0.routes.send_replace(Some(routes.clone()));
        }
        routes
    }

    async fn within_timeout<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        timeout(self.0.config.dialer.timeout, work).await.unwrap_or_else(|_| Err(self.unreachable()))
    }

    fn unreachable(&self) -> Error {
        let timeout = self.0.config.dialer.timeout;
        Error::new(ErrorKind::Unreachable, format_args!("no answer in time ({timeout:?})")).at(self.seeds())
    }

    fn seeds(&self) -> String {
        self.0.config.seeds.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redis").field(&self.seeds()).finish()
    }
}

/// Pauses that double up to a limit, with jitter so that clients do not retry in step.
#[derive(Debug)]
pub struct Backoff {
    pause: Duration,
    longest: Duration,
}

impl Backoff {
    /// From the first pause and the longest.
    pub fn new((pause, longest): (Duration, Duration)) -> Self {
        Self { pause, longest }
    }

    /// The next pause.
    #[expect(clippy::should_implement_trait, reason = "there is always another")]
    pub fn next(&mut self) -> Duration {
        let pause = self.pause;
        self.pause = self.longest.min(pause * 2);
        pause.mul_f32(0.5 + fastrand::f32() / 2.0)
    }
}

/// No code here can panic halfway through a change, so a poisoned lock is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
