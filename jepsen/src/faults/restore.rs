//! Loses every coordinator's disk under load, and restores a backup that is older than the last reshard.
//!
//! The metadata clients pause from the backup on, so every change of theirs must survive, and nothing is excused.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc_testkit::retry;

use super::attempt::Attempt;
use super::fault::faults;
use super::reshard::{another_count, scale_and_wait, some_stream};
use crate::history::Role;

faults! {
    /// wipes every coordinator, and restores a backup from before a reshard
    "restore": Alone, needs [Records] => |attempt| restore(attempt);
}

async fn restore(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.begin_membership_change().await?;
    let operators = world.clients(|role| *role == Role::Metadata);
    try_join_all(operators.iter().map(|operator| world.terminate(operator))).await?;
    let restored = lose_and_restore(&mut attempt).await;
    for operator in &operators {
        world.start_client(operator.name(), Role::Metadata).await?;
    }
    restored
}

async fn lose_and_restore(attempt: &mut Attempt<'_>) -> Result<String> {
    let (world, stream) = (attempt.world, some_stream(attempt)?);
    let (backup, file) = (retry("a backup", || world.admin().backup()).await?, world.scratch("backup"));
    std::fs::write(&file, serde_json::to_vec(&backup)?)?;
    let before = attempt.prove(async || Ok(world.admin().stream(&stream).await?)).await?;
    let count = another_count(attempt, &before)?;
    scale_and_wait(attempt, &before, count).await?;

    let nodes = attempt.nodes();
    nodes.iter().try_for_each(|node| world.wipe(node))?;
    let first = attempt.one_of(nodes)?.coordinator()?;
    // A busy machine can make Redis miss the restore's deadline. The runbook says to empty the directory and repeat.
    retry("the restore", || async {
        if first.data_dir().exists() {
            first.wipe()?;
        }
        let output = first.restore(&file, &[]).await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
    .await?;
    for node in
        std::iter::once(first).chain(world.coordinators.nodes().iter().filter(|it| it.id() != first.id()))
    {
        node.restart().await?;
    }
    world.coordinators.renew_token().await?;
    world.coordinators.leader().await?;
    world.reconnect().await?;
    world.clients(|_| true).iter().try_for_each(|client| world.kill(client))?;
    let id = attempt.prove(async || Ok(world.admin().cluster().await?.cluster_id)).await?;
    ensure!(id.is_some_and(|id| id != backup.cluster_id), "the cluster has its old id");
    Ok(format!("{} founded a new cluster from a backup older than {stream}'s reshard", first.name()))
}
