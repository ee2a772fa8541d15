//! The virtual clock and the processes that run on it.
//!
//! Everything that happens is a step in one queue, ordered by time and then by insertion. All randomness comes from one
//! generator.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::{Coordinator, Process, Redis, Task, World};
use crate::clients::{Actor, DesiredState};
use crate::coverage::{Coverage, Probe};
use crate::feature::Feature;
use crate::ids::Pid;
use crate::limits::ms;
use crate::oracle::Oracle;
use crate::plan::Plan;

impl World {
    /// Whoever makes changes through the API.
    pub(crate) const OPERATOR: Pid = Pid(0);

    pub(crate) fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: Duration::ZERO,
            plan: Plan::draw(&mut rng),
            rng,
            faults_on: true,
            faults_paused_until: Duration::ZERO,
            faults_end_at: Duration::ZERO,
            stream: "orders".parse().expect("a valid name"),
            results: "results".parse().expect("a valid name"),
            coordinator: Coordinator::default(),
            redis: Redis::default(),
            desired: DesiredState::default(),
            oracle: Oracle::default(),
            false_alarm: None,
            coverage: Coverage::default(),
            trace: traced.then(String::new),
            processes: vec![Process::default()],
            queue: BinaryHeap::new(),
            steps: Vec::new(),
        }
    }

    /// Takes the next step.
    pub(crate) fn advance(&mut self) {
        let Reverse((nanos, index)) = self.queue.pop().expect("the tick is always on the agenda");
        self.now = Duration::from_nanos(nanos);
        self.steps[index].take().expect("a step runs once")(self);
    }

    pub(crate) fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.queue.push(Reverse(((self.now + delay).as_nanos() as u64, self.steps.len())));
        self.steps.push(Some(Box::new(step)));
    }

    /// A step of one process: never if that is dead, and after its thaw if it is frozen.
    pub(crate) fn on(&mut self, pid: Pid, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| world.resume(pid, step));
    }

    pub(super) fn resume(&mut self, pid: Pid, step: impl FnOnce(&mut Self) + 'static) {
        match &self.processes[pid.0] {
            Process { dead: true, .. } => {}
            &Process { frozen_until, .. } if frozen_until > self.now => {
                self.on(pid, frozen_until - self.now, Box::new(step) as Task);
            }
            _ => step(self),
        }
    }

    /// Calls `wake` at `at`, unless the process is woken sooner anyway.
    pub(crate) fn set_alarm(&mut self, pid: Pid, at: Duration, wake: fn(&mut Self, Pid)) {
        let at = at.max(self.now);
        if self.process(pid).alarm.is_none_or(|alarm| at < alarm) {
            self.process(pid).alarm = Some(at);
            self.on(pid, at - self.now, move |world| {
                if world.process(pid).alarm.take_if(|alarm| *alarm == at).is_some() {
                    wake(world, pid);
                }
            });
        }
    }

    pub(crate) fn spawn(&mut self, actor: Option<Actor>) -> Pid {
        self.processes.push(Process { actor, ..Process::default() });
        Pid(self.processes.len() - 1)
    }

    pub(crate) fn process(&mut self, pid: Pid) -> &mut Process {
        &mut self.processes[pid.0]
    }

    pub(crate) fn is_alive(&self, pid: Pid) -> bool {
        !self.processes[pid.0].dead
    }

    /// The running clients that `wanted` holds for.
    pub(crate) fn pids(&self, wanted: impl Fn(&Actor) -> bool) -> Vec<Pid> {
        self.actors().filter(|(_, actor)| wanted(actor)).map(|(pid, _)| pid).collect()
    }

    /// The running clients.
    pub(crate) fn actors(&self) -> impl Iterator<Item = (Pid, &Actor)> {
        self.processes.iter().enumerate().filter_map(|(index, it)| Some((Pid(index), it.actor.as_ref()?)))
    }

    /// Ends a process at once. Its connections close, unless its machine went with it.
    pub(crate) fn kill(&mut self, pid: Pid, closes: bool) {
        trace!(self, "{pid} is gone");
        (self.process(pid).dead, self.process(pid).actor) = (true, None);
        self.oracle.ownerships.retain(|ownership| ownership.pid != pid);
        self.redis.listeners.retain(|(listener, ..)| *listener != pid);
        if closes {
            self.hang_up(pid, None);
        }
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// Whether to inject a feature now. During the fault phase, one of the plan's is injected once in `odds` calls.
    pub(crate) fn injects(&mut self, feature: Feature, odds: u32) -> bool {
        self.faults_on && self.now >= self.faults_paused_until && self.plan.has(feature) && self.one_in(odds)
    }

    pub(crate) fn span(&mut self, milliseconds: Range<u64>) -> Duration {
        ms(self.rng.u64(milliseconds))
    }

    /// The end of a fault that starts now.
    pub(crate) fn fault_until(&mut self, milliseconds: Range<u64>) -> Duration {
        let until = self.now + self.span(milliseconds);
        self.faults_end_at = self.faults_end_at.max(until);
        until
    }

    pub(crate) fn hit(&mut self, probe: Probe) {
        self.coverage.count(probe);
    }

    pub(crate) fn note(&mut self, line: &str) {
        if let Some(trace) = &mut self.trace {
            let _ = writeln!(trace, "{:>9.4} {line}", self.now.as_secs_f64());
        }
    }
}
