//! **quiet-handover**: a graceful join, leave or reshard repeats nothing that was acknowledged, and a join or
//! leave does not pause the shards or slices that stay put.
//!
//! The first half is judged at every handover of the run. For the second, a drill holds a handover open until
//! the other shards have moved, so no pause is ever timed. Load alone can cost a member its lease, so a drill
//! in which a grant was lost is not a graceful one, and counts for nothing.

use super::finding::Finding;
use super::flow::{self, Flow};
use super::index::Index;
use super::model::{DrillWindow, GroupId, Ownership};
use crate::history::{Drill, Event, Grant, ProcessId, Time};
use crate::limits::{REBALANCE_TIMEOUT_MS, STALL};

const REPEATED: &str = "an acknowledged record came again after a graceful handover";
const PAUSED: &str = "a shard that stayed put paused during a handover";
const RETURNED: &str = "a shard was revoked only to be given back";
const EARLY: &str = "a shard was granted before its owner had handed it over";

fn groups_in(index: &Index, window: &DrillWindow) -> Vec<GroupId> {
    match &window.drill {
        Drill::Membership { stream, group } => Vec::from_iter(index.group_id(stream, group)),
        Drill::Reshard { stream } => {
            index.stream_id(stream).iter().flat_map(|&it| index.groups_of(it)).collect()
        }
        _ => Vec::new(),
    }
}

/// The ownerships in the drill's groups that ended during it.
pub(crate) fn ended_in<'a>(
    index: &'a Index,
    window: &DrillWindow,
) -> Vec<(&'a (GroupId, Grant, ProcessId), &'a Ownership)> {
    let (groups, span) = (groups_in(index, window), window.span());
    let ended = |ownership: &Ownership| ownership.ended().is_some_and(|ended| span.contains(&ended.at));
    index
        .ownerships
        .iter()
        .filter(|((group, ..), ownership)| groups.contains(group) && ended(ownership))
        .collect()
}

/// Whether the shards that have not moved carry on.
pub(crate) fn flow(index: &Index, window: &DrillWindow) -> Flow {
    let stays = |ownership: &Ownership| ownership.ended().is_none_or(|ended| ended.at >= window.span().end);
    flow::of(index, window, &groups_in(index, window), stays)
}

/// Whether shards moved in the drill, and all of them gracefully.
pub(crate) fn was_graceful(index: &Index, window: &DrillWindow) -> bool {
    let moved = ended_in(index, window);
    let whole = window.ended.is_some() && !window.spoiled;
    whole && !moved.is_empty() && moved.iter().all(|(_, ownership)| ownership.was_handed_over())
}

/// Whether the machine and Redis never stalled in the drill.
fn was_steady(index: &Index, window: &DrillWindow) -> bool {
    let span = window.span();
    let times = [&[span.start], index.ticks_within(span.clone()), &[span.end]].concat();
    times.windows(2).all(|pair| pair[1].saturating_sub(pair[0]) < STALL.as_micros() as Time)
}

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    check_repeats(index, &mut finding);
    let (mut tried, mut memberships, mut reshards) = (0, 0, 0);
    for window in index
        .drills
        .iter()
        .filter(|window| matches!(window.drill, Drill::Membership { .. } | Drill::Reshard { .. }))
    {
        tried += 1;
        match window.drill {
            _ if !was_graceful(index, window) => {}
            Drill::Membership { .. } => {
                memberships += usize::from(check_membership(index, window, &mut finding))
            }
            _ => reshards += 1,
        }
    }
    finding.doubt = (tried > 0 && memberships + reshards == 0).then(|| "no drill was graceful".into());
    let handovers = index.ownerships.values().filter(|ownership| ownership.was_handed_over()).count();
    finding.evidence = (memberships + reshards > 0).then(|| {
        format!(
            "{handovers} handovers; {memberships} joins or leaves and {reshards} reshards with no other fault"
        )
    });
    finding
}

fn check_repeats(index: &Index, finding: &mut Finding) {
    let memberships = index.drills.iter().filter(|it| matches!(it.drill, Drill::Membership { .. }));
    let graceful = memberships.filter(|it| was_graceful(index, it) && was_steady(index, it));
    let graceful = Vec::from_iter(graceful.map(DrillWindow::span));
    for (id, record) in &index.records {
        for (first, done) in record.deliveries.iter().filter_map(|it| Some((it, it.done?))) {
            // After a commit that fails, a stage starts again from what Redis has. At a join or a leave only a stall
            // should fail one. At a reshard, a shard that has reached its cut refuses the outputs of held records.
            let is_stage = index.processes.get(&first.process).is_some_and(|it| it.is_stage);
            if is_stage && !graceful.iter().any(|span| span.contains(&done.at)) {
                continue;
            }
            let later = record
                .deliveries_to(first.group)
                .filter(|it| it.began > done && it.grant.token >= first.grant.token);
            for again in later.filter(|again| again.place == first.place) {
                // The owners of the record's key, in the shard that it may have moved to as well.
                let mut between = [first.grant.shard, again.grant.shard]
                    .into_iter()
                    .flat_map(|shard| index.successors(first.group, Grant { shard, ..first.grant }))
                    .filter(|((_, grant, _), _)| record.has_key_of(*grant))
                    .filter(|((_, grant, _), _)| *grant == first.grant || grant.token < again.grant.token);
                let revoked = index
                    .ownerships
                    .get(&(first.group, first.grant, first.process))
                    .and_then(|it| it.revoked);
                if revoked.is_some()
                    && !index.may_repeat(*id, again)
                    && between.all(|(_, ownership)| ownership.was_handed_over())
                {
                    let summary = format!("{} got {id} again", index.group_name(first.group));
                    finding.violate(REPEATED, summary, [Some(done), revoked, Some(again.began)]);
                }
            }
        }
    }
}

