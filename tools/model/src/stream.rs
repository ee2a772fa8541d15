//! A Redis stream with its consumer groups, and the counts of `stream.lua` and `lag.lua`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use rsc_protocol::{BATCH_FIELD, Entry, EntryId, GroupName, Record};

#[derive(Debug, Clone, Default)]
pub(super) struct Stream {
    /// One for each record, whether or not it is in a batch.
    pub(super) entries: VecDeque<Rc<Entry>>,
    /// How many records each batch has, by the id of its last.
    batches: BTreeMap<EntryId, usize>,
    pub(super) last: EntryId,
    pub(super) added: u64,
    pub(super) groups: BTreeMap<GroupName, Group>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Group {
    pub(super) position: EntryId,
    pub(super) read: Option<u64>,
    /// Each with the consumer that holds it. A batch is pending as a whole, under the id of its last record.
    pub(super) pending: BTreeMap<EntryId, Rc<str>>,
    pub(super) consumers: BTreeSet<Rc<str>>,
}

/// An entry as Redis has it: one record, or all those of a batch.
#[derive(Debug, Clone)]
pub struct StreamEntry(pub(super) Vec<Rc<Entry>>);

impl StreamEntry {
    pub(super) fn id(&self) -> EntryId {
        self.0[self.0.len() - 1].id
    }

    /// What a client sees that cannot unpack it.
    pub(super) fn raw(&self) -> Entry {
        match &self.0[..] {
            [only] => Entry::clone(only),
            batch => {
                let fields = vec![(BATCH_FIELD.into(), batch.len().to_string().into())];
                Entry { id: self.id(), record: Record { key: None, fields } }
            }
        }
    }
}

impl Stream {
    pub(super) fn add(&mut self, now_ms: u64, record: Record) -> Rc<Entry> {
        self.last = if now_ms > self.last.ms { EntryId { ms: now_ms, seq: 0 } } else { self.last.plus(1) };
        self.added += 1;
        let entry = Rc::new(Entry { id: self.last, record });
        self.entries.push_back(entry.clone());
        entry
    }

    /// Makes one batch of the newest `records`.
    pub(super) fn pack(&mut self, records: usize) {
        self.batches.insert(self.last, records);
    }

    pub(super) fn has_batches(&self) -> bool {
        !self.batches.is_empty()
    }

    /// The id of the stream entry that holds the record `id`.
    pub(super) fn entry_id(&self, id: EntryId) -> Option<EntryId> {
        self.entry_at(id)?;
        let batch = self.batches.range(id..).next();
        let holding = batch.filter(|&(&last, &records)| self.rank(last) - self.rank(id) < records);
        Some(holding.map_or(id, |(&last, _)| last))
    }

    /// The stream entry that holds the record `id`.
    pub(super) fn holding(&self, id: EntryId) -> Option<StreamEntry> {
        let last = self.entry_id(id)?;
        let (end, records) = (self.rank(last), self.batches.get(&last).copied().unwrap_or(1));
        Some(StreamEntry(self.entries.range(end - records..end).cloned().collect()))
    }

    /// The stream entries that hold a record after `id`.
    pub(super) fn stream_entries_after(&self, id: EntryId) -> impl Iterator<Item = StreamEntry> {
        let next = |id| self.holding(self.after(id).next()?.id);
        std::iter::successors(next(id), move |entry| next(entry.id()))
    }

    /// Removes the oldest stream entries for as long as `may_remove` allows, given an entry's id and the records that
    /// would be left. Returns their records.
    pub(super) fn remove_oldest(&mut self, may_remove: impl Fn(EntryId, u64) -> bool) -> Vec<Rc<Entry>> {
        let mut removed = Vec::new();
        while let Some(oldest) = self.first().and_then(|id| self.holding(id))
            && may_remove(oldest.id(), self.length() - oldest.0.len() as u64)
        {
            self.batches.remove(&oldest.id());
            removed.extend(self.entries.drain(..oldest.0.len()));
        }
        removed
    }

    pub(super) fn read_group(
        &mut self,
        name: &GroupName,
        consumer: &str,
        count: usize,
    ) -> Option<Vec<Rc<Entry>>> {
        let entries = self.stream_entries_after(self.groups.get(name)?.position).take(count);
        let entries = Vec::from_iter(entries.map(|entry| Rc::new(entry.raw())));
        let (first, last, added) = (self.first().and_then(|id| self.entry_id(id)), self.last, self.added);
        // Redis takes each batch for one record.
        let removed = self.removed() + self.batches.values().map(|&records| records as u64 - 1).sum::<u64>();
        let group = self.groups.get_mut(name)?;
        group.consumers.insert(consumer.into());
        for entry in &entries {
            // Redis counts on from what it was told, and otherwise knows the count only at the two ends.
            let known =
                (entry.id == last).then_some(added).or((Some(entry.id) == first).then_some(removed + 1));
            group.read = group.read.map(|read| read + 1).or(known);
            group.position = entry.id;
            group.pending.insert(entry.id, consumer.into());
        }
        Some(entries)
    }

