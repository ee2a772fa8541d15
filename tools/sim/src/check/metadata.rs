//! Checks each committed command: the state's invariants, which records each group must receive, and which slices a
//! change pauses.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::{Changes, Command, Event, FenceCause, Finding, Op, Outcome, Progress, Rejection, SeekTo};
use rsc_protocol::http::{GroupShards, MigrationState};
use rsc_protocol::{GroupName, GroupOrder, Incarnation, Slice, StartFrom, StreamFormat};

use super::slices::slices_of;
use crate::coverage::Probe;
use crate::ids::Serial;
use crate::oracle::{Expect, GroupModel, HeldHistory, SentRecord};
use crate::promise::Promise;
use crate::world::World;

impl World {
    pub(crate) fn check_command(
        &mut self,
        command: Command,
        result: Result<Outcome, Rejection>,
        changes: &Changes,
    ) {
        if command.request_id.is_some_and(|id| !self.oracle.requests.insert(id)) {
            self.hit(Probe::RepeatedChange);
            if !changes.is_empty() {
                self.fail(Promise::DurableMetadata, format!("{:?} acted twice", command.op));
            }
        }
        match result {
            Err(Rejection::HasUnguardedMembers(..)) => self.hit(Probe::PackingRefused),
            Err(Rejection::HasOldMembers(..)) => self.hit(Probe::KeyOrderRefused),
            _ => {}
        }
        let Some(outcome) = result.ok().filter(|_| !changes.is_empty()) else { return };
        if let Some(broken) = self.coordinator.state.invariant_violations().pop() {
            self.fail(Promise::Sanity, broken);
        }
        self.check_batches_known();
        let is_heartbeat = matches!(command.op, Op::Heartbeat { .. });
        self.note_change(command.op, outcome);
        changes.events.iter().for_each(|event| self.note_event(event));
        for mut model in std::mem::take(&mut self.oracle.models) {
            if self.follow(&mut model, is_heartbeat) {
                self.oracle.models.push(model);
            }
        }
    }

    fn note_change(&mut self, op: Op, outcome: Outcome) {
        match op {
            Op::CreateGroup { group, new, .. } => {
                let since = self.coordinator.state.version();
                self.oracle.models.push(GroupModel {
                    name: group.clone(),
                    incarnation: Incarnation(since.0),
                    stream: None,
                    view: None,
                    since,
                    moving: None,
                    expectations: Vec::new(),
                    takeovers: BTreeMap::new(),
                    fenced: BTreeMap::new(),
                    released: BTreeSet::new(),
                    restarted: BTreeSet::new(),
                    tokens: BTreeMap::new(),
                    commits: BTreeMap::new(),
                    held: HeldHistory::default(),
                });
                let to = if new.start_from == StartFrom::Latest { SeekTo::Latest } else { SeekTo::Earliest };
                self.begin_move(&group, to, outcome);
            }
            Op::Seek { group, to, .. } => {
                if self.redis.held(&group).next().is_some() {
                    self.hit(Probe::SeekOverHeld);
                }
                self.begin_move(&group, to, outcome);
            }
            Op::UpdateGroup { order: Some(GroupOrder::Key), .. } => self.hit(Probe::ToKeyOrder),
            Op::UpdateGroup { .. } => self.hit(Probe::ToShardOrder),
            Op::UpdateStream { settings, .. } if settings.format.is_some() => {
                self.hit(match settings.format {
                    Some(StreamFormat::Packed) => Probe::ToPacked,
                    _ => Probe::ToPlain,
                })
            }
            Op::DeleteGroup { .. } => self.hit(Probe::GroupDeleted),
            Op::DeleteStream { .. } => self.hit(Probe::StreamDeleted),
            Op::Found { finding: Finding::Retired(shards), .. } if self.now.as_secs() > 60 => {
                shards.values().filter(|(_, gone)| *gone).for_each(|_| self.hit(Probe::ShardRetired));
            }
            _ => {}
        }
    }

    /// Records that are stored now and lie before the target are forbidden. The others are required once the move is
    /// done.
    fn begin_move(&mut self, group: &GroupName, to: SeekTo, outcome: Outcome) {
        let Some(model) = self.oracle.models.iter_mut().find(|model| model.name == *group) else { return };
        let expected = |send: &SentRecord| match (send.stored.filter(|_| send.producer.is_some()), to) {
            (Some(_), SeekTo::Latest) => Expect::Forbidden,
            (Some(id), SeekTo::Time(ms)) if id.ms < ms => Expect::Forbidden,
            _ => Expect::Optional,
        };
        model.expectations = self.oracle.sends.iter().map(expected).collect();
        model.commits.clear();
        model.held.delays.clear();
        (model.since, model.moving) = (self.coordinator.state.version(), Some((to, outcome)));
    }

