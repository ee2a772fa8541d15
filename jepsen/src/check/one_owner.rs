//! **one-owner**: a grant has one holder, and once a shard is taken over, its old owner commits nothing and
//! is handed nothing new.
//!
//! A frozen owner cannot know that it was deposed, so two processes may both *think* that they own a shard.
//! What counts is the takeover in Redis, and a successor's first delivery proves that it has happened.

use std::collections::HashMap;

use super::finding::Finding;
use super::index::Index;
use super::model::{EventRef, GroupId};
use crate::history::{Event, Grant};

const SHARED: &str = "two processes got the same grant";
const READ: &str = "a deposed owner was handed a record sent after the takeover";
const COMMITTED: &str = "a deposed owner committed";
const UNHELD: &str = "a record came under a grant that its consumer did not hold";
const TOKEN: &str = "a later generation has a lower fencing token";

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    check_grants(index, &mut finding);
    let takeovers = takeovers(index);
    for (id, record) in &index.records {
        for delivery in &record.deliveries {
            let ownership = index.ownerships.get(&(delivery.group, delivery.grant, delivery.process));
            let revoked = ownership.filter(|it| it.was_handed_over()).and_then(|it| it.revoked);
            if ownership.is_none() || revoked.is_some_and(|revoked| revoked < delivery.began) {
                let summary =
                    format!("{} got {id} from {}", index.process_name(delivery.process), delivery.grant);
                finding.violate(UNHELD, summary, [revoked, Some(delivery.began)]);
            }
            let Some(&takeover) = takeovers.get(&(delivery.group, delivery.grant)) else { continue };
            if index.was_exposed(*id) {
                continue;
            }
            let who =
                || format!("{}, deposed from {},", index.process_name(delivery.process), delivery.grant);
            if record.sent_after(takeover.at) {
                let refs = [Some(takeover), record.send(), Some(delivery.began)];
                finding.violate(READ, format!("{} was handed {id}", who()), refs);
            }
            if let Some((_, confirmed)) = delivery.committed.filter(|(asked, _)| *asked > takeover.at) {
                let refs = [Some(takeover), delivery.done, Some(confirmed)];
                finding.violate(COMMITTED, format!("{} committed {id}", who()), refs);
            }
        }
    }
    let (grants, forced) =
        (index.ownerships.len(), index.ownerships.iter().filter(|(_, it)| !it.was_handed_over()));
    let forced = forced.filter(|((group, grant, _), _)| takeovers.contains_key(&(*group, *grant))).count();
    finding.evidence = (grants > 0).then(|| format!("{grants} grants, {forced} of them taken over by force"));
    finding
}

fn check_grants(index: &Index, finding: &mut Finding) {
    let mut ownerships = Vec::from_iter(&index.ownerships);
    ownerships.sort_by_key(|((group, grant, _), ownership)| {
        (*group, grant.token, grant.shard, ownership.generation)
    });
    for pair in ownerships.windows(2) {
        let [((group, grant, _), one), ((other_group, other_grant, _), other)] = pair else { continue };
        let refs = [Some(one.assigned), Some(other.assigned)];
        if (group, grant) == (other_group, other_grant) {
            finding.violate(SHARED, format!("two members of {} got {grant}", index.group_name(*group)), refs);
        } else if group == other_group && one.generation > other.generation {
            let summary = format!(
                "in {}, {grant} is of a later generation than {other_grant}",
                index.group_name(*group)
            );
            finding.violate(TOKEN, summary, refs);
        }
    }
}

/// For each grant, the first delivery of its shard under any higher token.
fn takeovers(index: &Index) -> HashMap<(GroupId, Grant), EventRef> {
    let mut takeovers = HashMap::new();
    let mut earliest = HashMap::<_, (u64, EventRef)>::new();
    for (&(group, grant, _), ownership) in index.ownerships.iter().rev() {
        let later = earliest.get(&(group, grant.shard)).copied();
        if let Some((_, when)) = later.filter(|(token, _)| *token > grant.token) {
            takeovers.insert((group, grant), when);
        }
        if let Some(own) = ownership.first_delivery.filter(|own| later.is_none_or(|(_, later)| *own < later))
        {
            earliest.insert((group, grant.shard), (grant.token, own));
        }
    }
    takeovers
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder};
    use super::*;
    use crate::history::Kind;

    #[test]
    fn a_deposed_owner_may_finish_what_it_had_read_and_hear_of_an_earlier_commit() {
        let mut s = Builder::new();
        let (old, first, second) = (s.assign(A, 0, 1), s.store(0), s.store(0));
        let asked = s.handle(A, old, first);
        let new = s.assign(B, 0, 2);
        s.handle(B, new, second);
        s.by(A, Kind::Committed { record: first, grant: old, asked });
        s.handle(A, old, second);
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_grant_alone_deposes_nobody_and_neither_does_another_shard() {
        let mut s = Builder::new();
        let (old, _unclaimed, elsewhere) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.assign(B, 1, 3));
        let other = s.store(1);
        s.handle(B, elsewhere, other);
        let record = s.store(0);
        s.handle(A, old, record);
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_deposed_owner_must_not_get_a_newer_record() {
        let mut s = Builder::new();
        let (old, _unclaimed, new, first) =
            (s.assign(A, 0, 1), s.assign(B, 0, 2), s.assign(B, 0, 3), s.store(0));
        s.handle(B, new, first);
        let second = s.store(0);
        s.begin(A, old, second);
        assert_eq!(s.verdict(check), READ);
    }

    #[test]
    fn a_deposed_owner_must_not_commit() {
        let mut s = Builder::new();
        let (old, new, record) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.store(0));
        s.begin(A, old, record);
        s.handle(B, new, record);
        let asked = s.by(A, Kind::Done { record, grant: old });
        s.by(A, Kind::Committed { record, grant: old, asked });
        assert_eq!(s.verdict(check), COMMITTED);
    }

    #[test]
    fn a_record_needs_a_grant_that_is_not_yet_handed_over() {
        for assigned in [false, true] {
            let mut s = Builder::new();
            let (grant, record) = (Grant { shard: 0, token: 1 }, s.store(0));
            if assigned {
                s.assign(A, 0, 1);
                s.by(A, Kind::Revoked { grant });
            }
            s.begin(A, grant, record);
            assert_eq!(s.verdict(check), UNHELD);
        }
    }

    #[test]
    fn one_grant_must_not_have_two_holders() {
        let mut s = Builder::new();
        s.assign(A, 0, 1);
        s.assign(B, 0, 1);
        assert_eq!(s.verdict(check), SHARED);
    }

    #[test]
    fn tokens_must_rise_across_a_reshard() {
        let mut s = Builder::new();
        s.assign(A, 0, 5);
        s.generation = 2;
        s.assign(B, 1, 4);
        assert_eq!(s.verdict(check), TOKEN);
    }
}
