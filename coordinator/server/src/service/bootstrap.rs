//! Checks Redis for the shards of an earlier cluster, before a node with an empty directory bootstraps a new one.
//!
//! Wiped nodes cannot tell themselves from new ones, but their guards stay in Redis. So a majority of the peers
//! is enough to bootstrap only once Redis has shown that it holds no shard. Otherwise it takes every peer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::coordinator::Coordinator;
use crate::limits;

pub(crate) async fn check_redis(
    coordinator: Arc<Coordinator>,
    majority_may_bootstrap: Arc<AtomicBool>,
) -> anyhow::Result<()> {
    let mut owners = None;
    while owners.is_none() && coordinator.raft.status().cluster_id.is_none() {
        match coordinator.shards.scan_guards().await {
            Ok(guards) => {
                owners = Some(BTreeSet::from_iter(
                    guards.into_iter().filter(|it| it.is_live()).map(|it| it.cluster),
                ));
            }
            Err(error) => {
                // The probe reports a Redis that is down.
                if !error.is_retryable() {
                    tracing::warn!(%error, "cannot look for an earlier cluster's shards, so bootstrapping takes every peer");
                }
                tokio::time::sleep(limits::REDIS_PROBE_EVERY).await;
            }
        }
    }
    let Some(owners) = owners else { return Ok(()) };
    majority_may_bootstrap.store(owners.is_empty(), Ordering::Relaxed);
    let joined =
        coordinator.raft.watch().wait_for(|status| status.cluster_id.is_some()).await.map(|it| it.cluster_id);
    if let Ok(Some(id)) = joined
        && !owners.is_empty()
        && !owners.contains(&id.to_string())
    {
        tracing::warn!(
            ?owners,
            "Redis holds shards of other clusters, which this one will not touch. If they are yours and their \
             metadata is lost, stop this cluster and use `rsc-coordinator restore`"
        );
    }
    Ok(())
}
