//! How a consumer starts, who it is, and how it ends.

use std::time::Duration;

use futures_util::TryStreamExt;
use rsc::api::{Change, Create, MigrationState};
use rsc::{ConsumerBuilder, Error};
use rsc_testkit::eventually;
use tokio_util::sync::CancellationToken;

use super::fixtures::{Event, Journal};
use crate::world::{Kind, World, assert_once_in_order, in_time, on_both, plain};

on_both!(
    closing_with_redis_down_ends_at_the_deadline,
    the_stream_is_deleted_and_created_again_under_a_consumer
);

const DEADLINE: Duration = Duration::from_millis(800);

async fn billing(shards: u32) -> World {
    World::with_billing(Kind::Standalone, shards, Create::default()).await
}

async fn refusal(consumer: ConsumerBuilder) -> String {
    in_time(consumer.subscribe()).await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_start_that_cannot_work_names_the_cause_and_joins_nothing() {
    let world = billing(1).await;
    let (client, second) = (&world.client, Duration::from_secs(1));
    let consumer = || client.consumer("orders", "billing");
    for (consumer, cause) in [
        (client.consumer("nope", "billing"), "rscctl stream create nope"),
        (client.consumer("orders", "nope"), "rscctl group create orders nope"),
        (client.consumer("orders", "a b"), "invalid group name"),
        (consumer().member_id("a/b"), "invalid member id"),
        (consumer().static_member(true), "member_id"),
        (consumer().concurrency(0), "concurrency is 0"),
        (consumer().batch_size(usize::MAX), "batch_size"),
        (consumer().parallelism(0), "parallelism is 0"),
        (consumer().retry_backoff(2 * second, second), "retry_backoff"),
        (consumer().shutdown_timeout(Duration::MAX), "shutdown_timeout"),
    ] {
        let error = refusal(consumer).await;
        assert!(error.contains(cause), "{error}");
    }
    let batches = consumer().parallelism(2).run_batch(|_| async { anyhow::Ok(()) });
    assert!(in_time(batches).await.unwrap_err().to_string().contains("parallelism"));
    assert!(world.admin.group("orders", "billing").await.unwrap().current_assignment_summary.is_empty());
}

#[tokio::test]
async fn a_stream_without_shards_is_refused_once_it_is_drained() {
    let (world, journal) = (billing(2).await, Journal::default());
    world.fill(5, 0..2).await;
    let reshard = world.scale(0).await;
    let a = journal.run(journal.member(&world.client, "a"));
    world.until_migration(&reshard, &[MigrationState::Deprecated]).await;
    a.stop().await.unwrap();
    assert_once_in_order(&journal.payloads(), 5, 2);
    assert!(refusal(world.client.consumer("orders", "billing")).await.contains("rscctl stream scale orders"));
}

#[tokio::test]
async fn members_get_ids_that_no_two_consumers_share() {
    let world = billing(5).await;
    let consumer = || world.client.consumer("orders", "billing");
    let mut running = Vec::new();
    for consumer in [consumer(), consumer(), consumer().member_id("~w").concurrency(3)] {
        running.push(consumer.subscribe().await.unwrap());
    }
    let members = async || world.admin.group("orders", "billing").await.unwrap().current_assignment_summary;
    eventually("five members with a shard each", async || members().await.into_values().eq([1; 5])).await;
    let ids: Vec<_> = members().await.into_keys().map(|id| id.to_string()).collect();
    assert_eq!(ids[2..], ["~w-m0", "~w-m1", "~w-m2"]);
}

#[tokio::test]
async fn of_two_consumers_with_one_id_the_older_ends() {
    let (world, older, newer) = (billing(2).await, Journal::default(), Journal::default());
    let first = older.run(older.member(&world.client, "a"));
    older.until(Event::Assigned, "a", 2).await;
    let second = newer.run(newer.member(&world.client, "a"));
    assert_eq!(in_time(first.end()).await, Err(Error::Superseded("a".parse().unwrap())));
    assert_eq!(older.leases(Event::Lost, "a").len(), 2);
    world.fill(10, 0..1).await;
    newer.until_handled(10).await;
    second.stop().await.unwrap();
}

#[tokio::test]
async fn a_static_member_gets_its_shard_back_after_a_restart() {
    let (world, journal) = (billing(2).await, Journal::default());
    let b = journal.run(journal.member(&world.client, "b"));
    journal.until(Event::Assigned, "b", 2).await;
    for run in 1..=2 {
        let a = journal.run(journal.member(&world.client, "a").static_member(true));
        world.until_settled("billing", &["a", "b"]).await;
        journal.until(Event::Assigned, "a", run).await;
        world.fill(10, run - 1..run).await;
        world.until_lag("billing", 0).await;
        a.stop().await.unwrap();
    }
    assert_eq!(journal.leases(Event::Assigned, "b").len(), 2);
    b.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 10, 2);
}

