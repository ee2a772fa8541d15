//! A Redis that evicts keys when its memory is full.

use std::time::Duration;

use futures_util::FutureExt;
use rsc_testkit::eventually;
use rsc_toolkit::{Error, Stored};
use tokio::sync::oneshot;

use crate::cache::HOUR;
use crate::world::{TIMEOUT, World, soon};

const BRIEF: Duration = Duration::from_secs(3);

async fn with_policy(policy: &str) -> World {
    let world = World::standalone().await;
    world.call::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
    world
}

/// Makes Redis evict every key that its policy allows, and then gives it room again.
async fn evict_all(world: &World) {
    world.call::<()>(&["SET", "bait", "", "EX", "3600"]).await;
    world.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    eventually("the eviction", async || {
        let keyspace: String = world.call(&["INFO", "keyspace"]).await;
        keyspace.contains("expires=0") || !keyspace.contains("db0")
    })
    .await;
    world.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
}

#[tokio::test]
async fn a_counter_with_an_idle_ttl_keeps_counting_under_volatile_lru() {
    let world = with_policy("volatile-lru").await;
    for n in 1..=4 {
        let counter = world.process().await.value::<i64>("visits").idle_ttl(HOUR).await.unwrap();
        assert_eq!(counter.incr(1).await, Ok(n));
        evict_all(&world).await;
    }
}

#[tokio::test]
async fn a_request_for_one_responder_is_not_granted_again_after_an_eviction() {
    let world = with_policy("volatile-lru").await;
    let toolkit = world.process().await;
    let ask = toolkit.requests::<u32, u32>("jobs").await.unwrap().timeout(TIMEOUT);
    let (mut quick, mut slow) = (ask.responder().await.unwrap(), ask.responder().await.unwrap());
    let call = |n| {
        let ask = ask.clone();
        tokio::spawn(async move { ask.one(&n).await })
    };
    // The slow responder reads the third request with the second, and does not come round to claiming it.
    let _calls = [call(1), call(2), call(3)];
    let (first, second) = (soon(quick.recv()).await.unwrap(), soon(slow.recv()).await.unwrap());
    let third = soon(quick.recv()).await.unwrap();
    assert_eq!([*first, *second, *third], [1, 2, 3]);

    evict_all(&world).await;
    let _fourth = call(4);
    assert_eq!(*soon(slow.recv()).await.unwrap(), 4);
}

#[tokio::test]
async fn an_eviction_takes_cached_values_and_lets_no_second_loader_in() {
    let world = with_policy("volatile-ttl").await;
    let open = async |timeout| {
        let toolkit = world.builder().timeout(timeout).connect(&world.url()).await.unwrap();
        let indexed = toolkit.indexed_cache("indexed", HOUR, |&n: &u32| n).await.unwrap();
        (toolkit.cache::<String, u32>("plain", HOUR).await.unwrap(), indexed)
    };
    let ((plain, indexed), (rival_plain, rival_indexed)) = (open(TIMEOUT).await, open(BRIEF / 4).await);
    plain.put("cached", &1).await.unwrap();

    let (finish, finished) = oneshot::channel::<()>();
    let (finished, (began, mut begun)) = (finished.shared(), tokio::sync::mpsc::unbounded_channel());
    let slowly = || async {
        began.send(()).unwrap();
        _ = finished.clone().await;
        Ok::<_, Error>(Some(7))
    };
    let at_once = || async { Ok::<_, Error>(Some(7)) };
    let rivals = async {
        soon(async { (begun.recv().await, begun.recv().await) }).await;
        evict_all(&world).await;
        let loads =
            tokio::join!(rival_plain.get_or_load("k", at_once), rival_indexed.get_or_load(&7, at_once));
        drop(finish);
        loads
    };
    let (one, other, rivals) =
        tokio::join!(plain.get_or_load("k", slowly), indexed.get_or_load(&7, slowly), rivals);
    assert_eq!((one, other), (Ok(Some(7)), Ok(Some(7))));
    assert!(matches!(rivals, (Err(Error::StillLoading(_)), Err(Error::StillLoading(_)))), "{rivals:?}");
    assert_eq!(plain.get("cached").await, Ok(None));
    assert_eq!(rival_plain.get_or_load("k", at_once).await, Ok(Some(7)));
}

