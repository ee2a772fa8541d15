//! Decides when to run the [planner](crate::planner) for a group, and gathers what it needs.
//!
//! A group ordered by key is planned when its members or grants change, and when a report has news. A group of either
//! order is also [measured](super::balancing) while a member is busy. One that is light, and has a slice for each shard,
//! is otherwise left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::http::Progress;
use rsc_protocol::{GroupName, GroupOrder, MemberId, Slice, StreamName, Version};

use super::balancing::Balancing;
use crate::changes::Changes;
use crate::command::Op;
use crate::group::Group;
use crate::leases::Leases;
use crate::limits;
use crate::planner::{Plan, SliceState, Survey, is_light};
use crate::report::Report;
use crate::state::State;

type GroupKey = (StreamName, GroupName);

#[derive(Debug)]
pub(super) struct Planning {
    /// The version of the state that this leader took over.
    inherited: Version,
    groups: BTreeMap<GroupKey, Schedule>,
    timers: BTreeSet<(Duration, GroupKey)>,
}

#[derive(Debug, Default)]
struct Schedule {
    due: Option<Duration>,
    /// It is not planned again before this, so that a burst of changes costs the leader a bounded share of its time.
    rests_until: Duration,
    /// The group epoch that the last plan was for, and when that was proposed.
    proposed: Option<(u64, Duration)>,
    light_since: BTreeMap<Slice, Duration>,
    calm_since: Option<Duration>,
    /// While a member is busy, or lately was: when that was last reported.
    balancing: Option<(Duration, Balancing)>,
}

impl Planning {
    pub(super) fn new(state: &State) -> Self {
        Self { inherited: state.version(), groups: BTreeMap::new(), timers: BTreeSet::new() }
    }

    pub(super) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        for name in BTreeSet::from_iter(changes.members.iter().map(|(group, _)| group)) {
            let key = (changes.stream.clone(), name.clone());
            let is_by_key = planned_group(state, &key).is_some_and(|it| it.order() == GroupOrder::Key);
            if is_by_key || self.groups.contains_key(&key) {
                self.plan_by(key, now);
            }
        }
    }

    /// Takes a member's report, and a way to the one before.
    pub(super) fn note_report<'a>(
        &mut self,
        (stream, group): (&StreamName, &Group),
        (old, new): (impl FnOnce() -> Option<&'a Report>, &Report),
        now: Duration,
    ) {
        let key = || (stream.clone(), group.name.clone());
        let is_busy = new.load_percent().is_some_and(|load| load >= limits::MEASURED_PERCENT);
        if is_busy && group.members.len() > 1 && group.modern == group.members.len() {
            let balancing = &mut self.groups.entry(key()).or_default().balancing;
            balancing.get_or_insert_default().0 = now;
            self.plan_by(key(), now + limits::BALANCE_PERIOD);
        }
        if group.order() != GroupOrder::Key {
            return;
        }
        let kind = |(slice, it): (&Slice, &Progress)| {
            let load =
                it.load.map(|load| (is_light(load), load.is_pinned, load.read_per_second.checked_ilog2()));
            (*slice, it.stuck.is_some(), load)
        };
        let has_backlog =
            |report: &Report| report.progress.values().any(|it| it.load.is_some_and(|it| it.backlog_ms > 0));
        let is_same = old().is_some_and(|old| {
            old.seen == new.seen
                && !has_backlog(old)
                && old.progress.iter().map(kind).eq(new.progress.iter().map(kind))
        });
        if !is_same || has_backlog(new) {
            self.plan_by(key(), now);
        }
    }

    fn plan_by(&mut self, key: GroupKey, time: Duration) {
        let schedule = self.groups.entry(key.clone()).or_default();
        let time = time.max(schedule.rests_until);
        if schedule.due.is_none_or(|due| time < due) {
            if let Some(later) = schedule.due.replace(time) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((time, key));
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(super) fn poll(&mut self, state: &State, leases: &Leases, now: Duration) -> Vec<Op> {
        let mut ops = Vec::new();
        while self.next_wake().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            let Some((group, schedule)) = planned_group(state, &key).zip(self.groups.get_mut(&key)) else {
                self.groups.remove(&key);
                continue;
            };
            let (op, again) = schedule.plan((&key.0, group), group.version <= self.inherited, leases, now);
            ops.extend(op);
            match again {
                Some(again) => self.plan_by(key, again),
                None if group.order() == GroupOrder::Shard => _ = self.groups.remove(&key),
                None => {}
            }
        }
        ops
    }
}

fn planned_group<'a>(state: &'a State, (stream, group): &GroupKey) -> Option<&'a Group> {
    let group = state.streams.get(stream)?.groups.get(group)?;
    (!group.members.is_empty()).then_some(group)
}

