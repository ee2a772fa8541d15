//! The real [`State`] and [`Leader`] with one group, over shards that hold no records and a network that never fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_core::{
    Action, Command, Deployment, FORMAT, HeartbeatAction, Leader, Op, PendingHeartbeat, State, Step,
    StepResult, stored,
};
use rsc_model::Shard;
use rsc_protocol::http::{Create, Group, Heartbeat, HeartbeatReply};
use rsc_protocol::{GroupName, MemberId, ShardKey, StreamName};

use crate::limits::EPOCH_MS;

pub(super) struct Cluster {
    pub(super) now: Duration,
    /// The members whose replies have changed since their last heartbeat.
    pub(super) woken: BTreeSet<MemberId>,
    names: (StreamName, GroupName),
    state: State,
    leader: Leader,
    shards: BTreeMap<ShardKey, Shard>,
}

impl Cluster {
    pub(super) fn new(create: &Create) -> Self {
        let mut state = State::default();
        state.switch(FORMAT);
        let names: (StreamName, GroupName) =
            ("orders".parse().expect("a valid name"), "g".parse().expect("a valid name"));
        let op = Op::create_group(names.0.clone(), names.1.clone(), create, Deployment::default());
        let (now, leader) = (Duration::ZERO, Leader::new("sim".into(), &state, Duration::ZERO));
        let mut cluster = Self { now, woken: BTreeSet::new(), names, state, leader, shards: BTreeMap::new() };
        cluster.commit(op.expect("the plan is within the limits"));
        cluster
    }

    pub(super) fn group(&self) -> Option<Group> {
        self.state.group(&self.names.0, &self.names.1).ok()
    }

    /// The new leader gets its state through the stored format.
    pub(super) fn change_leader(&mut self) {
        let snapshot = stored::encode(Vec::new(), &self.state).expect("a snapshot encodes");
        self.state = stored::decode(&snapshot).expect("a snapshot decodes");
        self.leader = Leader::new("sim".into(), &self.state, self.now);
    }

    fn now_ms(&self) -> u64 {
        EPOCH_MS + self.now.as_millis() as u64
    }

    fn commit(&mut self, op: Op) {
        let (_, changes) = self.state.apply(Command { at_ms: self.now_ms() as i64, request_id: None, op });
        assert_eq!(self.state.invariant_violations(), [""; 0]);
        self.leader.observe(&self.state, &changes, self.now);
        self.woken.extend(changes.members.into_iter().map(|(_, member)| member));
    }

    /// Does what the leader has due.
    pub(super) fn poll(&mut self) {
        for action in self.leader.poll(&self.state, self.now) {
            match action {
                Action::Propose(op) => self.commit(op),
                Action::Run(id, step) => {
                    let result = self.run(&step);
                    self.leader.completed(&self.state, id, result, self.now);
                }
            }
        }
    }

    fn shard(&mut self, key: &ShardKey) -> &mut Shard {
        self.shards.entry(key.clone()).or_default()
    }

    fn run(&mut self, step: &Step) -> StepResult {
        let now_ms = self.now_ms();
        match step {
            Step::Sync { spec, .. } => StepResult::Synced(self.shard(&spec.shard.key).sync(spec)),
            Step::Inspect(it) => StepResult::Inspected(self.shard(&it.shard.key).inspect_for(it)),
            Step::Verify(it) => StepResult::Verified(self.shard(&it.shard.key).verify(now_ms, it)),
            Step::Trim(_) => StepResult::Trimmed { more: false },
            _ => unreachable!("an empty stream of a fixed size needs no {step:?}"),
        }
    }

    pub(super) fn heartbeat(&mut self, member: &MemberId, body: &Heartbeat) -> HeartbeatReply {
        let mut call =
            PendingHeartbeat::new(self.names.0.clone(), self.names.1.clone(), member.clone(), body);
        loop {
            match self.leader.handle_heartbeat(&self.state, &mut call, self.now) {
                HeartbeatAction::ConfirmLeadership => {}
                HeartbeatAction::Propose(op) => self.commit(op),
                HeartbeatAction::Hold { .. } => unreachable!("it asked for no hold"),
                HeartbeatAction::Reply(reply) => {
                    self.woken.remove(member);
                    return reply.expect("the group exists");
                }
            }
        }
    }
}
