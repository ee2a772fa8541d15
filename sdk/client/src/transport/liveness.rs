//! Tells a frozen node from a busy one.
//!
//! Any reply shows that a node is alive, and all waiting requests share one probe. A probe for each slow
//! request would double the load on an overloaded node, and then drive its clients to the followers.

use std::sync::{Mutex, PoisonError};

use tokio::time::Instant;

/// When one node last replied.
#[derive(Default)]
pub(super) struct Liveness {
    last_reply: Mutex<Option<Instant>>,
    /// When a probe last timed out. It is locked while one is under way.
    last_timeout: tokio::sync::Mutex<Option<Instant>>,
}

impl Liveness {
    pub(super) fn record_reply(&self) {
        *self.last_reply.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    fn has_replied_since(&self, since: Instant) -> bool {
        *self.last_reply.lock().unwrap_or_else(PoisonError::into_inner) >= Some(since)
    }

    /// Whether the node has replied since then. `probe` runs only if no other reply or probe tells.
    pub(super) async fn is_alive_since(&self, since: Instant, probe: impl Future<Output = bool>) -> bool {
        if self.has_replied_since(since) {
            return true;
        }
        let mut last_timeout = self.last_timeout.lock().await;
        if !self.has_replied_since(since) && *last_timeout < Some(since) {
            if probe.await {
                self.record_reply();
            } else {
                *last_timeout = Some(Instant::now());
            }
        }
        self.has_replied_since(since)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_thousand_waiting_requests_share_one_probe() {
        for answers in [true, false] {
            let (liveness, since, probes) = (Liveness::default(), Instant::now(), Cell::new(0));
            let probe = || async {
                probes.set(probes.get() + 1);
                tokio::task::yield_now().await;
                answers
            };
            let results = join_all((0..1000).map(|_| liveness.is_alive_since(since, probe()))).await;
            assert_eq!((results, probes.get()), (vec![answers; 1000], 1));
        }
    }

    #[tokio::test]
    async fn a_node_that_answers_other_requests_is_not_frozen() {
        let (liveness, since) = (Liveness::default(), Instant::now());
        let timed_out_probe = async {
            liveness.record_reply();
            false
        };
        assert!(liveness.is_alive_since(since, timed_out_probe).await);
    }
}
