//! Redis runs out of memory, evicts, forgets scripts, loses replies, moves slots and fails over.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use rsc_protocol::shard::{Append, Appended, Deleted, Gate, Refusal, Reset};
use rsc_protocol::{EntryId, MinReplicas, ProducerId};
use rsc_redis::{ConnectionKind, ErrorKind, cmd};
use rsc_testkit::{Redis, RedisCluster, eventually, eventually_ok};

use crate::world::{Shard, connect, fetch, group, ids, notified};

async fn calls_of(server: &Redis, command: &str) -> u64 {
    let stats: String = server.call(&["INFO", "commandstats"]).await.unwrap();
    let calls = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
    calls.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}

/// A replica reports its link as up a moment before its primary counts it as online.
async fn until_replicas_are_online(shard: &Shard) {
    let online = async || {
        let topology = shard.shards.redis().topology().await.unwrap();
        topology.primaries.iter().all(|primary| primary.online_replicas == 1)
    };
    eventually("one online replica for each primary", online).await;
}

async fn full_memory_stops_only_records(server: &Redis, mut shard: Shard) {
    let stored = shard.append(1, 100).await;
    let Appended::Stored { first } = stored else { panic!("{stored:?}") };
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();

    assert_eq!(shard.append(1, 100).await, stored);
    assert_eq!(shard.append(2, 5).await, Appended::Refused(Refusal::OutOfMemory));
    shard.sync(|spec| (spec.gate, _) = (Gate::Sealed, spec.groups.push(group("audit", 21)))).await;
    shard.sync(|spec| drop(spec.groups.pop())).await;
    shard.spec.generation.0 += 1;
    assert_eq!(shard.append(3, 5).await, Appended::Refused(Refusal::OutOfMemory), "opening is no way in");
    let grant = shard.claim_epoch(30).await;
    assert_eq!(shard.fetch(&grant, EntryId::ZERO, 500).await.unwrap().entries.len(), 100);
    shard.commit(&grant, first.plus(99), 100).await.unwrap();
    assert_eq!(shard.trim(0, 0).await, 100);
    assert_eq!(Shard::on(shard.shards.redis().clone()).await.delete(40, true).await, Deleted::Done);

    server.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await.unwrap();
    assert_eq!(shard.append(3, 5).await, Appended::Refused(Refusal::OutOfMemory));
    assert!(matches!(shard.append(4, 5).await, Appended::Stored { .. }));
}

#[tokio::test]
async fn on_full_memory_everything_but_storing_records_works() {
    let server = Redis::start().await.unwrap();
    full_memory_stops_only_records(&server, Shard::at(&server.url()).await).await;
    let cluster = RedisCluster::start(3, 0).await.unwrap();
    let shard = Shard::at(&cluster.url()).await;
    full_memory_stops_only_records(cluster.node_for(shard.key()).await.unwrap(), shard).await;
}

#[tokio::test]
async fn a_forgotten_script_is_sent_again_once() {
    let server = Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    shard.append(1, 1).await;
    shard.run("SCRIPT FLUSH").await;
    let before = calls_of(&server, "eval").await;
    shard.append(2, 1).await;
    shard.append(3, 1).await;
    assert_eq!(calls_of(&server, "eval").await, before + 1);
    assert_eq!(shard.view().await.length, 3);
}

#[tokio::test]
async fn a_lost_reply_is_an_error_and_never_a_second_send() {
    let server = Redis::builder().proxied().start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let _fault = server.proxy().drop_reply_to("INCR");
    let error =
        shard.shards.redis().command(ConnectionKind::Write, "n", cmd("INCR").arg("n")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.is_retryable()),
        (ErrorKind::Disconnected, true, true)
    );
    assert_eq!(shard.raw::<u32>("GET n").await, 1);

    let (stored, grant) = (shard.fill(3).await, shard.grant(30));
    let connection = shard.claim(&grant).await.unwrap().connection;
    let _fault = server.proxy().drop_reply_to("EXISTS");
    let fetch = fetch(&grant, EntryId::ZERO, 9);
    assert_eq!(shard.shards.fetch(&fetch).await.unwrap_err().kind(), ErrorKind::Disconnected);
    let fetched = shard.fetch(&grant, EntryId::ZERO, 9).await.unwrap();
    assert_eq!(ids(&fetched), stored);
    assert_ne!(fetched.connection, connection);
    assert_eq!(shard.claim(&grant).await.unwrap().connection, fetched.connection);
}

