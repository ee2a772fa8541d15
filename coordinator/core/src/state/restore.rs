//! Reconciles the state of a backup with Redis, which has moved on since.
//!
//! Where a guard knows more than the backup, the guard wins. Nothing that Redis holds is dropped unless
//! Redis itself shows that a user deleted it, and every difference is reported.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rsc_protocol::shard::{FoundGuard, ShardState};
use rsc_protocol::{
    EntryId, Generation, GroupName, Incarnation, KeyLayout, ShardIndex, ShardKey, StreamFormat, StreamName,
    StreamSettings, Version,
};

use super::{State, Tombstone};
use crate::changes::Tx;
use crate::command::{Deployment, NewGroup};
use crate::group::Group;
use crate::group::order::{HeldKeys, OrderPhase, Readers};
use crate::layout::{Layout, Shard};
use crate::rejection::Rejection;
use crate::stored::FORMAT;
use crate::stream::{Packing, Stream};
use crate::{limits, placement};

/// What Redis holds of one incarnation of a stream.
struct FoundStream<'a> {
    incarnation: Incarnation,
    deleted: bool,
    /// Including those of deleted shards.
    guards: BTreeMap<ShardIndex, &'a FoundGuard>,
}

/// The generation that a stream has reached.
struct FoundGeneration {
    generation: Generation,
    /// The generation's shard count. None if a reshard was caught between its first seal and its last
    /// opening: the gates then do not show which shards producers were told of.
    count: Option<u32>,
}

impl<'a> FoundStream<'a> {
    /// By stream, oldest incarnation first.
    fn of(guards: &'a [FoundGuard]) -> BTreeMap<&'a StreamName, Vec<Self>> {
        let mut all = BTreeMap::new();
        for guard in guards {
            let new = || Self { incarnation: guard.incarnation, deleted: false, guards: BTreeMap::new() };
            let in_redis = all.entry((&guard.stream, guard.incarnation)).or_insert_with(new);
            in_redis.deleted |= guard.state == ShardState::Deleted;
            in_redis.guards.insert(guard.index, guard);
        }
        let mut by_stream = BTreeMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|((name, _), in_redis)| by_stream.entry(name).or_default().push(in_redis));
        by_stream
    }

    fn live_guards(&self) -> impl Iterator<Item = &'a FoundGuard> {
        self.guards.values().copied().filter(|guard| guard.is_live())
    }

    fn width(&self) -> u32 {
        self.live_guards().last().map_or(0, |guard| guard.index.0 + 1)
    }

    fn generation(&self, backed_up: Option<&Layout>) -> FoundGeneration {
        let published = backed_up.map_or(Generation(1), Layout::published);
        let generation = self.live_guards().map(|guard| guard.generation).fold(published, Ord::max);
        let open =
            Vec::from_iter(self.live_guards().filter(|it| it.state == ShardState::Open).map(|it| it.index.0));
        let count = match backed_up.filter(|_| published == generation) {
            _ if self.live_guards().any(|guard| guard.cuts.contains_key(&generation)) => None,
            Some(backed_up) => Some(backed_up.count()),
            None => {
                let same_generation = self.live_guards().all(|guard| guard.generation == generation);
                let whole = open.last().is_some_and(|&last| last as usize + 1 == open.len());
                (same_generation && whole).then_some(open.len() as u32)
            }
        };
        FoundGeneration { generation, count }
    }
}

impl State {
    /// Of this cluster's `guards`, those of streams that were caught in mid-reshard. Each must be closed, and
    /// read again, before [`Self::restore`]: only a new generation keeps such a stream's keys in order.
    pub fn mid_reshard_guards(&self, guards: &[FoundGuard]) -> Vec<FoundGuard> {
        let mut caught = Vec::new();
        for (name, all) in FoundStream::of(guards) {
            let backed_up = self.streams.get(name);
            let Some(in_redis) = all.last().filter(|it| self.is_current(backed_up, it)) else {
                continue;
            };
            let backed_up = backed_up.filter(|stream| stream.incarnation == in_redis.incarnation);
            if in_redis.generation(backed_up.map(|stream| &stream.layout)).count.is_none() {
                caught.extend(in_redis.live_guards().cloned());
            }
        }
        caught
    }

    /// Whether `in_redis` is a stream that is neither deleted nor replaced.
    fn is_current(&self, backed_up: Option<&Stream>, in_redis: &FoundStream) -> bool {
        !in_redis.deleted
            && in_redis.live_guards().next().is_some()
            && !self.tombstones.contains_key(&in_redis.incarnation)
            && backed_up.is_none_or(|stream| stream.incarnation <= in_redis.incarnation)
    }

