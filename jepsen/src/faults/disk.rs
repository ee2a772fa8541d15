//! What happens to the coordinators' disks. The heal follows the runbook.

use anyhow::{Result, ensure};
use rsc_testkit::Damage;

use super::{Fault, Need, Strike, Timing};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "wipe-disk",
        about: "kills a coordinator, and deletes its data",
        timing: Timing::Alone,
        needs: &[],
        inject: |strike| Box::pin(wipe(strike)),
    },
    Fault {
        name: "damage-disk",
        about: "kills a coordinator, and tears, cuts or alters its files",
        timing: Timing::Alone,
        needs: &[],
        inject: |strike| Box::pin(damage(strike)),
    },
    Fault {
        name: "power-loss",
        about: "stops every coordinator at once, and discards all that they had not synced",
        timing: Timing::Mixed,
        needs: &[Need::Power],
        inject: |strike| Box::pin(cut_power(strike)),
    },
];

async fn wipe(mut strike: Strike<'_>) -> Result<String> {
    let target = strike.leader_or_follower()?;
    strike.world.change_roster().await?;
    strike.world.wipe(&target)?;
    ensure!(!target.coordinator()?.data_dir().exists(), "its directory is still there");
    Ok(format!("{} lost its directory", target.name()))
}

async fn damage(mut strike: Strike<'_>) -> Result<String> {
    let (world, target) = (strike.world, strike.leader_or_follower()?);
    let node = target.coordinator()?;
    let mut kinds = vec![Damage::TornWrite, Damage::FlipLogBit, Damage::CutLog];
    world.change_roster().await?;
    world.kill(&target)?;
    if node.data_dir().join("snapshots").read_dir().is_ok_and(|mut files| files.next().is_some()) {
        kinds.extend([Damage::FlipSnapshotBits, Damage::CutSnapshot]);
    }
    let kind = strike.one_of(kinds)?;
    kind.inflict(node.data_dir())?;
    if kind == Damage::TornWrite {
        // If it does not start from this, the heal records a crash.
        return Ok(format!("{}'s log ends in a torn write", node.name()));
    }
    let logged = node.log().len();
    node.respawn()?;
    world.note_end(&target);
    let refused = strike.prove(async || {
        let named = node.log().get(logged..).is_some_and(|new| new.contains("is damaged"));
        ensure!(!node.is_running() && named, "{} did not refuse to start after {kind:?}", node.name());
        Ok(format!("{} refused to start after {kind:?}", node.name()))
    });
    let refused = refused.await;
    world.wipe(&target).and(refused)
}

async fn cut_power(strike: Strike<'_>) -> Result<String> {
    let world = strike.world;
    world.account_for_all()?;
    world.nodes().iter().for_each(|node| world.note_end(node));
    world.power()?.cut(world.coordinators.nodes())?;
    ensure!(world.coordinators.nodes().iter().all(|node| !node.is_running()), "a node still runs");
    Ok("every coordinator died, and has only what it had synced".into())
}
