//! Sending, and the producer's life from start to close.

use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use rsc::api::Create;
use rsc::{Cause, Client, Error, InvalidRecord, Record, SendError, ShardIndex};
use rsc_testkit::{eventually, eventually_some};

use crate::world::{Kind, World, assert_once_in_order, in_time, numbered, on_both, plain};

const SHORT: Duration = Duration::from_secs(3);

on_both!(
    keys_go_to_their_shards_and_keyless_records_spread_evenly,
    a_flushed_redis_is_reported_and_sending_goes_on,
    with_redis_down_each_send_ends_with_what_is_known,
);

async fn keys_go_to_their_shards_and_keyless_records_spread_evenly(kind: Kind) {
    let world = World::with_orders(kind, 4).await;
    let orders = world.client.producer("orders").await.unwrap();
    for _ in 0..4000 {
        orders.enqueue(Record::new("keyless")).await.unwrap();
    }
    orders.flush().await.unwrap();
    for shard in 0..4 {
        assert!((960..=1040).contains(&world.payloads(shard).await.len()));
    }

    let mut pending = Vec::new();
    for key in (0..40).map(|key| key.to_string()) {
        pending.push((orders.enqueue(Record::new(key.clone()).with_key(key.clone())).await.unwrap(), key));
    }
    for (pending, key) in pending {
        let receipt = pending.await.unwrap();
        assert_eq!(receipt.shard, rsc_protocol::shard_for_key(key.as_bytes(), 4.try_into().unwrap()));
        let (shard, id) = (format!("orders:{}", receipt.shard), receipt.id.to_string());
        let found: Vec<(String, Vec<String>)> =
            world.server_of(&shard).await.call(&["XRANGE", &shard, &id, &id]).await.unwrap();
        assert!(found[0].1.contains(&key), "{found:?}");
    }
}

async fn a_flushed_redis_is_reported_and_sending_goes_on(kind: Kind) {
    let world = World::with_orders(kind, 1).await;
    let (tell, losses) = std::sync::mpsc::channel();
    let orders = world.client.producer("orders").on_data_loss(move |loss| tell.send(loss).unwrap());
    let orders = orders.await.unwrap();
    let lost = orders.send("k", "lost").await.unwrap();
    world.on_every_server(&["FLUSHALL"]).await;
    orders.send("k", "first").await.unwrap();
    orders.send("k", "second").await.unwrap();
    assert_eq!(losses.try_iter().map(|loss| loss.last_stored).collect::<Vec<_>>(), [Some(lost.id)]);
    assert_eq!(world.payloads(0).await, ["first", "second"]);
}

async fn with_redis_down_each_send_ends_with_what_is_known(kind: Kind) {
    let world = World::with_orders(kind, 1).await;
    let orders = world.client.producer("orders").timeout(SHORT).await.unwrap();
    let server = world.server_of("orders:0").await;
    orders.send("k", "first").await.unwrap();

    server.proxy().refuse().await;
    // The first send may still meet the old connection.
    let error = eventually_some("a send that surely did not leave", async || {
        Some(orders.send("k", "refused").await.unwrap_err()).filter(SendError::is_retryable)
    });
    assert!(matches!(error.await, SendError::NotStored(Cause::RedisUnavailable(_))));
    server.proxy().heal().await.unwrap();
    orders.send("k", "second").await.unwrap();

    let late = server.proxy().hold_request("unknown");
    let error = orders.send("k", "unknown").await.unwrap_err();
    assert!(matches!(error, SendError::Unknown(_)) && error.to_string().contains("Redis"), "{error}");
    server.proxy().cut();
    orders.send("k", "third").await.unwrap();
    late.release().await;
    assert_eq!(world.payloads(0).await, ["first", "second", "third"]);
}

#[tokio::test]
async fn a_start_that_cannot_work_names_the_fix() {
    let world = World::with_orders(Kind::Standalone, 1).await;
    let error = world.client.producer("missing").await.unwrap_err();
    assert!(error.to_string().contains("rscctl stream create missing"), "{error}");
    assert!(matches!(world.client.producer("a b").await, Err(Error::InvalidName(_))));
    let error = world.client.producer("orders").timeout(Duration::from_secs(3600)).await.unwrap_err();
    assert!(matches!(error, Error::Config(_)), "{error}");
    let without_redis = Client::builder(world.coordinators.url()).token(world.coordinators.token());
    let error = without_redis.connect().await.unwrap().producer("orders").await.unwrap_err();
    assert!(error.to_string().contains("RSC_REDIS"), "{error}");

    let running = world.client.producer("orders").await.unwrap();
    world.scale(0).await;
    let error = world.client.producer("orders").await.unwrap_err();
    assert!(error.to_string().contains("rscctl stream scale orders"), "{error}");
    let error = running.send("k", "v").await.unwrap_err();
    assert!(matches!(error, SendError::NotStored(Cause::NoShards(_))), "{error}");
    world.scale(2).await;
    eventually("the producer to resume", async || running.send("k", "v").await.is_ok()).await;
}

#[tokio::test]
async fn clients_start_while_a_primary_is_out_of_reach() {
    let world = World::start(Kind::Cluster, 1).await;
    world.admin.create_group("orders", "billing", plain(1)).await.unwrap();
    let needed = world.server_of("orders:0").await.address();
    for server in world.servers().iter().filter(|server| server.address() != needed) {
        server.proxy().refuse().await;
    }
    world.client.producer("orders").await.unwrap().send("k", "v").await.unwrap();
    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    assert_eq!(in_time(deliveries.try_next()).await.unwrap().unwrap().payload(), b"v");
}

