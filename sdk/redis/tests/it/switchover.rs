//! Planned switchovers, and replicas that hang or leave: no confirmed write is lost.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rsc_protocol::MinReplicas;
use rsc_redis::{ErrorKind, Script};
use rsc_testkit::{Redis, RedisCluster, Sentinel, eventually, eventually_ok};

use crate::world::{ONE, TIMEOUT, connect, numbers, replicated, write};

/// Writes through `switchover`, from a process that runs throughout and from new ones. Returns what was confirmed.
async fn write_through(url: &str, replicas: MinReplicas, switchover: impl Future) -> BTreeSet<u64> {
    let (next, done, confirmed) = (AtomicU64::new(1), AtomicBool::new(false), Mutex::new(BTreeSet::new()));
    let writer = async |reconnects: bool| {
        let mut redis = connect(url, TIMEOUT).await;
        while !done.load(Ordering::Relaxed) {
            let number = next.fetch_add(1, Ordering::Relaxed);
            match write(&redis, number, replicas).await {
                Ok(()) => _ = confirmed.lock().unwrap().insert(number),
                Err(error) => assert!(error.is_retryable(), "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
            if reconnects {
                redis = connect(url, TIMEOUT).await;
            }
        }
    };
    let progress = async || {
        let target = confirmed.lock().unwrap().len() + 20;
        eventually("confirmed writes", async || confirmed.lock().unwrap().len() >= target).await;
    };
    let operator = async {
        progress().await;
        switchover.await;
        progress().await;
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(writer(false), writer(true), writer(true), operator);
    confirmed.into_inner().unwrap()
}

fn assert_none_lost(confirmed: &BTreeSet<u64>, kept: &BTreeSet<u64>) {
    let lost = confirmed.difference(kept).count();
    assert_eq!(lost, 0, "{lost} of {} confirmed writes are lost", confirmed.len());
}

async fn promoted(replicas: &[Redis]) -> &Redis {
    let find = async || {
        for replica in replicas {
            // Sentinel disconnects the clients of a server that it reconfigures.
            if replica.is_primary().await.unwrap_or(false) {
                return Ok(replica);
            }
        }
        Err("all are replicas")
    };
    eventually_ok("a promotion", find).await
}

async fn sentinel_failover(count: usize, min_replicas: MinReplicas) {
    let (primary, replicas) = replicated(count).await;
    let start = async || Sentinel::start(&primary, count).await.unwrap();
    let sentinels: [Sentinel; 3] = tokio::join!(start(), start(), start()).into();
    let url = sentinels.each_ref().map(Sentinel::url).join(",");
    let switchover = async {
        // The last Sentinel takes the order, and clients ask the first.
        eventually_ok("the order", || sentinels[2].call::<()>(&["SENTINEL", "FAILOVER", "main"])).await;
        let port = promoted(&replicas).await.address().port();
        for sentinel in &sentinels {
            let named = || sentinel.call::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
            eventually("the news", async || named().await.unwrap().1 == port).await;
        }
        // Sentinel would do this too, some ten seconds later.
        let demote = async || primary.call::<()>(&["REPLICAOF", "127.0.0.1", &port.to_string()]).await;
        eventually_ok("the demotion", demote).await;
    };
    let confirmed = write_through(&url, min_replicas, switchover).await;
    assert_none_lost(&confirmed, &numbers(promoted(&replicas).await).await);
}

#[tokio::test]
async fn a_sentinel_failover_with_two_replicas_loses_nothing() {
    tokio::join!(sentinel_failover(2, MinReplicas::AUTO), sentinel_failover(2, ONE));
}

#[tokio::test]
async fn a_sentinel_failover_with_one_replica_loses_nothing() {
    sentinel_failover(1, MinReplicas::AUTO).await;
}

#[tokio::test]
async fn a_forced_cluster_failover_loses_nothing() {
    let cluster = RedisCluster::start(3, 2).await.unwrap();
    let owner = cluster.owner(cluster.slot_of("numbers").await.unwrap()).await.unwrap();
    let heir = &cluster.nodes()[owner + 3];
    let switchover = async {
        heir.call::<()>(&["CLUSTER", "FAILOVER", "FORCE"]).await.unwrap();
        eventually("the demotion", async || !cluster.nodes()[owner].is_primary().await.unwrap()).await;
    };
    let confirmed = write_through(&cluster.url(), MinReplicas::AUTO, switchover).await;
    assert_none_lost(&confirmed, &numbers(heir).await);
}

#[tokio::test]
async fn writes_pause_when_a_replica_that_nobody_names_has_left() {
    let (primary, replicas) = replicated(2).await;
    let redis = connect(&primary.url(), TIMEOUT).await;
    write(&redis, 1, ONE).await.unwrap();
    assert!(redis.topology().await.unwrap().primaries[0].unlisted_replicas().is_some());
    replicas[1].call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    assert!(write(&redis, 2, ONE).await.unwrap_err().to_string().contains("failover"));
    eventually_ok("a write, as no failover came of it", || write(&redis, 2, ONE)).await;
}

#[tokio::test]
async fn a_read_goes_on_where_nothing_can_be_written() {
    let (primary, _replicas) = replicated(1).await;
    let (redis, touch) =
        (connect(&primary.url(), TIMEOUT).await, Script::new("redis.call('HSET', KEYS[1], 0, '')"));
    primary.call::<()>(&["CONFIG", "SET", "min-replicas-to-write", "2"]).await.unwrap();
    let read = async { Ok(numbers(&primary).await) };
    assert_eq!(
        redis.with_failover_check_unless(&touch.call(&["numbers"]), read, |_| false).await.unwrap().len(),
        1
    );
}

#[tokio::test]
async fn auto_needs_a_replica_once_the_primary_has_had_one() {
    let primary = Redis::start().await.unwrap();
    let early = connect(&primary.url(), TIMEOUT).await;
    write(&early, 1, MinReplicas::AUTO).await.unwrap();

    let replica = primary.start_replica().await.unwrap();
    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    for redis in [early, connect(&primary.url(), TIMEOUT).await] {
        let refused = async || write(&redis, 2, MinReplicas::AUTO).await.err().ok_or("it was confirmed");
        assert_eq!(eventually_ok("a refusal", refused).await.kind(), ErrorKind::NotReplicated);
        write(&redis, 3, MinReplicas::fixed(0)).await.unwrap();
    }
    write(&connect(&replica.url(), TIMEOUT).await, 4, MinReplicas::AUTO).await.unwrap();
}

#[tokio::test]
async fn auto_works_where_wait_and_info_are_refused() {
    let (primary, _replicas) = replicated(1).await;
    for refused in ["-wait", "-info"] {
        primary.call::<()>(&["ACL", "SETUSER", "default", refused]).await.unwrap();
        write(&connect(&primary.url(), TIMEOUT).await, 1, MinReplicas::AUTO).await.unwrap();
    }
}
