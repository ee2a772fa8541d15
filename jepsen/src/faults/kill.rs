//! SIGKILL. The proof is the exit status.

use anyhow::Result;

use super::strike::{Aim, names};
use super::{Fault, Need, Strike, Timing};
use crate::world::{Target, World};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "kill-leader",
        about: "kills the leader",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(kill(strike, Aim::Leader)),
    },
    Fault {
        name: "kill-follower",
        about: "kills a follower",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(kill(strike, Aim::Follower)),
    },
    Fault {
        name: "kill-coordinators",
        about: "kills every coordinator at once",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(kill(strike, Aim::Coordinators)),
    },
    Fault {
        name: "kill-producer",
        about: "kills a producer",
        timing: Timing::Mixed,
        needs: &[Need::Records],
        inject: |strike| Box::pin(kill(strike, Aim::Producer)),
    },
    Fault {
        name: "kill-consumer",
        about: "kills a consumer",
        timing: Timing::Mixed,
        needs: &[Need::Records],
        inject: |strike| Box::pin(kill(strike, Aim::Consumer)),
    },
    Fault {
        name: "kill-appender",
        about: "kills a client of the event store, with its relay and its share of a projection",
        timing: Timing::Mixed,
        needs: &[Need::EventStore],
        inject: |strike| Box::pin(kill(strike, Aim::Appender)),
    },
];

pub(super) async fn kill(mut strike: Strike<'_>, aim: Aim) -> Result<String> {
    let targets = strike.aim(aim)?;
    kill_all(strike.world, &targets)?;
    Ok(format!("{} died of SIGKILL", names(&targets)))
}

pub(super) fn kill_all(world: &World, targets: &[Target<'_>]) -> Result<()> {
    // A kill waits for the exit, in which time the others would live on.
    targets.iter().for_each(|target| target.process().freeze());
    targets.iter().try_for_each(|target| world.kill(target))
}
