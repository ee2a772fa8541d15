//! **one-owner**: a grant has one holder, and once any of its keys is taken over, its old owner commits nothing and
//! is handed nothing new. A key's fencing token rises with each new owner, in whatever shard.
//!
//! A frozen owner cannot know that it was deposed, so two processes may both *think* that they own a shard.
//! What counts is the takeover in Redis, and a successor's first delivery proves that it has happened.

use std::collections::HashMap;

use rsc_protocol::KeyHash;

use super::finding::Finding;
use super::index::Index;
use super::model::{Delivery, EventRef, GroupId};
use crate::history::{Event, Grant};

const SHARED: &str = "two processes got the same keys under one token";
const READ: &str = "a deposed owner was handed a record sent after the takeover";
const COMMITTED: &str = "a deposed owner committed";
const UNHELD: &str = "a record came under a grant that its consumer did not hold";
const TOKEN: &str = "a later generation has a lower fencing token";
const KEY_TOKEN: &str = "a key's fencing token did not rise with its new owner";

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    check_grants(index, &mut finding);
    let (takeovers, highest) = (takeovers(index), highest_tokens(index));
    for (id, record) in &index.records {
        for delivery in &record.deliveries {
            let ownership = index.ownerships.get(&(delivery.group, delivery.grant, delivery.process));
            let revoked = ownership.filter(|it| it.was_handed_over()).and_then(|it| it.revoked);
            if ownership.is_none()
                || !record.has_key_of(delivery.grant)
                || revoked.is_some_and(|revoked| revoked < delivery.began)
            {
                let summary =
                    format!("{} got {id} from {}", index.process_name(delivery.process), delivery.grant);
                finding.violate(UNHELD, summary, [revoked, Some(delivery.began)]);
            }
            if index.was_exposed(*id) {
                continue;
            }
            let takeover = takeovers.get(&(delivery.group, delivery.grant)).copied();
            let who =
                || format!("{}, deposed from {},", index.process_name(delivery.process), delivery.grant);
            let rises = record.hash.and_then(|hash| highest.get(&(delivery.group, hash)));
            let before = rises.and_then(|rises| rises.iter().rfind(|it| record.sent_after(it.began.at)));
            if takeover.is_some_and(|takeover| record.sent_after(takeover.at)) {
                let refs = [takeover, record.send(), Some(delivery.began)];
                finding.violate(READ, format!("{} was handed {id}", who()), refs);
            } else if let Some(before) =
                before.filter(|it| it.grant != delivery.grant && it.grant.token >= delivery.grant.token)
            {
                let summary = format!(
                    "{id} came from {}, after its key had come from {}",
                    delivery.grant, before.grant
                );
                finding.violate(
                    KEY_TOKEN,
                    summary,
                    [Some(before.began), record.send(), Some(delivery.began)],
                );
            }
            if let Some((_, confirmed)) =
                delivery.committed.filter(|(asked, _)| takeover.is_some_and(|it| *asked > it.at))
            {
                let refs = [takeover, delivery.done, Some(confirmed)];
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
    for (key @ &(group, grant, _), one) in &index.ownerships {
        let rivals = index.successors(group, grant).take_while(|((_, it, _), _)| it.token == grant.token);
        for (_, other) in rivals.filter(|(other, _)| *other > key) {
            let summary = format!("two members of {} got {grant}", index.group_name(group));
            finding.violate(SHARED, summary, [Some(one.assigned), Some(other.assigned)]);
        }
    }
    let mut ownerships = Vec::from_iter(&index.ownerships);
    ownerships.sort_by_key(|((group, grant, _), ownership)| {
        (*group, grant.token, grant.shard, ownership.generation)
    });
    for pair in ownerships.windows(2) {
        let [((group, grant, _), one), ((other_group, other_grant, _), other)] = pair else { continue };
        if group == other_group && one.generation > other.generation {
            let summary = format!(
                "in {}, {grant} is of a later generation than {other_grant}",
                index.group_name(*group)
            );
            finding.violate(TOKEN, summary, [Some(one.assigned), Some(other.assigned)]);
        }
    }
}

/// For each grant, the first delivery under any grant that overlaps it and has a higher token.
fn takeovers(index: &Index) -> HashMap<(GroupId, Grant), EventRef> {
    let takeover = |&(group, grant, _)| {
        let later = index.successors(group, grant).filter(|((_, it, _), _)| it.token > grant.token);
        Some(((group, grant), later.filter_map(|(_, it)| it.first_delivery).min()?))
    };
    index.ownerships.keys().filter_map(takeover).collect()
}

/// For each key, the deliveries that had a higher token than all before them, in order.
fn highest_tokens(index: &Index) -> HashMap<(GroupId, KeyHash), Vec<&Delivery>> {
    let mut keys = HashMap::<_, Vec<&Delivery>>::new();
    // What Redis brings back from before a reshard comes from its old shard. The key's token rises only after those repeats.
    let records = index.records.iter().filter(|(id, _)| !index.was_exposed(**id));
    for (record, hash) in records.filter_map(|(_, it)| Some((it, it.hash?))) {
        record.deliveries.iter().for_each(|it| keys.entry((it.group, hash)).or_default().push(it));
    }
    for deliveries in keys.values_mut() {
        deliveries.sort_by_key(|it| it.began);
        deliveries.dedup_by(|next, highest| next.grant.token <= highest.grant.token);
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, HIGH, LOW};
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
            let (grant, record) =
                (Grant { shard: 0, token: 1, keys: rsc_protocol::KeyRange::ALL }, s.store(0));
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
    fn halves_share_a_shard_and_a_token_but_no_key() {
        for (second, key, verdict) in [(HIGH, 1, "held"), (HIGH, 2, UNHELD), ("7fff-ffff", 1, SHARED)] {
            let mut s = Builder::by_key();
            s.assign_slice(A, 0, LOW, 1);
            let (other, record) = (s.assign_slice(B, 0, second, 1), s.store(key));
            s.handle(B, other, record);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_slice_is_deposed_only_by_one_that_overlaps_it() {
        for (successor, verdict) in [(HIGH, "held"), ("7fff-ffff", READ)] {
            let mut s = Builder::by_key();
            let (old, new, odd) =
                (s.assign_slice(A, 0, LOW, 1), s.assign_slice(B, 0, successor, 2), s.store(1));
            s.handle(B, new, odd);
            let even = s.store(0);
            s.begin(A, old, even);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_keys_token_must_rise_when_it_goes_to_another_shard() {
        for (token, verdict) in [(4, KEY_TOKEN), (5, KEY_TOKEN), (6, "held")] {
            let mut s = Builder::by_key();
            let (old, first) = (s.assign(A, 0, 5), s.store(0));
            s.handle(A, old, first);
            let (new, second) = (s.assign(B, 1, token), s.store(0));
            s.handle(B, new, second);
            assert_eq!(s.verdict(check), verdict);
        }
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
