//! Breaks and repairs Redis. After a heal every primary has all its replicas online and a whole append-only file, so no
//! later fault loses data by accident.

use anyhow::{Result, ensure};
use rsc_protocol::slot_of;
use rsc_testkit::{Host, Redis, retry};

use super::World;
use super::deployment::{Deployment, ShardLocation};
use super::network::output;
use crate::limits::FULL_DISK_BYTES;

impl World {
    /// The Redis nodes, for a fault. The next heal repairs them.
    pub(crate) fn redis_to_break(&self) -> &[Redis] {
        self.redis_changed.set(true);
        self.redis.nodes()
    }

    pub(crate) fn redis_name(&self, node: usize) -> &str {
        &self.redis_machines[node].name
    }

    pub(crate) async fn locate_shards(&self) -> Result<Vec<ShardLocation>> {
        let (mut located, primaries) = (Vec::new(), self.redis.primaries().await?);
        let groups = self.history()?.index.one_group_of_each_stream();
        for (number, stream, group) in groups {
            let seen = self.admin().group_shards(&stream, &group).await?;
            for shard in seen.shards {
                let (index, key) = (shard.shard_index.0, shard.stream_key.as_str());
                let (current, slot) = (index < seen.group.shard_count, slot_of(key.as_bytes()));
                let node = primaries.of(key)?;
                located.push(ShardLocation { shard: (number, index), current, slot, node });
            }
        }
        Ok(located)
    }

    /// Fails unless all of them are online.
    pub(crate) async fn replicas_of(&self, primary: usize) -> Result<Vec<usize>> {
        let nodes = self.redis.nodes();
        let links: String = nodes[primary].call(&["INFO", "replication"]).await?;
        let is_online = |&node: &usize| {
            let address = nodes[node].address();
            links.contains(&format!("ip={},port={},state=online", address.ip(), address.port()))
        };
        let online = Vec::from_iter((0..nodes.len()).filter(is_online));
        let name = self.redis_name(primary);
        ensure!(online.len() == self.config.replicas, "{name} has {} replicas online", online.len());
        Ok(online)
    }

    /// Until the next heal, a write that would make one of the node's files grow fails.
    pub(crate) async fn fill_disk(&self, node: usize) -> Result<()> {
        self.full_disk.set(Some(node));
        self.limit_files(node, &FULL_DISK_BYTES.to_string()).await
    }

    async fn limit_files(&self, node: usize, bytes: &str) -> Result<()> {
        let options = [format!("--pid={}", self.redis.nodes()[node].pid()), format!("--fsize={bytes}:")];
        output(&Host::default(), "prlimit", &options.each_ref().map(String::as_str)).await.map(drop)
    }

    pub(crate) fn kill_redis(&self, node: usize) -> Result<()> {
        let process = &self.redis_to_break()[node];
        process.ensure_running()?;
        process.kill();
        self.ended.borrow_mut().insert(process.pid());
        Ok(())
    }

    /// Kills a primary, and promotes a replica without waiting for anyone to miss it. Sentinels choose their own.
    pub(crate) async fn kill_and_promote(&self, primary: usize, replica: usize) -> Result<String> {
        self.kill_redis(primary)?;
        let successor = match &self.redis {
            Deployment::Cluster(cluster) => {
                cluster.nodes()[replica].call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await?;
                cluster.until_healthy().await?;
                replica
            }
            Deployment::Sentinel(sentinels) => sentinels.fail_over(primary, 0).await?,
        };
        let (old, new) = (self.redis_name(primary), self.redis_name(successor));
        Ok(format!("{old} died of SIGKILL, and every node names {new}"))
    }

    /// Starts to move a slot. The next heal finishes that.
    pub(crate) async fn begin_migration(&self, slot: u16, to: usize) -> Result<()> {
        self.migration.set(Some((slot, to)));
        self.redis.cluster()?.begin_migration(slot, to).await
    }

    pub(crate) async fn repair_redis(&self) -> Result<()> {
        if let Some((slot, to)) = self.migration.take() {
            self.redis.cluster()?.finish_migration(slot, to).await?;
        }
        if let Some(node) = self.full_disk.take() {
            self.limit_files(node, "unlimited").await?;
        }
        self.tick_exempt.set(None);
        let nodes = self.redis.nodes();
        for node in nodes {
            node.thaw();
            let killed = self.ended.borrow_mut().remove(&node.pid());
            if killed {
                node.restart().await?;
            }
            node.ensure_running()?;
        }
        if !self.redis_changed.take() {
            return Ok(());
        }
        retry("every Redis primary to have its replicas", || async {
            if let Deployment::Sentinel(sentinels) = &self.redis {
                sentinels.demote_old_primaries().await?;
            }
            let mut primaries = 0;
            for (index, node) in nodes.iter().enumerate() {
                node.call::<()>(&["CLIENT", "UNPAUSE"]).await?;
                node.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await?;
                node.call::<()>(&["ACL", "SETUSER", "default", "+@all"]).await?;
                let text: String = node.call(&["INFO", "persistence", "replication"]).await?;
                let has = |line| text.contains(line);
                let whole = has("aof_enabled:1")
                    && has("aof_last_write_status:ok")
                    && has("aof_rewrite_in_progress:0")
                    && has("aof_rewrite_scheduled:0");
                ensure!(
                    whole && !has("master_link_status:down"),
                    "{} is not in step",
                    self.redis_name(index)
                );
                if has("role:master") {
                    self.replicas_of(index).await?;
                    primaries += 1;
                }
            }
            ensure!(primaries == self.config.topology.primaries(), "there are {primaries} primaries");
            Ok(())
        })
        .await?;
        match &self.redis {
            Deployment::Cluster(cluster) => cluster.until_healthy().await,
            Deployment::Sentinel(_) => Ok(()),
        }
    }
}
