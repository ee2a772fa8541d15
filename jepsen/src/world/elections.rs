//! Manual failovers in a Redis Cluster.
//!
//! Redis limits how often they can succeed. The primaries vote to replace a node only once in two node timeouts,
//! and a replica stands for election only once in four. An order that comes sooner is accepted and never ends.

use std::time::Duration;

use anyhow::{Result, ensure};
use rsc_testkit::retry;
use tokio::time::Instant;

use super::World;
use super::deployment::Promotion;
use crate::limits::REDIS_NODE_TIMEOUT_MS;

impl World {
    /// Whether Redis would hold the election now.
    pub(crate) fn may_elect(&self, next: Promotion) -> bool {
        // With a margin for the time that the earlier election took.
        let timeout = Duration::from_millis(REDIS_NODE_TIMEOUT_MS.into()).mul_f64(1.1);
        self.elections.borrow().iter().all(|(at, past)| {
            (past.primary != next.primary || at.elapsed() > 2 * timeout)
                && (past.replica != next.replica || at.elapsed() > 4 * timeout)
        })
    }

    /// Sends `CLUSTER FAILOVER` with these options to the replica, and waits until it calls itself a primary.
    pub(crate) async fn elect(&self, next: Promotion, options: &[&str]) -> Result<()> {
        let nodes = self.redis_to_break();
        let replica = &nodes[next.replica];
        self.elections.borrow_mut().push((Instant::now(), next));
        replica.call::<()>(&[&["CLUSTER", "FAILOVER"], options].concat()).await?;
        retry("the replica to win its election", || async {
            ensure!(replica.is_primary().await?, "it is still a replica");
            Ok(())
        })
        .await
    }

    /// Fails unless every node knows whom the replica follows. One that does not would refuse its vote.
    pub(crate) async fn ensure_known(&self, Promotion { primary, replica }: Promotion) -> Result<()> {
        let nodes = self.redis.nodes();
        let id = async |node: usize| nodes[node].call::<String>(&["CLUSTER", "MYID"]).await;
        let (primary, replica) = (id(primary).await?, id(replica).await?);
        for node in nodes {
            let replicas: Vec<String> = node.call(&["CLUSTER", "REPLICAS", &primary]).await?;
            ensure!(
                replicas.iter().any(|line| line.starts_with(&replica)),
                "a node does not know the replica"
            );
        }
        Ok(())
    }
}
