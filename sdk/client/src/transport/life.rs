//! Tells a frozen node from a busy one, at a cost that does not grow with the requests that wait for it.
//!
//! Any reply is a sign of life, and one probe at a time asks for all. A probe for each slow request would
//! double the load on a node that is slow because of its load, and then drive its clients to the followers.

use std::sync::{Mutex, PoisonError};

use tokio::time::Instant;

/// What a client knows of whether one node runs.
#[derive(Default)]
pub(super) struct Life {
    heard: Mutex<Option<Instant>>,
    /// When a probe last ended in silence. It is locked while one is under way.
    silent: tokio::sync::Mutex<Option<Instant>>,
}

impl Life {
    pub(super) fn hear(&self) {
        *self.heard.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    fn was_heard(&self, since: Instant) -> bool {
        *self.heard.lock().unwrap_or_else(PoisonError::into_inner) >= Some(since)
    }

    /// Whether the node has shown any since then. `probe` is polled only if nothing else can tell.
    pub(super) async fn shows(&self, since: Instant, probe: impl Future<Output = bool>) -> bool {
        if self.was_heard(since) {
            return true;
        }
        let mut silent = self.silent.lock().await;
        if !self.was_heard(since) && *silent < Some(since) {
            if probe.await {
                self.hear();
            } else {
                *silent = Some(Instant::now());
            }
        }
        self.was_heard(since)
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
            let (life, since, probes) = (Life::default(), Instant::now(), Cell::new(0));
            let probe = || async {
                probes.set(probes.get() + 1);
                tokio::task::yield_now().await;
                answers
            };
            let verdicts = join_all((0..1000).map(|_| life.shows(since, probe()))).await;
            assert_eq!((verdicts, probes.get()), (vec![answers; 1000], 1));
        }
    }

    #[tokio::test]
    async fn a_node_that_answers_other_requests_is_not_frozen() {
        let (life, since) = (Life::default(), Instant::now());
        let lost_in_the_crowd = async {
            life.hear();
            false
        };
        assert!(life.shows(since, lost_in_the_crowd).await);
    }
}
