//! `sync.lua`, `sync_groups.lua`, `inspect.lua`, `trim.lua` and `delete.lua`.

use rsc_protocol::shard::{
    Delete, Deleted, Gate, GroupSpec, GroupView, GuardLayout, Inspect, Inspected, Partial, Reset, ShardRef,
    ShardSpec, ShardView, SliceView, Synced, Trim,
};
use rsc_protocol::{EntryId, GroupName, Incarnation, KeyRange, Version};

use crate::Shard;
use crate::guard::{Guard, GuardState};
use crate::slices::GuardGroup;
use crate::stream::{Group, Stream};

impl Shard {
    /// Makes the shard match `spec`.
    pub fn sync(&mut self, spec: &ShardSpec) -> Synced {
        let incarnation = spec.shard.incarnation;
        let ours = self.guard.as_ref().filter(|guard| guard.cluster == spec.cluster);
        let same = ours.filter(|guard| guard.incarnation == incarnation);
        let is_deleted =
            same.is_some_and(|guard| guard.state == GuardState::Deleted && guard.version == spec.version);
        let replaces = same.is_none() && ours.is_some_and(Guard::is_live);
        if ours.is_none() && self.incarnation().is_some() {
            return Synced::Occupied;
        } else if let Some(guard) =
            ours.filter(|it| it.version > spec.version || it.incarnation > incarnation || is_deleted)
        {
            return Synced::Stale(guard.version);
        } else if self.stream.is_some() && !replaces && spec.fresh && same.is_none() {
            return Synced::Occupied;
        }
        let found = same.filter(|guard| guard.is_live() && self.stream.is_some()).map(|guard| guard.version);
        if spec.delta.as_ref().is_some_and(|delta| found != Some(delta.base)) {
            return Synced::Diverged;
        }
        let may_reset = found != Some(spec.version);
        let drops_held = |group: &GroupSpec| {
            let guarded = same
                .filter(|it| it.held.contains_key(&group.incarnation))
                .and_then(|it| it.groups.get(&group.name));
            guarded.is_some_and(|guarded| due_reset(guarded, group, may_reset).is_some())
        };
        let names_held = self.guard.is_none() && !spec.fresh || spec.groups.iter().any(drops_held);
        if same.is_none() {
            self.wipe_guard();
        }
        if replaces {
            self.unlink();
        }
        let guard = self.guard.get_or_insert_with(|| Guard::new(&spec.cluster, incarnation));
        if guard.is_live() && self.stream.is_none() {
            guard.producers.clear();
            guard.marks.clear();
            guard.size_hint = None;
            guard.groups.values_mut().flat_map(|it| &mut it.slices).for_each(|slice| slice.acked.clear());
        }
        let stream = self.stream.get_or_insert_default();
        let mut notify = sync_gate(guard, stream, spec) || found.is_none();
        let mut new_groups = Vec::new();
        for group in &spec.groups {
            let guarded = guard.groups.get(&group.name).filter(|it| it.incarnation >= group.incarnation);
            let reset = guarded.map_or(Version(0), |guarded| guarded.reset);
            new_groups.extend((names_held && guarded.is_none()).then_some(group.incarnation));
            notify |= sync_group(guard, stream, group, may_reset);
            if names_held && guard.groups[&group.name].reset > reset {
                self.held.remove(&group.incarnation);
                guard.held.remove(&group.incarnation);
            }
        }
        let names = Vec::from_iter(spec.groups.iter().map(|group| &group.name));
        let is_gone = |name: &GroupName| match &spec.delta {
            Some(delta) => delta.removed.contains(name),
            None => !names.contains(&name),
        };
        for (name, _) in guard.groups.extract_if(.., |name, _| is_gone(name)) {
            stream.groups.remove(&name);
            notify = true;
        }
        self.effects.notified |= notify;
        new_groups.into_iter().for_each(|group| self.save_held(group, 0));
        self.purge_held();
        match self.inspect(&spec.shard) {
            Inspected::Found(mut view) => {
                if let Some(delta) = &spec.delta {
                    self.make_partial(&mut view, &names, delta.after, &delta.removed);
                }
                Synced::Done { found, view }
            }
            Inspected::Missing => unreachable!("both keys were just made"),
        }
    }

