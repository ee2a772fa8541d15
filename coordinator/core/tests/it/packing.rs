//! A stream's format, and the members that cannot read its batches.

use rsc_core::{
    Action, Deployment, Event, FORMAT, FenceCause, Finding, NewStream, Op, Rejection, State, Step,
};
use rsc_protocol::StreamFormat::{self, Packed, Plain};
use rsc_protocol::http::{Adopt, Create, HeartbeatStatus, Update};
use rsc_protocol::shard::GuardLayout::{self, V1, V2};

use crate::world::*;

/// Read records are trimmed at once.
fn world(format: StreamFormat) -> World {
    let mut w = World::empty();
    w.state.switch(FORMAT);
    let body = Create { format: Some(format), keep: Some(0), member_lease_ms: Some(3_600_000), ..shards(2) };
    w.run(create_group("billing", &body)).unwrap();
    w
}

fn set(format: StreamFormat) -> Op {
    Op::update_stream(orders(), &Update { format: Some(format), ..Update::default() }).unwrap()
}

fn unguarded(id: &str) -> Member {
    let mut member = Member::guarded(id);
    member.template.guarded = None;
    member
}

fn is_finding(action: &Action) -> bool {
    matches!(action, Action::Propose(Op::Found { finding: Finding::Batches { .. }, .. }))
}

impl World {
    /// What every guard has, which must be the same.
    fn guards(&self) -> (StreamFormat, GuardLayout) {
        let mut all = Vec::from_iter(self.redis.shards().map(|it| (it.spec().format, it.spec().layout)));
        all.dedup();
        assert_eq!(all.len(), 1, "{all:?}");
        all[0]
    }

    fn may_hold_batches(&self) -> bool {
        self.state.stream(&orders()).unwrap().may_hold_batches
    }

    /// Why a version 1 member cannot join. One that can leaves again.
    fn refusal(&mut self) -> Option<String> {
        let mut member = Member::v1("probe");
        let reply = self.heartbeat(&mut member);
        let is_refused = reply.status != HeartbeatStatus::Ok;
        assert_eq!(self.may_hold_batches(), is_refused);
        if !is_refused {
            self.leave(&mut member);
            return None;
        }
        assert_eq!(reply.status, HeartbeatStatus::UnsupportedProtocol);
        reply.message
    }

    #[track_caller]
    fn assert_draining(&mut self) {
        self.pass(10.0);
        assert!(self.refusal().unwrap().contains("still holds packed batches"));
    }

    #[track_caller]
    fn assert_drained(&mut self) {
        self.pass(10.0);
        assert_eq!(self.refusal(), None);
    }

    fn restore_from(&mut self, backup: State) -> Vec<String> {
        let (state, notes) = backup.restore(&self.redis.guards(), &[], &Deployment::default()).unwrap();
        assert_eq!(state.invariant_violations(), [""; 0]);
        self.state = state;
        self.fail_over();
        notes.into_iter().map(|(_, note)| note).collect()
    }
}

#[test]
fn the_layout_rises_when_a_stream_is_first_packed_and_never_falls() {
    let mut w = world(Plain);
    w.run(set(Plain)).unwrap();
    w.run(create_group("audit", &Create { format: Some(Packed), ..shards(2) })).unwrap();
    w.run(scale(3)).unwrap();
    w.pass(5.0);
    assert_eq!((w.guards(), w.routing().format), ((Plain, V1), Plain));

    let before = w.routing().metadata_version;
    w.run(set(Packed)).unwrap();
    assert_eq!((w.guards(), w.routing().format), ((Packed, V2), Packed));
    assert!(w.routing().metadata_version > before);

    w.run(set(Plain)).unwrap();
    w.assert_drained();
    w.run(scale(5)).unwrap();
    assert_eq!((w.guards(), w.routing().format), ((Plain, V2), Plain));
    assert!(w.state.stream(&orders()).unwrap().ever_packed);
}

#[test]
fn packing_waits_for_format_3_however_it_is_asked_for() {
    let (body, redis) = (Create { format: Some(Packed), ..shards(1) }, Deployment::default);
    let adopt = Adopt { format: Some(Packed), ..Adopt::default() };
    let (new, _) = NewStream::adopted(&adopt, 1, redis()).unwrap();
    for op in [
        create_stream("new", &body),
        Op::create_group("new".parse().unwrap(), billing(), &body, redis()).unwrap(),
        Op::create_category("new".parse().unwrap(), &body, redis()).unwrap(),
        Op::AdoptStream { stream: "new".parse().unwrap(), new, groups: [].into() },
        set(Packed),
    ] {
        let mut w = World::new(1);
        w.state.switch(2);
        assert!(w.apply(op.clone()).unwrap_err().to_string().contains("format 3"), "{op:?}");
        w.state.switch(3);
        w.run(op.clone()).unwrap();
        assert_eq!(w.state.routing(op.stream(), None).unwrap().format, Packed);
    }
    assert_eq!(set(Plain).format(), 1);
}

#[test]
fn only_guarded_members_join_a_packed_stream() {
    let mut w = world(Packed);
    let logged = w.log.len();
    for mut member in [Member::v1("old"), unguarded("own-reads")] {
        let reply = w.heartbeat(&mut member);
        assert_eq!((reply.status, member.reads()), (HeartbeatStatus::UnsupportedProtocol, vec![]));
        assert!(reply.message.unwrap().contains("`orders` has the format `packed`"));
    }
    assert_eq!(w.log.len(), logged);
    assert_eq!(w.join(Member::guarded("a")).reads(), [0, 1]);
}

