//! **convergence**: once faults stop, there is a leader, producers store, every reshard ends, and every
//! key has an owner that knows it, with no operator. A process that ends by itself would need one.

use std::collections::{HashMap, HashSet};

use rsc_protocol::{KeyRange, ShardIndex, Slice};

use super::finding::{Finding, with_refs};
use super::index::Index;
use crate::history::{Event, Kind, Time, View};
use crate::limits::CONVERGE_TICKS;

const STUCK: &str = "the healed cluster did not come to rest";
const CRASHED: &str = "a process ended by itself";

/// Why the cluster has not converged, after a wait from `since` whose last view was taken at `at`.
pub(crate) fn unconverged(index: &Index, view: &View, since: Time, at: Time) -> Vec<String> {
    let mut problems = view.errors.clone();
    let idle = index.idle_producers(since..at).filter(|_| !view.draining);
    problems.extend(idle.map(|(producer, _)| format!("{} stores nothing", index.process_name(producer))));
    if !view.leaders.iter().all(|leader| leader.is_some() && *leader == view.leaders[0]) {
        problems.push(format!("the nodes name the leaders {:?}", view.leaders));
    }
    let held = index
        .held_at(at)
        .map(|(&(group, grant, process), it)| (group, grant.shard, grant.keys, process, it.generation));
    let held = HashSet::<_>::from_iter(held);
    for seen in &view.groups {
        let Some(group) = index.group_id(&seen.stream, &seen.name) else { continue };
        let mut problem = |what: String| problems.push(format!("{} {what}", index.group_name(group)));
        if seen.resharding {
            problem("has not finished a reshard".into());
        }
        if !seen.stable {
            problem("is not stable".into());
        }
        let whole = || (0..).zip(&seen.owners).map(|(shard, &owner)| (shard, KeyRange::ALL, owner)).collect();
        let slices = seen.slices.clone().unwrap_or_else(whole);
        for &(shard, keys, owner) in &slices {
            let what = Slice { shard: ShardIndex(shard), keys };
            match owner {
                None => problem(format!("has no owner for shard {what}")),
                Some(owner) if held.contains(&(group, shard, keys, owner, seen.generation)) => {}
                Some(owner) => {
                    problem(format!("lists {} for shard {what}, which it lacks", index.process_name(owner)))
                }
            }
        }
        let mut shards = HashMap::<_, Vec<_>>::new();
        slices.iter().for_each(|&(shard, keys, _)| shards.entry(shard).or_default().push(keys));
        for shard in 0..seen.owners.len() as u32 {
            let mut parts = shards.remove(&shard).into_iter().flatten();
            if parts.next().and_then(|first| parts.try_fold(first, KeyRange::join)) != Some(KeyRange::ALL) {
                problem(format!("has slices that do not add up to shard {shard}"));
            }
        }
        let owners = HashSet::<_>::from_iter(slices.iter().map(|it| it.2));
        let idle = index.members_at(group, at).find(|&id| !owners.contains(&Some(id)));
        if let Some(member) = idle.filter(|_| seen.slices.is_some() || owners.len() < slices.len()) {
            problem(format!("gives {} no shard", index.process_name(member)));
        }
        if view.draining && seen.may_have_slices && seen.slices.is_none() {
            problem("has not finished its change to the order shard".into());
        }
        if view.draining && seen.lag != Some(0) {
            problem(format!("has the lag {:?}", seen.lag));
        }
        if view.draining && seen.waiting_outputs > 0 {
            problem(format!("has {} outputs that wait", seen.waiting_outputs));
        }
    }
    problems
}

