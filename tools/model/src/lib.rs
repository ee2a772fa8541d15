//! A model of one shard in Redis: its stream, its guard, its held keys, and the scripts of `rsc-shard`.
//!
//! Each method returns what its script returns, which the conformance test in `tools/sim` checks against a real Redis.
//! The model keeps single records and counts those, so it has none of the arithmetic by which the scripts count batches.
//! Not modelled: `XDEL`, full memory, expiry after hours or days, large records, damaged batches, the limits on dead
//! letters, named producers and acknowledged ids, released SDKs' scripts, and the limits on one script's work.

mod append;
mod dead_letters;
mod guard;
mod held;
mod losses;
mod manage;
mod move_held;
mod queues;
mod read;
mod relay;
mod slices;
mod source_state;
mod sources;
mod stream;

use std::collections::BTreeMap;
use std::rc::Rc;

use rsc_protocol::shard::{Notification, RecordId};
use rsc_protocol::{Entry, EntryId, GroupName, Incarnation, Record};

use crate::guard::Guard;
pub use crate::move_held::MovePage;
use crate::queues::Queues;
use crate::stream::Stream;
pub use crate::stream::StreamEntry;

/// The Redis keys of one shard. By default none exists.
#[derive(Debug, Clone, Default)]
pub struct Shard {
    stream: Option<Stream>,
    guard: Option<Guard>,
    /// By the group's incarnation.
    held: BTreeMap<Incarnation, Queues>,
    /// The keys and the bytes that a group may hold, in place of the real limits.
    pub held_limits: Option<(u64, u64)>,
    /// The side effects of requests since the caller last reset this.
    pub effects: Effects,
}

/// The side effects of requests, whatever their replies.
#[derive(Debug, Clone, Default)]
pub struct Effects {
    /// Records that were appended.
    pub added: Vec<Rc<Entry>>,
    /// Records that a trim or a delete removed.
    pub removed: Vec<Rc<Entry>>,
    /// Records that `drop-oldest` removed.
    pub dropped: Vec<Rc<Entry>>,
    /// Held records that became dead letters.
    pub given_up: Vec<RecordId>,
    /// Whether readers were notified.
    pub notified: bool,
    /// The records that came with the notification.
    pub notification: Option<Notification>,
}

/// The plain Redis commands of version 1 clients, which bypass the guard, and accessors for checkers.
impl Shard {
    /// `XADD NOMKSTREAM`. `now_ms` is Redis's clock.
    pub fn xadd(&mut self, now_ms: u64, record: Record) -> Option<EntryId> {
        let entry = self.stream.as_mut()?.add(now_ms, record);
        self.effects.added.push(entry.clone());
        Some(entry.id)
    }

    /// `XREADGROUP … >`, or none if there is no such group. A batch is one entry, with the field `rsc:batch`.
    pub fn xreadgroup(&mut self, group: &GroupName, consumer: &str, count: usize) -> Option<Vec<Rc<Entry>>> {
        self.stream.as_mut()?.read_group(group, consumer, count)
    }

    /// `XACK`.
    pub fn xack(&mut self, group: &GroupName, id: EntryId) -> bool {
        let group = self.stream.as_mut().and_then(|stream| stream.groups.get_mut(group));
        group.is_some_and(|group| group.pending.remove(&id).is_some())
    }

    /// `DEL` of the stream alone.
    pub fn del_stream(&mut self) {
        self.stream = None;
    }

    /// `DEL` of the guard and the dead letters.
    pub fn del_guard(&mut self) {
        self.guard = None;
    }

    /// `DEL` of every group's held keys.
    pub fn del_held(&mut self) {
        self.held.clear();
    }

    /// Whether it holds a packed batch.
    pub fn has_batches(&self) -> bool {
        self.stream.as_ref().is_some_and(Stream::has_batches)
    }

    /// Whether the record `id` is in a batch that goes on after it.
    pub fn is_inside_batch(&self, id: EntryId) -> bool {
        self.stream.as_ref().and_then(|stream| stream.entry_id(id)).is_some_and(|last| last != id)
    }

    /// The records, oldest first.
    pub fn entries(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.stream.iter().flat_map(|stream| &stream.entries)
    }

    /// An id that no trimmed entry is above, if any was trimmed.
    pub fn trimmed_through(&self) -> Option<EntryId> {
        let stream = self.stream.as_ref().filter(|stream| stream.removed() > 0)?;
        Some(stream.first().unwrap_or(stream.last))
    }

    /// The incarnation of the guard, unless that is missing or a tombstone.
    pub fn incarnation(&self) -> Option<Incarnation> {
        self.guard.as_ref().filter(|guard| guard.is_live()).map(|guard| guard.incarnation)
    }
}
