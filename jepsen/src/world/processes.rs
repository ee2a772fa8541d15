//! Starts, stops and restarts the processes that faults aim at.
//!
//! The harness notes each process that it ends. Any other that is found gone has crashed.

use std::os::unix::process::ExitStatusExt;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use rsc_testkit::Process;

use super::machine::Machine;
use super::target::{Client, Target};
use super::{HOLD_FILE, JOURNAL, PROGRAM, TROUBLE_FILE, World};
use crate::client::{ClientConfig, clock_skew};
use crate::history::{Journal, Kind, Role};
use crate::input;

impl World {
    /// Every coordinator, in the order of their ids.
    pub(crate) fn nodes(&self) -> Vec<Target<'_>> {
        let nodes = self.coordinators.nodes().iter().zip(&self.coordinator_machines);
        nodes.map(|(node, machine)| Target::Coordinator(node, machine)).collect()
    }

    pub(crate) fn clients(&self, wanted: impl Fn(&Role) -> bool) -> Vec<Target<'_>> {
        self.clients.borrow().iter().filter(|it| wanted(&it.role)).cloned().map(Target::Client).collect()
    }

    /// Starts a client on the machine `name`, which is made if it is new.
    pub(crate) async fn start_client(&self, name: &str, role: Role) -> Result<Target<'_>> {
        let known = self.client_machines.borrow().get(name).cloned();
        let machine = match known {
            Some(machine) => machine,
            None => {
                let (network, clock) = (self.config.network.as_ref(), self.config.libfaketime.as_deref());
                Rc::new(Machine::new(name.into(), &self.sandbox, network, clock).await?)
            }
        };
        self.client_machines.borrow_mut().insert(name.into(), machine.clone());

        let id = self.last_process.get() + 1;
        self.last_process.set(id);
        let sent = input::sends(&self.history()?.index).count();
        let is_driven = matches!(
            role,
            Role::Producer { .. } | Role::Backlog { .. } | Role::Consumer { output: None, .. }
        );
        let driver =
            self.config.clients.iter().cycle().nth(id as usize).filter(|it| is_driven && *it != "rust");
        let config = ClientConfig {
            driver: driver.cloned(),
            process: id,
            role: role.clone(),
            seed: self.config.seed.rotate_left(32) ^ u64::from(id),
            load: self.config.load,
            min_replicas: self.min_replicas(),
            input: self.config.input.clone().filter(|_| name == input::PRODUCER).map(|it| (it, sent)),
            journal: self.sandbox.path().join(JOURNAL),
            hold_file: self.sandbox.path().join(HOLD_FILE),
            trouble_file: self.scratch(TROUBLE_FILE),
            began: self.began,
            true_skew: clock_skew(),
        };
        let mut command = machine.host.command(self.sandbox.path().join(PROGRAM));
        command
            .args(["client", &serde_json::to_string(&config)?])
            .envs([("RSC_URL", self.coordinators.url()), ("RSC_REDIS", self.redis.url())])
            .env("RSC_TOKEN", self.coordinators.token());
        self.journal.record(Kind::Started { process: id, name: name.into(), role: Box::new(role.clone()) });
        let process = self.sandbox.spawn(name, command)?.with_children();
        let client = Rc::new(Client { id, role, machine, process });
        self.clients.borrow_mut().push(client.clone());
        Ok(Target::Client(client))
    }

    /// Sends SIGKILL. The next [`heal`](Self::heal) starts it again.
    pub(crate) fn kill(&self, target: &Target<'_>) -> Result<()> {
        let process = target.process();
        ensure!(process.is_running(), "{} was already down", target.name());
        process.kill();
        ensure!(signal_of(process) == Some(Signal::SIGKILL), "{} did not die of the signal", target.name());
        self.expect_exit(target);
        Ok(())
    }

    /// Sends SIGTERM and waits for the exit. A client stays away; a coordinator is back after the next heal.
    pub(crate) async fn terminate(&self, target: &Target<'_>) -> Result<()> {
        let process = target.process();
        ensure!(process.is_running(), "{} was already down", target.name());
        process.thaw();
        // Noted first, as the caller may stop waiting.
        self.ended.borrow_mut().insert(process.pid());
        let status = process.terminate().await?;
        match signal_of(process) {
            // One that had only just started has no handler yet.
            Some(Signal::SIGTERM) => {}
            Some(Signal::SIGKILL) => bail!("{} was killed first", target.name()),
            _ if status.success() => {}
            _ => {
                self.ended.borrow_mut().remove(&process.pid());
                bail!("{} ended with {status}", target.name());
            }
        }
        self.expect_exit(target);
        if let Target::Client(client) = target {
            self.forget(client);
        }
        Ok(())
    }

    /// Notes that the harness has ended the process, or is about to.
    pub(crate) fn expect_exit(&self, target: &Target<'_>) {
        self.ended.borrow_mut().insert(target.process().pid());
        if let Target::Client(client) = target {
            self.journal.record(Kind::Stopped { process: client.id });
        }
    }

    fn forget(&self, client: &Client) {
        self.ended.borrow_mut().remove(&client.process.pid());
        self.clients.borrow_mut().retain(|other| other.id != client.id);
    }

    /// Records the end of a process that nobody asked to end. Fails if the machine is to blame.
    fn record_crash(&self, target: &Target<'_>) -> Result<()> {
        let process = target.process();
        let Some(status) = process.exit_status() else { return Ok(()) };
        if !self.ended.borrow().contains(&process.pid()) {
            if signal_of(process) == Some(Signal::SIGKILL) || status.code() == Some(Journal::UNWRITABLE) {
                bail!("{} was ended from outside the run ({status}):\n{}", target.name(), process.log_tail());
            }
            let log = format!("{}\n({status})", process.log_tail());
            self.journal.record(Kind::Crashed { name: target.name().into(), log });
            self.expect_exit(target);
        }
        Ok(())
    }

    pub(super) async fn restart_stopped(&self) -> Result<()> {
        let targets = self.nodes().into_iter().chain(self.clients(|_| true));
        try_join_all(targets.map(async |target| {
            target.process().thaw();
            if target.process().is_running() {
                return Ok(());
            }
            self.record_crash(&target)?;
            match &target {
                Target::Coordinator(node, _) => {
                    self.ended.borrow_mut().remove(&node.pid());
                    node.restart().await.or_else(|error| self.record_crash(&target).and(Err(error)))
                }
                Target::Client(client) => {
                    self.forget(client);
                    self.start_client(target.name(), client.role.clone()).await.map(drop)
                }
            }
        }))
        .await
        .map(drop)
    }

    /// Records every crash since the last heal.
    pub(crate) fn record_crashes(&self) -> Result<()> {
        self.nodes().iter().chain(&self.clients(|_| true)).try_for_each(|target| self.record_crash(target))
    }
}

fn signal_of(process: &Process) -> Option<Signal> {
    process.exit_status()?.signal()?.try_into().ok()
}
