//! The drill for data-plane-independence: no coordinator answers, and after the leases have run out, records
//! must still get through.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::freeze::freeze;
use super::kill::kill;
use super::strike::Aim;
use super::{Fault, Need, Strike, Timing};
use crate::bounds::{LEASE_MS, PULSE};
use crate::check::data_plane_independence::flow;
use crate::check::flow::Flow;
use crate::history::{Drill, View, What};
use crate::world::Log;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "outage",
    about: "kills or freezes every coordinator until records have flowed past the end of every lease",
    timing: Timing::Drill,
    needs: &[Need::Records],
    inject: |strike| Box::pin(outage(strike)),
}];

fn generations(view: &View) -> Vec<u64> {
    view.groups.iter().map(|group| group.generation).collect()
}

async fn outage(mut strike: Strike<'_>) -> Result<String> {
    let world = strike.world;
    // Resting a second time shows that each producer has stored a record in the present generation.
    let before = world.settle(false).await?;
    let down = match strike.rng.bool() {
        true => kill(strike, Aim::Coordinators).await?,
        false => freeze(strike, Aim::Coordinators).await?,
    };
    world.journal.record(What::DrillBegan(Box::new(Drill::Outage)));
    sleep(Duration::from_millis(LEASE_MS) + PULSE).await;
    world.journal.record(What::ExpectFlow);
    let state = |log: &Log| log.facts.drills.last().map_or(Flow::Pending, |window| flow(&log.facts, window));
    world.until("records to flow", |log| !matches!(state(log), Flow::Pending)).await?;

    let flowed = matches!(state(&*world.log()?), Flow::Flowed);
    world.journal.record(What::DrillEnded);
    if !flowed {
        // A request to reshard that an earlier fault delayed could have sealed the stream, and then sends may wait.
        world.heal().await?;
        let spoiled = generations(&world.settle(false).await?) != generations(&before);
        if spoiled {
            world.journal.record(What::DrillSpoiled);
        }
        ensure!(!spoiled, "a reshard was under way");
    }
    Ok(down)
}
