//! Decides how a group's slices move, and in a group ordered by key split and merge, from what their owners report.
//!
//! It is a pure function, whose result the leader logs as an [`Op::Assign`](crate::Op::Assign). It leaves alone a
//! slice that is pinned, in handover or not yet reported.
//!
//! A steady load does not make it flap, because no rule undoes another. A backlog splits a slice that is fully busy,
//! and only slices that are together under half busy merge. A spare member splits a shard up to half the reads at
//! which it merges, and only until slices are as many as members. What was placed by its load, as `balance` does in both
//! orders, keeps its owner until the whole group is calm.

mod balance;
mod measured;
mod turns;
mod work;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use rsc_protocol::http::SliceLoad;
use rsc_protocol::{GroupOrder, KeyRange, MemberId, ShardIndex, Slice};

pub(crate) use self::balance::Rebalance;
pub(crate) use self::measured::Rates;
use crate::limits;

/// Ranges of keys to give to members, in turn.
pub(crate) type Plan<'a> = Vec<(Slice, &'a MemberId)>;

/// What the leader knows of one slice of the target.
#[derive(Debug)]
pub(crate) struct SliceState<'a> {
    pub(crate) slice: Slice,
    pub(crate) owner: &'a MemberId,
    /// None while it is in handover, or its owner is silent or has not reported it under this grant.
    pub(crate) load: Option<SliceLoad>,
    /// How old that report is.
    pub(crate) age: Duration,
    /// A record holds it up.
    pub(crate) is_stuck: bool,
    /// It has been [light](is_light) for [`limits::MERGE_AFTER`].
    pub(crate) is_quiet: bool,
    /// The nanoseconds that it took for a record before it was last moved for its load.
    pub(crate) earlier_pace: Option<u64>,
}

/// Whether a slice has no backlog, and is under half busy.
pub(crate) fn is_light(load: SliceLoad) -> bool {
    load.backlog_ms == 0 && u32::from(load.busy_percent) < limits::IDLE_PERCENT
}

impl SliceState<'_> {
    fn busy(&self) -> u32 {
        self.load.map_or(0, |load| load.busy_percent.into())
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.load.is_some_and(|load| load.backlog_ms > 0)
    }

    fn reads(&self) -> u64 {
        self.load.map_or(0, |load| load.read_per_second)
    }

    /// Whether it can change hands with no long wait, and would hold up no keys that it was merged with.
    fn is_movable(&self) -> bool {
        self.load.is_some_and(|load| !load.is_pinned) && !self.is_stuck
    }

    /// What is left of its backlog and the keys to give away, if that is worth a handover.
    pub(crate) fn split(&self) -> Option<(u64, Slice)> {
        let load = self.load.filter(|load| !load.is_pinned)?;
        let left = load.backlog_ms.saturating_sub(self.age.as_millis() as u64);
        let (_, keys) = self.slice.keys.split_at(load.split_at?)?;
        (left >= limits::SPLIT_BACKLOG_MS).then_some((left, Slice { keys, ..self.slice }))
    }
}

/// The sum of a member's slices.
#[derive(Debug, Clone, Copy, Default)]
struct MemberLoad {
    slices: usize,
    busy: u32,
    has_backlog: bool,
    /// It is there, gives nothing up, and has reported all its slices.
    is_ready: bool,
}

impl MemberLoad {
    fn is_idle(self) -> bool {
        self.is_ready && !self.has_backlog && self.busy < limits::IDLE_PERCENT
    }
}

/// A group's target and its load.
#[derive(Debug)]
pub(crate) struct Survey<'a> {
    /// Ascending.
    pub(crate) slices: Vec<SliceState<'a>>,
    members: BTreeMap<&'a MemberId, MemberLoad>,
    is_by_key: bool,
    /// A member is busy, or its slices were placed by their load. So no keys change hands only to have fewer slices, or even counts.
    pub(crate) keeps_owners: bool,
}

