//! The coordinators and Redis that a scenario runs on: throwaway ones, or the user's own.
//!
//! In the user's own, only streams and keys under this run's random prefix are ever written or removed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::{Context, Result};
use rsc::Client;
use rsc::api::Change;
use rsc_testkit::{Coordinators, Redis, RedisCluster};

use crate::plain::Plain;

/// The hidden subcommand that makes this program a coordinator.
pub(crate) const COORDINATOR_COMMAND: &str = "coordinator";

/// What to start.
#[derive(Debug, Clone)]
pub(crate) struct Needs {
    /// Coordinator nodes.
    pub(crate) nodes: u64,
    /// More than one makes a Redis Cluster.
    pub(crate) primaries: usize,
    /// Settings for the coordinators.
    pub(crate) env: Vec<(&'static str, String)>,
}

impl Default for Needs {
    fn default() -> Self {
        Self { nodes: 1, primaries: 1, env: Vec::new() }
    }
}

/// A running cluster. A throwaway one ends when this is dropped.
pub(crate) struct Site {
    /// Signed in, with Redis.
    pub(crate) client: Client,
    /// The same Redis without the SDK, for baselines.
    pub(crate) plain: Plain,
    names: Rc<Names>,
    throwaway: Option<Throwaway>,
}

struct Throwaway {
    coordinators: Coordinators,
    redis_url: String,
    _redis: (Option<Redis>, Option<RedisCluster>),
}

struct Names {
    prefix: String,
    given: Cell<u32>,
    keys: RefCell<Vec<String>>,
}

impl Names {
    fn new() -> Rc<Self> {
        let prefix = format!("rsc-bench-{:012x}-", fastrand::u64(..1 << 48));
        Rc::new(Self { prefix, given: Cell::new(0), keys: RefCell::default() })
    }
}

impl Site {
    pub(crate) async fn start(needs: Needs) -> Result<Self> {
        let (redis_url, redis) = if needs.primaries > 1 {
            let cluster = RedisCluster::start(needs.primaries, 0).await?;
            (cluster.url(), (None, Some(cluster)))
        } else {
            let redis = Redis::start().await?;
            (redis.url(), (Some(redis), None))
        };
        let program = [std::env::current_exe()?.into_os_string(), COORDINATOR_COMMAND.into()];
        let builder =
            Coordinators::builder(needs.nodes, &redis_url).program(program).env("RSC_CHANGE_RATE", 0);
        let builder = needs.env.iter().fold(builder, |builder, (name, value)| builder.env(name, value));
        let throwaway = Throwaway { coordinators: builder.start().await?, redis_url, _redis: redis };
        Ok(Self {
            client: throwaway.connect().await?,
            plain: Plain::connect(&throwaway.redis_url, None).await?,
            names: Names::new(),
            throwaway: Some(throwaway),
        })
    }

    pub(crate) async fn own(leftovers: &Leftovers) -> Result<Self> {
        let client = Client::from_env().await?;
        let urls = std::env::var("RSC_REDIS").context("--own-cluster needs RSC_REDIS")?;
        let ca_file = std::env::var_os("RSC_REDIS_CA").filter(|file| !file.is_empty());
        let plain = Plain::connect(&urls, ca_file.as_ref().map(AsRef::as_ref)).await?;
        let names = Names::new();
        leftovers.0.borrow_mut().push((client.clone(), plain.clone(), names.clone()));
        Ok(Self { client, plain, names, throwaway: None })
    }

    /// A further client, which shares no connection with the others, as another process would have.
    pub(crate) async fn connect(&self) -> Result<Client> {
        match &self.throwaway {
            Some(throwaway) => throwaway.connect().await,
            None => Ok(Client::from_env().await?),
        }
    }

    /// A new name for a stream. Every stream whose name begins with it is removed at the end.
    pub(crate) fn stream(&self) -> String {
        format!("{}{}", self.names.prefix, self.names.given.replace(self.names.given.get() + 1))
    }

    /// A new name for a plain Redis key, which is removed at the end.
    pub(crate) fn key(&self) -> String {
        let key = self.stream();
        self.names.keys.borrow_mut().push(key.clone());
        key
    }

    /// The coordinator processes, which a user's own cluster does not hand over.
    pub(crate) fn coordinators(&self) -> Result<&Coordinators> {
        Ok(&self.throwaway.as_ref().context("this scenario needs a throwaway cluster")?.coordinators)
    }

    /// The URL of the throwaway Redis.
    pub(crate) fn redis_url(&self) -> Result<&str> {
        Ok(&self.throwaway.as_ref().context("this scenario needs a throwaway cluster")?.redis_url)
    }

    /// What a child process needs beyond our own environment.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let Some(Throwaway { coordinators, redis_url, .. }) = &self.throwaway else { return Vec::new() };
        vec![
            ("RSC_URL", coordinators.url()),
            ("RSC_TOKEN", coordinators.token().to_owned()),
            ("RSC_REDIS", redis_url.clone()),
            ("RSC_CA_FILE", String::new()),
            ("RSC_REDIS_CA", String::new()),
        ]
    }

    /// Removes the streams and keys named so far, so that the next round starts as this one did.
    pub(crate) async fn clear(&self) -> Result<()> {
        remove(&self.client, &self.plain, &self.names).await
    }
}

impl Throwaway {
    async fn connect(&self) -> Result<Client> {
        let builder = Client::builder(self.coordinators.url()).token(self.coordinators.token());
        Ok(builder.redis(&self.redis_url).connect().await?)
    }
}

/// What a run may have stored in the user's own cluster. It outlives a scenario that fails or is interrupted.
#[derive(Default)]
pub(crate) struct Leftovers(RefCell<Vec<(Client, Plain, Rc<Names>)>>);

impl Leftovers {
    pub(crate) async fn remove(&self) -> Result<()> {
        for (client, plain, names) in self.0.take() {
            let failed = || format!("streams and keys named {}* may be left", names.prefix);
            remove(&client, &plain, &names).await.with_context(failed)?;
        }
        Ok(())
    }
}

async fn remove(client: &Client, plain: &Plain, names: &Names) -> Result<()> {
    let keys = names.keys.borrow().clone();
    plain.unlink(&keys).await?;
    names.keys.borrow_mut().clear();
    for stream in client.admin().streams().await? {
        if stream.stream_prefix.as_str().starts_with(&names.prefix) {
            let force = Change { force: Some(true), ..Change::default() };
            client.admin().delete_stream(stream.stream_prefix.as_str(), force).await?;
        }
    }
    Ok(())
}