    /// Turns a backup's state into the first state of a new cluster, and says what differs from the backup.
    ///
    /// `guards` are those of the backup's cluster, and `foreign` those of any other.
    pub fn restore(
        mut self,
        guards: &[FoundGuard],
        foreign: &[FoundGuard],
        redis: &Deployment,
    ) -> Result<(Self, Vec<(StreamName, String)>), Rejection> {
        let seen = guards.iter().map(|guard| guard.counter).fold(self.version, Ord::max);
        self.version = Version(seen.0.saturating_add(limits::RESTORE_VERSION_GAP));
        // The new cluster has only this node so far.
        self.switch(FORMAT);
        self.requests = Default::default();
        self.undone.clear();

        let mut found = FoundStream::of(guards);
        let mut backup = std::mem::take(&mut self.streams);
        let names: BTreeSet<_> = backup.keys().chain(found.keys().copied()).cloned().collect();
        let taken: BTreeMap<_, _> =
            foreign.iter().filter(|it| it.is_live()).map(|it| (&it.key, &it.cluster)).collect();
        let mut notes = Vec::new();
        for name in names {
            let mut note = |text: String| notes.push((name.clone(), text));
            let (mut backed_up, mut all) = (backup.remove(&name), found.remove(&name).unwrap_or_default());
            let in_redis = all.pop_if(|it| self.is_current(backed_up.as_ref(), it));
            let ended = |stream: &mut Stream| {
                let later = all.iter().chain(&in_redis).any(|it| it.incarnation > stream.incarnation);
                later || all.iter().any(|it| it.incarnation == stream.incarnation && it.deleted)
            };
            if backed_up.take_if(ended).is_some() {
                note("it was deleted after the backup, and stays deleted".into());
            }
            for old in all.iter().filter(|old| old.live_guards().next().is_some()) {
                note(format!(
                    "its deletion was under way, and {} shards are still to go",
                    old.live_guards().count()
                ));
                let keys = old.live_guards().map(|guard| (guard.index, guard.key.clone())).collect();
                self.tombstones
                    .insert(old.incarnation, Tombstone { name: name.clone(), version: self.version, keys });
            }
            let in_redis = match (in_redis, &backed_up) {
                (Some(in_redis), _) => in_redis,
                (None, None) => continue,
                (None, Some(stream)) => {
                    if let Some(owner) = stream.layout.keys.iter().find_map(|key| taken.get(key)) {
                        note(format!("it is left out, since its keys now belong to cluster {owner}"));
                        continue;
                    } else if !stream.ready {
                        note("it is left out, since its creation had not finished".into());
                        continue;
                    }
                    note(
                        "Redis has none of its guards, so they are made again. Either Redis lost data, or the \
                         stream was deleted after the backup: if so, delete it again"
                            .into(),
                    );
                    FoundStream { incarnation: stream.incarnation, deleted: false, guards: BTreeMap::new() }
                }
            };
            let mut tx = Tx::new(self.version, 0, FORMAT, name.clone());
            let stream = rebuild_stream(backed_up, &in_redis, redis, &mut self.placed, &mut tx, &mut note)?;
            self.streams.insert(name, stream);
        }
        self.prune_categories();
        Ok((self, notes))
    }
}

