//! Producing through lost replies, late requests, reshards and re-created streams.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use rsc::api::{Change, Create, MigrationState};
use rsc::{Cause, Record, SendError, limits};
use rsc_protocol::shard::{Delete, Gate, ShardRef, ShardSpec, Trim};
use rsc_shard::Shards;
use rsc_testkit::eventually;

use crate::world::{Kind, World, assert_once_in_order, numbered, on_both, plain};

on_both!(
    a_reply_is_lost_and_the_retry_comes_after_a_reshard,
    a_request_arrives_after_its_retry_and_the_next_batch,
    sixty_four_tasks_send_through_full_memory_and_flushed_scripts,
    stale_routing_meets_two_reshards_in_a_row,
    keys_stay_in_order_while_the_stream_is_resharded_under_load,
    a_group_moves_on_from_empty_read_and_trimmed_shards_whose_owner_died,
    a_deposed_leaders_late_steps_do_nothing,
    an_old_producer_touches_nothing_of_a_recreated_stream,
    any_bytes_come_out_as_they_went_in,
);

async fn a_reply_is_lost_and_the_retry_comes_after_a_reshard(kind: Kind) {
    let world = World::with_orders(kind, 1).await;
    let orders = world.client.producer("orders").await.unwrap();
    orders.send("k", "loads the script").await.unwrap();
    let proxy = world.server_of("orders:0").await.proxy();
    let (lost, retry) = (proxy.drop_reply_to("only once"), proxy.hold_request("only once"));
    let pending = orders.enqueue(Record::new("only once").with_key("k")).await.unwrap();
    lost.dropped().await;
    retry.caught().await;
    world.scale(4).await;
    retry.release().await;
    let (first, next) = (pending.await.unwrap(), orders.send("k", "next").await.unwrap());
    assert_eq!(first.generation.next(), next.generation);
    assert_eq!(world.all_payloads(4).await, ["loads the script", "only once", "next"]);
}

async fn a_request_arrives_after_its_retry_and_the_next_batch(kind: Kind) {
    let world = World::with_orders(kind, 1).await;
    let orders = world.client.producer("orders").await.unwrap();
    orders.send("k", "loads the script").await.unwrap();
    let proxy = world.server_of("orders:0").await.proxy();
    let late = proxy.hold_request("held back");
    let pending = orders.enqueue(Record::new("held back").with_key("k")).await.unwrap();
    late.caught().await;
    proxy.cut();
    pending.await.unwrap();
    orders.send("k", "next").await.unwrap();
    late.release().await;
    assert_eq!(world.payloads(0).await, ["loads the script", "held back", "next"]);
}

async fn sixty_four_tasks_send_through_full_memory_and_flushed_scripts(kind: Kind) {
    let world = World::with_orders(kind, 4).await;
    let orders = world.client.producer("orders").await.unwrap();
    let send = async |numbers: std::ops::Range<usize>| {
        let task = |key| {
            let (orders, numbers) = (orders.clone(), numbers.clone());
            tokio::spawn(async move {
                for number in numbers {
                    orders.send_record(numbered(key, number)).await.unwrap();
                }
            })
        };
        join_all((0..64).map(task)).await.into_iter().for_each(Result::unwrap);
    };
    send(0..10).await;
    world.on_every_server(&["CONFIG", "SET", "maxmemory", "1"]).await;
    world.on_every_server(&["SCRIPT", "FLUSH"]).await;
    let faults = async {
        let hasty = world.client.producer("orders").timeout(std::time::Duration::from_secs(2)).await.unwrap();
        let error = hasty.send("k", "no room").await.unwrap_err();
        assert_eq!(error.cause(), &Cause::OutOfMemory);
        assert_eq!(world.all_payloads(4).await.len(), 640);
        world.on_every_server(&["CONFIG", "SET", "maxmemory", "0"]).await;
        world.on_every_server(&["SCRIPT", "FLUSH"]).await;
    };
    tokio::join!(send(10..30), faults);
    assert_once_in_order(&world.all_payloads(4).await, 64, 30);
}

