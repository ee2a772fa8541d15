//! **quiet-handover**: a graceful join, leave or reshard repeats nothing that was acknowledged, and a join or
//! leave does not pause the shards that stay put.
//!
//! The first half is judged at every handover of the run. For the second, a drill holds a handover open until
//! the other shards have moved, so no pause is ever timed. Load alone can cost a member its lease, so a drill
//! in which a grant was lost is not a graceful one, and counts for nothing.

use super::Finding;
use super::facts::{Facts, GroupId, Tenure, Window};
use super::flow::{self, Flow};
use crate::bounds::{REBALANCE_TIMEOUT_MS, STALL};
use crate::history::{Drill, Event, Grant, ProcessId, Time};

const REPEATED: &str = "an acknowledged record came again after a graceful handover";
const PAUSED: &str = "a shard that stayed put paused during a handover";
const RETURNED: &str = "a shard was revoked only to be given back";
const EARLY: &str = "a shard was granted before its owner had handed it over";

fn groups_in(facts: &Facts, window: &Window) -> Vec<GroupId> {
    match &window.drill {
        Drill::Membership { stream, group } => Vec::from_iter(facts.group_id(stream, group)),
        Drill::Reshard { stream } => {
            facts.stream_id(stream).iter().flat_map(|&it| facts.groups_of(it)).collect()
        }
        Drill::Outage | Drill::Redis | Drill::FrozenReplica { .. } => Vec::new(),
    }
}

/// The tenures of the drill's groups that ended in it.
pub(crate) fn ended_in<'a>(
    facts: &'a Facts,
    window: &Window,
) -> Vec<(&'a (GroupId, Grant, ProcessId), &'a Tenure)> {
    let (groups, span) = (groups_in(facts, window), window.span());
    let ended = |tenure: &Tenure| tenure.ended().is_some_and(|ended| span.contains(&ended.at));
    facts.tenures.iter().filter(|((group, ..), tenure)| groups.contains(group) && ended(tenure)).collect()
}

/// Whether the shards that have not moved carry on.
pub(crate) fn flow(facts: &Facts, window: &Window) -> Flow {
    let stays = |tenure: &Tenure| tenure.ended().is_none_or(|ended| ended.at >= window.span().end);
    flow::of(facts, window, &groups_in(facts, window), stays)
}

/// Whether shards moved in the drill, and all of them gracefully.
pub(crate) fn was_graceful(facts: &Facts, window: &Window) -> bool {
    let moved = ended_in(facts, window);
    let whole = window.ended.is_some() && !window.spoiled;
    whole && !moved.is_empty() && moved.iter().all(|(_, tenure)| tenure.was_handed_over())
}

pub(super) fn check(_: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    check_repeats(facts, &mut finding);
    let (mut tried, mut memberships, mut reshards) = (0, 0, 0);
    for window in facts
        .drills
        .iter()
        .filter(|window| matches!(window.drill, Drill::Membership { .. } | Drill::Reshard { .. }))
    {
        tried += 1;
        match window.drill {
            _ if !was_graceful(facts, window) => {}
            Drill::Membership { .. } => {
                memberships += usize::from(check_membership(facts, window, &mut finding))
            }
            _ => reshards += 1,
        }
    }
    finding.doubt = (tried > 0 && memberships + reshards == 0).then(|| "no drill was graceful".into());
    let handovers = facts.tenures.values().filter(|tenure| tenure.was_handed_over()).count();
    finding.evidence = (memberships + reshards > 0).then(|| {
        format!(
            "{handovers} handovers; {memberships} joins or leaves and {reshards} reshards with no other fault"
        )
    });
    finding
}

fn check_repeats(facts: &Facts, finding: &mut Finding) {
    for (id, record) in &facts.records {
        for (first, done) in record.deliveries.iter().filter_map(|it| Some((it, it.done?))) {
            let later =
                record.deliveries_to(first.group).filter(|it| it.began > done && it.grant >= first.grant);
            for again in later.filter(|again| (again.grant.shard, again.id) == (first.grant.shard, first.id))
            {
                let mut between = facts
                    .successors(first.group, first.grant)
                    .take_while(|((_, grant, _), _)| *grant == first.grant || *grant < again.grant);
                let revoked =
                    facts.tenures.get(&(first.group, first.grant, first.process)).and_then(|it| it.revoked);
                if revoked.is_some()
                    && !facts.may_repeat(*id, again)
                    && between.all(|(_, tenure)| tenure.was_handed_over())
                {
                    let summary = format!("{} got {id} again", facts.group_name(first.group));
                    finding.violate(REPEATED, summary, [Some(done), revoked, Some(again.began)]);
                }
            }
        }
    }
}