impl Schedule {
    /// The command to propose, if any, and when to plan again even without news.
    fn plan(
        &mut self,
        (stream, group): (&StreamName, &Group),
        is_inherited: bool,
        leases: &Leases,
        now: Duration,
    ) -> (Option<Op>, Option<Duration>) {
        let size = group.members.len() + group.target.slices().len();
        (self.due, self.rests_until) = (None, now + limits::PLAN_REST * size as u32);
        let mut survey = survey(stream, group, leases, now);
        let is_by_key = group.order() == GroupOrder::Key;
        if is_by_key {
            self.note_quiet(&mut survey, group, now);
        }
        self.balancing.take_if(|(busy_at, _)| {
            now > *busy_at + limits::MEASURED_FOR || group.modern < group.members.len()
        });
        let waits_until = self.proposed.map_or(now, |(epoch, at)| match () {
            () if epoch == group.epoch => at + limits::PROPOSE_AGAIN,
            // Otherwise the first half to be reported would be split again and again, and its heavier peers not at all.
            () if !survey.is_complete() => at + limits::PLAN_ROUND,
            () => now,
        });
        if waits_until > now {
            return (None, Some(waits_until));
        }
        let (mut plan, mut paces) = (if is_by_key { survey.plan() } else { Plan::new() }, BTreeMap::new());
        if let Some((_, balancing)) = self.balancing.as_mut().filter(|_| plan.is_empty())
            && let Some(found) = balancing.look(&survey, (group.epoch, is_inherited), now)
        {
            (plan, paces) = (found.plan, found.paces);
        }
        if plan.is_empty() {
            let period = match () {
                () if is_by_key && group.target.is_uneven() => Some(limits::PLAN_PERIOD),
                () => self.balancing.is_some().then_some(limits::BALANCE_PERIOD),
            };
            return (None, period.map(|period| now + period));
        }
        self.proposed = Some((group.epoch, now));
        let Group { name, incarnation, epoch, .. } = group;
        let op = Op::Assign {
            stream: stream.clone(),
            group: name.clone(),
            incarnation: *incarnation,
            epoch: *epoch,
            slices: plan.into_iter().map(|(slice, to)| (slice, to.clone())).collect(),
            paces,
        };
        (Some(op), Some(now + limits::PROPOSE_AGAIN))
    }

    /// Marks the slices that have long been light, and whether the whole group has.
    fn note_quiet(&mut self, survey: &mut Survey, group: &Group, now: Duration) {
        let has_lasted = |since| now >= since + limits::MERGE_AFTER;
        let light = survey.slices.iter_mut().filter(|it| it.load.is_some_and(is_light));
        self.light_since = BTreeMap::from_iter(light.map(|it| {
            let since = self.light_since.get(&it.slice).copied().unwrap_or(now);
            it.is_quiet = has_lasted(since);
            (it.slice, since)
        }));
        self.calm_since = survey.is_calm().then(|| self.calm_since.unwrap_or(now));
        let is_busy = self.balancing.as_ref().is_some_and(|(busy_at, _)| !has_lasted(*busy_at));
        survey.keeps_owners =
            is_busy || group.target.is_weighted() && !self.calm_since.is_some_and(has_lasted);
    }
}

/// A group's target with what its members last reported. No slice in it is quiet yet.
pub(super) fn survey<'a>(
    stream: &StreamName,
    group: &'a Group,
    leases: &Leases,
    now: Duration,
) -> Survey<'a> {
    let heard: BTreeMap<&MemberId, _> =
        BTreeMap::from_iter(group.members.iter().filter_map(|(id, member)| {
            let key = (stream.clone(), group.name.clone(), id.clone());
            let (at, report) = leases.heard(&key)?;
            let age = now.saturating_sub(*at);
            let is_there = !report.is_leaving && leases.is_present(&key, group.silent_after(member), now);
            is_there.then_some((id, (member, age, report)))
        }));
    let slices = group.target.slices().filter_map(|(slice, owner)| {
        let owner = owner?;
        let grant = group.grants.get(&slice).filter(|grant| grant.holder == *owner);
        let reported = heard.get(owner).zip(grant).and_then(|((member, age, report), grant)| {
            let is_current = report.seen.0 >= grant.epoch.0 && !member.revoking.contains_key(&slice);
            Some((*age, report.progress.get(&slice).filter(|_| is_current)?))
        });
        Some(SliceState {
            slice,
            owner,
            load: reported.and_then(|(_, progress)| progress.load),
            age: reported.map_or(Duration::ZERO, |(age, _)| age),
            is_stuck: reported.is_some_and(|(_, progress)| progress.stuck.is_some()),
            is_quiet: false,
            earlier_pace: group.target.earlier_pace(slice),
        })
    });
    let members =
        group.members.iter().map(|(id, member)| (id, heard.contains_key(id) && member.revoking.is_empty()));
    Survey::new(slices.collect(), members, group.order())
}
