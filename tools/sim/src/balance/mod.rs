//! Balance by load: the real coordinator, and members that are queues, under a steady load for some minutes.
//!
//! It takes a hundred thousand records to measure a load well, which is too many for the world of the other runs. The
//! checks use the true work and speeds, which the coordinator never sees.

mod cluster;
mod load;
mod member;

use std::fmt::Write;
use std::num::NonZeroU32;
use std::time::Duration;

use fastrand::Rng;
use rsc_protocol::http::{Create, Heartbeat, LEAVE_EPOCH};
use rsc_protocol::{GroupOrder, MemberId, ShardIndex};

use self::cluster::Cluster;
use self::load::Load;
use self::member::{Handlers, Member, Record};
use crate::coverage::{Coverage, Probe};
use crate::limits::{
    BALANCE_EVERY, BALANCE_EXCESS, BALANCE_HANDLER, BALANCE_SETTLED, BALANCE_STEADY, BALANCE_TICK,
    BALANCE_WITHIN, ms,
};
use crate::promise::{Promise, Violation};

/// What came of one seed's steady load.
#[derive(Debug, Clone, Default)]
pub struct BalanceRun {
    /// What went wrong first.
    pub violation: Option<Violation>,
    /// By what share the busiest member was above the best possible, each time that was checked.
    pub excess: Vec<f64>,
    /// The shards and slices that moved until the first load had settled, if it was one to balance.
    pub moves: Option<u64>,
    /// The paths that occurred.
    pub coverage: Coverage,
    /// Its plan, and the members' loads after each change.
    pub trace: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Case {
    /// One member has half the speed of the others.
    SlowMember,
    /// The records of one shard cost more, wherever they go. That must not be taken for a slow member over and over.
    CostlyShard,
    /// One member is slow, but even that is mostly idle.
    Light,
    /// One member is slow, and another reports no load.
    OldMember,
    /// The members are alike and have equal work, so any gain that is measured is chance.
    Even,
}

#[derive(Debug, Clone, Copy)]
struct Plan {
    case: Case,
    order: GroupOrder,
    shards: u32,
    members: usize,
    handlers: Handlers,
    /// The busiest member's share of its time, at best.
    utilisation: f64,
}

impl Plan {
    fn draw(rng: &mut Rng, is_even: bool) -> Self {
        let case = [Case::CostlyShard, Case::Light, Case::OldMember].get(rng.usize(..9)).copied();
        let case = if is_even { Case::Even } else { case.unwrap_or(Case::SlowMember) };
        let (is_by_key, members) = (case != Case::OldMember && rng.bool(), rng.usize(3..=4));
        Self {
            case,
            order: if is_by_key { GroupOrder::Key } else { GroupOrder::Shard },
            shards: match case {
                Case::Even => members as u32 * rng.u32(1..=3),
                _ => rng.u32(if is_by_key { 1 } else { members as u32 }..=12),
            },
            members,
            handlers: Handlers { take_turns: rng.bool(), jitter: [0.1, 0.5][rng.usize(..2)] },
            utilisation: if case == Case::Light { 0.07 } else { 0.55 + 0.1 * rng.f64() },
        }
    }
}

struct Simulation {
    rng: Rng,
    plan: Plan,
    cluster: Cluster,
    load: Load,
    members: Vec<Member>,
    /// For each key: its member, and that one's reader. None during a handover.
    routes: Vec<Option<(usize, usize)>>,
    /// The records of keys in handover.
    unrouted: Vec<Record>,
    /// Each key's last owner.
    owners: Vec<Option<MemberId>>,
    /// Each time that keys changed hands: from whom, and to whom.
    handovers: Vec<(MemberId, MemberId)>,
    last_handover: Duration,
    run: BalanceRun,
}

/// Whether a campaign runs this seed's steady load.
pub(crate) fn is_in_campaign(seed: u64) -> bool {
    seed.is_multiple_of(BALANCE_EVERY) || is_even(seed)
}

fn is_even(seed: u64) -> bool {
    seed % BALANCE_EVERY == 1
}

/// Runs the steady load of one seed. Its records have the `recorded` keys in turn, or else generated ones.
pub fn run_balance(seed: u64, recorded: Option<&[String]>) -> BalanceRun {
    let mut rng = Rng::with_seed(seed ^ 0xba1a);
    let plan = Plan::draw(&mut rng, is_even(seed));
    let (shards, cost) =
        (NonZeroU32::new(plan.shards).expect("it has shards"), BALANCE_HANDLER.as_secs_f64());
    let mut load = match recorded {
        Some(keys) => Load::of(keys, shards, cost),
        None => Load::of(&Load::generate(&mut rng), shards, cost),
    };
    if plan.case == Case::Even {
        load.even_out(&mut rng);
    }
    let create =
        Create { initial_shard_count: Some(plan.shards), order: Some(plan.order), ..Create::default() };
    let mut simulation = Simulation {
        rng,
        plan,
        cluster: Cluster::new(&create),
        members: Vec::new(),
        routes: vec![None; load.keys.len()],
        unrouted: Vec::new(),
        owners: vec![None; load.keys.len()],
        handovers: Vec::new(),
        last_handover: Duration::ZERO,
        load,
        run: BalanceRun { trace: format!("== a steady load: {plan:?}\n"), ..BalanceRun::default() },
    };
    let outcome = simulation.simulate();
    let violation = |detail| Violation { promise: Promise::Balance, at: simulation.cluster.now, detail };
    BalanceRun { violation: outcome.err().map(violation), ..simulation.run }
}

impl Simulation {
    fn simulate(&mut self) -> Result<(), String> {
        let Plan { case, members, shards, order, .. } = self.plan;
        let slow = self.rng.usize(..members);
        self.pass(ms(1000));
        for number in 0..members {
            let is_slow = number == slow && !matches!(case, Case::CostlyShard | Case::Even);
            let mut member = Member::new(number, if is_slow { 0.5 } else { 1.0 });
            member.is_old = case == Case::OldMember && number == (slow + 1) % members;
            self.members.push(member);
        }
        if case == Case::CostlyShard {
            let costly = ShardIndex(self.rng.u32(..shards));
            self.load.keys.iter_mut().filter(|key| key.shard == costly).for_each(|key| key.cost *= 3.0);
        }
        self.pass(ms(15_000));
        self.set_rate();
        let left_alone = match case {
            Case::Light => Some(Probe::LightLoad),
            Case::OldMember => Some(Probe::UnreportedLoad),
            Case::Even => Some(Probe::EvenLoad),
            Case::SlowMember | Case::CostlyShard => None,
        };
        if let Some(probe) = left_alone {
            self.run.coverage.count(probe);
            return self.check_still(BALANCE_STEADY, "a group that should be left alone");
        }
        self.check_settles()?;
        self.run.moves = self.cluster.group().map(|group| group.balance_moves);
        self.cluster.change_leader();
        self.note("the leader changes");
        self.check_still(BALANCE_STEADY, "a steady load under a new leader")?;
        if self.run.moves > Some(0) {
            self.run.coverage.count(if order == GroupOrder::Key {
                Probe::BalancedKeys
            } else {
                Probe::BalancedShards
            });
        }
        self.check_join_or_leave()?;
        self.set_rate();
        self.check_settles()
    }