#[tokio::test]
async fn a_request_that_arrives_after_its_retry_and_the_next_batch_is_refused() {
    let server = Redis::builder().proxied().start().await.unwrap();
    let shard = Shard::on(connect(&server.url(), Duration::from_secs(2)).await).await;
    shard.fill(1).await;
    let held = server.proxy().hold_request("producer:1\r");
    let error = shard.shards.append(&shard.batch(1, 5)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, true));

    // The silent connection is dropped, or these would wait behind the held request.
    for sequence in [1, 2] {
        eventually_ok("an append", async || shard.shards.append(&shard.batch(sequence, 5)).await).await;
    }
    let ran = calls_of(&server, "evalsha").await;
    held.release().await;
    eventually("the late copy", async || calls_of(&server, "evalsha").await > ran).await;
    assert_eq!(server.call::<u32>(&["XLEN", shard.key()]).await.unwrap(), 11);
}

#[tokio::test]
async fn a_repeat_does_not_succeed_while_the_replica_is_frozen() {
    let server = Redis::start().await.unwrap();
    let replica = server.start_replica().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let safe = |sequence| Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(sequence, 2) };
    eventually_ok("a replicated append", async || shard.shards.append(&safe(1)).await).await;
    assert_eq!(replica.call::<u32>(&["XLEN", shard.key()]).await.unwrap(), 2);

    // The first try goes over another connection, so a WAIT behind the repeat knows nothing of it.
    replica.freeze();
    let stored = shard.append(2, 2).await;
    let offset = async || server.call::<String>(&["INFO", "persistence"]).await.unwrap();
    let before = offset().await;
    let error = shard.shards.append(&safe(2)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.is_retryable()),
        (ErrorKind::NotReplicated, true, true)
    );
    assert_ne!(offset().await, before, "the repeat must count as a change");
    shard.claim_epoch(30).await;

    replica.thaw();
    assert_eq!(eventually_ok("the repeat", async || shard.shards.append(&safe(2)).await).await, stored);
    assert_eq!(replica.call::<u32>(&["XLEN", shard.key()]).await.unwrap(), 4);
}

#[tokio::test]
async fn concurrent_appends_share_a_wait() {
    let server = Redis::start().await.unwrap();
    let _replica = server.start_replica().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let append = async |n| {
        let append =
            Append { producer: ProducerId(n), min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 1) };
        eventually_ok("an append", async || shard.shards.append(&append).await).await
    };
    join_all((0..100).map(append)).await;
    assert_eq!(shard.view().await.length, 100);
    assert!((1..20).contains(&calls_of(&server, "wait").await));
}

#[tokio::test]
async fn a_slot_migrates_under_load_without_an_error() {
    let cluster = RedisCluster::start(3, 0).await.unwrap();
    let shard = Shard::at(&cluster.url()).await;
    let (slot, grant) = (shard.spec.shard.key.slot(), shard.claim_epoch(30).await);
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    let (done, rounds) = (AtomicBool::new(false), AtomicU64::new(0));

    let load = async {
        let mut position = EntryId::ZERO;
        while !done.load(Ordering::Relaxed) {
            let round = rounds.load(Ordering::Relaxed) + 1;
            let Appended::Stored { first } = shard.append(round, 2).await else { panic!("not stored") };
            assert_eq!(ids(&shard.fetch(&grant, position, 9).await.unwrap()), [first, first.plus(1)]);
            position = first.plus(1);
            assert_eq!(shard.commit(&grant, position, 2 * round).await.unwrap().missed, 0);
            rounds.store(round, Ordering::Relaxed);
        }
    };
    let progress = async || {
        let target = rounds.load(Ordering::Relaxed) + 3;
        eventually("more rounds", async || rounds.load(Ordering::Relaxed) >= target).await;
    };
    let migrations = async {
        for keys in [[shard.key(), &shard.guard()], [&shard.guard(), shard.key()]] {
            let to = (cluster.owner(slot).await.unwrap() + 1) % 3;
            cluster.begin_migration(slot, to).await.unwrap();
            progress().await;
            cluster.migrate_keys(slot, to, &keys[..1]).await.unwrap();
            // With the keys on two nodes, a fetch must wait and not take the missing one for lost.
            let (fetched, ()) = tokio::join!(shard.fetch(&grant, EntryId::ZERO, 1), async {
                let source = &cluster.nodes()[(to + 2) % 3];
                let turned_away = async || source.call::<String>(&["INFO", "errorstats"]).await.unwrap();
                eventually("a redirect", async || turned_away().await.contains("errorstat_ASK")).await;
                cluster.migrate_keys(slot, to, &keys[1..]).await.unwrap();
            });
            assert_eq!(fetched.unwrap().entries.len(), 1);
            progress().await;
            cluster.finish_migration(slot, to).await.unwrap();
            progress().await;
        }
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, migrations);
    assert_eq!(shard.view().await.length, 2 * rounds.into_inner());
    subscription_follows(&cluster, &shard, &mut watch).await;
}

