//! Shards that move between living members, and between generations.

use std::collections::HashMap;
use std::time::Duration;

use rsc::api::{Create, MigrationState};
use rsc_testkit::eventually;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fixtures::{Event, Journal, LEASE, short_lease};
use crate::world::{Kind, World, assert_once_in_order, in_time, on_both};

on_both!(
    others_join_and_leave_while_a_member_keeps_its_shard,
    ten_members_restart_in_turn_over_a_deep_backlog,
    a_handler_never_returns_while_its_shard_is_revoked,
    the_receiver_leaves_and_another_joins_before_the_giver_is_done,
    one_consumer_reads_256_shards,
    keys_stay_in_order_through_reshards_with_many_in_progress,
);

async fn others_join_and_leave_while_a_member_keeps_its_shard(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 3, Create::default()).await, Journal::default());
    // Each of A's handovers hangs until the test lets it go on.
    let turns = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
    let (noted, allowed) = (journal.clone(), turns.clone());
    let a = journal.run(journal.member(&world.client, "a").on_revoked(move |lease| {
        noted.note(Event::Revoked, lease);
        let allowed = allowed.clone();
        async move { allowed.acquire().await.map_or((), |turn| turn.forget()) }
    }));
    world.until_settled("billing", &["a"]).await;
    journal.until(Event::Assigned, "a", 3).await;
    for round in 0..3 {
        let b = journal.run(journal.member(&world.client, "b"));
        journal.until(Event::Revoked, "a", round + 1).await;
        let moving = journal.leases(Event::Revoked, "a")[round].shard;
        world.fill(30, round..round + 1).await;
        let kept_shards_go_on = async || {
            let shards = world.admin.group_shards("orders", "billing").await.unwrap().shards;
            shards.iter().all(|shard| (shard.lag == Some(0)) != (shard.shard_index == moving))
        };
        eventually("commits on the shards that stay, in mid-handover", kept_shards_go_on).await;
        turns.add_permits(1);
        world.until_lag("billing", 0).await;
        b.stop().await.unwrap();
        journal.until(Event::Assigned, "a", 4 + round).await;
    }
    assert_eq!(journal.leases(Event::Revoked, "a").len(), 3);
    turns.close();
    a.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 30, 3);
}

async fn ten_members_restart_in_turn_over_a_deep_backlog(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 12, Create::default()).await, Journal::default());
    world.fill(60, 0..200).await;
    let restarted = CancellationToken::new();
    let start = |number: usize| {
        // At this pace a revoke that waited for the buffer would overrun the shutdown timeout.
        let (member, restarted) = (journal.member(&world.client, &format!("m{number}")), restarted.clone());
        journal.run_with(member.parallelism(1 + number % 3), move |_| {
            let pace = restarted.clone().run_until_cancelled_owned(sleep(Duration::from_millis(100)));
            async move { pace.await.unwrap_or_default() }
        })
    };
    let mut members = Vec::new();
    for (number, old) in (0..10).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        let working = async || {
            journal.started().iter().any(|message| message.member().as_str() == format!("m{number}"))
        };
        eventually("the member to work", working).await;
        old.stop().await.unwrap();
        members.push(start(10 + number));
    }
    assert!(journal.handled().len() < 12_000, "the backlog ran out");
    restarted.cancel();
    world.until_lag("billing", 0).await;
    for member in members {
        member.stop().await.unwrap();
    }
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 60, 200);
}

#[tokio::test]
async fn a_handler_takes_three_times_the_lease() {
    let on = async |kind| {
        let (world, journal) = (World::with_billing(kind, 1, short_lease()).await, Journal::default());
        world.fill(1, 0..101).await;
        let a = journal.run_with(journal.member(&world.client, "a"), |message| {
            sleep(if message.payload() == b"0/0" { 3 * LEASE } else { Duration::ZERO })
        });
        world.until_lag("billing", 0).await;
        a.stop().await.unwrap();
        journal.assert_only_handovers();
        assert_eq!(journal.started().len(), 101);
        assert_once_in_order(&journal.payloads(), 1, 101);
    };
    in_time(async { tokio::join!(on(Kind::Standalone), on(Kind::Cluster)) }).await;
}

async fn a_handler_never_returns_while_its_shard_is_revoked(kind: Kind) {
    let group = Create { rebalance_timeout_ms: Some(2000), ..Create::default() };
    let (world, journal) = (World::with_billing(kind, 2, group).await, Journal::default());
    world.fill(10, 0..3).await;
    let gate = CancellationToken::new();
    let a = journal.run_behind(journal.member(&world.client, "a"), &gate);
    journal.until_started(2).await;
    let b = journal.run(journal.member(&world.client, "b"));
    world.until_revoking("billing", "a").await;
    journal.until(Event::Lost, "a", 1).await;
    // The handler of the lost shard is cancelled, so only that of the other gets through.
    gate.cancel();
    world.until_settled("billing", &["a", "b"]).await;
    world.until_lag("billing", 0).await;
    assert_once_in_order(&journal.payloads(), 10, 3);
    a.stop().await.unwrap();
    b.stop().await.unwrap();
}

async fn the_receiver_leaves_and_another_joins_before_the_giver_is_done(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 2, Create::default()).await, Journal::default());
    world.fill(10, 0..3).await;
    let gate = CancellationToken::new();
    let a = journal.run_behind(journal.member(&world.client, "a"), &gate);
    journal.until_started(2).await;
    let b = journal.run(journal.member(&world.client, "b"));
    world.until_revoking("billing", "a").await;
    b.stop().await.unwrap();
    let c = journal.run(journal.member(&world.client, "c"));
    let joined = async || {
        world.admin.group("orders", "billing").await.unwrap().target_assignment_summary.contains_key("c")
    };
    eventually("C to join", joined).await;
    assert_eq!(journal.started().len(), 2);
    gate.cancel();
    world.until_settled("billing", &["a", "c"]).await;
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    c.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 10, 3);
}

async fn one_consumer_reads_256_shards(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 256, Create::default()).await, Journal::default());
    world.fill(1000, 0..2).await;
    let a = journal.run(journal.member(&world.client, "a"));
    journal.until_handled(2000).await;
    world.scale(200).await;
    world.fill(1000, 2..4).await;
    journal.until_handled(4000).await;
    assert!(world.servers().iter().all(|server| server.proxy().accepted() < 20));
    a.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 1000, 4);
}

async fn keys_stay_in_order_through_reshards_with_many_in_progress(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 2, Create::default()).await, Journal::default());
    let jitter = |_: &_| sleep(Duration::from_millis(fastrand::u64(0..4)));
    let gate = CancellationToken::new();
    // A holds the group in the first generation while two more fill up behind it.
    let a = journal.run_behind(journal.member(&world.client, "a"), &gate);
    world.until_settled("billing", &["a"]).await;
    world.fill(40, 0..20).await;
    let b = journal.run_with(journal.member(&world.client, "b").concurrency(2).parallelism(8), jitter);
    let mut last = String::new();
    for (round, shards) in (1..).zip([5, 1, 7, 3]) {
        let numbers = round * 20..round * 20 + 20;
        (last, ()) = tokio::join!(world.scale(shards), world.fill(40, numbers));
        if round == 2 {
            gate.cancel();
        }
    }
    world.until_migration(&last, &[MigrationState::Deprecated]).await;
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    b.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 40, 100);
    let mut tokens = HashMap::new();
    for message in journal.handled() {
        let token = message.fencing_token();
        assert!(tokens.insert(message.key().cloned(), token) <= Some(token), "a key's token fell");
    }
}