async fn stale_routing_meets_two_reshards_in_a_row(kind: Kind) {
    let world = World::with_orders(kind, 4).await;
    let (client, proxy) = world.client_behind_proxy().await;
    let orders = client.producer("orders").await.unwrap();
    proxy.refuse().await;
    world.scale(7).await;
    world.scale(2).await;
    for number in 0..400 {
        orders.enqueue(numbered(number % 20, number / 20)).await.unwrap();
    }
    // Time for the old shards to refuse. The result must be the same without it.
    let flushed = tokio::time::timeout(std::time::Duration::from_millis(300), orders.flush()).await;
    assert_eq!(flushed.ok(), None, "the flush ended without the new routing");
    proxy.heal().await.unwrap();
    orders.close().await.unwrap();
    assert_once_in_order(&world.all_payloads(2).await, 20, 20);
    assert_eq!(world.all_payloads(7).await.len(), 400);
}

async fn keys_stay_in_order_while_the_stream_is_resharded_under_load(kind: Kind) {
    let world = World::start(kind, 1).await;
    world.admin.create_group("orders", "billing", plain(3)).await.unwrap();
    let orders = world.client.producer("orders").buffer_records(48).await.unwrap();
    let resharding = std::cell::Cell::new(true);
    let reshard = async {
        for shards in [8, 2, 5] {
            world.scale(shards).await;
        }
        resharding.set(false);
    };
    let send = async {
        let mut each = 0;
        while resharding.get() {
            for key in 0..16 {
                orders.enqueue(numbered(key, each)).await.unwrap();
            }
            each += 1;
        }
        orders.close().await.unwrap();
        each
    };
    let ((), each) = tokio::join!(reshard, send);

    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    let mut payloads = Vec::new();
    while payloads.len() < 16 * each {
        let delivery = deliveries.try_next().await.unwrap().unwrap();
        payloads.push(String::from_utf8(delivery.payload().to_vec()).unwrap());
        delivery.ack();
    }
    assert_once_in_order(&payloads, 16, each);
    assert_eq!(world.all_payloads(8).await.len(), 16 * each);
}

async fn a_group_moves_on_from_empty_read_and_trimmed_shards_whose_owner_died(kind: Kind) {
    let world = World::start(kind, 1).await;
    let options = Create { member_lease_ms: Some(limits::MIN_LEASE_MS), ..plain(3) };
    world.admin.create_group("orders", "billing", options).await.unwrap();
    let orders = world.client.producer("orders").await.unwrap();
    // Two keyless records take two of the three shards.
    let trimmed = orders.send_record(Record::new("read, then trimmed")).await.unwrap();
    orders.send_record(Record::new("read")).await.unwrap();

    // The end of its runtime stops the owner as abruptly as a kill would.
    let builder = world.builder(world.coordinators.url());
    let owner = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _never_closed = runtime.block_on(async {
            let client = builder.connect().await.unwrap();
            let mut deliveries = client.consumer("orders", "billing").subscribe().await.unwrap();
            for _ in 0..2 {
                deliveries.try_next().await.unwrap().unwrap().commit().await.unwrap();
            }
            deliveries
        });
        drop(runtime);
    });
    owner.await.unwrap();
    let key = format!("orders:{}", trimmed.shard);
    assert_eq!(world.server_of(&key).await.call::<u64>(&["XTRIM", &key, "MAXLEN", "0"]).await.unwrap(), 1);

    let id = world.scale(2).await;
    world.until_migration(&id, &[MigrationState::Deprecated]).await;
    orders.send("k", "new").await.unwrap();
    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    assert_eq!(deliveries.try_next().await.unwrap().unwrap().payload(), b"new");
}

