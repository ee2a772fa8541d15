//! Raises the `minReplicas` of `auto` streams to 1 once every Redis primary has had a replica.
//!
//! Redis forgets its replicas when it restarts or fails over, and released SDKs know only the number.

use rsc_core::{Finding, Op, State};
use tokio::time::Instant;

use super::Term;
use crate::bounds;

impl Term {
    pub(super) async fn follow_replicas(&self) -> ! {
        let mut probes = self.app.redis.watch();
        while probes.changed().await.is_ok() {
            let replicated = matches!(&*probes.borrow(), Some(Ok(topology)) if topology.is_replicated());
            if replicated {
                for op in self.with(|state, _| raises(state)).unwrap_or_default() {
                    // One that is lost is made again after the next probe.
                    drop(self.write(op, None, Instant::now() + bounds::PATIENCE).await);
                }
            }
        }
        std::future::pending().await
    }
}

fn raises(state: &State) -> Vec<Op> {
    let found = |(stream, incarnation)| Op::Found { stream, incarnation, finding: Finding::Replicated };
    state.awaiting_replicas().map(found).collect()
}