fn rebuild_stream(
    backed_up: Option<Stream>,
    in_redis: &FoundStream,
    redis: &Deployment,
    placed: &mut u64,
    tx: &mut Tx,
    note: &mut impl FnMut(String),
) -> Result<Stream, Rejection> {
    let backed_up_layout = backed_up.as_ref().map(|stream| &stream.layout);
    let layout = rebuild_layout(&tx.changes.stream, backed_up_layout, in_redis, redis, placed, note)?;
    let mut settings = backed_up.as_ref().map(|stream| stream.settings).unwrap_or_else(|| {
        note(format!(
            "it was created after the backup, and is taken over from Redis with {} shards. Its `keep` and \
             `retention` are unknown, so nothing is trimmed until you set them",
            layout.count()
        ));
        let (keep, retention_ms) = (limits::MAX_SETTING, limits::MAX_SETTING);
        let min_replicas = redis.replicated.into();
        StreamSettings { keep, retention_ms, min_replicas, min_replicas_auto: true, ..Default::default() }
    });
    let newest = in_redis.live_guards().max_by_key(|guard| guard.version);
    let newest =
        newest.filter(|guard| backed_up.as_ref().is_none_or(|stream| guard.version >= stream.spec_version));
    if let Some(limit) = newest.and_then(|guard| guard.limit) {
        (settings.max_len, settings.overflow) = limit;
    }
    if let Some(format) = newest.and_then(|guard| guard.format).filter(|&it| it != settings.format) {
        settings.format = format;
        let word = if format == StreamFormat::Packed { "packed" } else { "plain" };
        note(format!("its format became `{word}` after the backup, and stays so"));
    }

    let mut stream = Stream::new(settings, layout, tx);
    (stream.incarnation, stream.ready) = (in_redis.incarnation, true);
    // Whatever the backup knew, batches may have been stored since. The new leader looks at every shard.
    let was_packed = in_redis.live_guards().any(|guard| guard.format.is_some())
        || backed_up.as_ref().is_some_and(|stream| stream.packing != Packing::Never);
    if was_packed && settings.format == StreamFormat::Plain {
        stream.packing = Packing::Draining(stream.spec_version);
    }
    let mut groups = BTreeMap::new();
    if let Some(backed_up) = backed_up {
        let unmoved = backed_up.layout.published() == stream.layout.published();
        if unmoved && backed_up.reshard.is_some() {
            note("a reshard had not got as far as sealing, and is dropped; ask for it again".into());
        } else if unmoved {
            stream.migrations = backed_up.migrations;
        }
        groups = backed_up.groups;
    }
    stream.groups = rebuild_groups(groups, in_redis, &stream.layout, tx, note);
    Ok(stream)
}

fn rebuild_layout(
    name: &StreamName,
    backed_up: Option<&Layout>,
    in_redis: &FoundStream,
    redis: &Deployment,
    placed: &mut u64,
    note: &mut impl FnMut(String),
) -> Result<Layout, Rejection> {
    let FoundGeneration { generation, count: settled } = in_redis.generation(backed_up);
    let same_generation = backed_up.filter(|backed_up| backed_up.published() == generation);
    let count = settled.or(same_generation.map(Layout::count)).unwrap_or(in_redis.width());
    let published = if settled.is_some() { generation } else { generation.next() };
    if settled.is_none() {
        note(format!(
            "it was caught in the middle of a reshard, so it goes on in a new generation with {count} shards; \
             scale it if you want another count"
        ));
    } else if backed_up.is_some() && same_generation.is_none() {
        note(format!("it was resharded after the backup, and has {count} shards"));
    }

    let first_cuts = in_redis.live_guards().filter_map(|guard| guard.cuts.keys().next().copied());
    let oldest =
        same_generation.map_or_else(|| first_cuts.fold(generation, Ord::min), |backed_up| backed_up.oldest);
    if published.0 - oldest.0 > 2 * limits::GENERATIONS as u64 {
        return Err(Rejection::Invalid(format!(
            "the guards of `{name}` span more generations than a stream has"
        )));
    }

    let is_gone = |index: &ShardIndex| in_redis.guards.get(index).is_some_and(|guard| !guard.is_live());
    let kept = backed_up
        .iter()
        .flat_map(|backed_up| &backed_up.shards)
        .filter(|(index, it)| !it.fresh && !is_gone(index));
    let mut indexes: BTreeSet<_> = kept.map(|(index, _)| *index).collect();
    indexes.extend(in_redis.live_guards().map(|guard| guard.index).chain((0..count).map(ShardIndex)));
    let shard = |index: ShardIndex| {
        let mut found = in_redis.guards.get(&index).map(|guard| guard.cuts.clone()).unwrap_or_default();
        let saved = backed_up.and_then(|backed_up| backed_up.shards.get(&index));
        found.extend(saved.iter().flat_map(|shard| shard.cuts.iter().copied()));
        // A shard that a reshard removed may since have been deleted and made again, without its old cuts.
        let is_same = same_generation.is_some_and(|backed_up| index.0 < backed_up.count())
            || backed_up.is_some_and(|backed_up| found.contains_key(&backed_up.published()));
        let checkpoint = saved.filter(|_| is_same).map(|shard| shard.checkpoint).unwrap_or_default();
        (index, Shard { cuts: fill_cuts(&found, oldest, published), checkpoint, ..Shard::default() })
    };
    let shards: BTreeMap<_, _> = indexes.into_iter().map(shard).collect();

    // A generation that the backup lacks gets every shard that was sealed with it. Reading one that was not
    // part of it finds nothing.
    let count_of = |of: Generation| match backed_up {
        Some(backed_up) if (backed_up.oldest..=backed_up.published()).contains(&of) => backed_up.count_of(of),
        _ => {
            shards.iter().rev().find(|(_, shard)| shard.cut(of).is_some()).map_or(0, |(index, _)| index.0 + 1)
        }
    };
    let counts: VecDeque<_> = (oldest.0..published.0).map(Generation).map(count_of).chain([count]).collect();

    let tagged = in_redis.live_guards().any(|guard| guard.key != ShardKey::plain(name, guard.index));
    let kind = backed_up
        .map_or(if tagged { KeyLayout::Balanced } else { KeyLayout::Plain }, |backed_up| backed_up.kind);
    let mut keys = backed_up.map(|backed_up| backed_up.keys.clone()).unwrap_or_default();
    for index in keys.len() as u32..shards.keys().last().map_or(0, |last| last.0 + 1) {
        match in_redis.guards.get(&ShardIndex(index)) {
            Some(guard) => keys.push(guard.key.clone()),
            None => keys.extend(placement::new_keys(name, kind, &keys, index + 1, &redis.slots, placed)?),
        }
    }
    Ok(Layout { kind, keys, shards, oldest, counts })
}

