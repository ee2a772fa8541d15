//! Planned failovers of one Redis primary, around the real decision of when a write counts as safe.
//!
//! Servers, Sentinels and writers take small steps in a random order. The promise is that the final primary has
//! every acknowledged write.
//!
//! The model assumes what the promise does: the replica that is promoted has caught up with its primary, and
//! someone who knows of the failover answers. That is the Sentinel that took the order or, in a Cluster, the
//! promoted replica.

use fastrand::Rng;
use rsc_protocol::MinReplicas;
use rsc_protocol::replication::{Confirmations, SentinelReport, Unconfirmed, Witnesses};

use crate::coverage::{Coverage, Probe};
use crate::limits::SWITCHOVER_STEPS;
use crate::promise::{Promise, Violation};

/// An index into [`Deployment::servers`].
type ServerId = usize;

#[derive(Default)]
struct Server {
    writes: Vec<u32>,
    /// None for a primary.
    follows: Option<ServerId>,
    /// The primary that it followed until it was promoted.
    replaced: Option<ServerId>,
    frozen: bool,
}

#[derive(Clone, Copy, Default)]
struct Sentinel {
    epoch: u64,
    primary: ServerId,
    is_promoting: bool,
}

#[derive(Clone, Copy)]
struct Failover {
    from: ServerId,
    to: ServerId,
    /// The Sentinel that took the order. None for `CLUSTER FAILOVER FORCE`.
    sentinel: Option<usize>,
}

#[derive(Default)]
struct Writer {
    /// The server that it takes for the primary.
    primary: ServerId,
    call: Option<Call>,
}

struct Call {
    write: u32,
    /// Known once `WAIT` has answered.
    confirmations: Option<Confirmations>,
    witnesses: Witnesses,
    /// How many of the servers, and then of the Sentinels, it has asked.
    asked: usize,
}

struct Deployment<'a> {
    rng: Rng,
    min_replicas: MinReplicas,
    servers: Vec<Server>,
    /// Empty in a Cluster.
    sentinels: Vec<Sentinel>,
    primary: ServerId,
    failover: Option<Failover>,
    /// The Sentinel that took the last order.
    failover_sentinel: usize,
    writers: [Writer; 3],
    writes: u32,
    acknowledged: Vec<u32>,
    coverage: &'a mut Coverage,
    trace: Option<&'a mut String>,
}

/// Runs one seed's failovers.
pub(crate) fn run(seed: u64, coverage: &mut Coverage, trace: Option<&mut String>) -> Option<Violation> {
    let mut rng = Rng::with_seed(!seed);
    let replica = |_| Server { follows: Some(0), ..Server::default() };
    let mut deployment = Deployment {
        min_replicas: if rng.bool() { MinReplicas::AUTO } else { MinReplicas::fixed(1) },
        servers: [Server::default()].into_iter().chain((0..rng.u8(1..=3).min(2)).map(replica)).collect(),
        sentinels: vec![Sentinel::default(); if rng.bool() { 3 } else { 0 }],
        rng,
        primary: 0,
        failover: None,
        failover_sentinel: 0,
        writers: Default::default(),
        writes: 0,
        acknowledged: Vec::new(),
        coverage,
        trace,
    };
    let (promise, detail) = deployment.simulate().err()?;
    Some(Violation { promise, at: Default::default(), detail })
}

