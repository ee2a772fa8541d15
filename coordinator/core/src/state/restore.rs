//! Brings the state of a backup level with Redis, which has moved on since.
//!
//! Where a guard knows more than the backup, the guard wins. Nothing that Redis holds is given up unless
//! Redis itself shows that a user deleted it, and every difference is reported.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rsc_protocol::shard::{FoundGuard, ShardLife};
use rsc_protocol::{
    EntryId, Generation, GroupName, Incarnation, KeyLayout, ShardIndex, ShardKey, StartFrom, StreamName,
    StreamSettings, Version, limits,
};

use super::layout::Shard;
use super::{Grave, Layout, State, Stream};
use crate::changes::Tx;
use crate::group::Group;
use crate::{Deployment, NewGroup, Rejection, placement, tuning};

/// What Redis holds of one incarnation of a stream.
struct Remains<'a> {
    incarnation: Incarnation,
    deleted: bool,
    /// Tombstones too.
    guards: BTreeMap<ShardIndex, &'a FoundGuard>,
}

/// How far a stream has come.
struct Reach {
    generation: Generation,
    /// The generation's shard count. None if a reshard was caught between its first seal and its last
    /// opening: the gates then do not show which shards producers were told of.
    count: Option<u32>,
}

impl<'a> Remains<'a> {
    /// By stream, oldest incarnation first.
    fn of(guards: &'a [FoundGuard]) -> BTreeMap<&'a StreamName, Vec<Self>> {
        let mut all = BTreeMap::new();
        for guard in guards {
            let new = || Self { incarnation: guard.incarnation, deleted: false, guards: BTreeMap::new() };
            let remains = all.entry((&guard.stream, guard.incarnation)).or_insert_with(new);
            remains.deleted |= guard.life == ShardLife::Deleted;
            remains.guards.insert(guard.index, guard);
        }
        let mut by_stream = BTreeMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|((name, _), remains)| by_stream.entry(name).or_default().push(remains));
        by_stream
    }

    fn live(&self) -> impl Iterator<Item = &'a FoundGuard> {
        self.guards.values().copied().filter(|guard| guard.is_live())
    }

    fn width(&self) -> u32 {
        self.live().last().map_or(0, |guard| guard.index.0 + 1)
    }

    fn reach(&self, known: Option<&Layout>) -> Reach {
        let published = known.map_or(Generation(1), Layout::published);
        let generation = self.live().map(|guard| guard.generation).fold(published, Ord::max);
        let open = Vec::from_iter(self.live().filter(|it| it.life == ShardLife::Open).map(|it| it.index.0));
        let count = match known.filter(|_| published == generation) {
            _ if self.live().any(|guard| guard.cuts.contains_key(&generation)) => None,
            Some(known) => Some(known.count()),
            None => {
                let level = self.live().all(|guard| guard.generation == generation);
                let whole = open.last().is_some_and(|&last| last as usize + 1 == open.len());
                (level && whole).then_some(open.len() as u32)
            }
        };
        Reach { generation, count }
    }
}

impl State {
    /// Of this cluster's `guards`, those of streams that were caught in mid-reshard. Each must be closed, and
    /// read again, before [`Self::restore`]: only a new generation keeps such a stream's keys in order.
    pub fn unsettled(&self, guards: &[FoundGuard]) -> Vec<FoundGuard> {
        let mut unsettled = Vec::new();
        for (name, all) in Remains::of(guards) {
            let known = self.streams.get(name);
            let Some(remains) = all.last().filter(|remains| self.stands(known, remains)) else { continue };
            let known = known.filter(|stream| stream.incarnation == remains.incarnation);
            if remains.reach(known.map(|stream| &stream.layout)).count.is_none() {
                unsettled.extend(remains.live().cloned());
            }
        }
        unsettled
    }

