//! Changes who is in the coordinator cluster, and who leads it. The heal makes the opposite change.

use anyhow::{Result, ensure};
use rsc::api::{NodeChange, NodeRole};
use rsc_testkit::retry;

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;

faults! {
    /// asks the leader to hand over to a follower
    "transfer-leader": Mixed, needs [] => |attempt| transfer(attempt);
    /// adds a coordinator and makes it the leader; the heal removes it
    "add-node": Alone, needs [] => |attempt| add(attempt);
    /// removes a coordinator; the heal adds it again, empty
    "remove-node": Alone, needs [] => |attempt| remove(attempt);
    /// gives a dead coordinator's seat to one at another address, and back
    "replace-node": Alone, needs [] => |attempt| replace(attempt);
}

async fn until_voter<F: Future<Output = rsc::Result<NodeChange>>>(ask: impl Fn() -> F) -> Result<()> {
    retry("the node's vote", || async {
        ensure!(ask().await?.role.is_some_and(|role| role != NodeRole::Learner), "it is catching up");
        Ok(())
    })
    .await
}

async fn make_leader(attempt: &Attempt<'_>, id: u64) -> Result<()> {
    attempt
        .prove(async || {
            attempt.world.admin().transfer_leader(id).await?;
            ensure!(attempt.world.admin().cluster().await?.leader_id == Some(id), "another node leads");
            Ok(())
        })
        .await
}

async fn transfer(mut attempt: Attempt<'_>) -> Result<String> {
    let successor = attempt.targets(TargetKind::Follower)?[0].coordinator()?;
    make_leader(&attempt, successor.id()).await?;
    Ok(format!("{} leads", successor.name()))
}

async fn add(attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.begin_membership_change().await?;
    let id = world.nodes().len() as u64 + 1 + u64::from(attempt.number);
    let url = world.start_extra_node(id).await?.url();
    until_voter(|| world.admin().add_node(id, &url)).await?;
    make_leader(&attempt, id).await?;
    Ok(format!("node {id} joined, and leads"))
}

async fn remove(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, target) = (attempt.world, attempt.leader_or_follower()?);
    let node = target.coordinator()?;
    world.begin_membership_change().await?;
    world.expect_exit(&target);
    let left = async {
        retry("the removal", || world.admin().remove_node(node.id())).await?;
        node.wait().await?;
        ensure!(node.log_tail().contains("was removed from its cluster"), "it ended for another cause");
        Ok(format!("{} was removed, and exited", node.name()))
    };
    let left = left.await;
    world.wipe(&target).and(left)
}

async fn replace(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, target) = (attempt.world, attempt.leader_or_follower()?);
    let id = target.coordinator()?.id();
    world.begin_membership_change().await?;
    world.wipe(&target)?;
    let url = world.start_extra_node(id).await?.url();
    until_voter(|| world.admin().replace_node(id, &url)).await?;
    Ok(format!("{} is gone, and its seat votes from {url}", target.name()))
}
