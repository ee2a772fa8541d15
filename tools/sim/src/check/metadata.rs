//! Follows the log: the state's invariants, what each group is owed from when, and which shards a change pauses.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::{Changes, Command, Event, FenceCause, Finding, Op, Outcome, Progress, Rejection, SeekTo};
use rsc_protocol::http::{GroupShard, GroupShards, MigrationState};
use rsc_protocol::shard::Gate;
use rsc_protocol::{GroupName, Incarnation, ShardIndex, StartFrom};

use super::{Book, Mark, Promise, Serial};
use crate::coverage::Seen;
use crate::world::World;

impl World {
    pub(crate) fn check_command(
        &mut self,
        command: Command,
        result: Result<Outcome, Rejection>,
        changes: &Changes,
    ) {
        if command.request_id.is_some_and(|id| !self.oracle.requests.insert(id)) {
            self.saw(Seen::RepeatedChange);
            if !changes.is_empty() {
                self.fail(Promise::DurableMetadata, format!("{:?} acted twice", command.op));
            }
        }
        let Some(outcome) = result.ok().filter(|_| !changes.is_empty()) else { return };
        if let Some(broken) = self.coordinator.state.invariant_violations().pop() {
            self.fail(Promise::Sanity, broken);
        }
        let is_heartbeat = matches!(command.op, Op::Heartbeat { .. });
        self.note_change(command.op, outcome);
        changes.events.iter().for_each(|event| self.note_event(event));
        for mut book in std::mem::take(&mut self.oracle.books) {
            if self.follow(&mut book, is_heartbeat) {
                self.oracle.books.push(book);
            }
        }
    }

    fn note_change(&mut self, op: Op, outcome: Outcome) {
        match op {
            Op::CreateGroup { group, new, .. } => {
                let since = self.coordinator.state.version();
                self.oracle.books.push(Book {
                    name: group.clone(),
                    incarnation: Incarnation(since.0),
                    stream: None,
                    view: None,
                    since,
                    moving: None,
                    marks: Vec::new(),
                    takeovers: BTreeMap::new(),
                    fenced: BTreeMap::new(),
                    released: BTreeSet::new(),
                });
                let to = if new.start_from == StartFrom::Latest { SeekTo::Latest } else { SeekTo::Earliest };
                self.begin_move(&group, to, outcome);
            }
            Op::Seek { group, to, .. } => self.begin_move(&group, to, outcome),
            Op::DeleteGroup { .. } => self.saw(Seen::GroupDeleted),
            Op::DeleteStream { .. } => self.saw(Seen::StreamDeleted),
            Op::Found { finding: Finding::Retired(shards), .. } if self.now.as_secs() > 60 => {
                shards.values().filter(|(_, gone)| *gone).for_each(|_| self.saw(Seen::ShardRetired));
            }
            _ => {}
        }
    }

    /// What is stored now and lies before the target must never come. The rest is owed once the move is done.
    fn begin_move(&mut self, group: &GroupName, to: SeekTo, outcome: Outcome) {
        let Some(book) = self.oracle.books.iter_mut().find(|book| book.name == *group) else { return };
        let mark = |send: &super::records::Send| match (send.stored.filter(|_| send.producer.is_some()), to) {
            (Some(_), SeekTo::Latest) => Mark::Barred,
            (Some(id), SeekTo::Time(ms)) if id.ms < ms => Mark::Barred,
            _ => Mark::Free,
        };
        book.marks = self.oracle.sends.iter().map(mark).collect();
        (book.since, book.moving) = (self.coordinator.state.version(), Some((to, outcome)));
    }

    fn note_event(&mut self, event: &Event) {
        match event {
            Event::Fenced { group, member, cause } => {
                let version = self.coordinator.state.version();
                let books = self.oracle.books.iter_mut().filter(|book| book.name == *group);
                books.for_each(|book| _ = book.fenced.insert(member.clone(), version));
                if matches!(cause, FenceCause::Expired | FenceCause::Evicted) {
                    self.note_contest(&(group.clone(), member.clone()));
                }
                self.saw(match cause {
                    FenceCause::Expired => Seen::Expired,
                    FenceCause::Overran => Seen::Overran,
                    FenceCause::Evicted => Seen::Evicted,
                    FenceCause::Superseded => Seen::Superseded,
                });
            }
            Event::Reshard { state: MigrationState::Active, to: 0, .. } => self.saw(Seen::ScaledToZero),
            Event::Reshard { state: MigrationState::Active, .. } => self.saw(Seen::Published),
            Event::Reshard { state: MigrationState::Deprecated, .. } => self.saw(Seen::ReshardDone),
            Event::Reshard { state: MigrationState::RolledBack, .. } => self.saw(Seen::ReshardRolledBack),
            Event::Reshard { .. } => {}
            Event::Undone { .. } => {
                let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
                if shards.iter().any(|(_, it)| self.redis.view(it).is_some_and(|it| it.gate == Gate::Sealed))
                {
                    self.saw(Seen::SealGivenUp);
                }
            }
            Event::Loss { cause } => self.check_alarm(Seen::LossReported, cause),
        }
    }

    /// Brings a book up to date with the state. Returns whether its group still exists.
    fn follow(&mut self, book: &mut Book, is_heartbeat: bool) -> bool {
        let state = &self.coordinator.state;
        let view = state.group_shards(&self.stream, &book.name, &BTreeMap::new()).ok();
        if let Some((before, after)) = book.view.as_ref().zip(view.as_ref()).filter(|_| is_heartbeat)
            && let Some(index) = needless_pause(before, after)
        {
            let detail = format!("a join or leave pauses shard {index} of {}, which stays put", book.name);
            self.fail(Promise::QuietHandover, detail);
        }
        let existed = std::mem::replace(&mut book.view, view).is_some();
        let progress = book.moving.as_ref().map(|(to, it)| (*to, self.coordinator.state.progress(it)));
        match progress {
            Some((_, Progress::Done(Err(_)))) => return false,
            Some((to, Progress::Done(Ok(_)))) => {
                self.finish_move(book, to);
                if existed {
                    self.saw(Seen::Seek);
                } else if book.marks.iter().any(|mark| *mark != Mark::Free) {
                    self.saw(Seen::LateGroup);
                }
            }
            _ => {}
        }
        book.view.is_some() || !existed
    }

    fn finish_move(&mut self, book: &mut Book, to: SeekTo) {
        book.moving = None;
        book.stream = self.coordinator.state.stream(&self.stream).ok().map(|stream| stream.incarnation);
        let from_ms = match to {
            SeekTo::Earliest => 0,
            SeekTo::Time(ms) => ms,
            SeekTo::Latest => return,
        };
        let stream = book.stream;
        let shards = self.redis.nodes.values().filter(|node| node.shard.incarnation() == stream);
        for entry in shards.flat_map(|node| node.shard.entries()).filter(|entry| entry.id.ms >= from_ms) {
            let serial = Serial::of(&entry.record);
            if book.mark(serial) == Mark::Free && !self.oracle.lapse.covers(serial) {
                book.set(serial, Mark::Owed);
            }
        }
    }
}

/// A shard that was just revoked from the member that should keep it.
fn needless_pause(before: &GroupShards, after: &GroupShards) -> Option<ShardIndex> {
    let was_calm =
        |now: &&GroupShard| before.shards.iter().any(|it| it.shard_index == now.shard_index && !it.revoking);
    let paused =
        after.shards.iter().filter(|it| it.revoking && it.owner == it.target_owner).find(was_calm)?;
    (before.group.generation == after.group.generation).then_some(paused.shard_index)
}
