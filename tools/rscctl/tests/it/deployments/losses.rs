//! Redis loses data. The system goes on with no restart, and tells of it once.

use rsc::StartFrom;
use rsc::api::{Condition, Create};
use rsc_protocol::shard::{Denied, Fetch, Grant, ShardRef};
use rsc_shard::Shards;
use rsc_testkit::eventually;

use super::environment::{Environment, Kind, Servers, number, on_standalone_and_cluster, shards};
use super::traffic::{TestConsumer, TestProducer};

on_standalone_and_cluster!(
    redis_is_flushed_in_mid_run,
    redis_restarts_without_persistence_in_mid_run,
    shards_are_deleted_and_their_guards_are_not,
    a_replica_is_promoted_without_the_latest_takeover_seal_and_records,
    unread_records_are_trimmed_and_deleted_by_hand,
);

async fn assert_one_loss(env: &Environment) {
    let recovered = async || {
        let health = env.health().await;
        health.loss_count > 0 && health.r#loop == Condition::Up
    };
    eventually("the loss in health", recovered).await;
    let (losses, logs) = (env.health().await.losses.unwrap(), env.coordinators.logs());
    assert!(matches!(&losses[..], [loss] if loss.stream_prefix.as_str() == "orders"), "{losses:?}");
    let log = env.coordinators.node(1).log();
    let told = Vec::from_iter(log.lines().filter(|line| line.contains("Redis lost data")));
    assert!(matches!(told[..], [line] if line.contains("ERROR")), "{logs}");
    assert!(log.lines().count() < 100, "{logs}");
}

async fn survives(kind: Kind, wipe: impl AsyncFnOnce(&Environment)) {
    let env = Environment::with_billing(kind, shards(3)).await;
    let sender = TestProducer::start(&env.client).await;
    sender.send(0..100).await;
    env.create("tail", Create { start_from: Some(StartFrom::Latest), ..Create::default() }).await;
    let readers = ["billing", "tail"].map(|group| TestConsumer::start(&env.client, group));
    sender.send(100..200).await;
    for group in ["billing", "tail"] {
        env.until_lag(group, 0).await;
    }

    wipe(&env).await;
    sender.send(200..300).await;
    assert_eq!(sender.lossy_shards(), [0, 1, 2]);
    for reader in readers {
        reader.until_handled(200..300).await;
        assert_eq!(reader.lossy_shards(), [0, 1, 2]);
        reader.stop().await;
    }
    env.until_length(100).await;
    assert_one_loss(&env).await;
}

async fn redis_is_flushed_in_mid_run(kind: Kind) {
    survives(kind, async |env| env.servers.run("FLUSHALL").await).await;
}

async fn redis_restarts_without_persistence_in_mid_run(kind: Kind) {
    survives(kind, async |env| {
        let restarts = env.servers.all().iter().map(|server| server.restart());
        futures_util::future::try_join_all(restarts).await.unwrap();
    })
    .await;
}

async fn shards_are_deleted_and_their_guards_are_not(kind: Kind) {
    survives(kind, async |env| {
        for key in env.shards().await.iter().map(|shard| shard.stream_key.as_str()) {
            env.servers.of(key).await.call::<()>(&["DEL", key]).await.unwrap();
        }
    })
    .await;
}

async fn a_replica_is_promoted_without_the_latest_takeover_seal_and_records(kind: Kind) {
    let env = Environment::start(kind, 1).await;
    env.create("billing", Create { min_replicas: Some(0), ..shards(1) }).await;
    let (key, primary) = env.first_shard().await;
    let (place, replica) = env.servers.pair_of(&key).await;
    let replica = &env.servers.all()[replica];
    let (sender, old) = (TestProducer::start(&env.client).await, TestConsumer::start(&env.client, "billing"));
    sender.send(0..100).await;
    env.until_lag("billing", 0).await;
    let offset = number(primary, "master_repl_offset").await;
    eventually("the replica", async || number(replica, "slave_repl_offset").await >= offset).await;

    replica.freeze();
    primary.call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await.unwrap();
    let lease = old.leases().remove(0);
    old.stop().await;
    let new = TestConsumer::start(&env.client, "billing");
    sender.send(100..200).await;
    env.scale("orders", 2).await;
    sender.send(200..300).await;
    sender.send(300..400).await;
    new.until_handled(100..400).await;

    primary.kill();
    replica.thaw();
    match &env.servers {
        Servers::Standalone(_) => replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap(),
        Servers::Cluster(cluster) => drop(cluster.failover(place).await.unwrap()),
    }
    sender.send(400..500).await;
    new.until_handled(400..500).await;
    assert_one_loss(&env).await;
    let told = async || sender.lossy_shards().contains(&0) && new.lossy_shards().contains(&0);
    eventually("both clients to be told", told).await;

    let (stream, group) = (env.admin.stream("orders").await, env.admin.group("orders", "billing").await);
    let (stream, group) = (stream.unwrap(), group.unwrap());
    let grant = Grant {
        shard: ShardRef { key: lease.key, incarnation: stream.incarnation },
        group: group.consumer_group,
        group_incarnation: group.incarnation,
        epoch: lease.fencing_token,
        generation: lease.generation,
        order: Default::default(),
        slice: rsc_protocol::Slice::whole(rsc_protocol::ShardIndex(0)),
    };
    let redis = Shards::new(rsc_redis::Redis::connect(&env.redis_url).await.unwrap());
    let fetch = Fetch {
        batch_records: 1,
        grant,
        after: rsc::EntryId::ZERO,
        orphans_through: None,
        count: 1,
        size_hint: None,
        caught_up: false,
    };
    assert_eq!(redis.fetch(&fetch).await.unwrap().err(), Some(Denied::Fenced));
    new.stop().await;
}

async fn unread_records_are_trimmed_and_deleted_by_hand(kind: Kind) {
    let env = Environment::with_billing(kind, shards(1)).await;
    let ((key, server), sender) = (env.first_shard().await, TestProducer::start(&env.client).await);
    sender.send(0..1500).await;
    let doomed = sender.producer.send_record(super::traffic::record(1500)).await.unwrap();
    sender.send(1501..2000).await;

    server.call::<()>(&["XTRIM", &key, "MAXLEN", "1900"]).await.unwrap();
    assert_eq!(env.lag("billing").await, Some(1900));
    server.call::<()>(&["XDEL", &key, &doomed.id.to_string()]).await.unwrap();
    assert!(matches!(env.lag("billing").await, None | Some(1899)));

    let reader = TestConsumer::start(&env.client, "billing");
    env.until_lag("billing", 0).await;
    assert_eq!(reader.numbers(), Vec::from_iter((100..2000).filter(|&number| number != 1500)));
    eventually("all 101 to be reported", async || reader.missed() == 101).await;
    reader.stop().await;
}
