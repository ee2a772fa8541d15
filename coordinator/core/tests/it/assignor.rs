//! The assignor is balanced, and moves as few shards as balance allows.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::Assignor;
use rsc_protocol::{MemberId, ShardIndex};

type Owners = BTreeMap<ShardIndex, MemberId>;

fn owners(assignor: &Assignor) -> Owners {
    assignor.slices().filter_map(|(slice, owner)| Some((slice.shard, owner?.clone()))).collect()
}

/// The most shards that any balanced assignment leaves where they were: those who have the most get the
/// larger quotas, and each keeps up to its quota.
fn most_kept(before: &Owners, members: &BTreeSet<MemberId>, shards: &BTreeSet<ShardIndex>) -> usize {
    let had =
        |member| before.iter().filter(|(shard, owner)| shards.contains(shard) && *owner == member).count();
    let mut loads: Vec<_> = members.iter().map(had).collect();
    loads.sort_unstable_by(|a, b| b.cmp(a));
    let quota = |rank| shards.len() / members.len() + usize::from(rank < shards.len() % members.len());
    loads.iter().enumerate().map(|(rank, &load)| load.min(quota(rank))).sum()
}

#[test]
fn every_change_is_balanced_with_the_fewest_moves() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut assignor, mut members, mut shards) = (Assignor::default(), BTreeSet::new(), BTreeSet::new());
        for _ in 0..60 {
            let before = owners(&assignor);
            let moves = match rng.u8(..6) {
                0 => {
                    shards = (0..rng.u32(..40)).filter(|_| rng.u8(..8) > 0).map(ShardIndex).collect();
                    assignor.set_shards(&shards)
                }
                1 => assignor.set_shards(&shards),
                2 => assignor.leave(&members.extract_if(.., |_| rng.u8(..4) == 0).collect::<Vec<_>>()),
                _ => {
                    let member: MemberId = format!("m{}", rng.u8(..16)).parse().unwrap();
                    members.insert(member.clone());
                    assignor.join(&member)
                }
            };
            let after = owners(&assignor);
            if members.is_empty() {
                assert!(after.is_empty(), "seed {seed}");
                continue;
            }
            assert!(after.keys().eq(&shards), "seed {seed}");
            let loads: Vec<_> =
                members.iter().map(|it| after.values().filter(|owner| *owner == it).count()).collect();
            assert_eq!(loads.iter().sum::<usize>(), shards.len(), "seed {seed}");
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
            let kept = after.iter().filter(|(shard, owner)| before.get(shard) == Some(owner)).count();
            assert_eq!(kept, most_kept(&before, &members, &shards), "seed {seed}");

            let changed: BTreeSet<_> =
                before.keys().chain(&shards).filter(|it| before.get(it) != after.get(it)).collect();
            assert!(
                moves.iter().all(|moved| moved.from.as_ref() == before.get(&moved.slice.shard)),
                "seed {seed}"
            );
            assert_eq!(
                moves.iter().map(|moved| &moved.slice.shard).collect::<BTreeSet<_>>(),
                changed,
                "seed {seed}"
            );
        }
    }
}
