//! The drill for data-plane-independence: no coordinator answers, and after the leases have run out, records
//! must still get through.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;
use super::freeze::freeze;
use super::kill::kill;
use crate::check::data_plane_independence::flow;
use crate::check::flow::Flow;
use crate::history::{Drill, Kind, View};
use crate::limits::{LEASE_MS, TICK};
use crate::world::LiveHistory;

faults! {
    /// kills or freezes every coordinator until records have flowed past the end of every lease
    "outage": Drill, needs [Records] => |attempt| outage(attempt);
}

fn generations(view: &View) -> Vec<u64> {
    view.groups.iter().map(|group| group.generation).collect()
}

async fn outage(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    // Settling again shows that each producer has stored a record in the current generation.
    let before = world.settle(false).await?;
    let down = match attempt.rng.bool() {
        true => kill(attempt, TargetKind::Coordinators).await?,
        false => freeze(attempt, TargetKind::Coordinators).await?,
    };
    world.journal.record(Kind::DrillBegan(Box::new(Drill::Outage)));
    sleep(Duration::from_millis(LEASE_MS) + TICK).await;
    world.journal.record(Kind::ExpectFlow);
    let state = |history: &LiveHistory| {
        history.index.drills.last().map_or(Flow::Pending, |window| flow(&history.index, window))
    };
    world.until("records to flow", |history| !matches!(state(history), Flow::Pending)).await?;

    let flowed = matches!(state(&*world.history()?), Flow::Flowed);
    world.journal.record(Kind::DrillEnded);
    if !flowed {
        // A request to reshard that an earlier fault delayed could have sealed the stream, and then sends may wait.
        world.heal().await?;
        let spoiled = generations(&world.settle(false).await?) != generations(&before);
        if spoiled {
            world.journal.record(Kind::DrillSpoiled);
        }
        ensure!(!spoiled, "a reshard was under way");
    }
    Ok(down)
}
