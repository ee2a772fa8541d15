//! Measures a busy group's slices, and decides when its load is uneven enough to [move some](crate::planner).
//!
//! A steady load moves nothing, for three reasons:
//!
//! - Moves need two measurements in a row, of which the second begins when the first has asked for them.
//! - A group that has just changed is held to a narrower [`Tolerance`] than later, and than under the next leader. So a load
//!   that was good enough then is not on the edge afterwards.
//! - Each plan that follows soon after another doubles the time of a measurement.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::http::SliceWork;
use rsc_protocol::{MemberId, Slice};

use crate::limits::{self, Tolerance};
use crate::planner::{Rates, Rebalance, SliceState, Survey};

/// A slice's counters, and when they were reported.
type Reading = (Duration, SliceWork);

#[derive(Debug, Default)]
pub(super) struct Balancing {
    /// The group epoch that is measured, and when it was first seen.
    epoch: Option<(u64, Duration)>,
    /// Reports from before this do not count.
    since: Duration,
    /// The reading that each slice is measured from, and the one that will be next.
    marks: BTreeMap<Slice, [Reading; 2]>,
    /// When the marks last moved on.
    marked: Duration,
    /// The members that the last measurement would have relieved, and the tolerance that it had.
    suspects: Option<(Vec<MemberId>, Tolerance)>,
    /// How many plans have followed each other closely, and when the last was made.
    plans: Option<(u32, Duration)>,
    next_look: Duration,
}

impl Balancing {
    /// Takes readings, and returns the moves that are due. `is_inherited` says that the group has not changed under this
    /// leader.
    pub(super) fn look<'a>(
        &mut self,
        survey: &Survey<'a>,
        (epoch, is_inherited): (u64, bool),
        now: Duration,
    ) -> Option<Rebalance<'a>> {
        if self.epoch.is_none_or(|(measured, _)| measured != epoch) {
            (self.epoch, self.suspects) = (Some((epoch, now)), None);
            self.start_over(now);
        }
        if now < self.next_look {
            return None;
        }
        self.next_look = now + limits::BALANCE_PERIOD;
        self.plans.take_if(|(_, last)| now > *last + limits::BALANCE_STREAK);
        let (plans, is_catching_up) = self.plans.map_or((0, false), |(count, last)| {
            (count, now < last + limits::CATCH_UP && survey.slices.iter().any(SliceState::has_backlog))
        });
        if is_catching_up {
            self.start_over(now);
            return None;
        }
        let doublings = if is_inherited { limits::INHERITED_DOUBLINGS } else { plans.saturating_sub(1) };
        let shortest = limits::BALANCE_WINDOW * (1 << doublings.min(limits::BALANCE_DOUBLINGS));
        let rates = self.measure(survey, shortest, now)?;
        let is_settling = self.epoch.is_some_and(|(_, at)| now < at + limits::SETTLING + 2 * shortest);
        let tolerance = match self.suspects {
            Some((_, tolerance)) => tolerance,
            None if is_settling && !is_inherited => limits::SETTLING_TOLERANCE,
            None => limits::SETTLED_TOLERANCE,
        };
        let Some(found) = survey.balance(&rates, tolerance) else {
            // Not every member has news before that.
            self.next_look = now + Duration::from_millis(limits::HEARTBEAT_INTERVAL_MS);
            return None;
        };
        if self.suspects.take().is_some_and(|(suspects, _)| suspects.contains(found.busiest)) {
            self.plans = Some((plans + 1, now));
            return Some(found);
        }
        self.suspects = Some((found.relieved.into_iter().cloned().collect(), tolerance));
        self.marks = BTreeMap::from_iter(
            survey.slices.iter().filter_map(|it| Some((it.slice, [reading(it, now)?; 2]))),
        );
        self.marked = now;
        None
    }

    fn start_over(&mut self, now: Duration) {
        (self.since, self.marked) = (now, now);
        self.marks.clear();
    }

    /// The rates of the survey's slices, once every member is there and has been measured for `shortest`.
    fn measure(&mut self, survey: &Survey, shortest: Duration, now: Duration) -> Option<Vec<Rates>> {
        let moves_on = now >= self.marked + limits::BALANCE_MEMORY.max(2 * shortest);
        if moves_on {
            (self.marked, self.suspects) = (now, None);
        }
        let rates = Vec::from_iter(survey.slices.iter().map(|slice| {
            let latest = reading(slice, now).filter(|(at, _)| *at >= self.since)?;
            let marks = self.marks.entry(slice.slice).or_insert([latest; 2]);
            // Its reader has started again, or an old heartbeat came late.
            if latest.1.calls < marks[1].1.calls {
                *marks = [latest; 2];
            } else if moves_on {
                *marks = [marks[1], latest];
            }
            (latest.0 >= marks[0].0 + shortest).then(|| rates_between(marks[0], latest))
        }));
        rates.into_iter().collect::<Option<_>>().filter(|_| survey.is_everyone_ready())
    }
}

fn reading(slice: &SliceState, now: Duration) -> Option<Reading> {
    Some((now.saturating_sub(slice.age), slice.load?.work.unwrap_or_default()))
}

fn rates_between((from, old): Reading, (to, new): Reading) -> Rates {
    let grown = |counter: fn(&SliceWork) -> u64| counter(&new).saturating_sub(counter(&old));
    let (seconds, records, calls) = ((to - from).as_secs_f64(), grown(|it| it.records), grown(|it| it.calls));
    Rates {
        records: records as f64 / seconds,
        busy: grown(|it| it.busy_us) as f64 / 1e6 / seconds,
        quickest: grown(|it| it.quickest_us) as f64 / 1e6 / seconds,
        calls,
        has_batches: records > calls,
    }
}
