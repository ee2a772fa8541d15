//! Retention never removes what a group has not acknowledged.

use rsc_protocol::shard::{Appended, Reset, Trim};
use rsc_protocol::{EntryId, Version};

use crate::world::{Shard, group};

const DAY: u64 = 86_400_000;

on_both!(
    a_stopped_group_pins_everything_after_its_position,
    pending_entries_and_foreign_groups_pin_too,
    without_all_its_groups_a_shard_keeps_everything,
    a_read_shard_shrinks_to_keep_in_bounded_steps,
    only_entries_past_retention_age_out,
    a_deposed_leaders_trim_spares_a_group_that_went_back,
    idle_producers_are_forgotten,
);

async fn read_all(shard: &Shard) {
    let view = shard.view().await;
    shard.commit(&shard.claim_epoch(30).await, view.last, view.entries_added).await.unwrap();
}

async fn a_stopped_group_pins_everything_after_its_position(mut shard: Shard) {
    let stored = shard.fill(10_000).await;
    read_all(&shard).await;
    shard.sync(|spec| spec.groups.insert(0, group("stopped", 21))).await;
    shard.commit(&shard.claim_epoch(31).await, stored[149], 150).await.unwrap();
    assert_eq!(shard.trim(0, 0).await, 150);
    assert_eq!(shard.view().await.first, Some(stored[150]));
    assert_eq!(shard.claim(&shard.grant(32)).await.unwrap().missed, 0);
}

async fn pending_entries_and_foreign_groups_pin_too(shard: Shard) {
    let stored = shard.fill(10).await;
    shard.run(&format!("XGROUP CREATE KEY foreign {}", stored[0])).await;
    shard.read_pending(10).await;
    shard.run(&format!("XACK KEY billing {} {} {} {}", stored[0], stored[1], stored[2], stored[4])).await;
    assert_eq!(shard.trim(0, 0).await, 1);
    shard.run("XGROUP DESTROY KEY foreign").await;
    assert_eq!(shard.trim(0, 0).await, 2);
}

async fn without_all_its_groups_a_shard_keeps_everything(mut shard: Shard) {
    shard.fill(10).await;
    read_all(&shard).await;
    shard.sync(|spec| spec.groups.push(group("audit", 21))).await;
    shard.run("XGROUP DESTROY KEY audit").await;
    assert_eq!(shard.trim(0, 0).await, 0);
    shard.sync(|spec| spec.groups.clear()).await;
    assert_eq!(shard.trim(0, 0).await, 0);
}

async fn a_read_shard_shrinks_to_keep_in_bounded_steps(shard: Shard) {
    shard.fill(50_000).await;
    read_all(&shard).await;
    let trim = Trim { shard: shard.spec.shard.clone(), version: Version(20), keep: 1234, retention_ms: DAY };
    let step = shard.shards.trim(&trim).await.unwrap();
    assert!(step.more && step.removed <= 20_000, "{step:?}");
    shard.trim(1234, DAY).await;
    assert_eq!(shard.view().await.length, 1234);
    shard.trim(0, DAY).await;
    let view = shard.view().await;
    assert_eq!((view.length, view.first, view.groups[0].lag), (0, None, Some(0)));
}

async fn only_entries_past_retention_age_out(shard: Shard) {
    for _ in 0..3 {
        shard.run("XADD KEY 1000-* payload old").await;
    }
    let young = shard.fill(2).await;
    read_all(&shard).await;
    assert_eq!(shard.trim(100, DAY).await, 3);
    assert_eq!(shard.view().await.first, Some(young[0]));
    assert_eq!(shard.trim(100, 0).await, 2);
}

async fn a_deposed_leaders_trim_spares_a_group_that_went_back(mut shard: Shard) {
    shard.fill(10).await;
    read_all(&shard).await;
    let deposed = shard.clone();
    shard.sync(|_| ()).await;
    assert_eq!(deposed.trim(0, 0).await, 0, "its settings are out of date");
    shard.sync(|spec| spec.groups[0].reset = Some((Version(22), Reset::After(EntryId::ZERO)))).await;
    assert_eq!(shard.trim(0, 0).await, 0, "the floor is the shard's own");

    read_all(&shard).await;
    shard.spec.shard.incarnation.0 -= 1;
    assert_eq!(shard.trim(0, 0).await, 0, "it means an earlier stream");
}

async fn idle_producers_are_forgotten(shard: Shard) {
    let stored = shard.append(1, 1).await;
    let fields: u32 = shard.raw("HLEN GUARD").await;
    let mut idle = redis::cmd("HSET");
    idle.arg(shard.guard());
    for producer in 2..2000 {
        idle.arg(format!("producer:{producer}")).arg("7 full 1000");
    }
    shard.shards.redis().command(rsc_redis::ConnectionKind::Write, shard.key(), &idle).await.unwrap();
    let fields_after_trims = async || {
        for _ in 0..10 {
            shard.trim(0, 0).await;
        }
        shard.raw::<u32>("HLEN GUARD").await
    };
    // So far the clock may just have jumped ahead.
    assert!(fields_after_trims().await > 1998);
    let hours_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() - 3 * 3_600_000;
    let waited = redis::cmd("HSET").arg(shard.guard()).arg("expiry").arg(format!("0 {hours_ago}")).take();
    shard.shards.redis().command(rsc_redis::ConnectionKind::Write, shard.key(), &waited).await.unwrap();
    assert!(fields_after_trims().await <= fields + 2, "only the scan's cursor and the cutoff are new");
    assert!(matches!(stored, Appended::Stored { .. }));
    assert_eq!(shard.append(1, 1).await, stored);
}