    /// Describes what `inspect` asks for, and notifies readers if there are entries that they were not told of.
    pub fn inspect_for(&mut self, inspect: &Inspect) -> Inspected {
        let Inspected::Found(mut view) = self.inspect(&inspect.shard) else { return Inspected::Missing };
        self.effects.notified |= view.length > 0 && inspect.announced.is_some_and(|id| id != view.last);
        if let Some(only) = &inspect.only {
            let grown = only.if_grown.iter().filter(|_| view.last != only.after);
            let names = Vec::from_iter(only.groups.iter().chain(grown));
            self.make_partial(&mut view, &names, only.after, &[]);
        }
        Inspected::Found(view)
    }

    /// Makes a view partial, unless it lacks one of `names`.
    fn make_partial(
        &self,
        view: &mut ShardView,
        names: &[&GroupName],
        after: EntryId,
        removed: &[GroupName],
    ) {
        if names.iter().all(|name| view.group(name).is_some()) {
            view.groups.retain(|group| names.contains(&&group.name));
            for group in view.groups.iter_mut().filter(|group| group.pending == 0) {
                let (Some(guard), Some(stream)) = (&self.guard, &self.stream) else { return };
                let guarded = &guard.groups[&group.name];
                if guarded.is_claimed_whole() {
                    let (position, read) = guarded.position();
                    *group = self.describe(stream, guarded, &Group { position, read, ..Group::default() });
                }
            }
            let first_new = self.entries().map(|entry| entry.id).find(|&id| id > after);
            view.partial = Some(Partial { first_new, removed: removed.to_vec() });
        }
    }

    /// Describes the shard.
    pub fn inspect(&self, shard: &ShardRef) -> Inspected {
        let guard = self.guard.as_ref().filter(|guard| guard.incarnation == shard.incarnation);
        let (Some(guard @ Guard { state: GuardState::Live(gate), .. }), Some(stream)) = (guard, &self.stream)
        else {
            return Inspected::Missing;
        };
        let groups = guard.groups.iter();
        let groups = groups
            .filter_map(|(name, guarded)| Some(self.describe(stream, guarded, stream.groups.get(name)?)));
        Inspected::Found(ShardView {
            has_batches: stream.has_batches(),
            version: guard.version,
            generation: guard.generation,
            gate: *gate,
            cut: guard.cuts.get(&guard.generation).copied().filter(|_| *gate == Gate::Sealed),
            length: stream.length(),
            entries_added: stream.added,
            first: stream.first(),
            last: stream.last,
            loss_reports: guard.losses.reports.last,
            arrivals: guard.losses.arrivals,
            groups: groups.collect(),
            partial: None,
            producers: guard.named.len() as u64,
        })
    }

    /// Applies retention, and returns how many records went. `now_ms` is Redis's clock.
    pub fn trim(&mut self, now_ms: u64, trim: &Trim) -> u64 {
        let (Some(guard), Some(stream)) = (&self.guard, &mut self.stream) else { return 0 };
        let ours = guard.is_live() && guard.incarnation == trim.shard.incarnation;
        let whole = !stream.groups.is_empty() && guard.groups.keys().all(|it| stream.groups.contains_key(it));
        if !ours || guard.version > trim.version || !whole {
            return 0;
        }
        let floor = stream.groups.values().filter_map(|group| stream.next_unread(group)).min();
        let before = stream.length();
        self.effects.removed.extend(stream.remove_oldest(|id, left| {
            let is_read = floor.is_none_or(|floor| id < floor);
            is_read && (left >= trim.keep || id.ms + trim.retention_ms <= now_ms)
        }));
        before - stream.length()
    }

