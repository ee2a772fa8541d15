//! SIGSTOP, as a long pause of a process or its machine: its sockets stay open. The proof is the kernel's state.

use anyhow::{Result, ensure};
use rsc_testkit::Process;

use super::strike::{Aim, names};
use super::{Fault, Need, Strike, Timing};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "freeze-leader",
        about: "stops the leader in its tracks",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(freeze(strike, Aim::Leader)),
    },
    Fault {
        name: "freeze-follower",
        about: "stops a follower",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(freeze(strike, Aim::Follower)),
    },
    Fault {
        name: "freeze-coordinators",
        about: "stops every coordinator at once",
        timing: Timing::Mixed,
        needs: &[],
        inject: |strike| Box::pin(freeze(strike, Aim::Coordinators)),
    },
    Fault {
        name: "freeze-producer",
        about: "stops a producer",
        timing: Timing::Mixed,
        needs: &[Need::Records],
        inject: |strike| Box::pin(freeze(strike, Aim::Producer)),
    },
    Fault {
        name: "freeze-consumer",
        about: "stops a consumer",
        timing: Timing::Mixed,
        needs: &[Need::Records],
        inject: |strike| Box::pin(freeze(strike, Aim::Consumer)),
    },
];

pub(super) async fn freeze(mut strike: Strike<'_>, aim: Aim) -> Result<String> {
    let targets = strike.aim(aim)?;
    targets.iter().for_each(|target| target.process().freeze());
    for target in &targets {
        strike.prove(async || is_stopped(target.process())).await?;
    }
    Ok(format!("{} stopped", names(&targets)))
}

pub(super) fn is_stopped(process: &Process) -> Result<()> {
    ensure!(process.is_running(), "{} is down", process.name());
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    ensure!(status.contains("State:\tT"), "{} still runs", process.name());
    Ok(())
}
