//! Deletes old tombstones on a Redis that may evict keys with a TTL, where they are given none.

use std::time::Duration;

use tokio::time::sleep;

use super::Term;

/// A leader's first scan, and the time between two.
const SCAN: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

impl Term {
    pub(super) async fn keep_expiring_tombstones(&self) -> ! {
        sleep(SCAN.0).await;
        loop {
            let gives_ttls = matches!(
                &*self.app.redis.watch().borrow(),
                Some(Ok(topology)) if topology.primaries.iter().all(|it| it.eviction_policy == "noeviction")
            );
            if !gives_ttls && let Err(error) = self.app.shards.expire_tombstones().await {
                tracing::warn!(%error, "old tombstones could not be deleted, and wait for the next scan");
            }
            sleep(SCAN.1).await;
        }
    }
}
