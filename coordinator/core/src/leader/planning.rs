//! Decides when to run the [planner](crate::planner) for a group ordered by key, and gathers what it needs.
//!
//! A group is planned when its members or grants change, and when a report has news. One that has a slice for each
//! shard, evenly spread, is otherwise left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::http::Progress;
use rsc_protocol::{GroupName, GroupOrder, MemberId, Slice, StreamName};

use crate::changes::Changes;
use crate::command::Op;
use crate::group::Group;
use crate::leases::Leases;
use crate::limits;
use crate::planner::{SliceState, Survey, is_light};
use crate::report::Report;
use crate::state::State;

type GroupKey = (StreamName, GroupName);

#[derive(Debug, Default)]
pub(super) struct Planning {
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
}

impl Planning {
    pub(super) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        for name in BTreeSet::from_iter(changes.members.iter().map(|(group, _)| group)) {
            let key = (changes.stream.clone(), name.clone());
            if self.groups.contains_key(&key) || planned_group(state, &key).is_some() {
                self.plan_by(key, now);
            }
        }
    }

    /// Takes a member's report in a group ordered by key, and the one before.
    pub(super) fn note_report(
        &mut self,
        key: GroupKey,
        (old, new): (Option<&Report>, &Report),
        now: Duration,
    ) {
        let kind = |(slice, it): (&Slice, &Progress)| {
            let load =
                it.load.map(|load| (is_light(load), load.is_pinned, load.read_per_second.checked_ilog2()));
            (*slice, it.stuck.is_some(), load)
        };
        let has_backlog =
            |report: &Report| report.progress.values().any(|it| it.load.is_some_and(|it| it.backlog_ms > 0));
        let is_same = old.is_some_and(|old| {
            old.seen == new.seen
                && !has_backlog(old)
                && old.progress.iter().map(kind).eq(new.progress.iter().map(kind))
        });
        if !is_same || has_backlog(new) {
            self.plan_by(key, now);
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
            let (op, again) = schedule.plan(&key.0, group, leases, now);
            ops.extend(op);
            again.inspect(|&again| self.plan_by(key, again));
        }
        ops
    }
}

fn planned_group<'a>(state: &'a State, (stream, group): &GroupKey) -> Option<&'a Group> {
    let group = state.streams.get(stream)?.groups.get(group)?;
    (group.order() == GroupOrder::Key && !group.members.is_empty()).then_some(group)
}

impl Schedule {
    /// The command to propose, if any, and when to plan again even without news.
    fn plan(
        &mut self,
        stream: &StreamName,
        group: &Group,
        leases: &Leases,
        now: Duration,
    ) -> (Option<Op>, Option<Duration>) {
        let size = group.members.len() + group.target.slices().len();
        (self.due, self.rests_until) = (None, now + limits::PLAN_REST * size as u32);
        let mut survey = survey(stream, group, leases, now);
        let light = survey.slices.iter_mut().filter(|it| it.load.is_some_and(is_light));
        self.light_since = BTreeMap::from_iter(light.map(|it| {
            let since = self.light_since.get(&it.slice).copied().unwrap_or(now);
            it.is_quiet = now >= since + limits::MERGE_AFTER;
            (it.slice, since)
        }));
        let waits_until = self.proposed.map_or(now, |(epoch, at)| match () {
            () if epoch == group.epoch => at + limits::PROPOSE_AGAIN,
            // Otherwise the first half to be reported would be split again and again, and its heavier peers not at all.
            () if !survey.is_complete() => at + limits::PLAN_ROUND,
            () => now,
        });
        if waits_until > now {
            return (None, Some(waits_until));
        }
        let slices = Vec::from_iter(survey.plan().into_iter().map(|(slice, to)| (slice, to.clone())));
        if slices.is_empty() {
            return (None, group.target.is_uneven().then_some(now + limits::PLAN_PERIOD));
        }
        self.proposed = Some((group.epoch, now));
        let Group { name, incarnation, epoch, .. } = group;
        let op = Op::Assign {
            stream: stream.clone(),
            group: name.clone(),
            incarnation: *incarnation,
            epoch: *epoch,
            slices,
        };
        (Some(op), Some(now + limits::PROPOSE_AGAIN))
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
        })
    });
    let members =
        group.members.iter().map(|(id, member)| (id, heard.contains_key(id) && member.revoking.is_empty()));
    Survey::new(slices.collect(), members)
}
