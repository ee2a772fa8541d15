//! **convergence**: once faults stop, there is a leader, producers store, every reshard ends, and every
//! shard has an owner that knows it, with no operator. A process that ends by itself would need one.

use std::collections::HashSet;

use super::facts::Facts;
use super::{Finding, marked};
use crate::bounds::CONVERGE_PULSES;
use crate::history::{Event, Time, View, What};

const STUCK: &str = "the healed cluster did not come to rest";
const CRASHED: &str = "a process ended by itself";

/// What keeps the cluster from being at rest, given a wait from `since` and a last look that ended at `at`.
pub(crate) fn unrest(facts: &Facts, view: &View, since: Time, at: Time) -> Vec<String> {
    let mut problems = view.errors.clone();
    let idle = facts.idle_producers(since..at).filter(|_| !view.draining);
    problems.extend(idle.map(|(producer, _)| format!("{} stores nothing", facts.process_name(producer))));
    if !view.leaders.iter().all(|leader| leader.is_some() && *leader == view.leaders[0]) {
        problems.push(format!("the nodes name the leaders {:?}", view.leaders));
    }
    let held =
        facts.held_at(at).map(|(&(group, grant, process), it)| (group, grant.shard, process, it.generation));
    let held = HashSet::<_>::from_iter(held);
    for seen in &view.groups {
        let Some(group) = facts.group_id(&seen.stream, &seen.name) else { continue };
        let mut problem = |what: String| problems.push(format!("{} {what}", facts.group_name(group)));
        if seen.resharding {
            problem("has not finished a reshard".into());
        }
        if !seen.stable {
            problem("is not stable".into());
        }
        for (shard, owner) in (0..).zip(&seen.owners) {
            match *owner {
                None => problem(format!("has no owner for shard {shard}")),
                Some(owner) if held.contains(&(group, shard, owner, seen.generation)) => {}
                Some(owner) => {
                    problem(format!("lists {} for shard {shard}, which it lacks", facts.process_name(owner)))
                }
            }
        }
        let members =
            facts.processes.iter().filter(|(id, it)| it.consumes == Some(group) && facts.is_alive(**id, at));
        let idle = Vec::from_iter(members.map(|(&id, _)| id).filter(|&id| !seen.owners.contains(&Some(id))));
        let owners = HashSet::<_>::from_iter(&seen.owners);
        if let Some(&member) = idle.first().filter(|_| owners.len() < seen.owners.len()) {
            problem(format!("gives {} no shard", facts.process_name(member)));
        }
        if view.draining && seen.lag != Some(0) {
            problem(format!("has the lag {:?}", seen.lag));
        }
    }
    problems
}

/// Whether a wait from `since` to `at` ended in a long stretch in which no group worked off its backlog.
pub(crate) fn is_stuck(facts: &Facts, since: Time, at: Time) -> bool {
    let waited = |from| facts.pulses_within(from..at).len() >= CONVERGE_PULSES;
    waited(since) && {
        let backlog = facts.records.values().filter(|record| !record.sent_after(since));
        let firsts = backlog.flat_map(|it| it.deliveries.iter().filter_map(|one| it.first_done(one.group)));
        waited(firsts.map(|done| done.at).filter(|&done| done < at).fold(since, Time::max))
    }
}

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let mut rests = 0;
    for (since, mark, view) in &facts.rests {
        let problems = unrest(facts, view, *since, mark.at).join("; ");
        finding.doubt = None;
        if problems.is_empty() {
            rests += 1;
        } else if is_stuck(facts, *since, mark.at) {
            finding.violate(STUCK, problems, [Some(*mark)]);
        } else {
            finding.doubt = Some(format!("the wait ended too early to tell: {problems}"));
        }
    }
    for (mark, event) in marked(events) {
        if let What::Crashed { name, .. } = &event.what {
            finding.violate(CRASHED, format!("{name} ended, and nobody had asked it to"), [Some(mark)]);
        }
    }
    if !facts.rests.last().is_some_and(|(.., view)| view.draining) {
        finding.doubt.get_or_insert("the run did not reach its final drain".into());
    }
    finding.evidence = (rests > 0).then(|| format!("came to rest {rests} times"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, Script};
    use super::*;

    fn healed(change: impl FnOnce(&mut Script)) -> String {
        let mut s = Script::new();
        s.assign(A, 0, 1);
        change(&mut s);
        let since = s.harness(What::Healed);
        s.pulses(CONVERGE_PULSES);
        s.settle(since);
        s.verdict(check)
    }

    #[test]
    fn a_cluster_at_rest_has_converged() {
        assert_eq!(healed(|_| {}), "held");
    }

    #[test]
    fn each_kind_of_unrest_that_lasts_is_a_violation() {
        let changes: [fn(&mut Script); 10] = [
            |s| s.view.draining = false,
            |s| s.view.leaders = vec![None; 3],
            |s| s.view.leaders[2] = Some(3),
            |s| s.view.errors.push("no quorum".into()),
            |s| s.view.groups[0].resharding = true,
            |s| s.view.groups[0].owners[0] = None,
            |s| s.view.groups[0].owners[0] = Some(B),
            |s| s.view.groups[0].generation = 2,
            |s| s.view.groups[0].lag = Some(1),
            |s| _ = s.harness(What::Stopped { process: A }),
        ];
        for change in changes {
            assert_eq!(healed(change), STUCK);
        }
    }

    #[test]
    fn a_member_left_idle_beside_one_with_two_shards_is_a_violation() {
        let verdict = healed(|s| {
            s.assign(A, 1, 2);
            s.view.groups[0].owners.push(Some(A));
        });
        assert_eq!(verdict, STUCK);
    }

    #[test]
    fn a_slow_machine_or_a_shrinking_backlog_blames_nobody() {
        for progresses in [false, true] {
            let mut s = Script::new();
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            s.view.groups[0].lag = Some(1);
            let since = s.harness(What::Healed);
            if progresses {
                s.pulses(CONVERGE_PULSES);
                s.handle(A, grant, record);
            }
            s.pulses(CONVERGE_PULSES - 1);
            s.stall();
            s.settle(since);
            assert_eq!(s.verdict(check), "inconclusive");
        }
    }

    #[test]
    fn a_crash_is_a_violation() {
        assert_eq!(
            healed(|s| _ = s.harness(What::Crashed { name: "a".into(), log: String::new() })),
            CRASHED
        );
    }
}
