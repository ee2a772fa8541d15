//! Maps whose keys are slices that do not overlap.

use std::collections::BTreeMap;

use rsc_protocol::shard::GroupView;
use rsc_protocol::{EntryId, KeyRange, Slice};

/// The entries that share a key with `slice`, ascending.
pub(crate) fn overlapping<V>(map: &BTreeMap<Slice, V>, slice: Slice) -> impl Iterator<Item = (Slice, &V)> {
    let of_shard = map.range(Slice::all_of(slice.shard)).map(|(other, value)| (*other, value));
    of_shard.filter(move |(other, _)| other.overlaps(slice))
}

/// What is left of `slice` on either side of `cut`, which overlaps it.
pub(crate) fn remainders(slice: Slice, cut: KeyRange) -> impl Iterator<Item = Slice> {
    let below = slice.keys.split_at(cut.first()).map(|(below, _)| below);
    let above = cut.last().checked_add(1).and_then(|next| slice.keys.split_at(next)).map(|(_, above)| above);
    below.into_iter().chain(above).map(move |keys| Slice { keys, ..slice })
}

/// The lowest position of any of `keys`.
pub(crate) fn position_of(seen: &GroupView, keys: KeyRange) -> EntryId {
    let parts = seen.slices.iter().filter(|part| part.keys.intersection(keys).is_some());
    parts.map(|part| part.position).min().unwrap_or(seen.position)
}

/// Whether `slices`, all of one shard and ascending, have each of its keys exactly once.
pub(crate) fn cover_shard(mut slices: impl Iterator<Item = Slice>) -> bool {
    let first = slices.next().map(|first| first.keys);
    first.and_then(|first| slices.try_fold(first, |all, next| all.join(next.keys))) == Some(KeyRange::ALL)
}
