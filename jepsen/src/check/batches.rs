//! How much of a run concerned packed batches. The promises' own checkers see only records.

use super::index::Index;
use crate::history::{Event, Kind};

/// What was seen of batches. Those that were trimmed before the harness looked are missing.
pub(crate) struct Batches {
    pub(crate) count: usize,
    pub(crate) records: u64,
    /// Grants whose first record was in a batch, and not the first of it.
    pub(crate) resumed_inside: usize,
}

impl Batches {
    /// None if no stream was ever packed.
    pub(super) fn of(events: &[Event], index: &Index) -> Option<Self> {
        let sizes = || index.streams.iter().flat_map(|stream| stream.batches.values());
        let is_inside = |group: usize, event: &Event| {
            let Kind::Begin { grant, id, moved_from: None, .. } = event.kind else { return false };
            let batches = &index.streams[index.groups[group].stream].batches;
            batches.range((grant.shard, id)..).next().is_some_and(|(&(shard, last), &records)| {
                (shard, last.ms) == (grant.shard, id.ms) && last.seq - id.seq + 1 < records
            })
        };
        let firsts =
            index.ownerships.iter().filter_map(|(&(group, ..), it)| Some((group, it.first_delivery?)));
        index.streams.iter().any(|stream| stream.packed).then(|| Self {
            count: sizes().count(),
            records: sizes().sum(),
            resumed_inside: firsts.filter(|(group, first)| is_inside(*group, &events[first.event])).count(),
        })
    }
}