#[tokio::test]
async fn idle_names_still_expire_where_they_have_no_ttl() {
    let world = with_policy("volatile-lru").await;
    let gone = world.process().await;
    gone.set("open").idle_ttl(BRIEF).await.unwrap().insert(1).await.unwrap();
    let toolkit = world.process().await;
    let open = toolkit.set::<u32>("open").await.unwrap();
    gone.set("swept").idle_ttl(BRIEF).await.unwrap().insert(1).await.unwrap();
    gone.cache::<String, u32>("swept-cache", BRIEF).await.unwrap().put("k", &1).await.unwrap();
    // It ends between two sweeps, or the names that it had taken would wait a minute.
    let timers = world.key("/expiry", "timers");
    let is_idle = async || {
        let (seconds, _): (u64, u64) = world.call(&["TIME"]).await;
        let (now, later) = (format!("{}000000", seconds + 1), format!("{}000000", seconds + 10));
        world.call::<u32>(&["ZCOUNT", &timers, &now, &later]).await
            == world.call::<u32>(&["ZCARD", &timers]).await
    };
    eventually("the names to be listed", is_idle).await;
    drop(gone);
    eventually("the sweep", async || world.keys().await.iter().all(|key| !key.contains("swept"))).await;
    assert_eq!((open.sync().await, open.len()), (Ok(()), 1));
    drop(open);
    eventually("the list to go too", async || world.keys().await.is_empty()).await;

    // No sweep comes to these.
    for name in ["reopened", "inspected", "reused"] {
        toolkit.set(name).idle_ttl(HOUR).await.unwrap().insert(1).await.unwrap();
        world.call::<()>(&["DEL", &timers]).await;
        world.call::<()>(&["HSET", &world.key(name, "meta"), "expires", "1"]).await;
    }
    assert_eq!(toolkit.set::<u32>("reopened").await.unwrap().len(), 0);
    assert_eq!(toolkit.inspect("inspected").await, Ok(None));
    assert_eq!(toolkit.list::<u32>("reused").await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_structure_that_the_last_release_gave_a_ttl_loses_it_when_opened() {
    let world = with_policy("volatile-lru").await;
    let renew_as_the_last_release_does = async || {
        for suffix in ["meta", "log", "data"] {
            world.call::<()>(&["PEXPIRE", &world.key("old", suffix), "3600000"]).await;
        }
    };
    world.process().await.value::<i64>("old").await.unwrap().incr(1).await.unwrap();
    world.call::<()>(&["HSET", &world.key("old", "meta"), "idle", "3600000"]).await;
    renew_as_the_last_release_does().await;
    world.process().await.value::<i64>("old").await.unwrap();
    evict_all(&world).await;

    // Such a process may be the only one that keeps it open.
    renew_as_the_last_release_does().await;
    world.call::<()>(&["HSET", &world.key("old", "meta"), "expires", "1"]).await;
    assert_eq!(world.process().await.inspect("old").await, Ok(Some(Stored::Value(Some("1".into())))));
}

#[tokio::test]
async fn allkeys_lru_is_refused_and_an_evicted_counter_does_not_start_again() {
    let world = World::standalone().await;
    let toolkit = world.process().await;
    let counter = toolkit.value::<i64>("visits").await.unwrap();
    counter.incr(1).await.unwrap();
    world.call::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await;
    assert_eq!(counter.incr(1).await, Ok(2));
    world.call::<()>(&["DEL", &world.key("visits", "data")]).await;

    for error in [
        counter.incr(1).await.unwrap_err(),
        toolkit.events("news").await.unwrap_err(),
        toolkit.requests::<u32, u32>("jobs").await.unwrap_err(),
        toolkit.cache::<String, u32>("prices", HOUR).await.unwrap_err(),
    ] {
        let names_it = error.to_string().contains("maxmemory-policy allkeys-lru");
        assert!(names_it && matches!(error, Error::Redis(_)) && !error.is_retryable(), "{error}");
    }
}
