//! Real Redis servers: standalone, replicated or as a Cluster.

mod cluster;
mod sentinel;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind as RedisErrorKind, FromRedisValue};

pub use self::cluster::RedisCluster;
pub use self::sentinel::Sentinel;
use crate::limits::TIMEOUT;
use crate::{Host, Port, Process, Proxy, Sandbox, retry};

const INSTALL_HINT: &str = "Redis is not installed; install it (`apt-get install redis-server` or `brew install \
                            redis`), or set RSC_REDIS_SERVER to a redis-server or valkey-server binary";

fn server_program() -> OsString {
    let named = std::env::var_os("RSC_REDIS_SERVER").filter(|program| !program.is_empty());
    named.unwrap_or_else(|| "redis-server".into())
}

fn with_timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT))
}

/// Options for [`Redis`] and [`RedisCluster`].
#[derive(Debug, Clone, Default)]
pub struct RedisBuilder {
    args: Vec<String>,
    proxied: bool,
    hosts: Vec<Host>,
}

impl RedisBuilder {
    /// Adds `redis-server` arguments, such as `["--appendonly", "yes"]`. They override the kit's own.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    /// Puts a [`Proxy`] in front of each server. [`Redis::url`] then leads through it, and Cluster nodes announce
    /// it, so redirects (and a Cluster's replication links) do too.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Runs the servers on these hosts, in order. Any further server runs on loopback.
    pub fn hosts(mut self, hosts: impl IntoIterator<Item = Host>) -> Self {
        self.hosts = hosts.into_iter().collect();
        self
    }

    /// Starts a standalone server.
    pub async fn start(self) -> Result<Redis> {
        let redis = self.spawn(&Sandbox::new()?, 0, None).await?;
        redis.until_ready().await?;
        Ok(redis)
    }

    /// Starts a Cluster in which each of `primaries` has `replicas` replicas.
    pub async fn start_cluster(self, primaries: usize, replicas: usize) -> Result<RedisCluster> {
        RedisCluster::form(&self, primaries, replicas).await
    }

    async fn spawn(&self, sandbox: &Sandbox, index: usize, bus: Option<Port>) -> Result<Redis> {
        let host = self.hosts.get(index).cloned().unwrap_or_default();
        let port = Port::reserve_on(&host)?;
        let proxy = if self.proxied { Some(Proxy::start(port.address()).await?) } else { None };
        let name = format!("redis-{}", port.number());
        let directory = sandbox.path().join(&name);
        std::fs::create_dir_all(&directory)?;

        let mut command = host.command(server_program());
        command
            .args(["--bind", &host.ip.to_string(), "--port", &port.number().to_string()])
            .args(["--save", "", "--appendonly", "no"])
            .args(["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"])
            .arg("--dir")
            .arg(&directory);
        if !host.ip.is_loopback() {
            command.args(["--protected-mode", "no"]);
        }
        if let Some(bus) = &bus {
            cluster::configure(&mut command, bus, proxy.as_ref());
        }
        command.args(&self.args);

        let process =
            sandbox.spawn(&name, command).map_err(|error| match error.downcast_ref::<std::io::Error>() {
                Some(cause) if cause.kind() == ErrorKind::NotFound => error.context(INSTALL_HINT),
                _ => error,
            })?;
        Ok(Redis { process, proxy, port, bus })
    }
}

/// One Redis server. It keeps nothing on disk unless told to, so a restart empties it.
///
/// It dereferences to its [`Process`], for `kill`, `freeze`, `thaw` and `log`.
#[derive(Debug)]
pub struct Redis {
    process: Process,
    proxy: Option<Proxy>,
    port: Port,
    bus: Option<Port>,
}

impl Redis {
    /// Starts a standalone server.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Starts from options.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// Starts a replica of this standalone server, and waits until it is in sync.
    pub async fn start_replica(&self) -> Result<Self> {
        let (ip, port) = (self.address().ip().to_string(), self.port.number().to_string());
        let replica = Self::builder().args(["--replicaof", &ip, &port]).start().await?;
        replica.until_in_sync().await?;
        Ok(replica)
    }

    /// The URL for clients: through the proxy, if there is one.
    pub fn url(&self) -> String {
        format!("redis://{}", self.proxy.as_ref().map_or(self.address(), Proxy::address))
    }

    /// The server's own URL, past any proxy.
    pub fn direct_url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The server's own address.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The proxy in front of it.
    ///
    /// # Panics
    ///
    /// If it was started without [`RedisBuilder::proxied`].
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("this Redis was started without `proxied()`")
    }

    /// A new connection to this very server, past any proxy.
    pub async fn connection(&self) -> Result<MultiplexedConnection> {
        let client = redis::Client::open(self.direct_url())?;
        Ok(client.get_multiplexed_async_connection_with_config(&with_timeouts()).await?)
    }

    /// Runs one command on this very server, such as `["XLEN", "orders:0"]`.
    pub async fn call<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        let reply = redis::Cmd::new().arg(command).query_async(&mut self.connection().await?).await;
        reply.with_context(|| format!("{} on {}", command.first().unwrap_or(&""), self.name()))
    }

    /// Kills it if it runs, starts it again on the same port and directory, and waits until it answers.
    pub async fn restart(&self) -> Result<()> {
        self.process.respawn()?;
        self.until_ready().await
    }

    /// Whether it is a primary now.
    pub async fn is_primary(&self) -> Result<bool> {
        Ok(self.call::<String>(&["INFO", "replication"]).await?.contains("role:master"))
    }

    async fn until_ready(&self) -> Result<()> {
        let probe = || async {
            let Err(error) = self.call::<()>(&["PING"]).await else { return Ok(()) };
            // A server that asks for a password is up.
            let locked = error.downcast_ref::<redis::RedisError>().is_some_and(|error| {
                error.code() == Some("NOAUTH") || error.kind() == RedisErrorKind::AuthenticationFailed
            });
            if locked { Ok(()) } else { Err(error) }
        };
        self.process.until_ready(probe).await
    }

    async fn until_in_sync(&self) -> Result<()> {
        retry(&format!("{} to sync with its primary", self.name()), || async {
            let info: String = self.call(&["INFO", "replication"]).await?;
            ensure!(info.contains("master_link_status:up"), "its link is down");
            Ok(())
        })
        .await
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
