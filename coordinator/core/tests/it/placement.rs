//! The `balanced` layout spreads shards evenly over Redis's primaries.

use std::collections::BTreeSet;

use rsc_core::{Deployment, Op};
use rsc_protocol::http::Create;
use rsc_protocol::{KeyLayout, SLOT_COUNT, SlotMap};

use crate::world::*;

fn create(
    w: &mut World,
    name: &str,
    count: u32,
    slots: &SlotMap,
) -> Result<rsc_core::Answer, rsc_core::Rejection> {
    let body = Create { key_layout: Some(KeyLayout::Balanced), ..shards(count) };
    w.run(Op::create_stream(
        name.parse().unwrap(),
        &body,
        Deployment { slots: slots.clone(), replicated: false },
    )?)
}

/// Uneven and scattered, as after years of moving slots. The first primary has a single one.
fn random_slots(rng: &mut fastrand::Rng) -> SlotMap {
    let mut primaries = vec![Vec::new(); rng.usize(2..9)];
    primaries[0].push(0..=0);
    let others = primaries.len() - 1;
    let (mut first, mut turn) = (1, 0);
    while first < SLOT_COUNT {
        let last = (first + rng.u16(..2000)).min(SLOT_COUNT - 1);
        primaries[1 + turn % others].push(first..=last);
        (first, turn) = (last + 1, turn + 1);
    }
    SlotMap { primaries }
}

#[test]
fn primaries_differ_by_at_most_one_after_any_reshards_and_no_key_changes() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut w, slots) = (World::empty(), random_slots(&mut rng));
        create(&mut w, "orders", rng.u32(1..30), &slots).unwrap();
        let mut known = Vec::new();
        for _ in 0..5 {
            let shards = w.routing().shards;
            let mut loads = vec![0; slots.primaries.len()];
            shards.iter().for_each(|shard| loads[slots.primary_of(shard.redis_slot).unwrap()] += 1);
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
            assert!(known.starts_with(&shards) || shards.starts_with(&known), "seed {seed}");
            known = if shards.len() > known.len() { shards } else { known };
            w.pass(if rng.u8(..8) == 0 { 65.0 } else { 0.0 });
            w.run(Op::Scale { stream: orders(), group: None, shards: rng.u32(..30), slots: slots.clone() })
                .unwrap();
        }
    }
}

#[test]
fn small_streams_begin_on_different_primaries() {
    let slots = SlotMap { primaries: vec![vec![0..=5460], vec![5461..=10922], vec![10923..=16383]] };
    let mut w = World::empty();
    let first_primary = |name: &str| {
        create(&mut w, name, 1, &slots).unwrap();
        slots.primary_of(w.state.routing(&name.parse().unwrap(), None).unwrap().shards[0].redis_slot)
    };
    assert_eq!(BTreeSet::from(["a", "b", "c"].map(first_primary)).len(), 3);
}

#[test]
fn a_new_primary_gets_the_next_shards() {
    let mut w = World::empty();
    create(&mut w, "orders", 4, &SlotMap { primaries: vec![vec![0..=16000]] }).unwrap();
    let slots = SlotMap { primaries: vec![vec![0..=16000], vec![16001..=16383]] };
    w.run(Op::Scale { stream: orders(), group: None, shards: 8, slots }).unwrap();
    assert!(w.routing().shards[4..].iter().all(|shard| shard.redis_slot > 16000));
}

#[test]
fn a_cluster_that_serves_no_slot_is_refused() {
    let failure =
        create(&mut World::empty(), "orders", 2, &SlotMap { primaries: vec![vec![20_000..=30_000], vec![]] });
    assert!(failure.unwrap_err().to_string().contains("no Redis primary serves a slot"));
}
