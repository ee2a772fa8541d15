//! Asks Redis whether a node with an empty directory may be standing in the ruins of an earlier cluster.
//!
//! Wiped nodes cannot tell themselves from new ones, but their guards outlive them. So a mere majority of
//! the peers founds a cluster only once Redis has shown that it holds no shard.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::app::App;
use crate::bounds;

pub(crate) async fn look(app: Arc<App>, majority_may_found: Arc<AtomicBool>) -> anyhow::Result<()> {
    let mut owners = None;
    while owners.is_none() && app.raft.status().cluster_id.is_none() {
        match app.shards.survey().await {
            Ok(guards) => {
                owners = Some(BTreeSet::from_iter(
                    guards.into_iter().filter(|it| it.is_live()).map(|it| it.cluster),
                ));
            }
            Err(error) => {
                // The probe reports a Redis that is down.
                if !error.is_retryable() {
                    tracing::warn!(%error, "cannot look for an earlier cluster's shards, so founding takes every peer");
                }
                tokio::time::sleep(bounds::REDIS_PROBE_EVERY).await;
            }
        }
    }
    let Some(owners) = owners else { return Ok(()) };
    majority_may_found.store(owners.is_empty(), Ordering::Relaxed);
    let joined =
        app.raft.watch().wait_for(|status| status.cluster_id.is_some()).await.map(|it| it.cluster_id);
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
