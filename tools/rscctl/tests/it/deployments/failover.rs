//! Primaries die, slots move and replicas stall.

use std::time::Duration;

use rsc::SendError;
use rsc::api::{Condition, Update};
use rsc_testkit::{Sentinel, eventually};

use super::environment::{Environment, Kind, Servers, on_standalone_and_cluster, shards, with_timeout};
use super::traffic::{TestProducer, record, under_load, until_flowing};
use crate::world::USAGE;

on_standalone_and_cluster!(a_retry_finds_its_record_stored_while_the_replica_is_frozen);

#[tokio::test]
async fn sentinel_replaces_a_killed_primary_under_load() {
    with_timeout(async {
        let servers = Servers::start(Kind::Standalone, 2, &[]).await;
        let sentinel = Sentinel::start(&servers.all()[0], 2).await.unwrap();
        let env = Environment::on(servers, &sentinel.url(), &sentinel.url(), &[]).await;
        env.create("billing", shards(3)).await;
        assert_eq!(env.admin.stream("orders").await.unwrap().settings.min_replicas, 1);
        under_load(&env, async |_| env.servers.all()[0].kill()).await;
        feed_and_drain(&env).await;
    })
    .await;
}

async fn feed_and_drain(env: &Environment) {
    env.feed("produce orders", "by-hand\n").await.ok();
    assert!(env.rscctl("consume orders --group billing --max 1").await.ok().contains("by-hand"));
}

#[tokio::test]
async fn a_cluster_primary_hands_over_and_its_successor_is_killed_under_load() {
    with_timeout(async {
        let env = Environment::start(Kind::Cluster, 1).await;
        let Servers::Cluster(cluster) = &env.servers else { unreachable!() };
        env.create("billing", shards(3)).await;
        under_load(&env, async |reader| {
            let successor = &cluster.nodes()[cluster.failover(0).await.unwrap()];
            until_flowing(reader).await;
            assert_eq!(env.health().await.loss_count, 0);

            successor.kill();
            cluster.until_healthy().await.unwrap();
            // The only replica is now the primary, so sends wait until the dead node is back as its replica.
            let health = env.until_problem(&["`orders`", "minReplicas", "0 online replica"]).await;
            assert_eq!((health.status, health.redis), (Condition::Degraded, Condition::Degraded));
            successor.restart().await.unwrap();
        })
        .await;
        env.until_healthy().await;
    })
    .await;
}

#[tokio::test]
async fn slots_migrate_under_load_and_during_a_reshard() {
    with_timeout(async {
        let env = Environment::with_billing(Kind::Cluster, shards(3)).await;
        let Servers::Cluster(cluster) = &env.servers else { unreachable!() };
        under_load(&env, async |reader| {
            for shard in env.shards().await {
                let slot = shard.redis_slot;
                let to = (cluster.owner(slot).await.unwrap() + 1) % 3;
                cluster.begin_migration(slot, to).await.unwrap();
                until_flowing(reader).await;
                env.scale("orders", 4 + shard.shard_index.0).await;
                // For a moment the shard and its guard are on two nodes.
                cluster.migrate_keys(slot, to, &[shard.stream_key.as_str()]).await.unwrap();
                cluster.finish_migration(slot, to).await.unwrap();
                until_flowing(reader).await;
            }
            assert_eq!(reader.lossy_shards(), [0u32; 0]);
        })
        .await;
        assert_eq!(env.health().await.loss_count, 0);
    })
    .await;
}

async fn a_retry_finds_its_record_stored_while_the_replica_is_frozen(kind: Kind) {
    let env = Environment::start(kind, 1).await;
    env.create("billing", shards(1)).await;
    let (key, primary) = env.first_shard().await;
    let replica = &env.servers.all()[env.servers.pair_of(&key).await.1];
    let producer = env.client.producer("orders").timeout(Duration::from_secs(4)).await.unwrap();

    replica.freeze();
    let pending = producer.enqueue(record(0)).await.unwrap();
    eventually("the first try", async || primary.call::<u64>(&["XLEN", &key]).await.unwrap() == 1).await;
    // The retry then comes over a connection that has written nothing.
    primary.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await.unwrap();
    let error = pending.await.unwrap_err();
    assert!(matches!(error, SendError::Unknown(_)), "{error}");

    replica.thaw();
    TestProducer::start(&env.client).await.send(1..2).await;
    env.until_length(2).await;
}