    /// Whether `remains` are of a stream that is neither deleted nor replaced.
    fn stands(&self, known: Option<&Stream>, remains: &Remains) -> bool {
        !remains.deleted
            && remains.live().next().is_some()
            && !self.graves.contains_key(&remains.incarnation)
            && known.is_none_or(|stream| stream.incarnation <= remains.incarnation)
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
        self.version = Version(seen.0.saturating_add(tuning::RESTORE_LEAP));
        // The new cluster has only this node so far.
        self.switch(crate::FORMAT);
        self.requests = Default::default();
        self.undone.clear();

        let mut found = Remains::of(guards);
        let mut backup = std::mem::take(&mut self.streams);
        let names: BTreeSet<_> = backup.keys().chain(found.keys().copied()).cloned().collect();
        let taken: BTreeMap<_, _> =
            foreign.iter().filter(|it| it.is_live()).map(|it| (&it.key, &it.cluster)).collect();
        let mut notes = Vec::new();
        for name in names {
            let mut note = |text: String| notes.push((name.clone(), text));
            let (mut known, mut all) = (backup.remove(&name), found.remove(&name).unwrap_or_default());
            let remains = all.pop_if(|remains| self.stands(known.as_ref(), remains));
            let ended = |stream: &mut Stream| {
                let later = all.iter().chain(&remains).any(|it| it.incarnation > stream.incarnation);
                later || all.iter().any(|it| it.incarnation == stream.incarnation && it.deleted)
            };
            if known.take_if(ended).is_some() {
                note("it was deleted after the backup, and stays deleted".into());
            }
            for old in all.iter().filter(|old| old.live().next().is_some()) {
                note(format!(
                    "its deletion was under way, and {} shards are still to go",
                    old.live().count()
                ));
                let keys = old.live().map(|guard| (guard.index, guard.key.clone())).collect();
                self.graves
                    .insert(old.incarnation, Grave { name: name.clone(), version: self.version, keys });
            }
            let remains = match (remains, &known) {
                (Some(remains), _) => remains,
                (None, None) => continue,
                (None, Some(stream)) => {
                    if let Some(owner) = stream.layout.keys.iter().find_map(|key| taken.get(key)) {
                        note(format!("it is left out, since its keys now belong to cluster {owner}"));
                        continue;
                    } else if !stream.live {
                        note("it is left out, since its creation had not finished".into());
                        continue;
                    }
                    note(
                        "Redis has none of its guards, so they are made again. Either Redis lost data, or the \
                         stream was deleted after the backup: if so, delete it again"
                            .into(),
                    );
                    Remains { incarnation: stream.incarnation, deleted: false, guards: BTreeMap::new() }
                }
            };
            let mut tx = Tx::new(self.version, 0, name.clone());
            let stream = rebuild(known, &remains, redis, &mut self.placed, &mut tx, &mut note)?;
            self.streams.insert(name, stream);
        }
        self.prune_categories();
        Ok((self, notes))
    }
}

fn rebuild(
    known: Option<Stream>,
    remains: &Remains,
    redis: &Deployment,
    turn: &mut u64,
    tx: &mut Tx,
    note: &mut impl FnMut(String),
) -> Result<Stream, Rejection> {
    let known_layout = known.as_ref().map(|stream| &stream.layout);
    let layout = lay_out(&tx.changes.stream, known_layout, remains, redis, turn, note)?;
    let mut settings = known.as_ref().map(|stream| stream.settings).unwrap_or_else(|| {
        note(format!(
            "it was created after the backup, and is taken over from Redis with {} shards. Its `keep` and \
             `retention` are unknown, so nothing is trimmed until you set them",
            layout.count()
        ));
        let (keep, retention_ms) = (tuning::MAX_SETTING, tuning::MAX_SETTING);
        let min_replicas = redis.replicated.into();
        StreamSettings { keep, retention_ms, min_replicas, min_replicas_auto: true, ..Default::default() }
    });
    let newest = remains.live().max_by_key(|guard| guard.version);
    let newest = newest.filter(|guard| known.as_ref().is_none_or(|stream| guard.version >= stream.stamp));
    if let Some(limit) = newest.and_then(|guard| guard.limit) {
        (settings.max_len, settings.overflow) = limit;
    }

    let mut stream = Stream::new(settings, layout, tx);
    (stream.incarnation, stream.live) = (remains.incarnation, true);
    let mut groups = BTreeMap::new();
    if let Some(known) = known {
        let unmoved = known.layout.published() == stream.layout.published();
        if unmoved && known.reshard.is_some() {
            note("a reshard had not got as far as sealing, and is dropped; ask for it again".into());
        } else if unmoved {
            stream.migrations = known.migrations;
        }
        groups = known.groups;
    }
    stream.groups = regroup(groups, remains, &stream.layout, tx, note);
    Ok(stream)
}

