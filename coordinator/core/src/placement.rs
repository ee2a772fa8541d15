//! Chooses the Redis keys of new shards.
//!
//! In the `balanced` layout each key goes to a primary with the fewest of the keys before it. So every
//! prefix of a stream's keys is balanced, and a reshard to any count stays so without renaming a shard.

use std::sync::LazyLock;

use rsc_protocol::{KeyLayout, SLOT_COUNT, ShardIndex, ShardKey, SlotMap, StreamName, slot_of};

use crate::rejection::Rejection;

/// For each slot, the lowest number whose digits hash to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![None; SLOT_COUNT.into()];
    let mut missing = tags.len();
    for tag in 0u32.. {
        let known = &mut tags[usize::from(slot_of(tag.to_string().as_bytes()))];
        if known.is_none() {
            *known = Some(tag);
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    tags.into_iter().flatten().collect()
});

/// The keys that follow `existing`, up to `count` in all.
///
/// `placed` counts the balanced keys of the whole cluster. It breaks ties, so that small streams do not
/// all begin on one primary.
pub(crate) fn new_keys(
    stream: &StreamName,
    layout: KeyLayout,
    existing: &[ShardKey],
    count: u32,
    slots: &SlotMap,
    placed: &mut u64,
) -> Result<Vec<ShardKey>, Rejection> {
    let indexes = (existing.len() as u32..count).map(ShardIndex);
    if layout == KeyLayout::Plain || existing.len() >= count as usize {
        return Ok(indexes.map(|index| ShardKey::plain(stream, index)).collect());
    }
    let slots_of = |ranges: &Vec<std::ops::RangeInclusive<u16>>| -> Vec<u16> {
        ranges.iter().cloned().flatten().filter(|&slot| slot < SLOT_COUNT).collect()
    };
    let primaries: Vec<_> = slots.primaries.iter().map(slots_of).collect();
    let usable: Vec<_> = (0..primaries.len()).filter(|&primary| !primaries[primary].is_empty()).collect();
    if usable.is_empty() {
        return Err(Rejection::RedisFailed(stream.clone(), "no Redis primary serves a slot".into()));
    }
    let mut loads = vec![0u32; primaries.len()];
    for primary in existing.iter().filter_map(|key| slots.primary_of(key.slot())) {
        loads[primary] += 1;
    }
    let place = |index| {
        let in_turn = usable.iter().cycle().skip((*placed % usable.len() as u64) as usize).take(usable.len());
        let primary = in_turn.copied().min_by_key(|&primary| loads[primary]).unwrap_or(usable[0]);
        loads[primary] += 1;
        *placed += 1;
        // Spread over the primary's slots, so that moving slots later moves shards a few at a time.
        let own = &primaries[primary];
        let slot = own[usize::from(ShardKey::plain(stream, index).slot()) % own.len()];
        ShardKey::tagged(stream, index, TAGS[usize::from(slot)])
    };
    Ok(indexes.map(place).collect())
}