#[tokio::test]
async fn min_replicas_is_raised_and_lowered_under_a_running_producer() {
    with_timeout(async {
        let env = Environment::start(Kind::Standalone, 1).await;
        env.rscctl("stream create orders --shards 1 --min-replicas 0").await.ok();
        let sender = TestProducer::start(&env.client).await;
        env.rscctl("stream update orders --min-replicas 2").await.fails_with("has 1 online replica");
        env.rscctl("stream update orders --min-replicas 1").await.ok();

        env.servers.all()[1].kill();
        env.until_problem(&["`orders`", "minReplicas"]).await;
        let pending = sender.producer.enqueue(record(0)).await.unwrap();
        let mut pending = std::pin::pin!(pending);
        assert!(tokio::time::timeout(Duration::from_millis(1500), &mut pending).await.is_err());
        assert!(env.rscctl("doctor").await.fails_with("1 problem").out.contains("--min-replicas 0"));
        env.feed("produce orders --timeout 5s", "1\n").await.fails_with("minReplicas requires 1");
        env.update(Update { min_replicas: Some(0), ..Update::default() }).await;
        pending.await.unwrap();
        env.until_length(2).await;
    })
    .await;
}

#[tokio::test]
async fn a_stream_is_created_before_its_replica_is_there() {
    let env = Environment::start(Kind::Standalone, 0).await;
    env.rscctl("stream create orders --shards 1").await.ok();
    env.rscctl("stream create fast --shards 1 --min-replicas 0").await.ok();
    env.feed("produce orders", "1\n").await.ok();

    let replica = env.servers.all()[0].start_replica().await.unwrap();
    let number = async |name| env.admin.routing(name).await.unwrap().min_replicas;
    eventually("the number that released SDKs read", async || number("orders").await == 1).await;
    assert!(env.rscctl("stream describe orders").await.ok().contains("auto, now 1"));
    assert_eq!(number("fast").await, 0);

    let declared = "[[stream]]\nname = 'fast'\nshards = 1\nmin-replicas = 'Auto'\n";
    let apply = async || env.feed("apply -", declared).await.ok();
    assert!(apply().await.contains("min-replicas"));
    eventually("the other number", async || number("fast").await == 1).await;
    assert!(!apply().await.contains("min-replicas"));

    replica.kill();
    env.feed("produce orders --timeout 3s", "2\n").await.fails_with("minReplicas");
    env.rscctl("stream update orders --min-replicas some").await.exits_with(USAGE, "`auto` or a number");
}

#[tokio::test]
async fn the_only_replica_hangs() {
    let env = Environment::start(Kind::Standalone, 1).await;
    env.create("billing", shards(1)).await;
    env.servers.all()[1].freeze();
    let health = env.until_problem(&["`orders`", "sends cannot finish", "hung"]).await;
    assert_eq!((health.status, health.redis), (Condition::Degraded, Condition::Degraded));
    assert!(env.rscctl("doctor").await.fails_with("1 problem").out.contains("hung"));
    assert!(env.metrics().await.contains("stream_short_of_replicas{stream=\"orders\"} 1"));

    env.servers.all()[1].thaw();
    env.until_healthy().await;
}

#[tokio::test]
async fn health_names_each_reason_for_which_a_primary_takes_no_writes() {
    let env = Environment::start(Kind::Standalone, 0).await;
    let run = async |command: &str| {
        env.servers.all()[0].call::<()>(&Vec::from_iter(command.split('|'))).await.unwrap();
    };
    let [_, directory]: [String; 2] = env.servers.all()[0].call(&["CONFIG", "GET", "dir"]).await.unwrap();
    // Without its directory Redis fails to save, as on a full disk.
    std::fs::remove_dir_all(directory).unwrap();
    for (fault, cause, cure) in [
        ("CONFIG|SET|maxmemory|1", "maxmemory", "CONFIG|SET|maxmemory|0"),
        ("CONFIG|SET|min-replicas-to-write|1", "NOREPLICAS", "CONFIG|SET|min-replicas-to-write|0"),
        ("CLIENT|PAUSE|600000|WRITE", "CLIENT PAUSE", "CLIENT|UNPAUSE"),
        ("CONFIG|SET|save|1 0", "MISCONF", "CONFIG|SET|save|"),
    ] {
        run(fault).await;
        assert_eq!(env.until_problem(&["sends cannot finish", cause]).await.redis, Condition::Degraded);
        let metrics = env.metrics().await;
        assert!(metrics.lines().any(|it| it.contains("_redis_refuses_writes{") && it.ends_with(" 1.0")));
        run(cure).await;
    }
    env.until_healthy().await;
}

#[tokio::test]
async fn where_wait_is_blocked_streams_do_without_it_and_health_says_so() {
    let env = Environment::with_redis_args(Kind::Standalone, 1, &["--rename-command", "WAIT", ""]).await;
    env.create("billing", shards(1)).await;
    assert_eq!(env.admin.stream("orders").await.unwrap().settings.min_replicas, 0);
    feed_and_drain(&env).await;
    assert_eq!(env.until_problem(&["refuses WAIT"]).await.status, Condition::Up);
    env.rscctl("stream update orders --min-replicas 1").await.fails_with("refuses WAIT");
    let created = env.rscctl("stream create safe --shards 1 --min-replicas 1").await;
    assert!(created.code == Some(0) && created.err.contains("refuses WAIT"), "{created:?}");
}
