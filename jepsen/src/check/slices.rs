//! How much of a run concerned slices and held keys. The promises' own checkers see only grants and records.

use std::collections::HashMap;

use rsc_protocol::KeyRange;

use super::index::Index;
use super::model::Record;
use crate::history::Time;

/// What the members of groups ordered by key saw.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Slices {
    /// Grants for a part of the keys of one earlier grant.
    pub(crate) splits: usize,
    /// Grants for keys of several earlier ones.
    pub(crate) merges: usize,
    /// Records that came under a grant of another shard than they were stored in.
    pub(crate) moved: usize,
}

impl Slices {
    /// None if no group was ever ordered by key.
    pub(super) fn of(index: &Index) -> Option<Self> {
        let has_moved = |record: &&Record| record.deliveries.iter().any(|it| it.place.0 != it.grant.shard);
        index.groups.iter().any(|group| group.by_key).then(|| Self {
            moved: index.records.values().filter(has_moved).count(),
            ..Self::granted_since(index, 0)
        })
    }

    /// The splits and merges alone.
    pub(crate) fn granted_since(index: &Index, since: Time) -> Self {
        let (mut counts, mut shards) = (Self::default(), HashMap::new());
        for ((group, grant, _), ownership) in &index.ownerships {
            let parts =
                shards.entry((group, grant.shard, ownership.generation)).or_insert(vec![KeyRange::ALL]);
            let old = Vec::from_iter(parts.extract_if(.., |part| part.intersection(grant.keys).is_some()));
            if ownership.assigned.at >= since {
                counts.merges += usize::from(old.len() > 1);
                counts.splits += usize::from(old.len() == 1 && old[0] != grant.keys);
            }
            for part in old {
                let below = part.split_at(grant.keys.first()).map(|halves| halves.0);
                let above = grant
                    .keys
                    .last()
                    .checked_add(1)
                    .and_then(|next| part.split_at(next))
                    .map(|halves| halves.1);
                parts.extend(below.into_iter().chain(above));
            }
            parts.push(grant.keys);
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, HIGH, LOW};
    use super::*;

    #[test]
    fn a_handover_is_neither_a_split_nor_a_merge() {
        let mut s = Builder::by_key();
        s.assign(A, 0, 1);
        s.assign_slice(A, 0, LOW, 2);
        s.assign_slice(B, 0, HIGH, 2);
        s.assign_slice(A, 0, HIGH, 3);
        let (merged, record) = (s.assign(B, 0, 4), s.store(0));
        s.fail(B, merged, record);
        s.generation = 2;
        let elsewhere = s.assign(A, 1, 5);
        s.begin_moved(A, elsewhere, record);
        let counts = Slices::of(&Index::of(&s.history().events));
        assert_eq!(counts, Some(Slices { splits: 1, merges: 1, moved: 1 }));
    }
}