/// Returns whether the drill could be judged.
fn check_membership(index: &Index, window: &DrillWindow, finding: &mut Finding) -> bool {
    let span = window.span();
    // After a stall the coordinator may have dropped a member that never noticed, and reassigned its shards.
    let steady = was_steady(index, window);
    let deadline = span.start + 1000 * REBALANCE_TIMEOUT_MS;
    for (&(group, grant, process), old) in ended_in(index, window).into_iter().filter(|_| steady) {
        let later = index.successors(group, grant).filter(|((_, next, _), _)| next.token > grant.token);
        let mut later = later.filter(|(_, new)| span.contains(&new.assigned.at)).peekable();
        let Some(&((_, first, _), _)) = later.peek() else { continue };
        // A split has several successors.
        for ((_, next, successor), new) in later.take_while(|((_, next, _), _)| next.token == first.token) {
            let refs = [Some(window.began), old.revoked, window.resumed, Some(new.assigned)];
            let what = format!("{grant} of {}", index.group_name(group));
            if (*successor, next.keys) == (process, grant.keys) {
                finding.violate(
                    RETURNED,
                    format!("{what} went back to {}", index.process_name(process)),
                    refs,
                );
            } else if Some(new.assigned) < old.revoked.max(window.resumed) && new.assigned.at < deadline {
                let summary = format!("{what} went to {} too early", index.process_name(*successor));
                finding.violate(EARLY, summary, refs);
            }
        }
    }
    match flow(index, window) {
        Flow::Flowed => true,
        Flow::Pending => false,
        Flow::Stuck(idle) => {
            for (summary, assigned) in idle {
                let refs = [assigned, Some(window.began), window.expect_flow, window.ended];
                finding.violate(PAUSED, summary, refs);
            }
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, HIGH, LOW};
    use super::*;
    use crate::history::Kind;
    use crate::limits::{FLOW_TICKS, SLICE_SAMPLE};

    /// A owns shards 0 and 1, and B joins. `during` gets the grant that stays and the one that moves.
    fn join(during: impl FnOnce(&mut Builder, Grant, Grant)) -> String {
        let mut s = Builder::new();
        let (stays, moves) = (s.assign(A, 0, 1), s.assign(A, 1, 2));
        s.harness(Kind::DrillBegan(Box::new(Drill::Membership { stream: "s".into(), group: "g".into() })));
        during(&mut s, stays, moves);
        s.harness(Kind::DrillEnded);
        s.verdict(check)
    }

    fn carry_on(s: &mut Builder, grant: Grant) {
        s.harness(Kind::ExpectFlow);
        let record = s.store(0);
        s.handle(A, grant, record);
    }

    #[test]
    fn a_stage_may_repeat_a_record_except_in_a_drill() {
        let repeat = |s: &mut Builder, grant| {
            s.make_stage();
            let record = s.store(0);
            s.handle(A, grant, record);
            s.by(A, Kind::Revoked { grant });
            let next = s.assign(B, grant.shard, 3);
            s.handle(B, next, record);
        };
        assert_eq!(join(|s, grant, _| repeat(s, grant)), REPEATED);
        let stalled = join(|s, grant, _| {
            s.stall();
            repeat(s, grant);
        });
        assert_ne!(stalled, REPEATED);

        let mut s = Builder::new();
        let grant = s.assign(A, 0, 1);
        repeat(&mut s, grant);
        assert_eq!(s.verdict(check), "not exercised");
    }

    #[test]
    fn a_join_is_quiet_if_the_other_shard_carries_on() {
        let verdict = join(|s, stays, moves| {
            s.by(A, Kind::Revoked { grant: moves });
            carry_on(s, stays);
            s.assign(B, 1, 3);
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn a_shard_that_waits_for_the_handover_is_paused_unless_the_machine_is_slow() {
        for (ticks, verdict) in [(FLOW_TICKS, PAUSED), (FLOW_TICKS - 1, "inconclusive")] {
            let found = join(|s, stays, moves| {
                s.by(A, Kind::Revoked { grant: moves });
                s.harness(Kind::ExpectFlow);
                s.store(0);
                s.ticks(ticks);
                s.stall();
                s.harness(Kind::HandoversResume);
                let late = s.store(0);
                s.handle(A, stays, late);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn revoking_everything_and_giving_some_back_is_a_pause() {
        let verdict = join(|s, stays, moves| {
            s.by(A, Kind::Revoked { grant: stays });
            s.by(A, Kind::Revoked { grant: moves });
            s.assign(A, 0, 3);
            s.assign(B, 1, 4);
        });
        assert_eq!(verdict, RETURNED);
    }

    #[test]
    fn a_grant_must_wait_for_the_revoke_unless_the_machine_stalled() {
        for (stalls, verdict) in [(false, EARLY), (true, "held")] {
            let found = join(|s, stays, moves| {
                s.by(A, Kind::Revoked { grant: moves });
                s.assign(B, 1, 3);
                carry_on(s, stays);
                if stalls {
                    s.stall();
                }
                s.harness(Kind::HandoversResume);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_drill_that_lost_a_grant_counts_for_nothing() {
        let verdict = join(|s, stays, moves| {
            s.by(A, Kind::Lost { grant: moves });
            carry_on(s, stays);
        });
        assert_eq!(verdict, "inconclusive");
    }

    #[test]
    fn an_acknowledged_record_comes_again_only_after_a_crash() {
        for (first_ends, second_ends, repeated) in
            [(true, true, true), (false, true, false), (true, false, false)]
        {
            let mut s = Builder::new();
            let (first, record) = (s.assign(A, 0, 1), s.store(0));
            s.handle(A, first, record);
            s.by(A, if first_ends { Kind::Revoked { grant: first } } else { Kind::Lost { grant: first } });
            let second = s.assign(B, 0, 2);
            if second_ends {
                s.by(B, Kind::Revoked { grant: second });
            }
            let third = s.assign(A, 0, 3);
            s.begin(A, third, record);
            assert_eq!(s.verdict(check), if repeated { REPEATED } else { "not exercised" });
        }
    }

    #[test]
    fn the_crash_of_a_neighbour_excuses_no_repeat_after_a_merge() {
        for (crashed, verdict) in [(HIGH, REPEATED), (LOW, "not exercised")] {
            let mut s = Builder::by_key();
            let (whole, record) = (s.assign(A, 0, 1), s.store(0));
            s.handle(A, whole, record);
            s.by(A, Kind::Revoked { grant: whole });
            for half in [LOW, HIGH] {
                let grant = s.assign_slice(B, 0, half, 2);
                s.by(B, if half == crashed { Kind::Lost { grant } } else { Kind::Revoked { grant } });
            }
            let merged = s.assign(A, 0, 3);
            s.begin(A, merged, record);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn an_acknowledged_record_must_not_move_with_its_key() {
        let mut s = Builder::by_key();
        s.shard = 1;
        let (old, record) = (s.assign(A, 1, 1), s.store(0));
        s.handle(A, old, record);
        s.by(A, Kind::Revoked { grant: old });
        let new = s.assign(B, 0, 2);
        s.begin_moved(B, new, record);
        assert_eq!(s.verdict(check), REPEATED);
    }

    #[test]
    fn a_split_may_give_a_half_back_but_grants_neither_before_the_release() {
        for (early, verdict) in [(false, "held"), (true, EARLY)] {
            let found = join(|s, stays, moves| {
                s.by(A, Kind::Revoked { grant: moves });
                carry_on(s, stays);
                if early {
                    s.assign_slice(B, 1, HIGH, 3);
                }
                s.harness(Kind::HandoversResume);
                s.assign_slice(A, 1, LOW, 3);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_slice_that_stays_put_must_carry_on_if_it_has_records() {
        for (key, verdict) in [(0, PAUSED), (1, "held")] {
            let mut s = Builder::by_key();
            let (_stays, moves) = (s.assign_slice(A, 0, LOW, 1), s.assign_slice(A, 0, HIGH, 1));
            s.harness(Kind::DrillBegan(Box::new(Drill::Membership {
                stream: "s".into(),
                group: "g".into(),
            })));
            s.by(A, Kind::Revoked { grant: moves });
            s.harness(Kind::ExpectFlow);
            (0..SLICE_SAMPLE).for_each(|_| _ = s.store(key));
            s.ticks(FLOW_TICKS);
            s.harness(Kind::DrillEnded);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_record_that_failed_may_come_again() {
        let mut s = Builder::new();
        let (old, record) = (s.assign(A, 0, 1), s.store(0));
        s.harness(Kind::DrillBegan(Box::new(Drill::Reshard { stream: "s".into() })));
        s.begin(A, old, record);
        s.by(A, Kind::Revoked { grant: old });
        let new = s.assign(B, 0, 2);
        s.handle(B, new, record);
        s.harness(Kind::DrillEnded);
        assert_eq!(s.verdict(check), "held");
    }
}
