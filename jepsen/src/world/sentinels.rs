//! One primary, its replicas, and three Sentinels that watch them.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use redis::FromRedisValue;
use rsc_testkit::{Host, Port, Process, Redis, RedisBuilder, Sandbox, retry};

use crate::bounds::{REDIS_NODE_TIMEOUT_MS, SENTINELS};

const NAME: &str = "main";

pub(crate) struct Sentinels {
    pub(super) nodes: Vec<Redis>,
    pub(super) sentinels: Vec<Sentinel>,
}

pub(super) struct Sentinel {
    pub(super) process: Process,
    address: SocketAddr,
    _port: Port,
}

impl Sentinel {
    fn start(host: &Host, primary: SocketAddr) -> Result<Self> {
        let (sandbox, port) = (Sandbox::new()?, Port::reserve()?);
        let config = sandbox.path().join("sentinel.conf");
        let settings = [
            format!("bind {}\nport {}\nprotected-mode no", host.ip, port.number()),
            format!("sentinel monitor {NAME} {} {} {}", primary.ip(), primary.port(), SENTINELS / 2 + 1),
            format!("sentinel down-after-milliseconds {NAME} {REDIS_NODE_TIMEOUT_MS}\n"),
        ];
        std::fs::write(&config, settings.join("\n"))?;
        let program = std::env::var_os("RSC_REDIS_SERVER").filter(|program| !program.is_empty());
        let mut command = host.command(program.unwrap_or("redis-server".into()));
        command.arg(config).arg("--sentinel");
        let address = (host.ip, port.number()).into();
        Ok(Self { process: sandbox.spawn("sentinel", command)?, address, _port: port })
    }

    async fn call<T: FromRedisValue>(&self, verb: &str) -> Result<T> {
        let client = redis::Client::open(format!("redis://{}", self.address))?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        Ok(redis::cmd("SENTINEL").arg(verb).arg(NAME).query_async(&mut connection).await?)
    }

    /// What it knows of the primary.
    async fn view(&self) -> Result<HashMap<String, String>> {
        self.call("MASTER").await
    }
}

async fn follow(replica: &Redis, primary: &Redis) -> Result<()> {
    let primary = primary.address();
    replica.call(&["REPLICAOF", &primary.ip().to_string(), &primary.port().to_string()]).await
}

impl Sentinels {
    /// The last hosts are for the Sentinels, and the first is the primary's.
    pub(super) async fn start(options: RedisBuilder, hosts: &[Host]) -> Result<Self> {
        let (servers, watchers) = hosts.split_at(hosts.len() - SENTINELS);
        // Each starts as a primary, so one that is killed as the primary also comes back as one.
        let nodes =
            try_join_all(servers.iter().map(|it| options.clone().hosts([it.clone()]).start())).await?;
        let replicas = nodes.len() - 1;
        try_join_all(nodes[1..].iter().map(|replica| follow(replica, &nodes[0]))).await?;
        retry("the replicas to be online", || async {
            let text: String = nodes[0].call(&["INFO", "replication"]).await?;
            ensure!(text.matches("state=online").count() == replicas, "{text}");
            Ok(())
        })
        .await?;

        let sentinels = watchers.iter().map(|host| Sentinel::start(host, nodes[0].address()));
        let sentinels = sentinels.collect::<Result<Vec<_>>>()?;
        retry("the Sentinels to know the replicas and each other", || async {
            for sentinel in &sentinels {
                let view = sentinel.view().await?;
                let counts = |field: &str, count: usize| view.get(field) == Some(&count.to_string());
                ensure!(counts("num-slaves", replicas) && counts("num-other-sentinels", SENTINELS - 1));
            }
            Ok(())
        })
        .await?;
        Ok(Self { nodes, sentinels })
    }

    pub(super) fn url(&self) -> String {
        let urls = self.sentinels.iter().map(|it| format!("redis+sentinel://{}/{NAME}", it.address));
        Vec::from_iter(urls).join(",")
    }

    /// The node that every Sentinel names. It fails during a failover.
    pub(super) async fn primary(&self) -> Result<usize> {
        let mut named = None;
        for sentinel in &self.sentinels {
            let view = sentinel.view().await?;
            ensure!(!view.contains_key("failover-state"), "a failover is under way");
            let is_named = |node: &Redis| view.get("port") == Some(&node.address().port().to_string());
            let node = self.nodes.iter().position(is_named).context("a Sentinel names an unknown node")?;
            ensure!(*named.get_or_insert(node) == node, "the Sentinels disagree");
        }
        named.context("there is no Sentinel")
    }

    /// Orders one Sentinel to replace the primary, and waits until all name the new one, which it returns.
    pub(crate) async fn fail_over(&self, primary: usize, sentinel: usize) -> Result<usize> {
        retry("a Sentinel to take the order", || async {
            // An order whose reply was lost may have been carried out.
            match self.primary().await? == primary {
                true => self.sentinels[sentinel].call("FAILOVER").await,
                false => Ok(()),
            }
        })
        .await?;
        retry("the Sentinels to name a new primary", || async {
            Some(self.primary().await?).filter(|&named| named != primary).context("they name the old one")
        })
        .await
    }

    /// Makes an old primary follow the new one, as the Sentinels would some ten seconds later.
    pub(super) async fn demote_old_primaries(&self) -> Result<()> {
        let primary = self.primary().await?;
        for (index, node) in self.nodes.iter().enumerate() {
            if index != primary && node.is_primary().await? {
                follow(node, &self.nodes[primary]).await?;
            }
        }
        Ok(())
    }
}
