//! Planned switchovers and hung replicas: no seal, dead letter, deletion or read relies on a replaced primary.

use rsc_protocol::shard::{DeadLetterReason, Delete, Gate, StoreDeadLetter};
use rsc_protocol::{EntryId, MinReplicas};
use rsc_redis::ErrorKind;
use rsc_testkit::{Redis, Sentinel, eventually_ok};

use crate::redis_world::{ONE, TIMEOUT, connect, numbers, replicated, write};
use crate::world::Shard;

#[tokio::test]
async fn only_the_promoted_replica_knows() {
    let (primary, replicas) = replicated(2).await;
    let url = [&primary, &replicas[0], &replicas[1]].map(Redis::url).join(",");
    let mut shard = Shard::at(&url).await;
    write(shard.shards.redis(), 1, ONE).await.unwrap();

    replicas[1].call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    let error = write(shard.shards.redis(), 2, ONE).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Unavailable, true), "{error}");
    assert!(numbers(&replicas[0]).await.contains(&2), "the other replica did confirm it");

    // The new primary would lack a seal too, and take records behind the cut.
    (shard.spec.gate, shard.spec.version.0) = (Gate::Sealed, 21);
    let seal = shard.shards.with_failover_check(&shard.spec.shard.key, shard.shards.sync(&shard.spec));
    assert!(seal.await.unwrap_err().to_string().contains("failover"));
}

#[tokio::test]
async fn neither_a_dead_letter_nor_a_deletion_counts_on_a_primary_that_is_being_replaced() {
    let (primary, replicas) = replicated(1).await;
    let shard = Shard::at(&[&primary, &replicas[0]].map(Redis::url).join(",")).await;
    let (id, grant) = (shard.fill(1).await[0], shard.claim_epoch(30).await);
    replicas[0].call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();

    let reason = DeadLetterReason {
        cause: rsc_protocol::http::LetterCause::Handler,
        attempts: 1,
        error: "bad".into(),
    };
    let stored = shard.shards.store_dead_letter(&StoreDeadLetter { grant, id, reason, held: None }).await;
    assert!(stored.unwrap_err().to_string().contains("failover"));
    let (cluster, version) = (shard.spec.cluster.clone(), rsc_protocol::Version(40));
    let delete = Delete { shard: shard.spec.shard.clone(), cluster, version, only_if_empty: false };
    assert!(shard.shards.delete(&delete).await.unwrap_err().to_string().contains("failover"));
}

#[tokio::test]
async fn a_reader_notices_that_its_primary_was_made_a_replica() {
    let (old, replicas) = replicated(1).await;
    let new = &replicas[0];
    let shard = Shard::at(&[&old, new].map(Redis::url).join(",")).await;
    let grant = shard.claim_epoch(30).await;
    let before = shard.fetch(&grant, EntryId::ZERO, 1).await.unwrap().connection;

    new.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    old.call::<()>(&["REPLICAOF", "127.0.0.1", &new.address().port().to_string()]).await.unwrap();
    assert_ne!(shard.fetch(&grant, EntryId::ZERO, 1).await.unwrap().connection, before);
}

#[tokio::test]
async fn one_frozen_replica_of_two_stops_nothing_while_a_sentinel_answers() {
    let (primary, replicas) = replicated(2).await;
    let sentinel = Sentinel::start(&primary, 2).await.unwrap();
    let mut shard = Shard::on(connect(&sentinel.url(), TIMEOUT).await).await;
    let redis = shard.shards.redis().clone();
    replicas[0].freeze();
    for number in 1..50 {
        eventually_ok("a write", || write(&redis, number, MinReplicas::AUTO)).await;
    }
    (shard.spec.gate, shard.spec.version.0) = (Gate::Sealed, 21);
    shard.shards.with_failover_check(&shard.spec.shard.key, shard.shards.sync(&shard.spec)).await.unwrap();
    assert_eq!(numbers(&replicas[1]).await.len(), 50);

    sentinel.kill();
    let error = write(&redis, 50, MinReplicas::AUTO).await.unwrap_err();
    assert!(error.to_string().contains("no Sentinel answered"), "{error}");
    shard.claim_epoch(30).await;
    replicas[0].thaw();
    eventually_ok("a write that both confirm", || write(&redis, 50, MinReplicas::AUTO)).await;
}
