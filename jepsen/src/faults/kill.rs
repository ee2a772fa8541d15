//! SIGKILL. The proof is the exit status.

use anyhow::Result;

use super::attempt::{Attempt, TargetKind, names};
use super::fault::faults;
use crate::world::{Target, World};

faults! {
    /// kills the leader
    "kill-leader": Mixed, needs [] => |attempt| kill(attempt, TargetKind::Leader);
    /// kills a follower
    "kill-follower": Mixed, needs [] => |attempt| kill(attempt, TargetKind::Follower);
    /// kills every coordinator at once
    "kill-coordinators": Mixed, needs [] => |attempt| kill(attempt, TargetKind::Coordinators);
    /// kills a producer
    "kill-producer": Mixed, needs [Records] => |attempt| kill(attempt, TargetKind::Producer);
    /// kills a consumer
    "kill-consumer": Mixed, needs [Records] => |attempt| kill(attempt, TargetKind::Consumer);
    /// kills a client of the event store, with its relay and its share of a projection
    "kill-appender": Mixed, needs [EventStore] => |attempt| kill(attempt, TargetKind::Appender);
    /// kills a client of the toolkit, with the requests and the loads that it is working on
    "kill-peer": Mixed, needs [Toolkit] => |attempt| kill(attempt, TargetKind::Peer);
    /// kills the named producer and a member of a stage
    "kill-pipeline": Mixed, needs [Pipeline] => |attempt| kill(attempt, TargetKind::Pipeline);
}

pub(super) async fn kill(mut attempt: Attempt<'_>, kind: TargetKind) -> Result<String> {
    let targets = attempt.targets(kind)?;
    kill_all(attempt.world, &targets)?;
    Ok(format!("{} died of SIGKILL", names(&targets)))
}

pub(super) fn kill_all(world: &World, targets: &[Target<'_>]) -> Result<()> {
    // Freeze them all first: each kill waits for the exit, and meanwhile the others would keep running.
    targets.iter().for_each(|target| target.process().freeze());
    targets.iter().try_for_each(|target| world.kill(target))
}