impl<'a> Survey<'a> {
    /// Each of `members` comes with whether it is there and gives nothing up.
    pub(crate) fn new(
        slices: Vec<SliceState<'a>>,
        members: impl Iterator<Item = (&'a MemberId, bool)>,
        order: GroupOrder,
    ) -> Self {
        let load = |(id, is_ready)| (id, MemberLoad { is_ready, ..MemberLoad::default() });
        let mut members = BTreeMap::from_iter(members.map(load));
        for slice in &slices {
            let member = members.entry(slice.owner).or_default();
            member.slices += 1;
            member.busy += slice.busy();
            member.has_backlog |= slice.has_backlog();
            member.is_ready &= slice.load.is_some();
        }
        Self { slices, members, is_by_key: order == GroupOrder::Key, keeps_owners: false }
    }

    pub(crate) fn is_everyone_ready(&self) -> bool {
        self.members.values().all(|member| member.is_ready)
    }

    /// Whether one member could do all of the work with ease.
    pub(crate) fn is_calm(&self) -> bool {
        self.slices.iter().map(SliceState::busy).sum::<u32>() < limits::CALM_PERCENT
    }

    /// Whether every slice is granted and reported.
    pub(crate) fn is_complete(&self) -> bool {
        self.slices.iter().all(|slice| slice.load.is_some())
    }

    /// The members that could take more work, those with the least first.
    pub(crate) fn idle_members(&self) -> Vec<&'a MemberId> {
        let mut idle = Vec::from_iter(self.members.iter().filter(|(_, load)| load.is_idle()));
        idle.sort_by_key(|(_, load)| (load.slices, load.busy));
        idle.into_iter().map(|(id, _)| *id).collect()
    }

    fn shards(&self) -> impl Iterator<Item = &[SliceState<'a>]> {
        self.slices.chunk_by(|a, b| a.slice.shard == b.slice.shard)
    }

    /// The most urgent changes to a group ordered by key. The rest are planned once these have been reported.
    pub(crate) fn plan(&mut self) -> Plan<'a> {
        let mut plan = self.share_backlogs();
        if plan.is_empty() {
            plan = self.merge();
        }
        if plan.is_empty() && self.is_complete() {
            plan = self.spread();
            plan.extend(self.split_for_spare_members());
        }
        plan
    }

    /// Gives each idle member half of a backlog, the heaviest first.
    fn share_backlogs(&self) -> Plan<'a> {
        let mut halves = Vec::new();
        for shard in self.shards() {
            let mut splits = Vec::from_iter(shard.iter().filter_map(SliceState::split));
            splits.sort_by_key(|(backlog_ms, _)| Reverse(*backlog_ms));
            halves.extend(splits.into_iter().take(limits::SLICES.saturating_sub(shard.len())));
        }
        halves.sort_by_key(|(backlog_ms, _)| Reverse(*backlog_ms));
        halves.truncate(limits::GROUP_SLICES.saturating_sub(self.slices.len()));
        halves.into_iter().map(|(_, half)| half).zip(self.idle_members()).collect()
    }

    /// Merges runs of neighbours that are together under half busy.
    fn merge(&self) -> Plan<'a> {
        let (mut plan, mut members) = (Plan::new(), self.members.clone());
        let mut surplus = self.slices.len().saturating_sub(members.len());
        let can_merge = |slice: &SliceState| slice.is_movable() && !slice.has_backlog();
        let are_spare = |a: &SliceState, b: &SliceState| {
            a.is_quiet && b.is_quiet && (!self.keeps_owners || a.owner == b.owner)
        };
        for mut rest in self.shards() {
            let mut urgent = urgent_merges(rest);
            while let Some(first) = rest.first() {
                let (mut keys, mut busy, mut length) = (first.slice.keys, first.busy(), 1);
                while let Some(next) = rest.get(length).filter(|next| can_merge(first) && can_merge(next))
                    && (urgent > 0 || (surplus > 0 && are_spare(first, next)))
                    && busy + next.busy() < limits::IDLE_PERCENT
                    && let Some(both) = keys.join(next.slice.keys)
                {
                    (keys, busy, length) = (both, busy + next.busy(), length + 1);
                    (urgent, surplus) = (urgent.saturating_sub(1), surplus.saturating_sub(1));
                }
                let run;
                (run, rest) = rest.split_at(length);
                if length > 1 {
                    plan.extend(heir(run, &mut members).map(|to| (Slice { keys, ..first.slice }, to)));
                }
            }
        }
        plan
    }

    /// Moves slices from the members with the most to idle ones with the fewest. A member that has none takes any
    /// slice at once, and another only one that is quiet.
    fn spread(&mut self) -> Plan<'a> {
        let mut movable = BTreeMap::<_, Vec<_>>::new();
        for slice in self.slices.iter().filter(|slice| slice.is_movable()) {
            movable.entry(slice.owner).or_default().push(slice);
        }
        let count = |id: &'a MemberId| (self.members[id].slices, id);
        let mut givers = BinaryHeap::from_iter(movable.keys().copied().map(count));
        let mut takers = BTreeSet::from_iter(self.idle_members().into_iter().map(count));
        let mut plan = Plan::new();
        while let Some(((most, giver), (fewest, taker))) = givers.pop().zip(takers.first().copied())
            && most > fewest + 1
        {
            let offered = movable.entry(giver).or_default();
            let may_go = |slice: &&SliceState| fewest == 0 || slice.is_quiet && !self.keeps_owners;
            let Some(at) = offered.iter().rposition(may_go) else { continue };
            let slice = offered.swap_remove(at);
            plan.push((slice.slice, taker));
            givers.push((most - 1, giver));
            takers.pop_first();
            let load = self.members.entry(taker).or_default();
            (load.slices, load.busy) = (fewest + 1, load.busy + slice.busy());
            takers.extend(load.is_idle().then_some((load.slices, taker)));
        }
        plan
    }

    /// How many more slices each shard can have at little cost to Redis.
    fn room(&self) -> BTreeMap<ShardIndex, usize> {
        BTreeMap::from_iter(self.shards().map(|shard| {
            let reads = shard.iter().map(SliceState::reads).fold(1, Ord::max);
            let most = ((limits::SPARE_READS / reads) as usize).min(limits::SPARE_SLICES);
            (shard[0].slice.shard, most.saturating_sub(shard.len()))
        }))
    }

    /// Gives each member that has no slice half of the widest, where that costs Redis little.
    fn split_for_spare_members(&self) -> Plan<'a> {
        let width = |keys: KeyRange| keys.last() - keys.first();
        let slices = self.slices.iter().filter(|it| it.is_movable() && !it.has_backlog());
        let mut widest =
            BinaryHeap::from_iter(slices.map(|it| (width(it.slice.keys), it.busy(), Reverse(it.slice))));
        let mut room = self.room();
        let spare = self.idle_members().into_iter().filter(|id| self.members[id].slices == 0);
        let halves = std::iter::from_fn(|| {
            loop {
                let (points, busy, Reverse(slice)) = widest.pop()?;
                let room = room.get_mut(&slice.shard).filter(|room| **room > 0);
                let middle = (slice.keys.first() + points / 2).saturating_add(1);
                if let Some((room, (low, high))) = room.zip(slice.keys.split_at(middle)) {
                    *room -= 1;
                    widest.extend(
                        [low, high].map(|keys| (width(keys), busy / 2, Reverse(Slice { keys, ..slice }))),
                    );
                    return Some(Slice { keys: high, ..slice });
                }
            }
        });
        halves.take(limits::GROUP_SLICES.saturating_sub(self.slices.len())).zip(spare).collect()
    }
}

