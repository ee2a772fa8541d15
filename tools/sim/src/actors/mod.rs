//! The clients, and the supervisor that keeps them running as a deployment would.

pub(crate) mod consumer;
pub(crate) mod legacy;
pub(crate) mod producer;

use rsc_core::{Deployment, Op};
use rsc_protocol::http::Create;
use rsc_protocol::{GroupName, MemberId, StartFrom};

use crate::features::Feature;
use crate::world::{Pid, World};

pub(crate) enum Actor {
    Producer(Box<producer::Sender>),
    Consumer(Box<consumer::Consumer>),
    Legacy(Box<legacy::Member>),
}

impl Actor {
    pub(crate) fn member(&self) -> Option<&(GroupName, MemberId)> {
        match self {
            Self::Producer(_) => None,
            Self::Consumer(consumer) => Some(&consumer.member),
            Self::Legacy(legacy) => Some(&legacy.member),
        }
    }
}

/// What should be running.
#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) groups: Vec<Team>,
    pub(crate) seats: Vec<Seat>,
    producers: Vec<Pid>,
    names: u32,
}

/// A group that should exist.
pub(crate) struct Team {
    pub(crate) name: GroupName,
    /// Some of its members speak version 1.
    pub(crate) mixed: bool,
}

/// A place for one member.
pub(crate) struct Seat {
    pub(crate) member: (GroupName, MemberId),
    pub(crate) process: Option<Pid>,
}

impl World {
    pub(crate) fn add_group(&mut self) {
        let name: GroupName = format!("g{}", self.fleet.groups.len()).parse().expect("a valid name");
        let mixed = self.plan.has(Feature::V1Members) && !self.one_in(3);
        self.fleet.groups.push(Team { name: name.clone(), mixed });
        for _ in 0..self.rng.u8(1..=3) {
            self.add_seat(name.clone());
        }
    }

    pub(crate) fn add_seat(&mut self, group: GroupName) {
        let member = (group, self.new_member_id());
        self.fleet.seats.push(Seat { member, process: None });
    }

    fn new_member_id(&mut self) -> MemberId {
        self.fleet.names += 1;
        format!("m{}", self.fleet.names).parse().expect("a valid name")
    }

    pub(crate) fn is_mixed(&self, group: &GroupName) -> bool {
        self.fleet.groups.iter().any(|team| team.name == *group && team.mixed)
    }

    /// Creates what is missing and starts what has stopped. In the storm it takes its time.
    pub(crate) fn supervise(&mut self) {
        let hurries = !self.storm || self.now.as_secs() == 0;
        for at in 0..self.fleet.groups.len() {
            let name = self.fleet.groups[at].name.clone();
            if self.oracle.book(&name).is_none() && (hurries || self.one_in(3)) {
                let start_from = Some(if self.one_in(3) { StartFrom::Latest } else { StartFrom::Earliest });
                let body = Create { start_from, ..self.plan.create.clone() };
                let op = Op::create_group(self.stream.clone(), name, &body, Deployment::default());
                self.submit(op.expect("the plan is within the limits"));
            }
        }
        for at in 0..self.fleet.seats.len() {
            let seat = &self.fleet.seats[at];
            let exists = self.oracle.book(&seat.member.0).is_some_and(|book| book.view.is_some());
            if exists && seat.process.is_none_or(|pid| !self.is_alive(pid)) && (hurries || self.one_in(5)) {
                if self.one_in(3) {
                    self.fleet.seats[at].member.1 = self.new_member_id();
                }
                let member = self.fleet.seats[at].member.clone();
                let legacy = self.is_mixed(&member.0) && self.one_in(2);
                let start = if legacy { legacy::start_member } else { consumer::start };
                self.fleet.seats[at].process = Some(start(self, member));
            }
        }
        self.fleet.producers = self.fleet.producers.iter().copied().filter(|&it| self.is_alive(it)).collect();
        if self.fleet.producers.len() < self.plan.producers
            && let Some(Some(routing)) = self.routing()
        {
            let pid = producer::start(self, &routing);
            self.fleet.producers.push(pid);
        }
    }
}