    /// Whether `XREADGROUP` may have counted a batch as one record in the group's count.
    pub(super) fn may_be_miscounted(&self, group: &Group) -> bool {
        self.has_batches() && !group.consumers.is_empty()
    }

    pub(super) fn length(&self) -> u64 {
        self.entries.len() as u64
    }

    pub(super) fn removed(&self) -> u64 {
        self.added - self.length()
    }

    pub(super) fn first(&self) -> Option<EntryId> {
        self.entries.front().map(|entry| entry.id)
    }

    pub(super) fn newest(&self) -> Option<EntryId> {
        self.entries.back().map(|entry| entry.id)
    }

    /// How many records are at or below `id`.
    fn rank(&self, id: EntryId) -> usize {
        self.entries.partition_point(|entry| entry.id <= id)
    }

    pub(super) fn after(&self, id: EntryId) -> impl Iterator<Item = &Rc<Entry>> {
        self.entries.range(self.rank(id)..)
    }

    pub(super) fn entry_at(&self, id: EntryId) -> Option<&Rc<Entry>> {
        self.entries.get(self.rank(id).checked_sub(1)?).filter(|entry| entry.id == id)
    }

    pub(super) fn true_count(&self, position: EntryId) -> u64 {
        self.removed() + self.rank(position) as u64
    }

    /// The number of records up to `position`. Like the script, it trusts `stored` if that is plausible.
    pub(super) fn count_at(&self, position: EntryId, stored: Option<u64>) -> u64 {
        let (count, inside) = (self.true_count(position), self.removed() + 1..self.added);
        stored.filter(|stored| inside.contains(&count) && inside.contains(stored)).unwrap_or(count)
    }

    /// The pending entries up to the position that the stream still holds.
    pub(super) fn held_pending<'a>(&self, group: &'a Group) -> impl Iterator<Item = EntryId> + 'a {
        let first = self.first();
        group
            .pending
            .range(..=group.position)
            .map(|(&id, _)| id)
            .filter(move |&id| first.is_some_and(|it| it <= id))
    }

    /// Each consumer's oldest of those.
    pub(super) fn holders(&self, group: &Group) -> Vec<(String, EntryId)> {
        let mut oldest = BTreeMap::new();
        for id in self.held_pending(group) {
            oldest.entry(&group.pending[&id]).or_insert(id);
        }
        oldest.into_iter().map(|(name, id)| (name.to_string(), id)).collect()
    }

    pub(super) fn next_unread(&self, group: &Group) -> Option<EntryId> {
        self.held_pending(group).next().or_else(|| self.after(group.position).next().map(|entry| entry.id))
    }

    pub(super) fn lag(&self, group: &Group) -> u64 {
        let stored = group.read.filter(|_| !self.may_be_miscounted(group));
        self.added - self.count_at(group.position, stored) + self.held_pending(group).count() as u64
    }

    /// The lag of the slowest group.
    pub(super) fn unread(&self) -> u64 {
        self.groups.values().map(|group| self.lag(group)).max().unwrap_or(self.length())
    }

    pub(super) fn set_position(&mut self, name: &GroupName, position: EntryId, read: Option<u64>) {
        if let Some(group) = self.groups.get_mut(name) {
            (group.position, group.read) = (position, read);
        }
    }

    /// Keeps the pending ids that pass the test, and returns how many did not.
    pub(super) fn retain_pending(&mut self, name: &GroupName, keep: impl Fn(EntryId) -> bool) -> u64 {
        let group = self.groups.get_mut(name);
        group.map_or(0, |group| group.pending.extract_if(.., |&id, _| !keep(id)).count() as u64)
    }

    /// Acknowledges single records. A batch stays pending, as its other records may be unhandled.
    pub(super) fn acknowledge(&mut self, name: &GroupName, ids: &[EntryId]) {
        let plain = Vec::from_iter(ids.iter().copied().filter(|id| !self.batches.contains_key(id)));
        self.retain_pending(name, |id| !plain.contains(&id));
    }

    /// Forgets the consumers that have nothing pending.
    pub(super) fn drop_idle_consumers(&mut self, name: &GroupName) {
        if let Some(Group { consumers, pending, .. }) = self.groups.get_mut(name) {
            consumers.retain(|consumer| pending.values().any(|holder| holder == consumer));
        }
    }

    pub(super) fn drop_trimmed_pending(&mut self, name: &GroupName) -> u64 {
        let first = self.first();
        self.retain_pending(name, |id| first.is_some_and(|first| first <= id))
    }
}