/// Fills the gaps in a shard's cuts, up to the last sealed generation. A shard that missed a seal took no record in
/// that generation, so it repeats the cut before.
fn fill_cuts(
    found: &BTreeMap<Generation, EntryId>,
    oldest: Generation,
    published: Generation,
) -> Vec<(Generation, EntryId)> {
    let Some(first) = found.keys().next() else { return Vec::new() };
    let from = first.0.max(oldest.0.min(published.0 - 1));
    let mut cut = found.range(..Generation(from)).map(|(_, cut)| *cut).max().unwrap_or_default();
    let next = |generation| {
        cut = found.get(&generation).map_or(cut, |&found| found.max(cut));
        (generation, cut)
    };
    (from..published.0).map(Generation).map(next).collect()
}

fn rebuild_groups(
    mut backed_up: BTreeMap<GroupName, Group>,
    in_redis: &FoundStream,
    layout: &Layout,
    tx: &mut Tx,
    note: &mut impl FnMut(String),
) -> BTreeMap<GroupName, Group> {
    let mut found = BTreeMap::new();
    for (name, &incarnation) in in_redis.live_guards().flat_map(|guard| &guard.groups) {
        let latest = found.entry(name).or_insert(incarnation);
        *latest = incarnation.max(*latest);
    }
    let synced = in_redis.live_guards().map(|guard| guard.version).max().unwrap_or_default();
    let names: BTreeSet<_> = backed_up.keys().chain(found.keys().copied()).cloned().collect();
    let mut groups = BTreeMap::new();
    for name in names {
        let found_incarnation = found.get(&name).copied();
        let saved = backed_up.remove(&name).filter(|group| Some(group.incarnation) >= found_incarnation);
        let mut group = match (saved, found_incarnation) {
            // A guard that was synced since the group's creation would have it.
            (Some(group), None) if synced.0 >= group.incarnation.0 => {
                note(format!("group `{name}` was deleted after the backup, and stays deleted"));
                continue;
            }
            (Some(group), _) => {
                if group.reset.is_some() {
                    note(format!("group `{name}` was being created or moved; check its position"));
                }
                group
            }
            (None, Some(incarnation)) => {
                note(format!(
                    "group `{name}` is newer than the backup; it keeps its position, with default settings"
                ));
                let mut group = Group::new(name.clone(), NewGroup::EXISTING, layout, tx);
                (group.incarnation, group.last_readers) = (incarnation, Readers::default());
                group
            }
            (None, None) => continue,
        };
        restart_group(&mut group, layout, tx);
        groups.insert(name, group);
    }
    groups
}

/// Drops a group's members and fences them. Only Redis knows its position, so it begins in the oldest generation,
/// and the reconciler advances it past those that it has read.
fn restart_group(group: &mut Group, layout: &Layout, tx: &mut Tx) {
    group.last_readers = group.readers();
    if group.may_have_slices() {
        group.held_keys = HeldKeys::Unknown;
    } else {
        // It may have been ordered by key since the backup.
        group.enter_phase(OrderPhase::Restored, tx);
    }
    (group.members, group.grants, group.extra_shards, group.target) = Default::default();
    (group.unguarded, group.modern, group.outdated) = (0, 0, 0);
    (group.ready, group.reset, group.reset_at, group.version) = (true, None, tx.version, tx.version);
    group.generation = layout.oldest;
    group.retarget(layout, tx);
}
