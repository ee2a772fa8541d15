//! The leader's syncs and deletions, also when they come late.

use rsc_protocol::shard::{Append, Appended, Deleted, Denied, Gate, Inspected, Refusal, Synced};
use rsc_protocol::{EntryId, Generation, Version, limits};
use rsc_redis::ErrorKind;

use crate::world::{Shard, group};

on_both!(
    sealing_twice_keeps_the_first_cut,
    a_deposed_leaders_seal_and_delete_do_nothing,
    a_key_of_someone_else_is_left_alone,
    a_lost_guard_is_rebuilt_beside_the_groups_position,
    a_stream_lost_beside_its_guard_is_a_loss_to_the_leader_and_to_producers,
    a_rebuilt_shard_starts_above_its_last_cut,
    thousands_of_cuts_are_written_and_pruned,
    only_our_own_groups_are_destroyed,
    a_stream_created_again_is_safe_from_its_old_clients,
    a_removed_shard_answers_repeats_and_can_be_revived,
    a_deletion_shuts_out_a_creation_that_comes_after_it,
    a_key_of_the_wrong_type_is_named,
);

async fn sealing_twice_keeps_the_first_cut(mut shard: Shard) {
    let stored = shard.fill(3).await;
    assert_eq!(shard.sync(|spec| spec.gate = Gate::Sealed).await.cut, Some(stored[2]));
    shard.run("XADD KEY * payload unguarded").await;
    let Synced::Done { found, view } = shard.try_sync().await else { panic!("not synced") };
    assert_eq!(
        (found, view.cut, view.length, view.first),
        (Some(Version(21)), Some(stored[2]), 4, Some(stored[0]))
    );
    assert_eq!(view, shard.view().await);

    assert_eq!(shard.sync(|spec| spec.gate = Gate::Open).await.cut, None);
    assert_eq!(shard.sync(|spec| spec.gate = Gate::Sealed).await.cut, Some(view.last));
}

async fn a_deposed_leaders_seal_and_delete_do_nothing(mut shard: Shard) {
    let mut deposed = shard.clone();
    let view = shard.sync(|spec| spec.groups.push(group("audit", 21))).await;
    deposed.spec.gate = Gate::Sealed;
    assert_eq!(deposed.try_sync().await, Synced::Stale(Version(21)));
    assert_eq!(deposed.delete(20, false).await, Deleted::Stale);
    assert_eq!(shard.view().await, view);
}

async fn a_key_of_someone_else_is_left_alone(shard: Shard) {
    let mut rival = shard.clone();
    (rival.spec.cluster, rival.spec.version) = ("theirs".into(), Version(99));
    assert_eq!(rival.try_sync().await, Synced::Occupied);
    assert_eq!(rival.delete(99, false).await, Deleted::Done);
    assert_eq!(shard.view().await.version, Version(20));
    shard.delete(200, false).await;
    assert!(matches!(rival.try_sync().await, Synced::Done { found: None, .. }));
    assert_eq!(rival.raw::<i64>("PTTL GUARD").await, -1);

    for squat in ["XADD KEY * a b", "SET KEY x", "SET GUARD x", "HSET GUARD a b"] {
        let new = Shard::unprovisioned(shard.shards.clone());
        new.run(squat).await;
        assert_eq!(new.try_sync().await, Synced::Occupied, "{squat}");
        assert_eq!(new.delete(30, false).await, Deleted::Done);
        assert_eq!(new.raw::<u32>("EXISTS KEY GUARD").await, 1, "{squat}");
    }
}

async fn a_lost_guard_is_rebuilt_beside_the_groups_position(shard: Shard) {
    let (stored, grant) = (shard.fill(5).await, shard.claim_epoch(30).await);
    shard.commit(&grant, stored[1], 2).await.unwrap();
    shard.run("DEL GUARD").await;
    assert_eq!(shard.inspect().await, Inspected::Missing);
    let Synced::Done { found, view } = shard.try_sync().await else { panic!("not synced") };
    assert_eq!((found, view.groups[0].position, view.groups[0].lag), (None, stored[1], Some(3)));
    shard.denies(&grant, Denied::Unclaimed).await;
}

