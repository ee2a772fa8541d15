//! What each consume mode hands to the application, and what it makes of the answer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use rsc::api::Create;
use rsc::consumer::Change;
use rsc::{Client, Record, limits};
use rsc_testkit::eventually;
use tokio_util::sync::CancellationToken;

use super::fixtures::{Event, Journal, text};
use crate::world::{Kind, World, assert_once_in_order, in_time, on_both};

on_both!(any_bytes_reach_the_consumer_as_they_were_sent);

const QUICK: Duration = Duration::from_millis(5);

async fn billing(shards: u32) -> World {
    World::with_billing(Kind::Standalone, shards, Create::default()).await
}

async fn any_bytes_reach_the_consumer_as_they_were_sent(kind: Kind) {
    let world = World::with_billing(kind, 1, Create::default()).await;
    let all: Vec<u8> = (0..=255).collect();
    let records = [
        Record::new(r#"{"total": 7}"#),
        Record::new("").with_key(""),
        Record::default().with_key(all.clone()).with_field(all.clone(), all).with_field("", ""),
        Record::default().with_field("f", vec![0xff; limits::RECORD_BYTES - 1]),
    ];
    let orders = world.client.producer("orders").await.unwrap();
    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    for (place, record) in records.into_iter().enumerate() {
        let receipt = orders.send_record(record.clone()).await.unwrap();
        let delivery = deliveries.try_next().await.unwrap().unwrap();
        assert!(*delivery.record() == record, "record {place}");
        assert_eq!((delivery.shard(), delivery.id()), (receipt.shard, receipt.id));
        assert_eq!(
            delivery.json::<serde_json::Value>().ok(),
            (place == 0).then(|| serde_json::json!({"total": 7}))
        );
        delivery.ack();
    }
    deliveries.close().await.unwrap();
}

#[tokio::test]
async fn an_error_or_a_panic_is_retried_before_the_keys_next_record() {
    let (world, seen) = (billing(1).await, Arc::new(Mutex::new(Vec::new())));
    world.fill(1, 0..2).await;
    let noted = seen.clone();
    let consumer = world.client.consumer("orders", "billing").parallelism(8).retry_backoff(QUICK, QUICK);
    let run = tokio::spawn(consumer.run(move |message| {
        noted.lock().unwrap().push(format!("{} #{}", text(&message), message.attempt()));
        assert!(message.attempt() != 2, "this panic is part of the test");
        async move {
            ensure!(message.attempt() > 1 || text(&message) != "0/0", "not yet");
            Ok(())
        }
    }));
    world.until_lag("billing", 0).await;
    assert_eq!(*seen.lock().unwrap(), ["0/0 #1", "0/0 #2", "0/0 #3", "0/1 #1"]);
    run.abort();
    world.until_settled("billing", &[]).await;
}

#[tokio::test]
async fn a_record_that_keeps_failing_does_not_hold_up_a_revoke() {
    let (world, journal, failed) = (billing(1).await, Journal::default(), CancellationToken::new());
    world.fill(1, 0..2).await;
    let hour = Duration::from_secs(3600);
    let consumer = journal
        .member(&world.client, "a")
        .retry_backoff(hour, hour)
        .shutdown_on(failed.clone().cancelled_owned());
    let run = consumer.run(move |_| {
        failed.cancel();
        async { Err("never") }
    });
    in_time(run).await.unwrap();
    journal.assert_only_handovers();
    world.until_lag("billing", 2).await;
}

#[tokio::test]
async fn parallelism_puts_that_many_different_keys_in_progress() {
    let (world, journal, gate) = (billing(1).await, Journal::default(), CancellationToken::new());
    world.fill(1, 0..5).await;
    world.fill(6, 5..6).await;
    let a = journal.run_behind(journal.member(&world.client, "a").parallelism(4), &gate);
    journal.until_started(4).await;
    assert_eq!(journal.started().iter().map(text).collect::<Vec<_>>(), ["0/0", "1/5", "2/5", "3/5"]);
    gate.cancel();
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
}

#[tokio::test]
async fn a_batch_is_from_one_shard_and_is_retried_whole() {
    let (world, batches, stop) =
        (billing(3).await, Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
    world.fill(20, 0..50).await;
    let noted = batches.clone();
    let consumer = world.client.consumer("orders", "billing").batch_size(64).retry_backoff(QUICK, QUICK);
    let run = tokio::spawn(consumer.shutdown_on(stop.clone().cancelled_owned()).run_batch(move |batch| {
        let noted = noted.clone();
        async move {
            ensure!(batch[0].attempt() > 1, "every batch fails once");
            noted.lock().unwrap().push(batch);
            Ok(())
        }
    }));
    world.until_lag("billing", 0).await;
    stop.cancel();
    run.await.unwrap().unwrap();
    let batches = batches.lock().unwrap();
    assert_eq!(batches.iter().map(Vec::len).max(), Some(64));
    assert!(batches.iter().all(|batch| batch.iter().all(|message| message.shard() == batch[0].shard())));
    assert_once_in_order(&batches.iter().flatten().map(text).collect::<Vec<_>>(), 20, 50);
}

#[tokio::test]
async fn a_dropped_delivery_comes_again_before_its_keys_next() {
    let world = billing(1).await;
    world.fill(2, 0..2).await;
    let consumer = world.client.consumer("orders", "billing").retry_backoff(QUICK, QUICK);
    let mut deliveries = consumer.subscribe().await.unwrap();
    let mut next = async |payload: &str, attempt: u32| {
        let delivery = in_time(deliveries.try_next()).await.unwrap().unwrap();
        assert_eq!((text(&delivery).as_str(), delivery.attempt()), (payload, attempt));
        delivery
    };
    let first = next("0/0", 1).await;
    next("1/0", 1).await.ack();
    let mut committed = Box::pin(next("1/1", 1).await.commit());
    drop(first);
    let again = next("0/0", 2).await;
    assert!((&mut committed).now_or_never().is_none());
    again.ack();
    next("0/1", 1).await.ack();
    in_time(committed).await.unwrap();
    assert_eq!(world.admin.group_shards("orders", "billing").await.unwrap().total_lag, Some(0));
}

#[tokio::test]
async fn records_that_nobody_took_hold_up_no_revoke_and_are_not_handed_out_after_it() {
    let (world, journal) = (billing(2).await, Journal::default());
    world.fill(20, 0..5).await;
    let mut a = journal.member(&world.client, "a").subscribe().await.unwrap();
    let mut payloads = Vec::new();
    let mut shards = std::collections::BTreeSet::new();
    while shards.len() < 2 {
        let delivery = a.try_next().await.unwrap().unwrap();
        shards.insert(delivery.shard());
        payloads.push(text(&delivery));
        delivery.ack();
    }
    let b = journal.run(journal.member(&world.client, "b"));
    world.until_settled("billing", &["a", "b"]).await;
    let moved = journal.leases(Event::Revoked, "a")[0].shard;
    let take_the_rest = a.by_ref().try_for_each(|delivery| {
        assert_ne!(delivery.shard(), moved);
        payloads.push(text(&delivery));
        delivery.ack();
        std::future::ready(Ok(()))
    });
    tokio::select! {
        ended = take_the_rest => panic!("{ended:?}"),
        () = world.until_lag("billing", 0) => {}
    }
    a.close().await.unwrap();
    b.stop().await.unwrap();
    assert_once_in_order(&[payloads, journal.payloads()].concat(), 20, 5);
}

#[tokio::test]
async fn a_membership_only_consumer_holds_a_revoked_shard_until_it_releases_it() {
    let world = billing(2).await;
    let without_redis = Client::builder(world.coordinators.url()).token(world.coordinators.token());
    let client = without_redis.connect().await.unwrap();
    let join = async |id| client.consumer("orders", "billing").member_id(id).assignments().await.unwrap();
    let mut a = join("a").await;
    let mut keys = Vec::new();
    while keys.len() < 2 {
        let Some(Ok(Change::Assigned(lease))) = in_time(a.next()).await else { panic!("not an assignment") };
        keys.push(lease.key.to_string());
    }
    keys.sort();
    assert_eq!(keys, ["orders:0", "orders:1"]);

    let mut b = join("b").await;
    let Some(Ok(Change::Revoked(revocation))) = in_time(a.next()).await else { panic!("not a revocation") };
    world.until_revoking("billing", "a").await;
    assert!(b.next().now_or_never().is_none());
    let given = revocation.lease().clone();
    revocation.release();
    let Some(Ok(Change::Assigned(taken))) = in_time(b.next()).await else { panic!("not an assignment") };
    assert!(taken.key == given.key && taken.fencing_token > given.fencing_token);

    let _newer = join("b").await;
    assert!(matches!(in_time(b.next()).await, Some(Ok(Change::Lost(lease))) if lease == taken));
    assert!(matches!(b.next().await, Some(Err(rsc::Error::Superseded(_)))));
    a.close().await.unwrap();
    let left = async || {
        !world.admin.group("orders", "billing").await.unwrap().current_assignment_summary.contains_key("a")
    };
    eventually("A to have left", left).await;
}