    fn note_event(&mut self, event: &Event) {
        match event {
            Event::Fenced { group, member, cause } => {
                let version = self.coordinator.state.version();
                let models = self.oracle.models.iter_mut().filter(|model| model.name == *group);
                models.for_each(|model| _ = model.fenced.insert(member.clone(), version));
                if matches!(cause, FenceCause::Expired | FenceCause::Evicted) {
                    self.allow_displacement(&(group.clone(), member.clone()));
                }
                self.hit(match cause {
                    FenceCause::Expired => Probe::Expired,
                    FenceCause::RebalanceTimeout => Probe::Overran,
                    FenceCause::Evicted => Probe::Evicted,
                    FenceCause::Superseded => Probe::Superseded,
                    FenceCause::Batches => Probe::V1Refused,
                    FenceCause::Slices => Probe::OldRefused,
                });
            }
            Event::Reshard { state: MigrationState::Active, to: 0, .. } => self.hit(Probe::ScaledToZero),
            Event::Reshard { state: MigrationState::Active, .. } => {
                self.hit(Probe::Published);
                if self.holds_batches() {
                    self.hit(Probe::ReshardWithBatches);
                }
            }
            Event::Reshard { state: MigrationState::Deprecated, .. } => self.hit(Probe::ReshardDone),
            Event::Reshard { state: MigrationState::RolledBack, .. } => self.hit(Probe::ReshardRolledBack),
            Event::Reshard { .. } => {}
            Event::Autoscale(decision) => self.check_decision(decision),
            Event::Undone { .. } => {
                let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
                if shards.iter().any(|(_, it)| self.redis.is_sealed(it)) {
                    self.hit(Probe::SealGivenUp);
                }
            }
            Event::SlicesFound { group } => {
                self.check_loss_report(Probe::LossReported, &format!("{group} has slices again"));
            }
            Event::Loss { cause } => self.check_loss_report(Probe::LossReported, cause),
        }
    }

    /// Updates a group's model from the state. Returns whether the group still exists.
    fn follow(&mut self, model: &mut GroupModel, is_heartbeat: bool) -> bool {
        let state = &self.coordinator.state;
        let view = state.group_shards(&self.stream, &model.name, &BTreeMap::new()).ok();
        if let Some((before, after)) = model.view.as_ref().zip(view.as_ref()).filter(|_| is_heartbeat)
            && let Some(slice) = needless_pause(before, after)
        {
            let detail = format!("a join or leave pauses {slice} of {}, which stays put", model.name);
            self.fail(Promise::QuietHandover, detail);
        }
        if let Some(after) = &view {
            model.held.had_slices |= after.group.may_have_slices;
            model.view.iter().for_each(|before| self.note_slices(before, after));
        }
        let existed = std::mem::replace(&mut model.view, view).is_some();
        let progress = model.moving.as_ref().map(|(to, it)| (*to, self.coordinator.state.progress(it)));
        match progress {
            Some((_, Progress::Done(Err(_)))) => return false,
            Some((to, Progress::Done(Ok(_)))) => {
                self.finish_move(model, to);
                if existed {
                    self.hit(Probe::Seek);
                } else if model.expectations.iter().any(|expected| *expected != Expect::Optional) {
                    self.hit(Probe::LateGroup);
                }
            }
            _ => {}
        }
        model.view.is_some() || !existed
    }

    fn finish_move(&mut self, model: &mut GroupModel, to: SeekTo) {
        model.moving = None;
        model.stream = self.coordinator.state.stream(&self.stream).ok().map(|stream| stream.incarnation);
        let from_ms = match to {
            SeekTo::Earliest => 0,
            SeekTo::Time(ms) => ms,
            SeekTo::Latest => return,
        };
        let stream = model.stream;
        let shards = self.redis.nodes.values().filter(|node| node.shard.incarnation() == stream);
        for entry in shards.flat_map(|node| node.shard.entries()).filter(|entry| entry.id.ms >= from_ms) {
            let serial = Serial::of(&entry.record);
            if model.expected(serial) == Expect::Optional && !self.oracle.recovery.excuses(serial) {
                model.set(serial, Expect::Required);
            }
        }
    }
}

/// A slice that was just revoked from the member that should keep it.
fn needless_pause(before: &GroupShards, after: &GroupShards) -> Option<Slice> {
    let was_calm = |slice: Slice| slices_of(before).any(|it| it.slice == slice && !it.revoking);
    let paused = slices_of(after).find(|it| it.revoking && it.owner == it.target && was_calm(it.slice))?;
    (before.group.generation == after.group.generation).then_some(paused.slice)
}