    /// Deletes the shard, and turns its guard into a tombstone.
    pub fn delete(&mut self, delete: &Delete) -> Deleted {
        let incarnation = delete.shard.incarnation;
        let ours = self.guard.as_ref().filter(|guard| guard.cluster == delete.cluster);
        let same = ours.is_some_and(|guard| guard.incarnation == incarnation);
        let holds_any = |guard: &Guard| {
            let has_dead_letters = guard.groups.values().any(|guarded| guarded.dead_letters > 0);
            let has_held = guard.held.values().any(|held| held.totals.records > 0);
            let has_outputs = guard.groups.values().any(|guarded| guarded.waiting_outputs() > Some(0));
            has_outputs
                || !guard.named.is_empty()
                || self
                    .stream
                    .as_ref()
                    .is_some_and(|stream| stream.length() > 0 || has_dead_letters || has_held)
        };
        match ours {
            None if self.guard.is_some() || self.stream.is_some() => return Deleted::Done,
            Some(guard) if guard.incarnation > incarnation => return Deleted::Done,
            Some(guard) if guard.version > delete.version => return Deleted::Stale,
            Some(guard) if same && guard.state == GuardState::Deleted => return Deleted::Done,
            Some(guard) if same && delete.only_if_empty && holds_any(guard) => return Deleted::NotEmpty,
            _ => {}
        }
        let last = if same || ours.is_some_and(Guard::is_live) { self.unlink() } else { None };
        if !same {
            self.wipe_guard();
        }
        let guard = self.guard.get_or_insert_with(|| Guard::new(&delete.cluster, incarnation));
        guard.groups.values_mut().for_each(|guarded| guarded.dead_letters = 0);
        guard.losses.reports = Default::default();
        if !delete.only_if_empty {
            (guard.marks, guard.named) = Default::default();
            guard.groups.values_mut().for_each(|guarded| guarded.outboxes.clear());
        }
        guard.state = if delete.only_if_empty { GuardState::Removed } else { GuardState::Deleted };
        (guard.version, guard.last, self.effects.notified) = (delete.version, last.or(guard.last), true);
        self.purge_held();
        Deleted::Done
    }

    fn wipe_guard(&mut self) {
        for group in self.guard.take().iter().flat_map(|guard| guard.held.keys()) {
            self.held.remove(group);
        }
    }

    /// Deletes the held keys of the groups that are gone.
    fn purge_held(&mut self) {
        let Some(guard) = &mut self.guard else { return };
        let is_live = guard.is_live();
        let is_alive =
            |group: &Incarnation| is_live && guard.groups.values().any(|it| it.incarnation == *group);
        for (group, _) in guard.held.extract_if(.., |group, _| !is_alive(group)) {
            self.held.remove(&group);
        }
    }

    /// Removes the stream key, and returns its last id.
    fn unlink(&mut self) -> Option<EntryId> {
        let stream = self.stream.take()?;
        self.effects.removed.extend(stream.entries);
        Some(stream.last)
    }

    fn describe(&self, stream: &Stream, guarded: &GuardGroup, actual: &Group) -> GroupView {
        let lowest =
            guarded.sliced.map(|it| Group { position: it.position, read: it.read, ..Group::default() });
        let (group, held) = (lowest.as_ref().unwrap_or(actual), self.mirror(guarded.incarnation).totals);
        let unpassed = guarded.sliced.map_or(u64::MAX, |it| stream.added.saturating_sub(it.passed));
        let slices = guarded.slices.iter().filter(|_| guarded.sliced.is_some());
        GroupView {
            name: guarded.name.clone(),
            incarnation: guarded.incarnation,
            epoch: guarded.epoch(),
            position: group.position,
            next_unread: stream.next_unread(group),
            pending: actual.pending.len() as u64,
            holders: stream.holders(group),
            lag: Some(stream.lag(group).min(unpassed) + held.records),
            dead_letters: guarded.dead_letters,
            slices: slices
                .map(|it| SliceView { keys: it.keys, epoch: it.epoch, position: it.position })
                .collect(),
            held,
            outputs: guarded.waiting_outputs(),
        }
    }
}