impl Deployment<'_> {
    fn simulate(&mut self) -> Result<(), (Promise, String)> {
        for _ in 0..SWITCHOVER_STEPS {
            let (server, writer) =
                (self.rng.usize(..self.servers.len()), self.rng.usize(..self.writers.len()));
            match self.rng.u8(..100) {
                0..55 => self.write(writer),
                55..88 => self.replicate(server),
                88..92 => self.gossip(),
                92..94 => self.freeze_or_thaw(server),
                94..96 => self.order_failover(server),
                _ => self.advance_failover(server),
            }
        }
        self.servers.iter_mut().for_each(|server| server.frozen = false);
        while self.failover.is_some() {
            (0..self.servers.len()).for_each(|server| self.advance_failover(server));
        }
        let kept = &self.servers[self.primary].writes;
        match self.acknowledged.iter().find(|write| !kept.contains(write)) {
            Some(lost) => {
                Err((Promise::SafeSwitchover, format!("write {lost} was acknowledged, and is gone")))
            }
            None => self.check_writes_go_on(),
        }
    }

    /// One frozen replica of two must not stop sends.
    fn check_writes_go_on(&mut self) -> Result<(), (Promise, String)> {
        let count = self.servers.len();
        self.servers[(self.primary + 1) % count].frozen = count > 2;
        self.writers[0] = Writer { primary: self.primary, call: None };
        let before = self.acknowledged.len();
        for _ in 0..SWITCHOVER_STEPS {
            (0..count).for_each(|server| self.replicate(server));
            self.write(0);
            if self.acknowledged.len() > before {
                return Ok(());
            }
        }
        Err((Promise::Convergence, "no write is acknowledged, though a replica confirms them".into()))
    }

    fn note(&mut self, line: std::fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push_str(&format!("switchover: {line}\n"));
        }
    }

    /// A replica takes on its primary's history, and drops whatever else it had.
    fn replicate(&mut self, replica: ServerId) {
        if let Server { follows: Some(primary), frozen: false, .. } = self.servers[replica] {
            self.servers[replica].writes = self.servers[primary].writes.clone();
        }
    }

    fn gossip(&mut self) {
        if let Some(from) = self.rng.choice(self.sentinels.iter().copied()) {
            let to = self.rng.usize(..self.sentinels.len());
            if self.sentinels[to].epoch < from.epoch {
                (self.sentinels[to].epoch, self.sentinels[to].primary) = (from.epoch, from.primary);
            }
        }
    }

    fn freeze_or_thaw(&mut self, id: ServerId) {
        let server = &mut self.servers[id];
        server.frozen = !server.frozen && server.follows.is_some();
        let frozen = server.frozen;
        self.note(format_args!("server {id} is frozen: {frozen}"));
    }

    fn order_failover(&mut self, to: ServerId) {
        let latest = self.sentinels.iter().map(|sentinel| sentinel.epoch).max();
        let informed = (0..self.sentinels.len()).filter(|&it| Some(self.sentinels[it].epoch) == latest);
        let sentinel = self.rng.choice(Vec::from_iter(informed));
        if self.failover.is_some() || to == self.primary || self.servers[to].frozen {
            return;
        }
        // A call ends within seconds, so none outlasts one failover and the start of the next.
        for writer in self.writers.iter_mut().filter(|writer| writer.primary != self.primary) {
            writer.call = None;
        }
        if let Some(sentinel) = sentinel {
            (self.failover_sentinel, self.sentinels[sentinel].is_promoting) = (sentinel, true);
        }
        self.coverage.count(if sentinel.is_some() { Probe::SentinelFailover } else { Probe::ForcedFailover });
        self.note(format_args!("a failover to server {to} is ordered, from Sentinel {sentinel:?}"));
        self.failover = Some(Failover { from: self.primary, to, sentinel });
    }

    /// The promotion comes first, then the Sentinel sees it, and then the other servers follow one by one.
    fn advance_failover(&mut self, server: ServerId) {
        let Some(Failover { from, to, sentinel }) = self.failover else { return };
        if self.primary == from {
            if !self.servers[to].frozen {
                self.replicate(to);
                self.servers.iter_mut().for_each(|server| server.replaced = None);
                (self.servers[to].follows, self.servers[to].replaced, self.primary) = (None, Some(from), to);
                self.note(format_args!("server {to} is promoted"));
            }
        } else if let Some(sentinel) = sentinel.map(|it| &mut self.sentinels[it]).filter(|it| it.is_promoting)
        {
            *sentinel = Sentinel { epoch: sentinel.epoch + 1, primary: to, is_promoting: false };
        } else if server != to && !self.servers[server].frozen {
            self.servers[server].follows = Some(to);
            self.note(format_args!("server {server} follows {to}"));
            if self.servers.iter().filter(|it| it.follows != Some(to)).count() == 1 {
                self.failover = None;
            }
        }
    }

    /// Takes a writer's next step: the write, its `WAIT`, a question to one witness, or the verdict.
    fn write(&mut self, writer: usize) {
        let at = self.writers[writer].primary;
        let is_primary = self.servers[at].follows.is_none();
        let call = match self.writers[writer].call.take() {
            None if is_primary => {
                self.writes += 1;
                self.servers[at].writes.push(self.writes);
                let witnesses = Witnesses {
                    sentinels: self.sentinels.first().map(|_| Vec::new()),
                    ..Witnesses::default()
                };
                Some(Call { write: self.writes, confirmations: None, witnesses, asked: 0 })
            }
            Some(call @ Call { confirmations: None, .. }) if is_primary => {
                Some(Call { confirmations: self.wait(at, call.write), ..call })
            }
            Some(call @ Call { confirmations: Some(confirmations), .. }) => {
                self.judge(at, call, confirmations)
            }
            // A server that has become a replica refuses the write, or ends the `WAIT` with an error.
            _ => None,
        };
        if call.is_none() && (!is_primary || self.rng.u8(..8) == 0) {
            self.writers[writer].primary = self.primary;
        }
        self.writers[writer].call = call;
    }

    /// It waits for every replica that is connected and runs.
    fn wait(&self, primary: ServerId, write: u32) -> Option<Confirmations> {
        let running = self.servers.iter().filter(|it| it.follows == Some(primary) && !it.frozen);
        let (confirmed, known) = (running.clone().count() as u32, self.servers.len() as u32 - 1);
        running.into_iter().all(|it| it.writes.contains(&write)).then_some(Confirmations { confirmed, known })
    }

    fn judge(&mut self, primary: ServerId, mut call: Call, confirmations: Confirmations) -> Option<Call> {
        if confirmations.is_partial() && call.asked < self.servers.len() + self.sentinels.len() {
            self.ask(primary, call.asked, &mut call.witnesses);
            return Some(Call { asked: call.asked + 1, ..call });
        }
        let verdict = confirmations.judge(self.min_replicas.required(true), &call.witnesses);
        match verdict {
            Ok(()) if confirmations.is_partial() => self.coverage.count(Probe::PartlyConfirmed),
            Err(Unconfirmed::Failover) if confirmations.confirmed > 0 => {
                self.coverage.count(Probe::WitnessRefused)
            }
            _ => {}
        }
        self.acknowledged.extend(verdict.is_ok().then_some(call.write));
        self.note(format_args!("write {} on server {primary}: {confirmations:?} {verdict:?}", call.write));
        None
    }

    fn ask(&mut self, primary: ServerId, witness: usize, witnesses: &mut Witnesses) {
        let is_silent = self.rng.bool();
        match (witness.checked_sub(self.servers.len()), &mut witnesses.sentinels) {
            (Some(index), Some(reports)) if index == self.failover_sentinel || !is_silent => {
                let Sentinel { epoch, primary: named, is_promoting } = self.sentinels[index];
                reports.push(SentinelReport { epoch, names_this_primary: named == primary, is_promoting });
            }
            (None, reports) if reports.is_none() || !is_silent => {
                witnesses.another_is_promoted |= self.servers[witness].replaced == Some(primary);
            }
            _ => {}
        }
    }
}
