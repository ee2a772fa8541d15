//! One primary, its replicas, and three Sentinels that watch them.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc_testkit::{Host, Redis, RedisBuilder, Sentinel, retry};

use crate::limits::{REDIS_NODE_TIMEOUT_MS, SENTINELS};

pub(crate) struct Sentinels {
    pub(super) nodes: Vec<Redis>,
    pub(super) sentinels: Vec<Sentinel>,
}

/// Starts a Sentinel that needs a majority, and that load alone never makes give a primary up.
async fn watch(host: &Host, primary: &Redis, replicas: usize) -> Result<Sentinel> {
    let sentinel = Sentinel::start_on(host, primary, replicas).await?;
    let (quorum, timeout) = (SENTINELS / 2 + 1, REDIS_NODE_TIMEOUT_MS);
    let order = format!(
        "SENTINEL SET main quorum {quorum} down-after-milliseconds {timeout} failover-timeout {timeout}"
    );
    sentinel.call::<()>(&Vec::from_iter(order.split(' '))).await?;
    Ok(sentinel)
}

/// What it knows of the primary.
async fn view_of(sentinel: &Sentinel) -> Result<HashMap<String, String>> {
    sentinel.call(&["SENTINEL", "MASTER", "main"]).await
}

/// As a Sentinel does it: the node's clients are disconnected in the same transaction.
async fn follow(replica: &Redis, primary: &Redis) -> Result<()> {
    let (primary, mut order) = (primary.address(), redis::pipe());
    order.atomic().cmd("REPLICAOF").arg(primary.ip().to_string()).arg(primary.port());
    for kind in ["normal", "pubsub"] {
        order.cmd("CLIENT").arg(&["KILL", "TYPE", kind]);
    }
    Ok(order.exec_async(&mut replica.connection().await?).await?)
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

        let sentinels = try_join_all(watchers.iter().map(|host| watch(host, &nodes[0], replicas))).await?;
        retry("the Sentinels to know each other", || async {
            for sentinel in &sentinels {
                ensure!(
                    view_of(sentinel).await?.get("num-other-sentinels") == Some(&(SENTINELS - 1).to_string())
                );
            }
            Ok(())
        })
        .await?;
        Ok(Self { nodes, sentinels })
    }

    pub(super) fn url(&self) -> String {
        Vec::from_iter(self.sentinels.iter().map(Sentinel::url)).join(",")
    }

    /// The node that every Sentinel names. It fails during a failover.
    pub(super) async fn primary(&self) -> Result<usize> {
        let mut named = None;
        for sentinel in &self.sentinels {
            let view = view_of(sentinel).await?;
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
                true => self.sentinels[sentinel].call(&["SENTINEL", "FAILOVER", "main"]).await,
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