/// Returns whether readers must be notified.
fn sync_gate(guard: &mut Guard, stream: &mut Stream, spec: &ShardSpec) -> bool {
    let (generation, state) = (spec.generation, GuardState::Live(spec.gate));
    let leads = generation >= guard.generation;
    let unchanged = (generation, state) == (guard.generation, guard.state);
    let own_cut =
        guard.cuts.get(&generation).copied().filter(|_| unchanged && spec.gate == Gate::Sealed || !leads);
    (guard.version, guard.max_len, guard.overflow) = (spec.version, spec.max_len, spec.overflow);
    guard.layout = if stream.has_batches() { GuardLayout::V2 } else { guard.layout.max(spec.layout) };
    if guard.layout == GuardLayout::V2 {
        guard.format = spec.format;
    }
    if leads {
        (guard.generation, guard.state) = (generation, state);
    } else if !guard.is_live() {
        guard.state = GuardState::Live(Gate::Closed);
    }
    let floors = spec.cuts.iter().map(|&(_, cut)| cut).chain(guard.last.take()).chain(own_cut);
    stream.last = floors.fold(stream.last, Ord::max);

    if guard.synced_cuts.as_ref().is_none_or(|(at, cuts)| (*at, cuts) != (generation, &spec.cuts)) {
        guard.cuts.retain(|&sealed, _| sealed >= generation);
        guard.cuts.extend(spec.cuts.iter().copied());
        guard.synced_cuts = Some((generation, spec.cuts.clone()));
    }
    if leads && spec.gate != Gate::Sealed {
        guard.cuts.remove(&generation);
    } else if leads && own_cut.is_none() {
        guard.cuts.insert(generation, stream.last);
    }
    leads && !unchanged
}

/// Returns whether readers must be notified.
fn sync_group(guard: &mut Guard, stream: &mut Stream, spec: &GroupSpec, may_reset: bool) -> bool {
    let name = &spec.name;
    if guard.groups.get(name).is_some_and(|guarded| guarded.incarnation < spec.incarnation) {
        guard.groups.remove(name);
        stream.groups.remove(name);
    }
    let fingerprint = |guarded: &GuardGroup| {
        (Vec::from_iter(guarded.slices.iter().map(|it| (it.keys, it.epoch, it.claimed))), guarded.reset)
    };
    let before = guard.groups.get(name).map(fingerprint);
    let guarded = guard.groups.entry(name.clone()).or_insert_with(|| GuardGroup::new(name, spec.incarnation));
    if !stream.groups.contains_key(name) {
        stream.groups.insert(name.clone(), Group::default());
        guarded.restart(stream, EntryId::ZERO, stream.removed());
    }
    let (raises, was_sliced) = (spec.epoch > guarded.epoch(), guarded.sliced.is_some());
    if guarded.raise(KeyRange::ALL, spec.epoch) && was_sliced {
        guarded.save(stream);
    }
    if let Some((version, reset)) = due_reset(guarded, spec, may_reset) {
        (guarded.reset, guarded.skipped) = (version, Vec::new());
        for slice in &mut guarded.slices {
            (slice.acked, slice.stored_attempts) = Default::default();
        }
        stream.retain_pending(name, |_| false);
        stream.drop_idle_consumers(name);
        let position = match reset {
            Reset::Latest => stream.last,
            Reset::After(id) => id.min(stream.last),
        };
        guarded.restart(stream, position, stream.true_count(position));
    } else if raises && spec.rewind && guarded.sliced.is_none() {
        rewind(stream, name);
    }
    let mut has_raised = false;
    for &(keys, epoch) in &spec.slices {
        if guarded.sliced.is_none() && epoch > guarded.epoch() {
            guarded.begin_slices(stream);
        }
        has_raised |= guarded.raise(keys, epoch);
    }
    if has_raised {
        guarded.save(stream);
    }
    before != Some(fingerprint(guarded))
}

fn due_reset(guarded: &GuardGroup, spec: &GroupSpec, may_reset: bool) -> Option<(Version, Reset)> {
    spec.reset.filter(|&(version, _)| may_reset && version > guarded.reset)
}

/// Moves the Redis group back to before its oldest pending entry.
fn rewind(stream: &mut Stream, name: &GroupName) {
    stream.drop_trimmed_pending(name);
    let Some(oldest) = stream.held_pending(&stream.groups[name]).next() else { return };
    let previous = stream.entries.iter().map(|it| it.id).rfind(|&id| stream.entry_id(id) < Some(oldest));
    let position = previous.unwrap_or(EntryId::ZERO);
    stream.set_position(name, position, Some(stream.true_count(position)));
}