#[tokio::test]
async fn an_invalid_record_is_refused_and_harms_no_other() {
    let world = World::with_orders(Kind::Standalone, 1).await;
    let orders = world.client.producer("orders").await.unwrap();
    let huge = Record::new(vec![0; rsc::limits::RECORD_BYTES]);
    for (record, why) in [
        (Record::default(), InvalidRecord::NoFields),
        (huge.clone(), InvalidRecord::TooLarge(huge.size())),
        (Record::new("v").with_field("rsc:key", "k"), InvalidRecord::ReservedField),
    ] {
        assert_eq!(orders.send_record(record).await, Err(SendError::NotStored(Cause::Invalid(why))));
    }
    orders.send("k", "valid").await.unwrap();
    assert_eq!(world.payloads(0).await, ["valid"]);
}

#[tokio::test]
async fn sending_goes_on_with_no_coordinator() {
    let world = World::with_orders(Kind::Standalone, 3).await;
    let orders = world.client.producer("orders").await.unwrap();
    world.coordinators.node(1).kill();
    for number in 0..200 {
        orders.send_record(numbered(number % 8, number / 8)).await.unwrap();
    }
    orders.close().await.unwrap();
    assert_once_in_order(&world.all_payloads(3).await, 8, 25);
}

#[tokio::test]
async fn a_full_buffer_makes_senders_wait() {
    let world = World::with_orders(Kind::Standalone, 1).await;
    let by_records = world.client.producer("orders").buffer_records(3).await.unwrap();
    let by_bytes = world.client.producer("orders").buffer_bytes(3 * numbered(1, 0).size()).await.unwrap();
    for (key, orders) in [by_records, by_bytes].into_iter().enumerate() {
        world.servers()[0].proxy().black_hole();
        for number in 0..3 {
            orders.enqueue(numbered(key, number)).await.unwrap();
        }
        assert!(orders.enqueue(Record::new("cancelled")).now_or_never().is_none());
        world.servers()[0].proxy().heal().await.unwrap();
        for number in 3..50 {
            orders.enqueue(numbered(key, number)).await.unwrap();
        }
        orders.close().await.unwrap();
    }
    assert_once_in_order(&world.payloads(0).await, 2, 50);
}

#[tokio::test]
async fn close_reports_only_the_failures_that_nobody_awaited() {
    let world = World::start(Kind::Standalone, 1).await;
    world.admin.create_group("orders", "idle", Create { max_len: Some(2), ..plain(1) }).await.unwrap();
    let orders = world.client.producer("orders").timeout(SHORT).await.unwrap();
    orders.send("k", "1").await.unwrap();
    orders.send("k", "2").await.unwrap();

    let awaited = orders.enqueue(Record::new("awaited")).await.unwrap();
    let _kept = orders.enqueue(Record::new("kept")).await.unwrap();
    orders.enqueue(Record::new("dropped")).await.unwrap();
    let error = awaited.await.unwrap_err();
    let full = Cause::ShardFull(orders.stream().clone(), ShardIndex(0));
    assert_eq!(error.cause(), &full);
    let unreported = orders.close().await.unwrap_err();
    assert_eq!((unreported.not_stored + unreported.unknown, unreported.cause), (2, full));

    assert_eq!(orders.send("k", "closed").await, Err(SendError::NotStored(Cause::Closed)));
    assert_eq!((orders.flush().await, orders.close().await), (Ok(()), Ok(())));
    assert_eq!(world.payloads(0).await, ["1", "2"]);
}

#[tokio::test]
async fn dropping_every_handle_still_sends_the_buffer_and_leaves_no_task() {
    let world = World::with_orders(Kind::Standalone, 2).await;
    let builder = world.builder(world.coordinators.url());
    // On a runtime of its own, every task is the SDK's.
    let apart = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let orders = builder.connect().await.unwrap().producer("orders").await.unwrap();
            for number in 0..2000 {
                orders.enqueue(numbered(number % 4, number / 4)).await.unwrap();
            }
            drop(orders);
            eventually("every task to end", async || runtime.metrics().num_alive_tasks() == 0).await;
        });
    });
    apart.await.unwrap();
    assert_once_in_order(&world.all_payloads(2).await, 4, 500);
}

#[tokio::test]
async fn a_producer_names_the_shard_that_redis_lacks_to_the_coordinator() {
    let world = World::with_orders(Kind::Standalone, 4).await;
    let (client, proxy) = world.client_behind_proxy().await;
    let orders = client.producer("orders").await.unwrap();
    let shard = rsc_protocol::shard_for_key(b"key", 4.try_into().unwrap());
    let key = format!("orders:{shard}");
    // While the key is of another type, the audit cannot repair the shard before the producer misses it.
    world.on_every_server(&["SET", &key, "taken"]).await;
    world.on_every_server(&["DEL", &format!("{{{key}}}:guard")]).await;

    let request = proxy.hold_request(format!("missingShards={shard}\n"));
    let sent = orders.enqueue(Record::new("late").with_key("key")).await.unwrap();
    in_time(request.caught()).await;
    world.on_every_server(&["DEL", &key]).await;
    request.release().await;
    assert_eq!(in_time(sent).await.unwrap().shard, shard);
}
