//! What Redis keeps, what it refuses, and what is cleaned up.

use std::time::Duration;

use futures_util::StreamExt;
use rsc::api::{Change, Create, Update};
use rsc::{Cause, SendError};
use rsc_shard::guard_key;
use rsc_testkit::eventually;

use super::environment::{Environment, Kind, on_standalone_and_cluster, shards, with_timeout};
use super::traffic::{TestConsumer, TestProducer, record};

on_standalone_and_cluster!(
    a_million_records_are_produced_and_acknowledged_on_defaults,
    one_of_two_groups_stops_at_record_100_of_10_000,
    no_member_is_alive_and_records_wait_in_two_generations,
    a_full_shard_pushes_back_until_it_is_told_to_drop_the_oldest,
    a_hole_in_a_long_shard_does_not_make_it_count_as_full,
    maxmemory_is_reached,
);

/// Acknowledges exactly the next `count` records of a group.
async fn take(env: &Environment, group: &str, count: usize) {
    let mut deliveries = env.client.consumer("orders", group).subscribe().await.unwrap();
    for _ in 0..count {
        deliveries.next().await.unwrap().unwrap().ack();
    }
    deliveries.close().await.unwrap();
}

/// Why a send fails that may take two seconds.
async fn refusal(env: &Environment) -> Cause {
    let producer = env.client.producer("orders").timeout(Duration::from_secs(2)).await.unwrap();
    // A try that is on its way at the deadline leaves the outcome unknown.
    let refused = async || match producer.send_record(record(0)).await.unwrap_err() {
        ref error @ SendError::NotStored(ref cause) if error.is_retryable() && *cause != Cause::TimedOut => {
            Ok(cause.clone())
        }
        error => Err(error),
    };
    rsc_testkit::eventually_ok("a refusal", refused).await
}

async fn a_million_records_are_produced_and_acknowledged_on_defaults(kind: Kind) {
    let env = Environment::with_billing(kind, shards(2)).await;
    let (sender, reader) =
        (TestProducer::start(&env.client).await, TestConsumer::start(&env.client, "billing"));
    let mut memory = Vec::new();
    for numbers in [0..400_000, 400_000..1_000_000] {
        sender.send(numbers).await;
        env.until_lag("billing", 0).await;
        env.until_length(2 * 100_000).await;
        memory.push(env.shards().await.iter().map(|shard| shard.memory_bytes.unwrap()).sum::<u64>());
        memory.push(env.servers.total("used_memory").await);
    }
    // Untrimmed, the 600,000 later records would take three times what the kept ones do.
    let [kept, first, _, last] = memory[..] else { unreachable!() };
    assert!(last < first + kept, "{memory:?}");
    assert_eq!((reader.count(), reader.missed()), (1_000_000, 0));
}

async fn one_of_two_groups_stops_at_record_100_of_10_000(kind: Kind) {
    let env = Environment::with_billing(kind, shards(1)).await;
    env.create("audit", Create::default()).await;
    TestProducer::start(&env.client).await.send(0..10_000).await;
    take(&env, "audit", 100).await;
    let billing = TestConsumer::start(&env.client, "billing");
    env.until_lag("billing", 0).await;
    assert_eq!((env.length().await, env.shards().await.remove(0).pinned_by), (Some(10_000), None));

    env.rscctl("stream update orders --keep 10 --retention 1ms").await.ok();
    env.until_length(9900).await;
    let described = env.rscctl("stream describe orders --json").await.json();
    assert_eq!(
        (&described["shards"][0]["pinnedBy"], &described["settings"]["keep"]),
        (&"audit".into(), &10.into())
    );
    assert!(env.rscctl("doctor").await.ok().contains("rscctl group describe orders audit"));

    let audit = TestConsumer::start(&env.client, "audit");
    env.until_length(0).await;
    assert_eq!((audit.numbers(), audit.missed()), (Vec::from_iter(100..10_000), 0));
    billing.stop().await;
}

async fn no_member_is_alive_and_records_wait_in_two_generations(kind: Kind) {
    let env = Environment::with_billing(kind, Create { keep: Some(0), ..shards(3) }).await;
    let sender = TestProducer::start(&env.client).await;
    sender.send(0..300).await;
    env.scale("orders", 2).await;
    sender.send(300..500).await;
    assert_eq!(env.lag("billing").await, Some(500));
    assert_eq!(Vec::from_iter(env.shards().await.iter().map(|shard| shard.removed)), [false, false, true]);
}

async fn a_full_shard_pushes_back_until_it_is_told_to_drop_the_oldest(kind: Kind) {
    let env = Environment::start(kind, 0).await;
    env.rscctl("stream create orders --shards 1 --max-len 100").await.ok();
    env.create("billing", Create::default()).await;
    let sender = TestProducer::start(&env.client).await;
    sender.send(0..100).await;
    assert!(matches!(refusal(&env).await, Cause::ShardFull(..)));
    tokio::join!(sender.send(100..101), take(&env, "billing", 10));

    env.rscctl("stream update orders").await.fails_with("name a setting");
    env.rscctl("stream update orders --max-len 0").await.fails_with("maxLen");
    env.rscctl("stream update orders --overflow drop-oldest").await.fails_with("--yes");
    env.rscctl("stream update orders --overflow drop-oldest --yes").await.ok();
    sender.send(101..300).await;
    let reader = TestConsumer::start(&env.client, "billing");
    env.until_lag("billing", 0).await;
    assert_eq!((reader.numbers(), reader.missed()), (Vec::from_iter(200..300), 190));
}

