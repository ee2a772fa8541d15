//! The coordinators: one log, the leader, and a deposed leader that has not noticed yet.
//!
//! Raft is taken for granted, so a command is committed everywhere at once or not at all. The real [`State`]
//! and [`Leader`] decide everything else.

use std::time::Duration;

use rsc_core::{
    Action, Command, FORMAT, Finding, KeySample, Leader, Op, State, Step, StepId, StepResult, stored,
};
use rsc_protocol::Version;
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Deleted, Synced};

use super::{Coordinator, OnRouting, World};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Pid;
use crate::limits::EPOCH_MS;
use crate::promise::Promise;

impl Coordinator {
    pub(crate) fn leader(&self) -> Option<Pid> {
        self.leader.as_ref().map(|(pid, _)| *pid)
    }

    pub(super) fn deposed(&self) -> Option<Pid> {
        self.deposed.as_ref().map(|(pid, ..)| *pid)
    }

    /// The `Leader` and state of a node that believes that it leads, rightly or not.
    pub(crate) fn leader_view(&mut self, pid: Pid) -> Option<(&mut Leader, &State)> {
        match (&mut self.leader, &mut self.deposed) {
            (Some((it, leader)), _) if *it == pid => Some((leader, &self.state)),
            (_, Some((it, leader, state))) if *it == pid => Some((leader, state)),
            _ => None,
        }
    }
}

impl World {
    /// Makes a leader of a follower, which got its state through the stored formats.
    pub(crate) fn elect(&mut self) {
        let coordinator = &mut self.coordinator;
        let restored = coordinator.snapshot.is_some();
        coordinator.state.switch(FORMAT);
        let mut state = coordinator
            .snapshot
            .take()
            .map_or_else(State::default, |bytes| stored::decode(&bytes).expect("a snapshot decodes"));
        state.switch(FORMAT);
        for bytes in coordinator.log.drain(..) {
            let _ = state.apply(stored::decode(&bytes).expect("a command"));
        }
        coordinator.snapshot = stored::encode(Vec::new(), &state).ok();
        if state != coordinator.state {
            self.fail(Promise::DurableMetadata, "a follower's state differs from the leader's".into());
        }
        if restored {
            self.hit(Probe::Snapshot);
        }
        if self.holds_batches() {
            self.hit(Probe::ElectionWithBatches);
        }
        let pid = self.spawn(None);
        trace!(self, "{pid} leads");
        self.coordinator.leader = Some((pid, Leader::new("sim".into(), &state, self.now)));
        self.plan_poll(pid);
    }

    /// Ends the term. The old leader carries on for `linger` with the state that it had.
    pub(crate) fn depose(&mut self, linger: Duration) {
        let Some((pid, leader)) = self.coordinator.leader.take() else { return };
        trace!(self, "{pid} is deposed, and will notice in {linger:?}");
        if let Some(earlier) = self.coordinator.deposed() {
            self.step_down(earlier);
        }
        self.coordinator.deposed = Some((pid, leader, self.coordinator.state.clone()));
        self.answer_watchers();
        match linger {
            Duration::ZERO => self.step_down(pid),
            _ => self.after(linger, move |world| world.step_down(pid)),
        }
    }

    fn step_down(&mut self, pid: Pid) {
        if self.coordinator.deposed.take_if(|(it, ..)| *it == pid).is_some() {
            self.process(pid).dead = true;
            self.break_heartbeats(pid);
        }
    }

    pub(super) fn plan_poll(&mut self, pid: Pid) {
        if let Some((leader, _)) = self.coordinator.leader_view(pid) {
            let at = leader.next_wake();
            self.set_alarm(pid, at, Self::poll_leader);
        }
    }

    fn poll_leader(&mut self, pid: Pid) {
        let Some((leader, state)) = self.coordinator.leader_view(pid) else { return };
        for action in leader.poll(state, self.now) {
            match action {
                Action::Propose(op) => self.propose(pid, op, |_, _| {}),
                Action::Run(id, step) => self.start_step(pid, id, step),
            }
        }
        self.plan_poll(pid);
    }

    /// `then` learns whether the proposer saw the command applied.
    pub(super) fn propose(&mut self, pid: Pid, op: Op, then: impl FnOnce(&mut Self, bool) + 'static) {
        let slow = self.injects(Feature::Delay, self.plan.odds);
        let delay = if slow { self.long_delay() / 8 } else { self.latency() };
        self.after(delay, move |world| {
            let leads = world.coordinator.leader() == Some(pid);
            // Real Raft never commits a proposal from an earlier term, so late commits make the simulation stricter.
            // Loss findings are exempt: a deposed leader would mistake its successor's deletes for lost data.
            let may_be_late = !matches!(
                op,
                Op::Found {
                    finding: Finding::Loss { .. } | Finding::LossyShards { .. } | Finding::Checkpoints(_),
                    ..
                }
            );
            if leads {
                world.commit(op, None);
            } else if may_be_late && world.injects(Feature::DeposedLeader, 2) {
                let delay = world.long_delay();
                world.after(delay, |world| {
                    world.hit(Probe::LateProposal);
                    world.commit(op, None);
                });
            }
            then(world, leads);
        });
    }

    /// Asks for a change as a user does. Nobody waits for the answer: the oracle reads it from the log.
    pub(crate) fn submit(&mut self, op: Op) {
        self.coordinator.tickets += 1;
        let id = self.coordinator.tickets.to_string();
        self.request(Self::OPERATOR, move |world| world.commit(op, Some(id)));
    }