async fn a_deposed_leaders_late_steps_do_nothing(kind: Kind) {
    let world = World::with_orders(kind, 1).await;
    let deposed = Shards::new(rsc_redis::Redis::connect(&world.redis_url).await.unwrap());
    let cluster: std::sync::Arc<str> = world.admin.cluster().await.unwrap().cluster_id.unwrap().into();
    let old = world.admin.routing("orders").await.unwrap();
    let shard = ShardRef { key: old.shards[0].stream_key.clone(), incarnation: old.incarnation };
    let version = old.metadata_version;
    let trim = Trim { shard: shard.clone(), version, keep: 0, retention_ms: 0 };
    let delete = Delete { shard: shard.clone(), cluster: cluster.clone(), version, only_if_empty: false };
    let seal = ShardSpec {
        format: Default::default(),
        layout: Default::default(),
        shard,
        cluster,
        version,
        fresh: false,
        generation: old.generation,
        gate: Gate::Sealed,
        cuts: Vec::new(),
        max_len: 1000,
        overflow: rsc::Overflow::PushBack,
        groups: Vec::new(),
        delta: None,
    };

    for recreate in [false, true] {
        if recreate {
            world.admin.delete_stream("orders", Change::default()).await.unwrap();
            world.admin.create_stream("orders", plain(1)).await.unwrap();
        }
        let orders = world.client.producer("orders").await.unwrap();
        let before = orders.send("k", "before").await.unwrap();
        world.admin.create_group("orders", "new", Create::default()).await.unwrap();
        deposed.trim(&trim).await.unwrap();
        deposed.sync(&seal).await.unwrap();
        deposed.delete(&delete).await.unwrap();
        assert_eq!(orders.send("k", "after").await.unwrap().generation, before.generation);
        assert_eq!(world.payloads(0).await, ["before", "after"]);
        assert_eq!(world.admin.group_shards("orders", "new").await.unwrap().total_lag, Some(2));
    }
}

async fn an_old_producer_touches_nothing_of_a_recreated_stream(kind: Kind) {
    let world = World::with_orders(kind, 2).await;
    let (cut_off, proxy) = world.client_behind_proxy().await;
    let informed = world.client.producer("orders").await.unwrap();
    let unaware = cut_off.producer("orders").timeout(std::time::Duration::from_secs(2)).await.unwrap();
    unaware.send("k", "old").await.unwrap();
    proxy.refuse().await;
    world.admin.delete_stream("orders", Change::default()).await.unwrap();
    world.admin.create_stream("orders", plain(2)).await.unwrap();

    let deleted = Cause::StreamDeleted(informed.stream().clone());
    assert_eq!(informed.send("k", "stale").await, Err(SendError::NotStored(deleted.clone())));
    assert_eq!(unaware.send("k", "stale").await.unwrap_err().cause(), &deleted);
    let attempts = proxy.accepted();
    proxy.heal().await.unwrap();
    eventually("the producer to ask again", async || proxy.accepted() > attempts).await;
    assert_eq!(unaware.send("k", "stale").await.unwrap_err().cause(), &deleted);
    assert_eq!(world.all_payloads(2).await, [""; 0]);
}

async fn any_bytes_come_out_as_they_went_in(kind: Kind) {
    let world = World::start(kind, 1).await;
    world.admin.create_group("orders", "billing", plain(1)).await.unwrap();
    let every_byte: Vec<u8> = (0..=255).collect();
    let longest =
        |taken| every_byte.iter().copied().cycle().take(limits::RECORD_BYTES - taken).collect::<Vec<_>>();
    let most_fields =
        (0..limits::RECORD_FIELDS).map(|field| (field.to_string().into(), "v".into())).collect();
    let records = [
        Record::default().with_key(every_byte.clone()).with_field(every_byte.clone(), every_byte.clone()),
        Record::default().with_key("").with_field("", ""),
        Record::new("").with_field("twice", "1").with_field("twice", "2"),
        Record::default().with_field("f", longest(1)),
        Record::default().with_key(longest(0)).with_field("", ""),
        Record { key: Some("k".into()), fields: most_fields },
    ];
    let orders = world.client.producer("orders").await.unwrap();
    for record in &records {
        orders.enqueue(record.clone()).await.unwrap();
    }
    orders.close().await.unwrap();
    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    let mut received = Vec::new();
    for _ in &records {
        let delivery = deliveries.try_next().await.unwrap().unwrap();
        received.push((delivery.id(), delivery.record().clone()));
        delivery.ack();
    }
    received.sort_by_key(|(id, _)| *id);
    assert!(received.iter().map(|(_, record)| record).eq(&records));
}