/// Whether a wait from `since` to `at` ended in a long stretch in which no group worked off its backlog.
pub(crate) fn is_stuck(index: &Index, since: Time, at: Time) -> bool {
    let waited = |from| index.ticks_within(from..at).len() >= CONVERGE_TICKS;
    waited(since) && {
        let backlog = index.records.values().filter(|record| !record.sent_after(since));
        let firsts = backlog.flat_map(|it| it.deliveries.iter().filter_map(|one| it.first_done(one.group)));
        waited(firsts.map(|done| done.at).filter(|&done| done < at).fold(since, Time::max))
    }
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let mut converged = 0;
    for (since, when, view) in &index.settle_waits {
        let problems = unconverged(index, view, *since, when.at).join("; ");
        finding.doubt = None;
        if problems.is_empty() {
            converged += 1;
        } else if is_stuck(index, *since, when.at) {
            finding.violate(STUCK, problems, [Some(*when)]);
        } else {
            finding.doubt = Some(format!("the wait ended too early to tell: {problems}"));
        }
    }
    for (when, event) in with_refs(events) {
        if let Kind::Crashed { name, .. } = &event.kind {
            finding.violate(CRASHED, format!("{name} ended, and nobody had asked it to"), [Some(when)]);
        }
    }
    if !index.settle_waits.last().is_some_and(|(.., view)| view.draining) {
        finding.doubt.get_or_insert("the run did not reach its final drain".into());
    }
    finding.evidence = (converged > 0).then(|| format!("came to rest {converged} times"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, HIGH, LOW};
    use super::*;

    fn healed(change: impl FnOnce(&mut Builder)) -> String {
        let mut s = Builder::new();
        s.assign(A, 0, 1);
        change(&mut s);
        let since = s.harness(Kind::Healed);
        s.ticks(CONVERGE_TICKS);
        s.settle(since);
        s.verdict(check)
    }

    #[test]
    fn a_cluster_at_rest_has_converged() {
        assert_eq!(healed(|_| {}), "held");
    }

    #[test]
    fn each_lasting_failure_to_converge_is_a_violation() {
        let changes: [fn(&mut Builder); 12] = [
            |s| s.view.groups[0].may_have_slices = true,
            |s| s.view.groups[0].waiting_outputs = 1,
            |s| s.view.draining = false,
            |s| s.view.leaders = vec![None; 3],
            |s| s.view.leaders[2] = Some(3),
            |s| s.view.errors.push("no quorum".into()),
            |s| s.view.groups[0].resharding = true,
            |s| s.view.groups[0].owners[0] = None,
            |s| s.view.groups[0].owners[0] = Some(B),
            |s| s.view.groups[0].generation = 2,
            |s| s.view.groups[0].lag = Some(1),
            |s| _ = s.harness(Kind::Stopped { process: A }),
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
    fn slices_must_cover_their_shard_and_give_each_member_a_share() {
        let whole = "0000-ffff";
        for (slices, verdict) in [
            (&[(LOW, A), (HIGH, B)][..], "held"),
            (&[(LOW, A), ("8001-ffff", B)], STUCK),
            (&[(LOW, A), (HIGH, A)], STUCK),
            (&[(whole, A)], STUCK),
        ] {
            let found = healed(|s| {
                let slices = slices
                    .iter()
                    .map(|&(keys, owner)| (0, s.assign_slice(owner, 0, keys, 2).keys, Some(owner)));
                s.view.groups[0].slices = Some(slices.collect());
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_slow_machine_or_a_shrinking_backlog_blames_nobody() {
        for progresses in [false, true] {
            let mut s = Builder::new();
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            s.view.groups[0].lag = Some(1);
            let since = s.harness(Kind::Healed);
            if progresses {
                s.ticks(CONVERGE_TICKS);
                s.handle(A, grant, record);
            }
            s.ticks(CONVERGE_TICKS - 1);
            s.stall();
            s.settle(since);
            assert_eq!(s.verdict(check), "inconclusive");
        }
    }

    #[test]
    fn a_crash_is_a_violation() {
        assert_eq!(
            healed(|s| _ = s.harness(Kind::Crashed { name: "a".into(), log: String::new() })),
            CRASHED
        );
    }
}
