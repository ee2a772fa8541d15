//! Redis without the SDK, for baselines: a direct connection to the primary of a key, with no layer between.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates, Value,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The primaries of one Redis deployment.
#[derive(Clone)]
pub(crate) struct DirectRedis(Vec<Primary>);

#[derive(Clone)]
struct Primary {
    client: redis::Client,
    /// For everything that is not measured.
    admin: MultiplexedConnection,
    slots: Vec<RangeInclusive<u16>>,
    /// Such as `Redis 7.0.15`.
    version: String,
}

impl DirectRedis {
    /// Finds the primaries from the first of `urls`.
    pub(crate) async fn connect(urls: &str, ca_file: Option<&Path>) -> Result<Self> {
        let wrong = "the baselines need RSC_REDIS to begin with a redis:// or rediss:// URL; \
                     under Sentinel, give the primary's";
        // The cause could quote a password.
        let seed = urls.split(',').next().and_then(|url| url.trim().into_connection_info().ok());
        let seed = seed.context(wrong)?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let mut first = Primary::connect(seed.clone(), ca_file).await?;
        let info: String = redis::cmd("INFO").arg("cluster").query_async(&mut first.admin).await?;
        if !info.contains("cluster_enabled:1") {
            return Ok(Self(vec![first]));
        }

        let ranges: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut first.admin).await?;
        let mut primaries: Vec<Primary> = Vec::new();
        for range in ranges {
            let [from, to, Value::Array(node), ..] = &range[..] else { bail!("CLUSTER SLOTS is malformed") };
            let [host, port, ..] = &node[..] else { bail!("CLUSTER SLOTS is malformed") };
            let mut address = seed.addr().clone();
            if let ConnectionAddr::Tcp(name, number)
            | ConnectionAddr::TcpTls { host: name, port: number, .. } = &mut address
            {
                let host: Option<String> = redis::from_redis_value_ref(host)?;
                *name = host.filter(|host| !host.is_empty()).unwrap_or_else(|| name.clone());
                *number = redis::from_redis_value_ref(port)?;
            }
            let name = address.to_string();
            let known =
                primaries.iter().position(|it| it.client.get_connection_info().addr().to_string() == name);
            let index = known.unwrap_or(primaries.len());
            if known.is_none() {
                primaries.push(Primary::connect(seed.clone().set_addr(address), ca_file).await?);
            }
            primaries[index]
                .slots
                .push(redis::from_redis_value_ref(from)?..=redis::from_redis_value_ref(to)?);
        }
        Ok(Self(primaries))
    }

    pub(crate) fn primaries(&self) -> usize {
        self.0.len()
    }

    /// A baseline's name, with the version of the server that runs it.
    pub(crate) fn baseline(&self, commands: &str) -> String {
        format!("{commands} on {}", self.0[0].version)
    }

    /// The index of the primary that serves `key`.
    pub(crate) async fn primary_of(&self, key: &str) -> Result<usize> {
        if self.0.len() == 1 {
            return Ok(0);
        }
        let mut any = self.0[0].admin.clone();
        let slot: u16 = redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(&mut any).await?;
        let serves = |primary: &Primary| primary.slots.iter().any(|slots| slots.contains(&slot));
        self.0.iter().position(serves).with_context(|| format!("no primary serves slot {slot}"))
    }

    /// A new connection to a primary. Blocking commands may wait on it for up to a minute.
    pub(crate) async fn connection(&self, primary: usize) -> Result<MultiplexedConnection> {
        open(&self.0[primary].client).await
    }

    /// A new connection to the primary that serves `key`.
    pub(crate) async fn connection_for(&self, key: &str) -> Result<MultiplexedConnection> {
        self.connection(self.primary_of(key).await?).await
    }

    /// The processor time that the primaries have used so far, all together.
    pub(crate) async fn cpu(&self) -> Result<Duration> {
        let seconds = self.sum("cpu", "used_cpu_sys").await? + self.sum("cpu", "used_cpu_user").await?;
        Ok(Duration::from_secs_f64(seconds))
    }

    /// The sum over the primaries of a number in `INFO`.
    pub(crate) async fn sum(&self, section: &str, field: &str) -> Result<f64> {
        let mut sum = 0.0;
        for primary in &self.0 {
            let info: redis::InfoDict =
                redis::cmd("INFO").arg(section).query_async(&mut primary.admin.clone()).await?;
            sum += info.get::<f64>(field).with_context(|| format!("INFO has no {field}"))?;
        }
        Ok(sum)
    }

    /// Fails if so many more bytes would take over half of what any primary has left. A full Redis refuses the
    /// writes of its other users, or evicts their keys.
    pub(crate) async fn ensure_room(&self, bytes: usize) -> Result<()> {
        for primary in &self.0 {
            let info: redis::InfoDict =
                redis::cmd("INFO").arg("memory").query_async(&mut primary.admin.clone()).await?;
            let Some(limit) = info.get::<usize>("maxmemory").filter(|&limit| limit > 0) else { continue };
            let free = limit.saturating_sub(info.get("used_memory").context("INFO has no used_memory")?);
            ensure!(
                bytes <= free / 2,
                "a round stores about {} MB in Redis at {}, over half of the {} MB left below its maxmemory",
                bytes / 1_000_000,
                primary.client.get_connection_info().addr(),
                free / 1_000_000
            );
        }
        Ok(())
    }

    /// The records that were ever added to a stream. Unlike its length, this counts those inside packed batches.
    pub(crate) async fn records_added(&self, key: &str) -> Result<usize> {
        let mut connection = self.0[self.primary_of(key).await?].admin.clone();
        let mut info: HashMap<String, Value> =
            redis::cmd("XINFO").arg("STREAM").arg(key).query_async(&mut connection).await?;
        Ok(redis::from_redis_value(info.remove("entries-added").context("XINFO has no entries-added")?)?)
    }

    pub(crate) async fn unlink(&self, keys: &[String]) -> Result<()> {
        for key in keys {
            let mut connection = self.0[self.primary_of(key).await?].admin.clone();
            redis::cmd("UNLINK").arg(key).exec_async(&mut connection).await?;
        }
        Ok(())
    }
}

impl Primary {
    async fn connect(info: ConnectionInfo, ca_file: Option<&Path>) -> Result<Self> {
        let client = match ca_file.filter(|_| matches!(info.addr(), ConnectionAddr::TcpTls { .. })) {
            Some(file) => {
                let roots = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
                redis::Client::build_with_tls(
                    info,
                    TlsCertificates { client_tls: None, root_cert: Some(roots) },
                )?
            }
            None => redis::Client::open(info)?,
        };
        let mut admin = open(&client).await?;
        let info: redis::InfoDict = redis::cmd("INFO").arg("server").query_async(&mut admin).await?;
        // Valkey also gives a version of Redis, for old clients.
        let version = [("Valkey", "valkey_version"), ("Redis", "redis_version")]
            .into_iter()
            .find_map(|(name, field)| Some(format!("{name} {}", info.get::<String>(field)?)))
            .context("INFO has no version")?;
        Ok(Self { admin, client, slots: Vec::new(), version })
    }
}

async fn open(client: &redis::Client) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    let connection = client.get_multiplexed_async_connection_with_config(&config).await;
    connection.with_context(|| format!("cannot connect to Redis at {}", client.get_connection_info().addr()))
}