#[tokio::test]
async fn slices_are_claimed_while_their_slot_migrates() {
    let cluster = RedisCluster::start(3, 0).await.unwrap();
    let mut shard = Shard::at(&cluster.url()).await;
    let (slot, records) = (shard.spec.shard.key.slot(), shard.store_keys(["k"]).await);
    cluster.begin_migration(slot, (cluster.owner(slot).await.unwrap() + 1) % 3).await.unwrap();
    // Redis would turn these away if they named the hash of held keys, which does not exist.
    shard.sync(|spec| spec.groups[0].reset = Some((spec.version, Reset::After(EntryId::ZERO)))).await;
    let (mut owner, _) = shard.own(crate::owner::ALL, 30).await;
    assert_eq!(owner.commit(&records[0], 1, 1).await, Ok(()));
}

async fn subscription_follows(cluster: &RedisCluster, shard: &Shard, watch: &mut rsc_redis::Watch) {
    let (owner, guard) = (cluster.node_for(shard.key()).await.unwrap(), shard.guard());
    let subscribers =
        async || owner.call::<(String, u32)>(&["PUBSUB", "SHARDNUMSUB", &guard]).await.unwrap().1;
    eventually("the new subscription", async || subscribers().await == 1).await;
    notified(watch).await;
    shard.fill(1).await;
    notified(watch).await;
}

#[tokio::test]
async fn a_killed_primary_loses_no_replicated_batch() {
    let cluster = RedisCluster::start(3, 1).await.unwrap();
    let shard = Shard::at(&cluster.urls()[0]).await;
    until_replicas_are_online(&shard).await;

    let (mut watch, grant) = (shard.shards.watch(&shard.spec.shard.key), shard.grant(30));
    let batch = Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 3) };
    let stored = eventually_ok("an append", async || shard.shards.append(&batch).await).await;
    let mut connection = shard.claim(&grant).await.unwrap().connection;

    for kill in [false, true] {
        let owner = cluster.owner(shard.spec.shard.key.slot()).await.unwrap();
        if kill {
            let caught_up =
                Append { producer: ProducerId(2), min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 0) };
            eventually_ok("the new replica", async || shard.shards.append(&caught_up).await).await;
            cluster.nodes()[owner].kill();
        }
        cluster.failover(owner).await.unwrap();
        assert_eq!(
            eventually_ok("the repeat", async || shard.shards.append(&shard.batch(1, 3)).await).await,
            stored
        );
        let fetched = shard.fetch(&grant, EntryId::ZERO, 3).await.unwrap();
        assert_eq!(fetched.entries.len(), 3);
        assert_ne!(std::mem::replace(&mut connection, fetched.connection), fetched.connection);
        subscription_follows(&cluster, &shard, &mut watch).await;
    }
}

#[tokio::test]
async fn watchers_are_notified_once_a_restarted_server_is_back() {
    let server = Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    notified(&mut watch).await;
    server.restart().await.unwrap();
    notified(&mut watch).await;
    assert_eq!(
        eventually_ok("an answer", async || shard.shards.append(&shard.batch(1, 1)).await).await,
        Appended::NoGuard
    );
}

#[tokio::test]
async fn a_tombstone_outlasts_volatile_lru_and_is_deleted_in_its_time() {
    let server = Redis::builder().args(["--maxmemory-policy", "volatile-lru"]).start().await.unwrap();
    let mut shard = Shard::at(&server.url()).await;
    let stored = shard.append(1, 1).await;
    shard.run("XTRIM KEY MAXLEN 0").await;
    assert_eq!(shard.delete(30, true).await, Deleted::Done);
    for limit in ["1", "0"] {
        server.call::<()>(&["CONFIG", "SET", "maxmemory", limit]).await.unwrap();
    }
    shard.shards.expire_tombstones().await.unwrap();
    assert!(matches!(stored, Appended::Stored { .. }) && shard.append(1, 1).await == stored);

    // Its time has come, but not while a reshard has brought it back.
    shard.run("HSET GUARD expires 1").await;
    shard.sync(|spec| (spec.version.0, spec.generation.0, spec.fresh) = (40, 3, true)).await;
    shard.shards.expire_tombstones().await.unwrap();
    assert_eq!(shard.raw::<u32>("EXISTS GUARD").await, 1);
    shard.delete(50, false).await;
    shard.run("HSET GUARD expires 1").await;
    shard.shards.expire_tombstones().await.unwrap();
    assert_eq!(shard.raw::<u32>("EXISTS GUARD").await, 0);
}
