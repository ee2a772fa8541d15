//! Changes who is in the coordinator cluster, and who leads it. The heal makes the opposite change.

use anyhow::{Result, ensure};
use rsc::api::{NodeChange, NodeRole};
use rsc_testkit::retry;

use super::strike::Aim;
use super::{Fault, Strike, Timing};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "transfer-leader",
        about: "asks the leader to hand over to a follower",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(transfer(strike)),
    },
    Fault {
        name: "add-node",
        about: "adds a coordinator and makes it the leader; the heal removes it",
        timing: Timing::Alone,
        needs: &[],
        inject: |strike| Box::pin(add(strike)),
    },
    Fault {
        name: "remove-node",
        about: "removes a coordinator; the heal adds it again, empty",
        timing: Timing::Alone,
        needs: &[],
        inject: |strike| Box::pin(remove(strike)),
    },
    Fault {
        name: "replace-node",
        about: "gives a dead coordinator's seat to one at another address, and back",
        timing: Timing::Alone,
        needs: &[],
        inject: |strike| Box::pin(replace(strike)),
    },
];

async fn until_it_votes<F: Future<Output = rsc::Result<NodeChange>>>(ask: impl Fn() -> F) -> Result<()> {
    retry("the node's vote", || async {
        ensure!(ask().await?.role.is_some_and(|role| role != NodeRole::Learner), "it is catching up");
        Ok(())
    })
    .await
}

async fn make_leader(strike: &Strike<'_>, id: u64) -> Result<()> {
    strike
        .prove(async || {
            strike.world.admin().transfer_leader(id).await?;
            ensure!(strike.world.admin().cluster().await?.leader_id == Some(id), "another node leads");
            Ok(())
        })
        .await
}

async fn transfer(mut strike: Strike<'_>) -> Result<String> {
    let heir = strike.aim(Aim::Follower)?[0].coordinator()?;
    make_leader(&strike, heir.id()).await?;
    Ok(format!("{} leads", heir.name()))
}

async fn add(strike: Strike<'_>) -> Result<String> {
    let world = strike.world;
    world.change_roster().await?;
    let id = world.nodes().len() as u64 + 1 + u64::from(strike.number);
    let url = world.start_guest(id).await?.url();
    until_it_votes(|| world.admin().add_node(id, &url)).await?;
    make_leader(&strike, id).await?;
    Ok(format!("node {id} joined, and leads"))
}

async fn remove(mut strike: Strike<'_>) -> Result<String> {
    let (world, target) = (strike.world, strike.leader_or_follower()?);
    let node = target.coordinator()?;
    world.change_roster().await?;
    world.note_end(&target);
    let left = async {
        retry("the removal", || world.admin().remove_node(node.id())).await?;
        node.wait().await?;
        ensure!(node.log_tail().contains("was removed from its cluster"), "it ended for another cause");
        Ok(format!("{} was removed, and exited", node.name()))
    };
    let left = left.await;
    world.wipe(&target).and(left)
}

async fn replace(mut strike: Strike<'_>) -> Result<String> {
    let (world, target) = (strike.world, strike.leader_or_follower()?);
    let id = target.coordinator()?.id();
    world.change_roster().await?;
    world.wipe(&target)?;
    let url = world.start_guest(id).await?.url();
    until_it_votes(|| world.admin().replace_node(id, &url)).await?;
    Ok(format!("{} is gone, and its seat votes from {url}", target.name()))
}