fn lay_out(
    name: &StreamName,
    known: Option<&Layout>,
    remains: &Remains,
    redis: &Deployment,
    turn: &mut u64,
    note: &mut impl FnMut(String),
) -> Result<Layout, Rejection> {
    let Reach { generation, count: settled } = remains.reach(known);
    let level = known.filter(|known| known.published() == generation);
    let count = settled.or(level.map(Layout::count)).unwrap_or(remains.width());
    let published = if settled.is_some() { generation } else { generation.next() };
    if settled.is_none() {
        note(format!(
            "it was caught in the middle of a reshard, so it goes on in a new generation with {count} shards; \
             scale it if you want another count"
        ));
    } else if known.is_some() && level.is_none() {
        note(format!("it was resharded after the backup, and has {count} shards"));
    }

    let first_cuts = remains.live().filter_map(|guard| guard.cuts.keys().next().copied());
    let oldest = level.map_or_else(|| first_cuts.fold(generation, Ord::min), |known| known.oldest);
    if published.0 - oldest.0 > 2 * limits::GENERATIONS as u64 {
        return Err(Rejection::Invalid(format!(
            "the guards of `{name}` span more generations than a stream has"
        )));
    }

    let is_gone = |index: &ShardIndex| remains.guards.get(index).is_some_and(|guard| !guard.is_live());
    let kept =
        known.iter().flat_map(|known| &known.shards).filter(|(index, it)| !it.fresh && !is_gone(index));
    let mut indexes: BTreeSet<_> = kept.map(|(index, _)| *index).collect();
    indexes.extend(remains.live().map(|guard| guard.index).chain((0..count).map(ShardIndex)));
    let shard = |index: ShardIndex| {
        let mut found = remains.guards.get(&index).map(|guard| guard.cuts.clone()).unwrap_or_default();
        let backed_up = known.and_then(|known| known.shards.get(&index));
        found.extend(backed_up.iter().flat_map(|shard| shard.cuts.iter().copied()));
        // A shard that a reshard removed may since have been deleted and made again, without its old cuts.
        let is_same = level.is_some_and(|known| index.0 < known.count())
            || known.is_some_and(|known| found.contains_key(&known.published()));
        let checkpoint = backed_up.filter(|_| is_same).map(|shard| shard.checkpoint).unwrap_or_default();
        (index, Shard { cuts: fill(&found, oldest, published), checkpoint, ..Shard::default() })
    };
    let shards: BTreeMap<_, _> = indexes.into_iter().map(shard).collect();

    // A generation that the backup lacks gets every shard that was sealed with it. Reading one that was not
    // part of it finds nothing.
    let count_of = |of: Generation| match known {
        Some(known) if (known.oldest..=known.published()).contains(&of) => known.count_of(of),
        _ => {
            shards.iter().rev().find(|(_, shard)| shard.cut(of).is_some()).map_or(0, |(index, _)| index.0 + 1)
        }
    };
    let counts: VecDeque<_> = (oldest.0..published.0).map(Generation).map(count_of).chain([count]).collect();

    let tagged = remains.live().any(|guard| guard.key != ShardKey::plain(name, guard.index));
    let kind = known.map_or(if tagged { KeyLayout::Balanced } else { KeyLayout::Plain }, |known| known.kind);
    let mut keys = known.map(|known| known.keys.clone()).unwrap_or_default();
    for index in keys.len() as u32..shards.keys().last().map_or(0, |last| last.0 + 1) {
        match remains.guards.get(&ShardIndex(index)) {
            Some(guard) => keys.push(guard.key.clone()),
            None => keys.extend(placement::new_keys(name, kind, &keys, index + 1, &redis.slots, turn)?),
        }
    }
    Ok(Layout { kind, keys, shards, oldest, counts })
}

/// A cut for each generation from the first in `found`, or the one before `oldest`, to the last sealed one.
/// A shard that missed a seal took no record in that generation.
fn fill(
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

fn regroup(
    mut known: BTreeMap<GroupName, Group>,
    remains: &Remains,
    layout: &Layout,
    tx: &mut Tx,
    note: &mut impl FnMut(String),
) -> BTreeMap<GroupName, Group> {
    let mut found = BTreeMap::new();
    for (name, &incarnation) in remains.live().flat_map(|guard| &guard.groups) {
        let latest = found.entry(name).or_insert(incarnation);
        *latest = incarnation.max(*latest);
    }
    let synced = remains.live().map(|guard| guard.version).max().unwrap_or_default();
    let names: BTreeSet<_> = known.keys().chain(found.keys().copied()).cloned().collect();
    let mut groups = BTreeMap::new();
    for name in names {
        let in_redis = found.get(&name).copied();
        let backed_up = known.remove(&name).filter(|group| Some(group.incarnation) >= in_redis);
        let mut group = match (backed_up, in_redis) {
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
                let new = NewGroup {
                    start_from: StartFrom::Earliest,
                    lease_ms: tuning::DEFAULT_LEASE_MS,
                    rebalance_timeout_ms: tuning::DEFAULT_REBALANCE_TIMEOUT_MS,
                };
                let mut group = Group::new(name.clone(), new, layout, tx);
                group.incarnation = incarnation;
                group
            }
            (None, None) => continue,
        };
        start_over(&mut group, layout, tx);
        groups.insert(name, group);
    }
    groups
}

/// Leaves a group no member and a new epoch. Its position is Redis's, so it begins in the oldest generation
/// and passes those that it has read.
fn start_over(group: &mut Group, layout: &Layout, tx: &mut Tx) {
    (group.members, group.grants, group.stragglers, group.target) = Default::default();
    (group.unguarded, group.outdated) = (0, 0);
    (group.live, group.reset, group.reset_at, group.version) = (true, None, tx.version, tx.version);
    group.generation = layout.oldest;
    group.retarget(layout, tx);
}