async fn a_hole_in_a_long_shard_does_not_make_it_count_as_full(kind: Kind) {
    let env = Environment::with_billing(kind, shards(1)).await;
    let ((key, server), sender) = (env.first_shard().await, TestProducer::start(&env.client).await);
    sender.send(0..1000).await;
    let doomed = sender.producer.send_record(record(1000)).await.unwrap();
    sender.send(1001..2000).await;
    take(&env, "billing", 1500).await;
    server.call::<()>(&["XDEL", &key, &doomed.id.to_string()]).await.unwrap();
    env.update(Update { max_len: Some(1000), ..Update::default() }).await;

    let producer = env.client.producer("orders").timeout(Duration::from_secs(20)).await.unwrap();
    producer.send_record(record(2000)).await.unwrap();
    sender.send(2001..2500).await;
    assert!(matches!(refusal(&env).await, Cause::ShardFull(..)));
}

async fn maxmemory_is_reached(kind: Kind) {
    let env = Environment::with_billing(kind, Create { keep: Some(0), ..shards(1) }).await;
    let ((_, server), sender) = (env.first_shard().await, TestProducer::start(&env.client).await);
    let large = |number| rsc::Record::new(format!("{number}{}", " ".repeat(64 << 10)));
    for number in 0..200 {
        sender.producer.send_record(large(number)).await.unwrap();
    }
    let limit = super::environment::number(server, "used_memory").await - (4 << 20);
    server.call::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await.unwrap();
    assert_eq!(refusal(&env).await, Cause::OutOfMemory);
    assert!(env.rscctl("doctor").await.fails_with("1 problem").out.contains("raise maxmemory"));

    // One member commits and another takes over, with Redis full all along. Trimming then lets the send in.
    let waiting = sender.producer.enqueue(record(200)).await.unwrap();
    take(&env, "billing", 10).await;
    let successor = TestConsumer::start(&env.client, "billing");
    waiting.await.unwrap();
    successor.until_handled(10..201).await;
    assert_eq!(successor.count(), 191);
    env.until_length(0).await;
}

/// It mostly waits: a removed shard stays for a minute.
#[tokio::test]
async fn a_removed_shard_an_old_generation_an_idle_producer_and_a_deleted_stream_leave_nothing() {
    with_timeout(async {
        let env = Environment::with_billing(Kind::Cluster, Create { keep: Some(0), ..shards(2) }).await;
        let keys = Vec::from_iter(env.shards().await.into_iter().map(|shard| shard.stream_key));
        let ([kept, removed], sender) = (&keys[..], TestProducer::start(&env.client).await) else {
            unreachable!()
        };
        let (guard, server) = (guard_key(kept), env.servers.of(kept.as_str()).await);
        let fields = async |prefix: &str| {
            let fields: Vec<String> = server.call(&["HKEYS", &guard]).await.unwrap();
            Vec::from_iter(fields.into_iter().filter(|field| field.starts_with(prefix)))
        };
        sender.send(0..100).await;
        env.scale("orders", 1).await;
        env.scale("orders", 2).await;
        env.scale("orders", 1).await;
        assert!(fields("cut:").await.contains(&"cut:1".to_owned()));

        // As if this producer had last been heard of in 1970.
        let idle = fields("producer:").await.remove(0);
        // The guard forgets only those from before a cutoff, which takes hours to follow the clock.
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let cutoff = format!("{} {now}", now + 1);
        server.call::<()>(&["HSET", &guard, &idle, "1 1-0 1", "expiry", &cutoff]).await.unwrap();
        let active = TestProducer::start(&env.client).await;
        active.send(100..200).await;
        let reader = TestConsumer::start(&env.client, "billing");
        env.until_length(0).await;
        assert!(matches!(&fields("producer:").await[..], [left] if *left != idle));
        // The guard hears of forgotten generations with the stream's next change.
        let mut max_len = 1000;
        let pruned = async || {
            max_len += 1;
            env.update(Update { max_len: Some(max_len), ..Update::default() }).await;
            fields("cut:").await == ["cut:3"]
        };
        eventually("only the last cut to be left", pruned).await;

        while env.shards().await.len() > 1 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let is_tombstone = async |key: &rsc::ShardKey| {
            let server = env.servers.of(key.as_str()).await;
            let expiry: i64 = server.call(&["PTTL", &guard_key(key)]).await.unwrap();
            expiry > 0 && !server.call::<bool>(&["EXISTS", key.as_str()]).await.unwrap()
        };
        eventually("the removed shard to be deleted", async || is_tombstone(removed).await).await;
        assert_eq!((reader.count(), env.health().await.loss_count), (200, 0));
        reader.stop().await;

        env.admin.delete_stream("orders", Change::default()).await.unwrap();
        assert!(is_tombstone(kept).await);
        let mut left = 0;
        for server in env.servers.all() {
            left += server.call::<u64>(&["DBSIZE"]).await.unwrap();
        }
        assert_eq!(left, 2, "only the tombstones, which expire");
    })
    .await;
}
