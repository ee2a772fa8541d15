//! A backup from any moment, a disaster at any later one, and a restore.

use std::collections::BTreeMap;

use fastrand::Rng;
use rsc_core::State;
use rsc_protocol::http::{Create, GroupState};
use rsc_protocol::shard::FoundGuard;

use crate::world::*;

fn consume(unread: &mut Unread, w: &mut World, member: &mut Member, seed: u64) {
    w.heartbeat(member);
    member.revoking.clear();
    unread.consume(w, member, seed);
}

/// Returns whether the stream was caught in mid-reshard.
fn restore(w: &mut World, backup: State) -> bool {
    let mid_reshard_guards = backup.mid_reshard_guards(&w.redis.guards());
    mid_reshard_guards.iter().for_each(|guard| w.redis.shard(guard.index.0).seal());
    w.state = backup.restore(&w.redis.guards(), &[], &Default::default()).unwrap().0;
    assert_eq!(w.state.invariant_violations(), [""; 0]);
    w.delayed.clear();
    w.fail_over();
    w.resume();
    !mid_reshard_guards.is_empty()
}

#[test]
fn no_record_is_skipped_or_reordered_and_nobody_stays_fenced() {
    let (mut caught, mut moved, mut waiting) = (0, 0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let patient = Some(3_600_000);
        let body =
            Create { member_lease_ms: patient, rebalance_timeout_ms: patient, keep: Some(0), ..shards(4) };
        let (mut w, mut unread, mut old) = (World::with(&body), Unread::default(), Member::guarded("old"));
        let mut delays = rng.fork();
        w.delay = Box::new(move |_| delays.u8(..10) == 0);
        // Every third backup is from before the stream existed.
        let (mut backup, taken_at) =
            (State::default(), if seed % 3 == 0 { usize::MAX } else { rng.usize(..60) });
        for turn in 0..60 + rng.usize(..100) {
            if turn == taken_at {
                backup = w.state.clone();
            }
            match rng.u8(..20) {
                0..6 => _ = unread.produce(&mut w, &mut rng),
                6..8 => consume(&mut unread, &mut w, &mut old, seed),
                8..13 if !w.delayed.is_empty() => {
                    let action = w.delayed.swap_remove(rng.usize(..w.delayed.len()));
                    w.perform(action);
                }
                13 | 14 => _ = w.apply(scale(rng.u32(1..7))),
                15 if rng.u8(..8) == 0 => w.pass(65.0),
                _ => w.pass(0.3),
            }
        }
        let (lost, backed_up) = (w.routing(), backup.routing(&orders(), None).map(|it| it.generation));
        moved += u32::from(backed_up.is_ok_and(|generation| generation < lost.generation));
        waiting += unread.0.len();
        caught += u32::from(restore(&mut w, backup));

        let routing = w.routing();
        assert!(routing.metadata_version > lost.metadata_version, "seed {seed}");
        for (&index, grant) in &old.grants {
            assert!(
                w.redis.get(index).is_none_or(|it| it.fences(grant)),
                "seed {seed}: the old owner reads on"
            );
        }
        let mut new = Member::guarded("new");
        for round in 0..90 {
            if round < 10 {
                unread.produce(&mut w, &mut rng);
            }
            consume(&mut unread, &mut w, &mut new, seed);
            w.pass(0.5);
        }
        assert_eq!(unread.0, BTreeMap::new(), "seed {seed}");
        let group = w.group();
        assert_eq!((group.state, group.generation), (GroupState::Stable, routing.generation), "seed {seed}");
        assert_eq!((w.leader.stream_errors(), w.state.losses()), (vec![], &[][..]), "seed {seed}");
    }
    assert!(
        caught > 30 && moved > 50 && waiting > 1000,
        "too idle to prove anything: {caught} {moved} {waiting}"
    );
}

#[test]
fn a_stream_whose_keys_another_cluster_now_owns_is_left_out_and_named() {
    let w = World::new(2);
    let theirs =
        Vec::from_iter(w.redis.guards().into_iter().map(|it| FoundGuard { cluster: "c2".into(), ..it }));
    let (state, notes) = w.state.restore(&[], &theirs, &Default::default()).unwrap();
    assert!(state.streams().streams.is_empty());
    assert!(notes[0].1.contains("belong to cluster c2"), "{notes:?}");
}
