//! What happens to the coordinators' disks. The heal follows the runbook.

use anyhow::{Result, ensure};
use rsc_testkit::Damage;

use super::attempt::Attempt;
use super::fault::faults;

faults! {
    /// kills a coordinator, and deletes its data
    "wipe-disk": Alone, needs [] => |attempt| wipe(attempt);
    /// kills a coordinator, and tears, cuts or alters its files
    "damage-disk": Alone, needs [] => |attempt| damage(attempt);
    /// stops every coordinator at once, and discards all that they had not synced
    "power-loss": Mixed, needs [Power] => |attempt| cut_power(attempt);
}

async fn wipe(mut attempt: Attempt<'_>) -> Result<String> {
    let target = attempt.leader_or_follower()?;
    attempt.world.begin_membership_change().await?;
    attempt.world.wipe(&target)?;
    ensure!(!target.coordinator()?.data_dir().exists(), "its directory is still there");
    Ok(format!("{} lost its directory", target.name()))
}

async fn damage(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, target) = (attempt.world, attempt.leader_or_follower()?);
    let node = target.coordinator()?;
    let mut kinds = vec![Damage::TornWrite, Damage::FlipLogBit, Damage::CutLog];
    world.begin_membership_change().await?;
    world.kill(&target)?;
    if node.data_dir().join("snapshots").read_dir().is_ok_and(|mut files| files.next().is_some()) {
        kinds.extend([Damage::FlipSnapshotBits, Damage::CutSnapshot]);
    }
    let kind = attempt.one_of(kinds)?;
    kind.inflict(node.data_dir())?;
    if kind == Damage::TornWrite {
        // If it does not start from this, the heal records a crash.
        return Ok(format!("{}'s log ends in a torn write", node.name()));
    }
    let logged = node.log().len();
    node.respawn()?;
    world.expect_exit(&target);
    let refused = attempt.prove(async || {
        let named = node.log().get(logged..).is_some_and(|new| new.contains("is damaged"));
        ensure!(!node.is_running() && named, "{} did not refuse to start after {kind:?}", node.name());
        Ok(format!("{} refused to start after {kind:?}", node.name()))
    });
    let refused = refused.await;
    world.wipe(&target).and(refused)
}

async fn cut_power(attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    world.record_crashes()?;
    world.nodes().iter().for_each(|node| world.expect_exit(node));
    world.power()?.cut(world.coordinators.nodes())?;
    ensure!(world.coordinators.nodes().iter().all(|node| !node.is_running()), "a node still runs");
    Ok("every coordinator died, and has only what it had synced".into())
}
