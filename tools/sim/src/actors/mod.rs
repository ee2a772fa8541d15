//! The clients, and the supervisor that keeps them running as a deployment would.

pub(crate) mod consumer;
pub(crate) mod importer;
pub(crate) mod producer;
mod relay;
pub(crate) mod v1;

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_core::{Deployment, Op};
use rsc_protocol::http::Create;
use rsc_protocol::{GroupName, GroupOrder, MemberId, StartFrom};

use crate::clients::{DesiredGroup, DesiredMember};
use crate::feature::Feature;
use crate::world::World;

impl World {
    pub(crate) fn add_group(&mut self) {
        let name: GroupName = format!("g{}", self.desired.groups.len()).parse().expect("a valid name");
        let mixed = self.plan.has(Feature::V1Members) && !self.one_in(3);
        let is_stage = self.plan.has(Feature::Stage) && !mixed && !self.one_in(4);
        self.desired.groups.push(DesiredGroup {
            name: name.clone(),
            mixed,
            is_stage,
            faults: BTreeMap::new(),
            slow_until: Duration::ZERO,
        });
        for _ in 0..self.rng.u8(1..=3) {
            self.add_member(name.clone());
        }
    }

    pub(crate) fn add_member(&mut self, group: GroupName) {
        let member = (group, self.new_member_id());
        self.desired.members.push(DesiredMember { member, process: None });
    }

    fn new_member_id(&mut self) -> MemberId {
        self.desired.last_member_id += 1;
        format!("m{}", self.desired.last_member_id).parse().expect("a valid name")
    }

    pub(crate) fn is_mixed(&self, group: &GroupName) -> bool {
        self.desired.groups.iter().any(|it| it.name == *group && it.mixed)
    }

    /// Creates missing groups and restarts stopped clients. During the fault phase it does so after random delays.
    pub(crate) fn supervise(&mut self) {
        let at_once = !self.faults_on || self.now.as_secs() == 0;
        for at in 0..self.desired.groups.len() {
            let name = self.desired.groups[at].name.clone();
            if self.oracle.model(&name).is_none() && (at_once || self.one_in(3)) {
                let start_from = Some(if self.one_in(3) { StartFrom::Latest } else { StartFrom::Earliest });
                let order = (self.plan.has(Feature::KeyOrder) && !self.one_in(4)).then_some(GroupOrder::Key);
                let body = Create { start_from, order, ..self.plan.create.clone() };
                let op = Op::create_group(self.stream.clone(), name, &body, Deployment::default());
                self.submit(op.expect("the plan is within the limits"));
            }
        }
        for at in 0..self.desired.members.len() {
            let desired = &self.desired.members[at];
            let exists = self.oracle.model(&desired.member.0).is_some_and(|model| model.view.is_some());
            if exists && desired.process.is_none_or(|pid| !self.is_alive(pid)) && (at_once || self.one_in(5))
            {
                if self.one_in(3) {
                    self.desired.members[at].member.1 = self.new_member_id();
                }
                let member = self.desired.members[at].member.clone();
                let is_v1 = self.is_mixed(&member.0) && self.one_in(2);
                let start = if is_v1 { v1::start_member } else { consumer::start };
                self.desired.members[at].process = Some(start(self, member));
            }
        }
        self.desired.producers =
            self.desired.producers.iter().copied().filter(|&it| self.is_alive(it)).collect();
        if self.desired.producers.len() < self.plan.producers
            && let Some(Some(routing)) = self.routing()
        {
            let pid = producer::start(self, &routing);
            self.desired.producers.push(pid);
        }
        self.supervise_results(at_once);
    }

    /// Creates the stream of results, and starts the named producer again if it has ended, or now and then although it runs.
    fn supervise_results(&mut self, at_once: bool) {
        let is_wanted = self.plan.has(Feature::Stage) || self.plan.has(Feature::NamedProducer);
        if is_wanted && self.coordinator.state.stream(&self.results).is_err() {
            self.create_results();
        }
        let has_ended = self.desired.importer.is_none_or(|pid| !self.is_alive(pid));
        if self.is_importing()
            && (has_ended && (at_once || self.one_in(3)) || self.injects(Feature::NamedProducer, 12))
            && let Some(routing) = self.results_routing()
        {
            self.desired.importer = importer::start(self, routing);
        }
    }
}
