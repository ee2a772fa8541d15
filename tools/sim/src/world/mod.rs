//! The virtual clock, and everything that lives by it.
//!
//! All that happens is a step on one agenda, ordered by time and then by when it was added. All chance comes
//! from one generator.

mod coordinator;
mod heartbeats;
mod network;
mod redis;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::{self, Write};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rsc_protocol::StreamName;

pub(crate) use coordinator::Coordinator;
pub(crate) use heartbeats::{HeartbeatAnswer, HeartbeatRequest};
pub(crate) use network::Peer;
pub(crate) use redis::{Broken, Redis};

use crate::actors::{Actor, Fleet};
use crate::bounds::ms;
use crate::check::{Oracle, Violation};
use crate::coverage::{Coverage, Seen};
use crate::features::Feature;
use crate::plan::Plan;

type Step = Box<dyn FnOnce(&mut World)>;

/// One run of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(usize);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

#[derive(Default)]
pub(crate) struct Process {
    pub(crate) dead: bool,
    pub(crate) frozen_until: Duration,
    /// By [`Peer`].
    pub(crate) cut_until: [Duration; 2],
    /// None for a leader or the operator, and while the actor takes its turn.
    pub(crate) actor: Option<Actor>,
    /// Its connections to Redis that broke.
    reconnects: u64,
    alarm: Option<Duration>,
}

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) rng: Rng,
    pub(crate) plan: Plan,
    /// Faults are on.
    pub(crate) storm: bool,
    /// No feature strikes before this.
    pub(crate) truce_until: Duration,
    /// When the last fault so far is over, and the last delayed message has arrived.
    pub(crate) calm_at: Duration,
    pub(crate) stream: StreamName,
    pub(crate) coordinator: Coordinator,
    pub(crate) redis: Redis,
    pub(crate) fleet: Fleet,
    pub(crate) oracle: Oracle,
    /// The first report of a loss that did not happen. The run goes on, as it may lead to something worse.
    pub(crate) false_alarm: Option<Violation>,
    pub(crate) coverage: Coverage,
    pub(crate) trace: Option<String>,
    processes: Vec<Process>,
    agenda: BinaryHeap<Reverse<(u64, usize)>>,
    steps: Vec<Option<Step>>,
}

impl World {
    /// Whoever makes changes through the API.
    pub(crate) const OPERATOR: Pid = Pid(0);

    pub(crate) fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: Duration::ZERO,
            plan: Plan::draw(&mut rng),
            rng,
            storm: true,
            truce_until: Duration::ZERO,
            calm_at: Duration::ZERO,
            stream: "orders".parse().expect("a valid name"),
            coordinator: Coordinator::default(),
            redis: Redis::default(),
            fleet: Fleet::default(),
            oracle: Oracle::default(),
            false_alarm: None,
            coverage: Coverage::default(),
            trace: traced.then(String::new),
            processes: vec![Process::default()],
            agenda: BinaryHeap::new(),
            steps: Vec::new(),
        }
    }

    /// Takes the next step.
    pub(crate) fn advance(&mut self) {
        let Reverse((nanos, index)) = self.agenda.pop().expect("the tick is always on the agenda");
        self.now = Duration::from_nanos(nanos);
        self.steps[index].take().expect("a step runs once")(self);
    }

    pub(crate) fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.agenda.push(Reverse(((self.now + delay).as_nanos() as u64, self.steps.len())));
        self.steps.push(Some(Box::new(step)));
    }

    /// A step of one process: never if that is dead, and after its thaw if it is frozen.
    pub(crate) fn on(&mut self, pid: Pid, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| world.resume(pid, step));
    }

    fn resume(&mut self, pid: Pid, step: impl FnOnce(&mut Self) + 'static) {
        match &self.processes[pid.0] {
            Process { dead: true, .. } => {}
            &Process { frozen_until, .. } if frozen_until > self.now => {
                self.on(pid, frozen_until - self.now, Box::new(step) as Step);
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

    /// The living clients.
    pub(crate) fn actors(&self) -> impl Iterator<Item = (Pid, &Actor)> {
        self.processes.iter().enumerate().filter_map(|(index, it)| Some((Pid(index), it.actor.as_ref()?)))
    }

    /// Ends a process at once. Its connections close, unless its machine went with it.
    pub(crate) fn kill(&mut self, pid: Pid, closes: bool) {
        trace!(self, "{pid} is gone");
        (self.process(pid).dead, self.process(pid).actor) = (true, None);
        self.oracle.tenures.retain(|tenure| tenure.pid != pid);
        self.redis.listeners.retain(|(listener, ..)| *listener != pid);
        if closes {
            self.hang_up(pid, None);
        }
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// Whether a feature of the plan takes hold this time, as it does once in `odds` during the storm.
    pub(crate) fn strikes(&mut self, feature: Feature, odds: u32) -> bool {
        self.storm && self.now >= self.truce_until && self.plan.has(feature) && self.one_in(odds)
    }

    pub(crate) fn span(&mut self, milliseconds: Range<u64>) -> Duration {
        ms(self.rng.u64(milliseconds))
    }

    /// The end of a fault that starts now.
    pub(crate) fn fault_until(&mut self, milliseconds: Range<u64>) -> Duration {
        let until = self.now + self.span(milliseconds);
        self.calm_at = self.calm_at.max(until);
        until
    }

    pub(crate) fn saw(&mut self, seen: Seen) {
        self.coverage.count(seen);
    }

    pub(crate) fn note(&mut self, line: &str) {
        if let Some(trace) = &mut self.trace {
            let _ = writeln!(trace, "{:>9.4} {line}", self.now.as_secs_f64());
        }
    }
}