/// Returns whether the drill could be judged.
fn check_membership(facts: &Facts, window: &Window, finding: &mut Finding) -> bool {
    let span = window.span();
    // After a stall the coordinator may have dropped a member that never noticed, and reassigned its shards.
    let beats = Vec::from_iter([&[span.start], facts.pulses_within(span.clone()), &[span.end]].concat());
    let steady = beats.windows(2).all(|pair| pair[1].saturating_sub(pair[0]) < STALL.as_micros() as Time);
    let deadline = span.start + 1000 * REBALANCE_TIMEOUT_MS;
    for (&(group, grant, process), old) in ended_in(facts, window).into_iter().filter(|_| steady) {
        let next = facts.successors(group, grant).find(|((_, next, _), _)| *next > grant);
        let Some(((.., heir), new)) = next.filter(|(_, new)| span.contains(&new.assigned.at)) else {
            continue;
        };
        let marks = [Some(window.began), old.revoked, window.resumed, Some(new.assigned)];
        let shard = format!("shard {} of {}", grant.shard, facts.group_name(group));
        if *heir == process {
            finding.violate(RETURNED, format!("{shard} went back to {}", facts.process_name(process)), marks);
        } else if Some(new.assigned) < old.revoked.max(window.resumed) && new.assigned.at < deadline {
            finding.violate(EARLY, format!("{shard} went to {} too early", facts.process_name(*heir)), marks);
        }
    }
    match flow(facts, window) {
        Flow::Flowed => true,
        Flow::Pending => false,
        Flow::Stuck(idle) => {
            for (summary, assigned) in idle {
                finding.violate(
                    PAUSED,
                    summary,
                    [assigned, Some(window.began), window.expect_flow, window.ended],
                );
            }
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, Script};
    use super::*;
    use crate::bounds::FLOW_PULSES;
    use crate::history::What;

    /// A owns shards 0 and 1, and B joins. `during` gets the grant that stays and the one that moves.
    fn join(during: impl FnOnce(&mut Script, Grant, Grant)) -> String {
        let mut s = Script::new();
        let (stays, moves) = (s.assign(A, 0, 1), s.assign(A, 1, 2));
        s.harness(What::DrillBegan(Box::new(Drill::Membership { stream: "s".into(), group: "g".into() })));
        during(&mut s, stays, moves);
        s.harness(What::DrillEnded);
        s.verdict(check)
    }

    fn carry_on(s: &mut Script, grant: Grant) {
        s.harness(What::ExpectFlow);
        let record = s.store(0);
        s.handle(A, grant, record);
    }

    #[test]
    fn a_join_is_quiet_if_the_other_shard_carries_on() {
        let verdict = join(|s, stays, moves| {
            s.by(A, What::Revoked { grant: moves });
            carry_on(s, stays);
            s.assign(B, 1, 3);
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn a_shard_that_waits_for_the_handover_is_paused_unless_the_machine_is_slow() {
        for (pulses, verdict) in [(FLOW_PULSES, PAUSED), (FLOW_PULSES - 1, "inconclusive")] {
            let found = join(|s, stays, moves| {
                s.by(A, What::Revoked { grant: moves });
                s.harness(What::ExpectFlow);
                s.store(0);
                s.pulses(pulses);
                s.stall();
                s.harness(What::HandoversResume);
                let late = s.store(0);
                s.handle(A, stays, late);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn revoking_everything_and_giving_some_back_is_a_pause() {
        let verdict = join(|s, stays, moves| {
            s.by(A, What::Revoked { grant: stays });
            s.by(A, What::Revoked { grant: moves });
            s.assign(A, 0, 3);
            s.assign(B, 1, 4);
        });
        assert_eq!(verdict, RETURNED);
    }

    #[test]
    fn a_grant_must_wait_for_the_revoke_unless_the_machine_stalled() {
        for (stalls, verdict) in [(false, EARLY), (true, "held")] {
            let found = join(|s, stays, moves| {
                s.by(A, What::Revoked { grant: moves });
                s.assign(B, 1, 3);
                carry_on(s, stays);
                if stalls {
                    s.stall();
                }
                s.harness(What::HandoversResume);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_drill_that_lost_a_grant_counts_for_nothing() {
        let verdict = join(|s, stays, moves| {
            s.by(A, What::Lost { grant: moves });
            carry_on(s, stays);
        });
        assert_eq!(verdict, "inconclusive");
    }

    #[test]
    fn an_acknowledged_record_comes_again_only_after_a_crash() {
        for (first_ends, second_ends, repeated) in
            [(true, true, true), (false, true, false), (true, false, false)]
        {
            let mut s = Script::new();
            let (first, record) = (s.assign(A, 0, 1), s.store(0));
            s.handle(A, first, record);
            s.by(A, if first_ends { What::Revoked { grant: first } } else { What::Lost { grant: first } });
            let second = s.assign(B, 0, 2);
            if second_ends {
                s.by(B, What::Revoked { grant: second });
            }
            let third = s.assign(A, 0, 3);
            s.begin(A, third, record);
            assert_eq!(s.verdict(check), if repeated { REPEATED } else { "not exercised" });
        }
    }

    #[test]
    fn a_record_that_failed_may_come_again() {
        let mut s = Script::new();
        let (old, record) = (s.assign(A, 0, 1), s.store(0));
        s.harness(What::DrillBegan(Box::new(Drill::Reshard { stream: "s".into() })));
        s.begin(A, old, record);
        s.by(A, What::Revoked { grant: old });
        let new = s.assign(B, 0, 2);
        s.handle(B, new, record);
        s.harness(What::DrillEnded);
        assert_eq!(s.verdict(check), "held");
    }
}
