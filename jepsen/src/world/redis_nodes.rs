//! Breaks and mends the Redis Cluster. After a heal every primary has an online replica and a whole append-only
//! file, so no later fault loses data by accident.

use anyhow::{Context, Result, ensure};
use rsc_testkit::{Redis, retry};

use super::World;
use crate::bounds::REDIS_PRIMARIES;

/// A shard of a stream under test, and where it is.
pub(crate) struct Located {
    /// Its stream's number and its own.
    pub(crate) shard: (usize, u32),
    /// Whether producers write to it.
    pub(crate) current: bool,
    pub(crate) slot: u16,
    /// The index of its primary.
    pub(crate) node: usize,
}

/// One field of `INFO`.
pub(crate) async fn info(node: &Redis, field: &str) -> Result<Option<String>> {
    let text: String = node.call(&["INFO"]).await?;
    Ok(text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(String::from))
}

impl World {
    /// The Cluster's nodes, for a fault. The next heal mends them.
    pub(crate) fn redis_to_break(&self) -> &[Redis] {
        self.redis_changed.set(true);
        self.redis.nodes()
    }

    pub(crate) fn redis_name(&self, node: usize) -> &str {
        &self.redis_machines[node].name
    }

    pub(crate) async fn locate_shards(&self) -> Result<Vec<Located>> {
        let mut located = Vec::new();
        let groups = self.log()?.facts.one_group_of_each_stream();
        for (number, stream, group) in groups {
            let seen = self.admin().group_shards(&stream, &group).await?;
            for shard in seen.shards {
                let (index, slot) =
                    (shard.shard_index.0, self.redis.slot_of(shard.stream_key.as_str()).await?);
                let (current, node) = (index < seen.group.shard_count, self.redis.owner(slot).await?);
                located.push(Located { shard: (number, index), current, slot, node });
            }
        }
        Ok(located)
    }

    pub(crate) async fn replica_of(&self, primary: usize) -> Result<usize> {
        let nodes = self.redis.nodes();
        let link = info(&nodes[primary], "slave0").await?.context("the primary has no replica")?;
        let is_it = |node: &Redis| {
            link.starts_with(&format!(
                "ip={},port={},state=online",
                node.address().ip(),
                node.address().port()
            ))
        };
        nodes.iter().position(is_it).with_context(|| format!("its replica is not online: {link}"))
    }

    pub(crate) fn kill_redis(&self, node: usize) -> Result<()> {
        let process = &self.redis_to_break()[node];
        process.ensure_running()?;
        process.kill();
        self.ended.borrow_mut().insert(process.pid());
        Ok(())
    }

    /// Kills a primary, and promotes its replica without waiting for the other nodes to miss it.
    pub(crate) async fn kill_and_promote(&self, primary: usize, replica: usize) -> Result<String> {
        self.kill_redis(primary)?;
        self.redis.nodes()[replica].call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await?;
        self.redis.until_healthy().await?;
        Ok(format!(
            "{} died of SIGKILL, and every node names {}",
            self.redis_name(primary),
            self.redis_name(replica)
        ))
    }

    /// Starts to move a slot. The next heal finishes that.
    pub(crate) async fn begin_migration(&self, slot: u16, to: usize) -> Result<()> {
        self.migration.set(Some((slot, to)));
        self.redis.begin_migration(slot, to).await
    }

    pub(crate) async fn mend_redis(&self) -> Result<()> {
        if let Some((slot, to)) = self.migration.take() {
            self.redis.finish_migration(slot, to).await?;
        }
        let nodes = self.redis.nodes();
        for node in nodes {
            let killed = self.ended.borrow_mut().remove(&node.pid());
            if killed {
                node.restart().await?;
            }
            node.ensure_running()?;
        }
        if !self.redis_changed.take() {
            return Ok(());
        }
        retry("every Redis primary to have a replica", || async {
            let mut primaries = 0;
            for (index, node) in nodes.iter().enumerate() {
                node.call::<()>(&["CLIENT", "UNPAUSE"]).await?;
                node.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await?;
                node.call::<()>(&["ACL", "SETUSER", "default", "+@all"]).await?;
                let text: String = node.call(&["INFO", "persistence", "replication"]).await?;
                let has = |line| text.contains(line);
                let whole = has("aof_enabled:1")
                    && has("aof_rewrite_in_progress:0")
                    && has("aof_rewrite_scheduled:0");
                ensure!(
                    whole && !has("master_link_status:down"),
                    "{} is not in step",
                    self.redis_name(index)
                );
                if has("role:master") {
                    self.replica_of(index).await?;
                    primaries += 1;
                }
            }
            ensure!(primaries == REDIS_PRIMARIES, "there are {primaries} primaries");
            Ok(())
        })
        .await?;
        self.redis.until_healthy().await
    }
}
