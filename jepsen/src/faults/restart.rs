//! SIGTERM to the leader, as in a rolling upgrade. The proof is a clean exit and a successor.

use anyhow::Result;

use super::{Fault, Strike, Timing};

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "stop-leader",
    about: "shuts the leader down gracefully",
    timing: Timing::Mixed,
    needs: &[],
    inject: |strike| Box::pin(stop(strike)),
}];

async fn stop(mut strike: Strike<'_>) -> Result<String> {
    let nodes = strike.nodes();
    // Beside a fault that freezes it, it would never exit.
    tokio::time::timeout(strike.patience, strike.world.terminate(&nodes[0])).await.inspect_err(|_| {
        drop(strike.world.kill(&nodes[0]));
    })??;
    Ok(format!("{} exited{}", nodes[0].name(), strike.succession(&nodes[1]).await?))
}