    fn best(&self) -> f64 {
        self.load.best(self.plan.order, &Vec::from_iter(self.members.iter().map(|member| member.speed)))
    }

    fn set_rate(&mut self) {
        self.load.rate = self.plan.utilisation / self.best();
    }

    /// Each member's share of its time.
    fn loads(&self) -> Vec<f64> {
        let mut loads = vec![0.0; self.members.len()];
        for (key, route) in self.load.keys.iter().zip(&self.routes) {
            route.inspect(|&(at, _)| loads[at] += self.load.rate * key.work() / self.members[at].speed);
        }
        loads
    }

    fn note(&mut self, what: &str) {
        let slices = Vec::from_iter(self.members.iter().map(|member| member.readers.len()));
        let (now, loads) = (self.cluster.now.as_secs_f64(), self.loads());
        let _ = writeln!(self.run.trace, "{now:>9.4} {what}: slices {slices:?}, loads {loads:.2?}");
    }

    fn check_settles(&mut self) -> Result<(), String> {
        self.note("the load begins");
        let deadline = self.cluster.now + BALANCE_WITHIN;
        self.last_handover = self.cluster.now;
        while self.cluster.now < self.last_handover + BALANCE_SETTLED {
            self.pass(ms(1000));
            if self.last_handover > deadline {
                return Err("keys of a steady load keep moving".into());
            }
        }
        if self.plan.case == Case::SlowMember {
            let excess = self.loads().into_iter().fold(0.0, f64::max) / self.plan.utilisation - 1.0;
            self.run.excess.push(excess);
            if excess > BALANCE_EXCESS {
                return Err(format!("the busiest member is {:.0} % above the best possible", 100.0 * excess));
            }
        }
        Ok(())
    }

