//! A Sentinel that watches one primary. It needs no second opinion, so one is enough to fail over.

use std::net::SocketAddr;
use std::ops::Deref;

use anyhow::{Result, ensure};
use redis::FromRedisValue;

use super::{Redis, server_program, with_timeouts};
use crate::limits::{SENTINEL_DOWN_MS, SENTINEL_FAILOVER_MS};
use crate::{Authority, Host, Port, Process, Sandbox, retry};

/// A Sentinel that knows its primary as `main`, and asks clients for the password `watch`.
#[derive(Debug)]
pub struct Sentinel {
    process: Process,
    port: Port,
}

impl Sentinel {
    /// Starts watching `primary`, and waits until it knows of `replicas` replicas.
    pub async fn start(primary: &Redis, replicas: usize) -> Result<Self> {
        Self::start_on(&Host::default(), primary, replicas).await
    }

    /// Like [`start`](Self::start), on another host than loopback.
    pub async fn start_on(host: &Host, primary: &Redis, replicas: usize) -> Result<Self> {
        Self::watch(host, primary.address(), replicas, None).await
    }

    /// Starts one that speaks only TLS, to its clients and to the primary's TLS port at `primary`.
    pub async fn start_tls(primary: SocketAddr, authority: &Authority) -> Result<Self> {
        Self::watch(&Host::default(), primary, 0, Some(authority)).await
    }

    async fn watch(
        host: &Host,
        primary: SocketAddr,
        replicas: usize,
        tls: Option<&Authority>,
    ) -> Result<Self> {
        let (sandbox, port) = (Sandbox::new()?, Port::reserve_on(host)?);
        let config = sandbox.path().join("sentinel.conf");
        let settings = [
            format!("bind {}\nport {}\nrequirepass watch", port.address().ip(), port.number()),
            format!("sentinel monitor main {} {} 1", primary.ip(), primary.port()),
            format!("sentinel down-after-milliseconds main {SENTINEL_DOWN_MS}"),
            format!("sentinel failover-timeout main {SENTINEL_FAILOVER_MS}\n"),
        ];
        std::fs::write(&config, settings.join("\n"))?;
        let mut command = host.command(server_program());
        command.arg(config).arg("--sentinel");
        if let Some(authority) = tls {
            command
                .args(["--port", "0", "--tls-replication", "yes"])
                .args(authority.redis_args(port.number()));
        }
        let process = sandbox.spawn("sentinel", command)?;
        retry("the Sentinel to know the replicas", || async {
            let log = process.log();
            ensure!(log.contains("+monitor") && log.matches("+slave ").count() >= replicas, "{log}");
            Ok(())
        })
        .await?;
        Ok(Self { process, port })
    }

    /// The URL that leads to whichever server is the primary.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main?sentinel_password=watch", self.address())
    }

    /// Runs one command on it, such as `["SENTINEL", "FAILOVER", "main"]`.
    pub async fn call<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        let client = redis::Client::open(format!("redis://:watch@{}", self.address()))?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&with_timeouts()).await?;
        Ok(redis::Cmd::new().arg(command).query_async(&mut connection).await?)
    }

    /// The Sentinel's own address.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl Deref for Sentinel {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
