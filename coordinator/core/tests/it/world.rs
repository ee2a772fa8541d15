//! A coordinator, its Redis and its members, around the stream `orders` and the group `billing`.
//!
//! The invariants are checked after every command.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_core::*;
use rsc_protocol::http::{self, Create, Heartbeat, HeartbeatReply, HeartbeatStatus, OwnedShard, ShardGrant};
use rsc_protocol::shard::{Gate, ShardView};
use rsc_protocol::{EntryId, Generation, ShardIndex, SlotMap, StartFrom, Version};

use crate::shards::{Redis, key_of};
pub(crate) use crate::shards::{billing, orders};

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) fn shards(count: u32) -> Create {
    Create { initial_shard_count: Some(count), start_from: Some(StartFrom::Earliest), ..Create::default() }
}

pub(crate) fn create_stream(name: &str, body: &Create) -> Op {
    Op::create_stream(name.parse().unwrap(), body, Deployment::default()).unwrap()
}

pub(crate) fn create_group(name: &str, body: &Create) -> Op {
    Op::create_group(orders(), name.parse().unwrap(), body, Deployment::default()).unwrap()
}

pub(crate) fn scale(shards: u32) -> Op {
    Op::Scale { stream: orders(), group: None, shards, slots: SlotMap::single() }
}

pub(crate) struct World {
    pub(crate) state: State,
    pub(crate) leader: Leader,
    pub(crate) redis: Redis,
    pub(crate) now: Duration,
    pub(crate) log: Vec<Command>,
    pub(crate) events: Vec<Event>,
    /// Every step that the leader started.
    pub(crate) steps: Vec<Step>,
    /// Actions that match are put in `delayed` and not carried out.
    pub(crate) delay: Box<dyn FnMut(&Action) -> bool>,
    pub(crate) delayed: Vec<Action>,
}

impl World {
    pub(crate) fn empty() -> Self {
        let state = State::default();
        Self {
            leader: Leader::new("c1".into(), &state, Duration::ZERO),
            state,
            redis: Redis::default(),
            now: Duration::ZERO,
            log: Vec::new(),
            events: Vec::new(),
            steps: Vec::new(),
            delay: Box::new(|_| false),
            delayed: Vec::new(),
        }
    }

    pub(crate) fn with(body: &Create) -> Self {
        let mut world = Self::empty();
        world.run(create_group("billing", body)).unwrap();
        world
    }

    pub(crate) fn new(shard_count: u32) -> Self {
        Self::with(&shards(shard_count))
    }

    pub(crate) fn apply_as(&mut self, request_id: Option<&str>, op: Op) -> Result<Outcome, Rejection> {
        let command =
            Command { at_ms: self.now.as_millis() as i64, request_id: request_id.map(Into::into), op };
        self.log.push(command.clone());
        let (result, changes) = self.state.apply(command);
        assert_eq!(self.state.invariant_violations(), [""; 0], "after {:?}", self.log.last());
        self.leader.observe(&self.state, &changes, self.now);
        self.events.extend(changes.events);
        result
    }

    pub(crate) fn apply(&mut self, op: Op) -> Result<Outcome, Rejection> {
        self.apply_as(None, op)
    }

    /// Makes a change and waits for its answer.
    pub(crate) fn run(&mut self, op: Op) -> Result<Answer, Rejection> {
        let outcome = self.apply(op)?;
        self.wait(&outcome)
    }

    pub(crate) fn wait(&mut self, outcome: &Outcome) -> Result<Answer, Rejection> {
        self.settle();
        for _ in 0..300 {
            if let Progress::Done(answer) = self.state.progress(outcome) {
                return answer;
            }
            self.pass(0.1);
        }
        panic!("no answer after 30 s: {:?}", self.leader.stream_errors());
    }

    pub(crate) fn perform(&mut self, action: Action) {
        match action {
            Action::Propose(op) => _ = self.apply(op),
            Action::Run(id, step) => {
                let result = self.redis.run(&step);
                self.leader.completed(&self.state, id, result, self.now);
            }
        }
    }

    /// Does all that is due, in no time.
    pub(crate) fn settle(&mut self) {
        for _ in 0..1000 {
            for action in self.leader.poll(&self.state, self.now) {
                if let Action::Run(_, step) = &action {
                    self.steps.push(step.clone());
                }
                if (self.delay)(&action) { self.delayed.push(action) } else { self.perform(action) }
            }
            if self.leader.next_wake() > self.now {
                return;
            }
        }
        panic!("the leader never rests");
    }

