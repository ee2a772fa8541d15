//! A Redis stream with its consumer groups, and the counts of `stream.lua`.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use rsc_protocol::{Entry, EntryId, GroupName, Record};

#[derive(Debug, Clone, Default)]
pub(super) struct Stream {
    pub(super) entries: VecDeque<Rc<Entry>>,
    pub(super) last: EntryId,
    pub(super) added: u64,
    pub(super) groups: BTreeMap<GroupName, Group>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Group {
    pub(super) position: EntryId,
    pub(super) read: Option<u64>,
    /// Each with the consumer that holds it.
    pub(super) pending: BTreeMap<EntryId, Rc<str>>,
}

impl Stream {
    pub(super) fn add(&mut self, now_ms: u64, record: Record) -> Rc<Entry> {
        self.last = if now_ms > self.last.ms { EntryId { ms: now_ms, seq: 0 } } else { self.last.plus(1) };
        self.added += 1;
        let entry = Rc::new(Entry { id: self.last, record });
        self.entries.push_back(entry.clone());
        entry
    }

    pub(super) fn read_group(
        &mut self,
        name: &GroupName,
        consumer: &str,
        count: usize,
    ) -> Option<Vec<Rc<Entry>>> {
        let entries: Vec<_> = self.after(self.groups.get(name)?.position).take(count).cloned().collect();
        let (first, last, added, removed) = (self.first(), self.last, self.added, self.removed());
        let group = self.groups.get_mut(name)?;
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

    /// How many entries are at or below `id`.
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

    /// The number of entries up to `position`. Like the script, it trusts `stored` if that is plausible.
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
        self.added - self.count_at(group.position, group.read) + self.held_pending(group).count() as u64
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

    pub(super) fn drop_trimmed_pending(&mut self, name: &GroupName) -> u64 {
        let first = self.first();
        self.retain_pending(name, |id| first.is_some_and(|first| first <= id))
    }
}