    fn check_still(&mut self, time: Duration, what: &str) -> Result<(), String> {
        self.handovers.clear();
        self.pass(time);
        self.handovers
            .first()
            .map_or(Ok(()), |(from, to)| Err(format!("keys of {what} move from {from} to {to}")))
    }

    /// At first only the keys move that the one member gets or had. The members' loads are looked at afterwards.
    fn check_join_or_leave(&mut self) -> Result<(), String> {
        self.handovers.clear();
        let id = if self.rng.bool() {
            self.members.push(Member::new(self.members.len(), 1.0));
            self.members[self.members.len() - 1].id.clone()
        } else {
            let mut member = self.members.remove(self.rng.usize(..self.members.len()));
            self.unrouted.extend(member.readers.drain(..).flat_map(|reader| reader.queue));
            let leave = Heartbeat { member_epoch: LEAVE_EPOCH, ..member.heartbeat(0.0) };
            self.cluster.heartbeat(&member.id, &leave);
            self.route();
            self.set_rate();
            member.id
        };
        self.pass(ms(500));
        match self.handovers.iter().find(|(from, to)| *from != id && *to != id) {
            Some((from, to)) if self.plan.order == GroupOrder::Shard => {
                Err(format!("{id} joins or leaves, and keys move from {from} to {to}"))
            }
            _ => Ok(()),
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.cluster.now + time;
        while self.cluster.now < end {
            self.cluster.now += BALANCE_TICK;
            let now = self.cluster.now.as_secs_f64();
            while let Some(record) = self.load.next(now, &mut self.rng) {
                self.deliver(record);
            }
            self.cluster.poll();
            for at in 0..self.members.len() {
                self.members[at].work(now, self.plan.handlers, &mut self.rng);
                self.heartbeat(at);
            }
        }
    }

    fn deliver(&mut self, record: Record) {
        match self.routes[record.key.0] {
            Some((member, reader)) => self.members[member].readers[reader].queue.push_back(record),
            None => self.unrouted.push(record),
        }
    }

    /// Sends one, if it is due or a held one would have been answered.
    fn heartbeat(&mut self, at: usize) {
        let (member, now) = (&mut self.members[at], self.cluster.now);
        if now < member.next_heartbeat && !self.cluster.woken.contains(&member.id) {
            return;
        }
        let body = member.heartbeat(now.as_secs_f64());
        let reply = self.cluster.heartbeat(&member.id, &body);
        member.next_heartbeat = now + ms(reply.heartbeat_interval_ms);
        if let Some(records) = member.hear(reply, now.as_secs_f64()) {
            member.next_heartbeat = now;
            self.unrouted.extend(records);
            self.route();
        }
    }

    fn route(&mut self) {
        let handovers = self.handovers.len();
        for (number, key) in self.load.keys.iter().enumerate() {
            self.routes[number] = self.members.iter().enumerate().find_map(|(at, member)| {
                let mut slices = member.readers.iter().map(|reader| reader.slice);
                Some((at, slices.position(|it| it.shard == key.shard && it.keys.contains(key.hash))?))
            });
            let Some(to) = self.routes[number].map(|(at, _)| &self.members[at].id) else { continue };
            let from = self.owners[number].replace(to.clone()).filter(|from| from != to);
            self.handovers.extend(from.map(|from| (from, to.clone())));
        }
        std::mem::take(&mut self.unrouted).into_iter().for_each(|record| self.deliver(record));
        if self.handovers.len() > handovers {
            self.last_handover = self.cluster.now;
            self.note("keys move");
        }
    }
}
