//! **one-owner**: a grant has one holder, and once a shard is taken over, its old owner commits nothing and
//! is handed nothing new.
//!
//! A frozen owner cannot know that it was deposed, so two processes may both *think* that they own a shard.
//! What counts is the takeover in Redis, and a successor's first delivery proves that it has happened.

use std::collections::HashMap;

use super::Finding;
use super::facts::{Facts, GroupId, Mark};
use crate::history::{Event, Grant};

const SHARED: &str = "two processes got the same grant";
const READ: &str = "a deposed owner was handed a record sent after the takeover";
const COMMITTED: &str = "a deposed owner committed";
const UNHELD: &str = "a record came under a grant that its consumer did not hold";
const TOKEN: &str = "a later generation has a lower fencing token";

pub(super) fn check(_: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    check_grants(facts, &mut finding);
    let takeovers = takeovers(facts);
    for (id, record) in &facts.records {
        for delivery in &record.deliveries {
            let tenure = facts.tenures.get(&(delivery.group, delivery.grant, delivery.process));
            let revoked = tenure.filter(|it| it.was_handed_over()).and_then(|it| it.revoked);
            if tenure.is_none() || revoked.is_some_and(|revoked| revoked < delivery.began) {
                let summary =
                    format!("{} got {id} from {}", facts.process_name(delivery.process), delivery.grant);
                finding.violate(UNHELD, summary, [revoked, Some(delivery.began)]);
            }
            let Some(&takeover) = takeovers.get(&(delivery.group, delivery.grant)) else { continue };
            if facts.was_exposed(*id) {
                continue;
            }
            let who =
                || format!("{}, deposed from {},", facts.process_name(delivery.process), delivery.grant);
            if record.sent_after(takeover.at) {
                let marks = [Some(takeover), record.send(), Some(delivery.began)];
                finding.violate(READ, format!("{} was handed {id}", who()), marks);
            }
            if let Some((_, confirmed)) = delivery.committed.filter(|(asked, _)| *asked > takeover.at) {
                let marks = [Some(takeover), delivery.done, Some(confirmed)];
                finding.violate(COMMITTED, format!("{} committed {id}", who()), marks);
            }
        }
    }
    let (grants, forced) =
        (facts.tenures.len(), facts.tenures.iter().filter(|(_, it)| !it.was_handed_over()));
    let forced = forced.filter(|((group, grant, _), _)| takeovers.contains_key(&(*group, *grant))).count();
    finding.evidence = (grants > 0).then(|| format!("{grants} grants, {forced} of them taken over by force"));
    finding
}

fn check_grants(facts: &Facts, finding: &mut Finding) {
    let mut tenures = Vec::from_iter(&facts.tenures);
    tenures.sort_by_key(|((group, grant, _), tenure)| (*group, grant.token, grant.shard, tenure.generation));
    for pair in tenures.windows(2) {
        let [((group, grant, _), one), ((other_group, other_grant, _), other)] = pair else { continue };
        let marks = [Some(one.assigned), Some(other.assigned)];
        if (group, grant) == (other_group, other_grant) {
            finding.violate(
                SHARED,
                format!("two members of {} got {grant}", facts.group_name(*group)),
                marks,
            );
        } else if group == other_group && one.generation > other.generation {
            let summary = format!(
                "in {}, {grant} is of a later generation than {other_grant}",
                facts.group_name(*group)
            );
            finding.violate(TOKEN, summary, marks);
        }
    }
}

/// For each grant, the first delivery of its shard under any higher token.
fn takeovers(facts: &Facts) -> HashMap<(GroupId, Grant), Mark> {
    let mut takeovers = HashMap::new();
    let mut earliest = HashMap::<_, (u64, Mark)>::new();
    for (&(group, grant, _), tenure) in facts.tenures.iter().rev() {
        let later = earliest.get(&(group, grant.shard)).copied();
        if let Some((_, mark)) = later.filter(|(token, _)| *token > grant.token) {
            takeovers.insert((group, grant), mark);
        }
        if let Some(own) = tenure.first_delivery.filter(|own| later.is_none_or(|(_, later)| *own < later)) {
            earliest.insert((group, grant.shard), (grant.token, own));
        }
    }
    takeovers
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, Script};
    use super::*;
    use crate::history::What;

    #[test]
    fn a_deposed_owner_may_finish_what_it_had_read_and_hear_of_an_earlier_commit() {
        let mut s = Script::new();
        let (old, first, second) = (s.assign(A, 0, 1), s.store(0), s.store(0));
        let asked = s.handle(A, old, first);
        let new = s.assign(B, 0, 2);
        s.handle(B, new, second);
        s.by(A, What::Committed { record: first, grant: old, asked });
        s.handle(A, old, second);
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_grant_alone_deposes_nobody_and_neither_does_another_shard() {
        let mut s = Script::new();
        let (old, _unclaimed, elsewhere) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.assign(B, 1, 3));
        let other = s.store(1);
        s.handle(B, elsewhere, other);
        let record = s.store(0);
        s.handle(A, old, record);
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_deposed_owner_must_not_get_a_newer_record() {
        let mut s = Script::new();
        let (old, _unclaimed, new, first) =
            (s.assign(A, 0, 1), s.assign(B, 0, 2), s.assign(B, 0, 3), s.store(0));
        s.handle(B, new, first);
        let second = s.store(0);
        s.begin(A, old, second);
        assert_eq!(s.verdict(check), READ);
    }

    #[test]
    fn a_deposed_owner_must_not_commit() {
        let mut s = Script::new();
        let (old, new, record) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.store(0));
        s.begin(A, old, record);
        s.handle(B, new, record);
        let asked = s.by(A, What::Done { record, grant: old });
        s.by(A, What::Committed { record, grant: old, asked });
        assert_eq!(s.verdict(check), COMMITTED);
    }

    #[test]
    fn a_record_needs_a_grant_that_is_not_yet_handed_over() {
        for assigned in [false, true] {
            let mut s = Script::new();
            let (grant, record) = (Grant { shard: 0, token: 1 }, s.store(0));
            if assigned {
                s.assign(A, 0, 1);
                s.by(A, What::Revoked { grant });
            }
            s.begin(A, grant, record);
            assert_eq!(s.verdict(check), UNHELD);
        }
    }

    #[test]
    fn one_grant_must_not_have_two_holders() {
        let mut s = Script::new();
        s.assign(A, 0, 1);
        s.assign(B, 0, 1);
        assert_eq!(s.verdict(check), SHARED);
    }

    #[test]
    fn tokens_must_rise_across_a_reshard() {
        let mut s = Script::new();
        s.assign(A, 0, 5);
        s.generation = 2;
        s.assign(B, 1, 4);
        assert_eq!(s.verdict(check), TOKEN);
    }
}