    pub(crate) fn pass(&mut self, seconds: f64) {
        let end = self.now + secs(seconds);
        self.settle();
        while self.now < end {
            self.now = self.leader.next_wake().min(end);
            self.settle();
        }
    }

    /// Lets time pass while `members` send a heartbeat every second.
    pub(crate) fn pass_with(&mut self, seconds: u32, members: &mut [&mut Member]) {
        for _ in 0..seconds {
            self.pass(1.0);
            members.iter_mut().for_each(|member| _ = self.heartbeat(member));
        }
    }

    pub(crate) fn hang(&mut self, key: &'static str) {
        self.delay =
            Box::new(move |action| matches!(action, Action::Run(_, step) if key_of(step).as_str() == key));
    }

    /// Stops delaying, and carries out what was delayed.
    pub(crate) fn resume(&mut self) {
        self.delay = Box::new(|_| false);
        std::mem::take(&mut self.delayed).into_iter().for_each(|action| self.perform(action));
        self.settle();
    }

    pub(crate) fn fail_over(&mut self) {
        self.leader = Leader::new("c1".into(), &self.state, self.now);
    }

    pub(crate) fn call(&self, body: &Heartbeat) -> PendingHeartbeat {
        PendingHeartbeat::new(orders(), billing(), body.member_id.parse().unwrap(), body)
    }

    /// Takes a call as far as its reply or its hold.
    pub(crate) fn drive(&mut self, call: &mut PendingHeartbeat) -> HeartbeatAction {
        loop {
            match self.leader.handle_heartbeat(&self.state, call, self.now) {
                HeartbeatAction::ConfirmLeadership => {}
                HeartbeatAction::Propose(op) => _ = self.apply(op),
                action => return action,
            }
        }
    }

    /// Delivers a heartbeat whose reply its member never sees.
    pub(crate) fn send(&mut self, body: &Heartbeat) -> HeartbeatReply {
        let mut call = self.call(body);
        loop {
            match self.drive(&mut call) {
                HeartbeatAction::Reply(reply) => {
                    self.settle();
                    return reply.unwrap();
                }
                _ => self.pass(0.05),
            }
        }
    }

    pub(crate) fn heartbeat(&mut self, member: &mut Member) -> HeartbeatReply {
        let reply = self.send(&member.heartbeat());
        member.hear(&reply);
        reply
    }

    pub(crate) fn join(&mut self, mut member: Member) -> Member {
        let takes_over = member.template.instance_id.is_some();
        let status = match self.heartbeat(&mut member).status {
            HeartbeatStatus::UnknownMemberId if takes_over => self.heartbeat(&mut member).status,
            status => status,
        };
        assert_eq!(status, HeartbeatStatus::Ok);
        member
    }

    pub(crate) fn leave(&mut self, member: &mut Member) {
        member.grants.clear();
        member.revoking.clear();
        self.send(&Heartbeat { member_epoch: -1, ..member.heartbeat() });
    }

    /// Sends a heartbeat that must be held.
    pub(crate) fn hold(&mut self, member: &Member) -> PendingHeartbeat {
        let mut call = self.call(&Heartbeat { hold_ms: Some(30_000), ..member.heartbeat() });
        assert!(matches!(self.drive(&mut call), HeartbeatAction::Hold { .. }));
        call
    }

    /// Lets members give up and take shards until each has what it should.
    pub(crate) fn converge(&mut self, members: &mut [&mut Member]) {
        for _ in 0..3 {
            for member in members.iter_mut() {
                member.revoking.clear();
                self.heartbeat(member);
            }
        }
    }

    /// Reads all that `member` may, and says so in a heartbeat. Returns the number of records.
    pub(crate) fn read(&mut self, member: &mut Member) -> usize {
        let read = |(index, grant): (&u32, &ShardGrant)| self.redis.shard(*index).read(grant).unwrap().len();
        let records = member.grants.iter().map(read).sum();
        let mut body = member.heartbeat();
        body.owned_shards.iter_mut().for_each(|owned| owned.finished = Some(true));
        self.send(&body);
        records
    }

    pub(crate) fn group(&self) -> http::Group {
        self.state.group(&orders(), &billing()).unwrap()
    }

