//! SIGTERM to the leader, as in a rolling upgrade. The proof is a clean exit and a successor.

use anyhow::Result;

use super::attempt::Attempt;
use super::fault::faults;

faults! {
    /// shuts the leader down gracefully
    "stop-leader": Mixed, needs [] => |attempt| stop(attempt);
}

async fn stop(mut attempt: Attempt<'_>) -> Result<String> {
    let nodes = attempt.nodes();
    // Beside a fault that freezes it, it would never exit.
    tokio::time::timeout(attempt.proof_timeout, attempt.world.terminate(&nodes[0])).await.inspect_err(
        |_| {
            drop(attempt.world.kill(&nodes[0]));
        },
    )??;
    Ok(format!("{} exited{}", nodes[0].name(), attempt.wait_for_new_leader(&nodes[1]).await?))
}