async fn a_stream_lost_beside_its_guard_is_a_loss_to_the_leader_and_to_producers(shard: Shard) {
    shard.append(1, 3).await;
    shard.run("DEL KEY").await;
    assert!(matches!(shard.try_sync().await, Synced::Done { found: None, .. }));
    assert_eq!(shard.append(2, 3).await, Appended::Gap);
}

async fn a_rebuilt_shard_starts_above_its_last_cut(mut shard: Shard) {
    let (cut, grant) = (EntryId { ms: 1 << 60, seq: 7 }, shard.claim_epoch(30).await);
    shard.run("DEL KEY").await;
    assert_eq!(shard.inspect().await, Inspected::Missing);
    let view = shard.sync(|spec| (spec.generation.0, spec.cuts) = (2, vec![(Generation(1), cut)])).await;
    assert_eq!((view.last, view.entries_added, view.groups[0].lag), (cut, 0, Some(0)));
    shard.denies(&grant, Denied::Unclaimed).await;
    assert_eq!(shard.fill(2).await, [cut.plus(1), cut.plus(2)]);
    assert_eq!(shard.group().await.lag, Some(2));
}

async fn thousands_of_cuts_are_written_and_pruned(mut shard: Shard) {
    let count = limits::GENERATIONS as u64;
    let mut grant = shard.claim_epoch(30).await;
    let bare: u64 = shard.raw("HLEN GUARD").await;
    let cuts = (1..=count).map(|n| (Generation(n), EntryId { ms: n, seq: 0 })).collect();
    shard.sync(|spec| (spec.generation.0, spec.cuts) = (count + 1, cuts)).await;
    assert_eq!(shard.raw::<u64>("HLEN GUARD").await, bare + count);
    shard.sync(|spec| drop(spec.cuts.drain(..4090))).await;
    assert_eq!(shard.raw::<u64>("HLEN GUARD").await, bare + 6);
    grant.generation = Generation(4091);
    assert_eq!(shard.fetch(&grant, EntryId::ZERO, 0).await.unwrap().cut, Some(EntryId { ms: 4091, seq: 0 }));
}

async fn only_our_own_groups_are_destroyed(mut shard: Shard) {
    let stored = shard.fill(5).await;
    shard.run("XGROUP CREATE KEY foreign $").await;
    shard.commit(&shard.claim_epoch(30).await, stored[4], 5).await.unwrap();
    shard.run("XTRIM KEY MAXLEN 3").await;

    let view = shard.sync(|spec| spec.groups = vec![group("billing", 21), group("audit", 21)]).await;
    let seen: Vec<_> =
        view.groups.iter().map(|it| (it.name.as_str(), it.position, it.epoch.0, it.lag)).collect();
    assert_eq!(seen, [("audit", EntryId::ZERO, 0, Some(3)), ("billing", EntryId::ZERO, 0, Some(3))]);
    assert_eq!(shard.claim(&shard.grant(31)).await.unwrap().missed, 0);

    shard.sync(|spec| spec.groups.clear()).await;
    assert_eq!(shard.raw::<Vec<redis::Value>>("XINFO GROUPS KEY").await.len(), 1);
    assert_eq!(shard.raw::<u32>("XGROUP DESTROY KEY foreign").await, 1);
}