    pub(crate) fn members(&self) -> Vec<String> {
        self.group().current_assignment_summary.keys().map(ToString::to_string).collect()
    }

    pub(crate) fn migration(&self) -> http::Migration {
        self.state.migrations(&orders(), None).unwrap().migrations.pop().unwrap()
    }

    pub(crate) fn routing(&self) -> http::Routing {
        self.state.routing(&orders(), None).unwrap()
    }
}

/// A member as its own process knows itself.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) template: Heartbeat,
    pub(crate) epoch: i64,
    pub(crate) seen_version: Version,
    pub(crate) grants: BTreeMap<u32, ShardGrant>,
    /// What it was told to give up and still holds.
    pub(crate) revoking: BTreeMap<u32, ShardGrant>,
}

impl Member {
    pub(crate) fn v1(id: &str) -> Self {
        let template = Heartbeat { protocol_version: 1, member_id: id.into(), ..Heartbeat::default() };
        Self {
            template,
            epoch: 0,
            seen_version: Version(0),
            grants: BTreeMap::new(),
            revoking: BTreeMap::new(),
        }
    }

    pub(crate) fn guarded(id: &str) -> Self {
        Self::of_process(id, id)
    }

    pub(crate) fn of_process(id: &str, instance: &str) -> Self {
        let mut member = Self::v1(id);
        member.template.protocol_version = 2;
        member.template.guarded = Some(true);
        member.template.instance_id = Some(instance.into());
        member
    }

    pub(crate) fn static_member(id: &str, instance: &str) -> Self {
        let mut member = Self::of_process(id, instance);
        member.template.static_member = Some(true);
        member
    }

    pub(crate) fn heartbeat(&self) -> Heartbeat {
        let owned = |&index| OwnedShard {
            shard_index: ShardIndex(index),
            grant_epoch: None,
            finished: None,
            keys: None,
        };
        Heartbeat {
            member_epoch: self.epoch,
            metadata_version: self.seen_version,
            owned_shards: self.grants.keys().chain(self.revoking.keys()).map(owned).collect(),
            ..self.template.clone()
        }
    }

    pub(crate) fn hear(&mut self, reply: &HeartbeatReply) {
        if reply.metadata_version < self.seen_version {
            return;
        }
        let by_shard = |grant: &ShardGrant| (grant.shard_index.0, grant.clone());
        let held = |(index, _): &(u32, ShardGrant)| {
            self.grants.contains_key(index) || self.revoking.contains_key(index)
        };
        self.revoking = reply.assignment.revoking_grants.iter().map(by_shard).filter(held).collect();
        self.grants = reply.assignment.grants.iter().map(by_shard).collect();
        (self.epoch, self.seen_version) = (reply.member_epoch, reply.metadata_version);
    }

    pub(crate) fn reads(&self) -> Vec<u32> {
        self.grants.keys().copied().collect()
    }

    pub(crate) fn gives_up(&self) -> Vec<u32> {
        self.revoking.keys().copied().collect()
    }
}

/// Each unread record, with the generation that its producer routed it by.
#[derive(Default)]
pub(crate) struct Unread(pub(crate) BTreeMap<(u32, EntryId), Generation>);

impl Unread {
    /// Appends to a random shard as a guarded producer does. Returns whether the shard took the record.
    pub(crate) fn produce(&mut self, w: &mut World, rng: &mut fastrand::Rng) -> bool {
        let routing = w.routing();
        let index = rng.u32(..routing.shard_count.max(1));
        let is_open = |view: ShardView| (view.gate, view.generation) == (Gate::Open, routing.generation);
        let Some(shard) = w.redis.get(index).filter(|shard| is_open(shard.view())) else { return false };
        self.0.insert((index, shard.write(1)), routing.generation);
        true
    }

    /// Reads all that `member` may, and checks that no earlier generation has an unread record.
    pub(crate) fn consume(&mut self, w: &mut World, member: &Member, seed: u64) {
        for (&index, grant) in &member.grants {
            for id in w.redis.get(index).and_then(|shard| shard.read(grant).ok()).unwrap_or_default() {
                let generation = self.0.remove(&(index, id)).expect("each record is read once");
                assert!(self.0.values().all(|it| *it >= generation), "seed {seed}: key order");
            }
        }
    }
}