    fn commit(&mut self, op: Op, request_id: Option<String>) {
        let Some(pid) = self.coordinator.leader() else { return };
        let command = Command { at_ms: EPOCH_MS as i64 + self.now.as_millis() as i64, request_id, op };
        let Coordinator { state, leader, log, .. } = &mut self.coordinator;
        log.push(stored::encode(Vec::new(), &command).expect("a command encodes"));
        let (result, changes) = state.apply(command.clone());
        leader.iter_mut().for_each(|(_, leader)| leader.observe(state, &changes, self.now));
        if !changes.is_empty() {
            trace!(self, "log v{}: {:?} {:?}", self.coordinator.state.version(), command.op, changes.events);
        }
        self.note_reports(&command.op, &changes);
        self.check_command(command, result, &changes);
        if changes.routing {
            self.answer_watchers();
        }
        self.wake_heartbeats(pid, &changes);
        self.plan_poll(pid);
    }

    fn start_step(&mut self, pid: Pid, id: StepId, step: Step) {
        let key = match &step {
            Step::MoveHeld(request) => return self.start_move(pid, id, request.clone()),
            Step::Sync { spec, .. } => spec.shard.key.clone(),
            Step::Inspect(inspect) => inspect.shard.key.clone(),
            Step::Verify(verify) => verify.shard.key.clone(),
            Step::Trim(trim) => trim.shard.key.clone(),
            Step::Delete(delete) => delete.shard.key.clone(),
            Step::SampleKeys { shard, .. } => shard.key.clone(),
        };
        if self.coordinator.leader() != Some(pid) && self.one_in(2) {
            let delay = self.long_delay();
            return self.after(delay, move |world| _ = world.run_step(pid, &step));
        }
        let looked_at = key.clone();
        let run = move |world: &mut Self, _| world.run_step(pid, &step);
        self.call_script(pid, key, run, move |world, result| {
            if let Ok(StepResult::Verified(Some(verified))) = &result {
                world.note_verified(pid, looked_at, verified.watermark.newest);
            }
            world.finish_step(pid, id, result.ok());
        });
    }

    /// Tells the leader how a step ended. It has no result if Redis did not answer.
    pub(super) fn finish_step(&mut self, pid: Pid, id: StepId, result: Option<StepResult>) {
        if let Some((leader, state)) = self.coordinator.leader_view(pid) {
            let result = result.unwrap_or_else(|| StepResult::Failed("no answer".into()));
            leader.completed(state, id, result, self.now);
            self.plan_poll(pid);
        }
    }

    fn run_step(&mut self, pid: Pid, step: &Step) -> StepResult {
        let result = match step {
            Step::MoveHeld(_) => unreachable!("a move takes several calls"),
            Step::Sync { spec, .. } => {
                let synced = self.on_shard(&spec.shard.key, |shard, _| shard.sync(spec));
                if matches!(synced, Synced::Done { .. }) {
                    self.note_sync(spec);
                }
                StepResult::Synced(synced)
            }
            Step::Inspect(of) => {
                StepResult::Inspected(self.on_shard(&of.shard.key, |shard, _| shard.inspect_for(of)))
            }
            Step::Verify(it) => {
                StepResult::Verified(self.on_shard(&it.shard.key, |shard, now_ms| shard.verify(now_ms, it)))
            }
            Step::Trim(trim) => {
                self.on_shard(&trim.shard.key, |shard, now_ms| shard.trim(now_ms, trim));
                StepResult::Trimmed { more: false }
            }
            Step::SampleKeys { shard, records } => {
                let all = self.on_shard(&shard.key, |shard, _| {
                    Vec::from_iter(shard.entries().map(|it| it.record.clone()))
                });
                StepResult::Sampled(KeySample::of(all.into_iter().rev().take(*records)))
            }
            Step::Delete(it) => {
                StepResult::Deleted(self.on_shard(&it.shard.key, |shard, _| shard.delete(it)))
            }
        };
        if matches!(step, Step::Sync { .. } | Step::Verify(_) | Step::Delete(_)) {
            trace!(self, "{pid} {step:?} -> {result:?}");
            if self.coordinator.leader() != Some(pid) {
                self.hit(Probe::LateStep);
            }
        }
        if let StepResult::Synced(Synced::Stale(_)) | StepResult::Deleted(Deleted::Stale) = result {
            self.hit(Probe::StaleStep);
        }
        result
    }

    /// A linearizable read of the routing: `None` without a leader, and `Some(None)` if the stream does not exist.
    pub(crate) fn routing(&self) -> Option<Option<Routing>> {
        self.coordinator.leader().map(|_| self.coordinator.state.routing(&self.stream, None).ok())
    }

    /// A producer's held request for a routing above `version`.
    pub(crate) fn watch_routing(&mut self, pid: Pid, version: Version, on_routing: OnRouting) {
        self.request(pid, move |world| match world.routing() {
            Some(Some(routing)) if routing.metadata_version <= version => {
                if world.coordinator.watchers.iter().all(|(watcher, _)| *watcher != pid) {
                    world.coordinator.watchers.push((pid, on_routing));
                }
            }
            answer => world.reply(pid, move |world| on_routing(world, pid, answer)),
        });
    }

    fn answer_watchers(&mut self) {
        for (pid, on_routing) in std::mem::take(&mut self.coordinator.watchers) {
            let answer = self.routing();
            self.reply(pid, move |world| on_routing(world, pid, answer));
        }
    }
}
