//! An operator moves, stops and looks into a group.

use rsc::ShardIndex;
use rsc::api::{Create, GroupState, ObstacleKind, Seek, SeekTarget};
use rsc_testkit::{eventually, eventually_some};
use tokio_util::sync::CancellationToken;

use super::dead_letters::Seen;
use crate::world::{Kind, World, assert_once_in_order, on_both};

on_both!(a_live_group_seeks_across_generations, lag_is_counted_after_a_deep_seek);

impl World {
    /// Seeks, and returns what a dry run said would be replayed and skipped.
    pub(super) async fn seek(&self, to: SeekTarget, ms: Option<u64>) -> (u64, u64) {
        let time =
            ms.map(|ms| (std::time::UNIX_EPOCH + std::time::Duration::from_millis(ms)).try_into().unwrap());
        let ask =
            async |dry_run| self.admin.seek("orders", "billing", Seek { to, time, dry_run }).await.unwrap();
        let counted = async || ask(true).await.estimate.filter(|it| it.uncounted_shards == 0);
        let estimate = eventually_some("a whole count", counted).await;
        ask(false).await;
        (estimate.replayed, estimate.skipped)
    }

    /// A time after every record so far, and before any later one.
    pub(super) async fn moment(&self) -> u64 {
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let moment = now() + 1;
        eventually("the clock to move", async || now() > moment).await;
        moment
    }

    async fn until_obstacle(&self, kind: ObstacleKind) -> rsc::api::Obstacle {
        let found = async || {
            self.admin
                .group_shards("orders", "billing")
                .await
                .ok()?
                .obstacles
                .into_iter()
                .find(|it| it.kind == kind)
        };
        eventually_some(&format!("{kind:?}"), found).await
    }
}

async fn a_live_group_seeks_across_generations(kind: Kind) {
    let world = World::with_billing(kind, 3, Create::default()).await;
    world.fill(10, 0..2).await;
    let middle = world.moment().await;
    world.fill(10, 2..3).await;
    world.scale(2).await;
    world.fill(10, 3..5).await;
    world.until_lag("billing", 50).await;
    world.until_obstacle(ObstacleKind::NoMembers).await;
    assert!(world.until_obstacle(ObstacleKind::Barrier).await.shards.contains(&ShardIndex(2)));

    let seen = Seen::default();
    let stop = seen.run(world.billing(), async |_| Ok(()));
    world.until_lag("billing", 0).await;
    assert_eq!(world.seek(SeekTarget::Earliest, None).await, (50, 0));
    world.until_lag("billing", 0).await;
    assert_once_in_order(&seen.texts()[50..], 10, 5);
    assert_eq!(world.seek(SeekTarget::Time, Some(middle)).await, (30, 0));
    world.until_lag("billing", 0).await;
    assert_once_in_order(
        &[
            &seen.texts()[..50].iter().filter(|it| it.ends_with(['0', '1'])).cloned().collect::<Vec<_>>(),
            &seen.texts()[100..],
        ]
        .concat(),
        10,
        5,
    );

    world.admin.pause("orders", "billing").await.unwrap();
    let released = async || world.admin.group("orders", "billing").await.unwrap().state == GroupState::Stable;
    eventually("the pause to take hold", released).await;
    world.fill(10, 5..6).await;
    world.until_obstacle(ObstacleKind::Paused).await;
    assert_eq!(world.seek(SeekTarget::Latest, None).await, (0, 10));
    world.fill(1, 6..7).await;
    world.admin.resume("orders", "billing").await.unwrap();
    world.until_lag("billing", 0).await;
    stop.await;
    assert_eq!(seen.texts()[130..], ["0/6"]);
}

async fn lag_is_counted_after_a_deep_seek(kind: Kind) {
    let world = World::with_billing(kind, 1, Create::default()).await;
    world.fill(100, 0..50).await;
    let middle = world.moment().await;
    world.fill(100, 50..140).await;
    assert_eq!(world.seek(SeekTarget::Time, Some(middle)).await, (0, 5000));
    world.until_lag("billing", 9000).await;
}

#[tokio::test]
async fn status_names_a_blocked_revoke_a_missing_static_member_and_redis() {
    let world = World::with_billing(
        Kind::Standalone,
        1,
        Create { member_lease_ms: Some(600_000), ..Create::default() },
    )
    .await;
    world.fill(1, 0..2).await;
    let (seen, gate) = (Seen::default(), CancellationToken::new());
    let opened = gate.clone();
    let stop = seen.run(world.billing().member_id("a").static_member(true), move |_| {
        let opened = opened.clone();
        async move {
            opened.cancelled().await;
            Ok(())
        }
    });
    eventually("a record in progress", async || !seen.all().is_empty()).await;
    world.admin.pause("orders", "billing").await.unwrap();
    assert_eq!(world.until_obstacle(ObstacleKind::RevokeBlocked).await.member_id.unwrap().as_str(), "a");
    gate.cancel();
    world.admin.resume("orders", "billing").await.unwrap();
    world.until_lag("billing", 0).await;
    stop.await;

    world.fill(1, 2..3).await;
    let stop = seen.run(world.billing().member_id("b"), async |_| Ok(()));
    assert_eq!(world.until_obstacle(ObstacleKind::SilentMember).await.member_id.unwrap().as_str(), "a");
    assert_eq!(seen.all().len(), 2, "the shard waits for its static member");
    world.admin.evict("orders", "billing", "a").await.unwrap();
    world.until_lag("billing", 0).await;
    stop.await;

    world.servers()[0].proxy().refuse().await;
    assert_eq!(world.until_obstacle(ObstacleKind::Redis).await.shards, [ShardIndex(0)]);
}