#[test]
fn a_change_to_packed_is_refused_under_unguarded_members_and_names_them() {
    let mut w = world(Plain);
    let _guarded = w.join(Member::guarded("a"));
    let mut members = vec![w.join(Member::v1("b")), w.join(unguarded("c"))];
    let names = r#""b" of group `billing`, "c" of group `billing`"#;
    assert_eq!(w.run(set(Packed)), Err(Rejection::HasUnguardedMembers(orders(), names.into())));
    members.extend((0..9).map(|n| w.join(Member::v1(&format!("m{n}")))));
    assert!(w.run(set(Packed)).unwrap_err().to_string().contains(r#""m5" of group `billing` and 3 more;"#));
    assert_eq!(w.guards(), (Plain, V1));

    members.iter_mut().for_each(|member| w.leave(member));
    w.run(set(Packed)).unwrap();
}

#[test]
fn a_join_that_the_change_overtakes_in_the_log_is_refused() {
    let mut w = world(Plain);
    let mut call = w.call(&Member::v1("late").heartbeat());
    let rsc_core::HeartbeatAction::Propose(join) = w.leader.handle_heartbeat(&w.state, &mut call, w.now)
    else {
        panic!("a join is logged")
    };
    w.run(set(Packed)).unwrap();
    w.apply(join).unwrap();
    let rsc_core::HeartbeatAction::Reply(Ok(reply)) = w.drive(&mut call) else { panic!("no reply") };
    assert_eq!((reply.status, w.members()), (HeartbeatStatus::UnsupportedProtocol, vec![]));
}

#[test]
fn unguarded_members_wait_for_the_last_batch_of_a_removed_shard_under_any_leader() {
    let mut w = world(Packed);
    w.redis.shard(1).write_batch();
    w.run(scale(1)).unwrap();
    w.run(set(Plain)).unwrap();
    w.assert_draining();
    w.fail_over();
    w.hang("orders:1");
    w.assert_draining();
    w.resume();
    w.assert_draining();

    let mut member = w.join(Member::guarded("a"));
    assert!(w.read(&mut member) > 1);
    w.pass(30.0);
    w.assert_drained();
}

#[test]
fn a_shard_that_has_not_learned_of_the_change_may_still_take_a_batch() {
    let mut w = world(Packed);
    w.pass(5.0);
    w.hang("orders:1");
    w.steps.clear();
    w.apply(set(Plain)).unwrap();
    w.pass(3.0);
    assert!(w.refusal().is_some());
    assert!(matches!(w.steps[0], Step::Sync { wait_for_replicas: true, .. }), "{:?}", w.steps);
    w.redis.shard(1).write_batch();
    w.resume();
    w.assert_draining();
}

#[test]
fn a_late_finding_says_nothing_of_a_later_change() {
    let mut w = world(Packed);
    w.delay = Box::new(is_finding);
    w.run(set(Plain)).unwrap();
    w.pass(1.0);
    assert!(!w.delayed.is_empty());
    w.run(set(Packed)).unwrap();
    w.redis.shard(0).write_batch();
    w.run(set(Plain)).unwrap();
    let late = w.delayed.remove(0);
    w.perform(late);
    assert!(w.may_hold_batches());
    w.resume();
    w.assert_draining();
}

#[test]
fn batches_that_come_back_with_an_earlier_redis_fence_unguarded_members() {
    let mut w = world(Packed);
    let mut earlier = w.redis.clone();
    earlier.shard(0).write_batch();
    w.run(set(Plain)).unwrap();
    w.assert_drained();
    let mut old = w.join(Member::v1("old"));

    w.redis = earlier;
    w.pass(5.0);
    let fenced =
        Event::Fenced { group: billing(), member: "old".parse().unwrap(), cause: FenceCause::Batches };
    assert!(w.events.contains(&fenced), "{:?}", w.events);
    assert_eq!(w.heartbeat(&mut old).status, HeartbeatStatus::UnknownMemberId);
    w.assert_draining();
}

#[test]
fn a_restore_takes_the_format_from_the_guards_if_the_backup_is_older() {
    for knows_the_stream in [true, false] {
        let mut w = world(Plain);
        let backup = if knows_the_stream { w.state.clone() } else { State::default() };
        w.run(set(Packed)).unwrap();
        w.redis.shard(0).write_batch();
        let notes = w.restore_from(backup.clone());
        assert!(notes.iter().any(|note| note.contains("became `packed`")), "{notes:?}");
        assert!(w.refusal().unwrap().contains("has the format `packed`"));

        w.run(set(Plain)).unwrap();
        w.restore_from(backup);
        assert!(w.may_hold_batches(), "before the new leader has seen a shard");
        w.assert_draining();
        assert_eq!(w.guards(), (Plain, V2));
    }
}

#[test]
fn a_restore_keeps_the_format_of_the_backup_if_redis_has_lost_the_guards() {
    for (format, layout) in [(Plain, V1), (Packed, V2)] {
        let mut w = world(format);
        w.redis.flush();
        w.restore_from(w.state.clone());
        w.pass(5.0);
        assert_eq!(w.guards(), (format, layout));
    }
}
