//! SIGSTOP, as a long pause of a process or its machine: its sockets stay open. The proof is the kernel's state.

use anyhow::{Result, ensure};
use rsc_testkit::Process;

use super::attempt::{Attempt, TargetKind, names};
use super::fault::faults;

faults! {
    /// stops the leader in its tracks
    "freeze-leader": Mixed, needs [] => |attempt| freeze(attempt, TargetKind::Leader);
    /// stops a follower
    "freeze-follower": Mixed, needs [] => |attempt| freeze(attempt, TargetKind::Follower);
    /// stops every coordinator at once
    "freeze-coordinators": Mixed, needs [] => |attempt| freeze(attempt, TargetKind::Coordinators);
    /// stops a producer
    "freeze-producer": Mixed, needs [Records] => |attempt| freeze(attempt, TargetKind::Producer);
    /// stops a consumer
    "freeze-consumer": Mixed, needs [Records] => |attempt| freeze(attempt, TargetKind::Consumer);
    /// stops a client of the toolkit
    "freeze-peer": Mixed, needs [Toolkit] => |attempt| freeze(attempt, TargetKind::Peer);
}

pub(super) async fn freeze(mut attempt: Attempt<'_>, kind: TargetKind) -> Result<String> {
    let targets = attempt.targets(kind)?;
    targets.iter().for_each(|target| target.process().freeze());
    for target in &targets {
        attempt.prove(async || is_stopped(target.process())).await?;
    }
    Ok(format!("{} stopped", names(&targets)))
}

pub(super) fn is_stopped(process: &Process) -> Result<()> {
    ensure!(process.is_running(), "{} is down", process.name());
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    ensure!(status.contains("State:\tT"), "{} still runs", process.name());
    Ok(())
}