async fn a_stream_created_again_is_safe_from_its_old_clients(shard: Shard) {
    for deleted_first in [true, false] {
        let old = Shard::on(shard.shards.redis().clone()).await;
        old.append(1, 3).await;
        let grant = old.claim_epoch(25).await;
        if deleted_first {
            assert_eq!(old.delete(30, false).await, Deleted::Done);
            assert_eq!(old.append(2, 1).await, Appended::Gone);
            old.denies(&grant, Denied::Gone).await;
            assert_eq!(old.try_sync().await, Synced::Stale(Version(30)));
        }
        let mut new = old.clone();
        let view =
            new.sync(|spec| (spec.shard.incarnation.0, spec.version.0, spec.fresh) = (40, 40, true)).await;
        assert_eq!((view.length, view.groups[0].epoch.0), (0, 0));
        assert!(matches!(new.append(1, 1).await, Appended::Stored { .. }));

        assert_eq!(old.append(2, 1).await, Appended::Gone);
        old.denies(&grant, Denied::Gone).await;
        assert_eq!(old.try_sync().await, Synced::Stale(Version(40)));
        assert_eq!((old.delete(50, false).await, old.inspect().await), (Deleted::Done, Inspected::Missing));
        assert_eq!((new.view().await.length, new.raw::<i64>("PTTL GUARD").await), (1, -1));
    }
}

async fn a_removed_shard_answers_repeats_and_can_be_revived(mut shard: Shard) {
    shard.run("XADD KEY 9000000000000-0 payload ahead-of-the-clock").await;
    let (stored, grant) = (shard.append(1, 1).await, shard.claim_epoch(25).await);
    assert_eq!(shard.delete(30, true).await, Deleted::NotEmpty);
    shard.run("XTRIM KEY MAXLEN 0").await;
    assert_eq!((shard.delete(30, true).await, shard.delete(30, true).await), (Deleted::Done, Deleted::Done));
    assert_eq!((shard.inspect().await, shard.raw::<u32>("EXISTS KEY").await), (Inspected::Missing, 0));
    assert!(shard.raw::<u64>("PTTL GUARD").await > limits::PRODUCER_MEMORY_MS - 600_000);

    assert_eq!(shard.append(1, 1).await, stored);
    assert_eq!(shard.append(2, 1).await, Appended::Refused(Refusal::StaleGeneration));
    shard.denies(&grant, Denied::Fenced).await;
    shard.denies(&shard.grant(45), Denied::NoGuard).await;

    let delayed = shard.batch(2, 1);
    let view = shard.sync(|spec| (spec.version.0, spec.generation.0, spec.fresh) = (40, 3, true)).await;
    assert_eq!((view.groups[0].epoch.0, shard.raw::<i64>("PTTL GUARD").await), (25, -1));
    let delayed = Append { generation: Generation(3), ..delayed };
    assert_eq!(shard.send(&delayed).await, Appended::Refused(Refusal::StaleGeneration));
    assert_eq!(shard.fill(1).await, [EntryId { ms: 9_000_000_000_000, seq: 2 }]);
}

async fn a_deletion_shuts_out_a_creation_that_comes_after_it(shard: Shard) {
    let never = Shard::unprovisioned(shard.shards);
    assert_eq!(never.delete(30, false).await, Deleted::Done);
    assert_eq!(never.try_sync().await, Synced::Stale(Version(30)));
    // The name is free again, and a repeat of the deletion spares its next user.
    never.run("XADD KEY * a b").await;
    assert_eq!((never.delete(30, false).await, never.raw::<u32>("XLEN KEY").await), (Deleted::Done, 1));
}

async fn a_key_of_the_wrong_type_is_named(shard: Shard) {
    let grant = shard.claim_epoch(30).await;
    shard.run("SET KEY x").await;
    let commit = rsc_protocol::shard::Commit {
        grant,
        through: EntryId::ZERO,
        entries_read: None,
        release: None,
        progress: Default::default(),
        outputs: None,
    };
    for error in [
        shard.shards.append(&shard.batch(1, 1)).await.unwrap_err(),
        shard.shards.commit(&commit).await.unwrap_err(),
        shard.shards.sync(&shard.spec).await.unwrap_err(),
        shard.shards.inspect(&shard.spec.shard).await.unwrap_err(),
    ] {
        assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::WrongType, false), "{error}");
        assert!(error.to_string().contains(shard.key()), "{error}");
    }
}