/// How many of a shard's slices should go without waiting until they are quiet.
fn urgent_merges(shard: &[SliceState]) -> usize {
    if shard.len() >= limits::CROWDED_SLICES && shard.iter().any(|slice| slice.split().is_some()) {
        return shard.len();
    }
    // The median, since an owner that catches up reads much faster than the shard grows.
    let mut reads = Vec::from_iter(shard.iter().map(SliceState::reads));
    let reads = *reads.select_nth_unstable((shard.len() - 1) / 2).1;
    if reads.saturating_mul(shard.len() as u64) <= limits::MERGE_READS {
        return 0;
    }
    shard.len().saturating_sub((limits::SPARE_READS / reads) as usize)
}

/// Which of the owners of `run` gets it when merged: the one with the least other work. Updates their loads.
fn heir<'a>(
    run: &[SliceState<'a>],
    members: &mut BTreeMap<&'a MemberId, MemberLoad>,
) -> Option<&'a MemberId> {
    for slice in run {
        let load = members.get_mut(slice.owner)?;
        (load.slices, load.busy) = (load.slices - 1, load.busy - slice.busy());
    }
    let heir =
        run.iter().map(|slice| slice.owner).min_by_key(|id| (!members[id].is_idle(), members[id].slices))?;
    let load = members.get_mut(heir)?;
    (load.slices, load.busy) = (load.slices + 1, load.busy + run.iter().map(SliceState::busy).sum::<u32>());
    Some(heir)
}