async fn the_stream_is_deleted_and_created_again_under_a_consumer(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    let (client, proxy) = world.client_behind_proxy().await;
    let a = journal.run(journal.member(&client, "a"));
    world.fill(1, 0..1).await;
    world.until_lag("billing", 0).await;
    proxy.refuse().await;
    world.admin.delete_stream("orders", Change { force: Some(true), ..Change::default() }).await.unwrap();
    world.admin.create_group("orders", "billing", plain(1)).await.unwrap();
    world.fill(1, 1..5).await;
    journal.until(Event::Lost, "a", 1).await;
    proxy.heal().await.unwrap();
    let error = a.end().await.unwrap_err();
    assert_eq!(error.code(), Some(rsc::api::ErrorCode::Recreated), "{error}");
    assert_eq!(journal.payloads(), ["0/0"]);
    world.until_lag("billing", 4).await;
}

#[tokio::test]
async fn closing_returns_in_every_state_of_a_member() {
    let (world, journal) = (billing(2).await, Journal::default());
    let (client, proxy) = world.client_behind_proxy().await;
    let member = |client, id| journal.member(client, id).shutdown_timeout(DEADLINE);

    for (state, request) in [("starting", "producer-routing"), ("joining", "/heartbeat")] {
        let held = proxy.hold_request(request);
        let member = journal.run(member(&client, state));
        held.caught().await;
        in_time(member.stop()).await.unwrap();
    }

    let cut_off = journal.run(member(&client, "cut-off"));
    journal.until(Event::Assigned, "cut-off", 2).await;
    proxy.black_hole();
    in_time(cut_off.stop()).await.unwrap();
    journal.assert_only_handovers();
    proxy.heal().await.unwrap();
    world.until_settled("billing", &[]).await;

    world.fill(10, 0..1).await;
    let revoking = journal.run_behind(member(&world.client, "revoking"), &CancellationToken::new());
    journal.until_started(2).await;
    let waiting = journal.run(member(&world.client, "waiting"));
    world.until_revoking("billing", "revoking").await;
    in_time(waiting.stop()).await.unwrap();
    let stuck = in_time(revoking.stop()).await;
    assert!(matches!(&stuck, Err(Error::ShutdownTimedOut { shards, .. }) if shards.len() == 2), "{stuck:?}");
    assert_eq!(journal.leases(Event::Lost, "revoking").len(), 2);
}

async fn closing_with_redis_down_ends_at_the_deadline(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    world.fill(1, 0..2).await;
    let mut a = journal.member(&world.client, "a").shutdown_timeout(DEADLINE).subscribe().await.unwrap();
    let delivery = a.try_next().await.unwrap().unwrap();
    world.servers().iter().for_each(|server| server.proxy().black_hole());
    let committed = delivery.commit();
    assert!(matches!(a.close().await, Err(Error::ShutdownTimedOut { .. })));
    assert!(matches!(committed.await, Err(Error::NotCommitted { .. })));
    assert_eq!((journal.leases(Event::Lost, "a").len(), journal.leases(Event::Revoked, "a").len()), (1, 0));
}
