//! The cache and its near cache.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rsc_testkit::eventually;
use rsc_toolkit::{Cache, Error, Expiry, Toolkit, limits};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::world::{World, soon};

on_both!(
    values_are_put_read_invalidated_and_cleared,
    two_hundred_misses_in_four_processes_run_one_loader,
    a_loader_that_fails_or_is_cancelled_hands_over,
    a_load_begun_before_a_change_is_not_stored_after_it,
    absence_is_remembered_only_if_asked,
    callers_share_a_load_that_finds_nothing_unless_it_began_before_them,
    nothing_is_left_after_the_ttl,
    reads_keep_a_sliding_value_alive_up_to_its_maximum_age,
    a_near_cache_follows_the_changes_of_others,
    bad_input_fails_only_its_own_item_or_handle,
);

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

async fn open(toolkit: &Toolkit) -> Cache<String, u32> {
    toolkit.cache("prices", HOUR).await.unwrap()
}

async fn open_near(toolkit: &Toolkit) -> Cache<String, u32> {
    toolkit.cache("prices", HOUR).near(1 << 20).await.unwrap()
}

async fn load(cache: &Cache<String, u32>, key: &str, value: Option<u32>) -> Option<u32> {
    cache.get_or_load(key, || async { Ok::<_, Error>(value) }).await.unwrap()
}

/// A load that has begun, and ends with what is sent to it.
async fn begin_load(
    cache: &Cache<String, u32>,
    key: &'static str,
) -> (oneshot::Sender<u32>, JoinHandle<anyhow::Result<Option<u32>>>) {
    let (cache, (began, begun), (finish, finished)) = (cache.clone(), oneshot::channel(), oneshot::channel());
    let load = async move || {
        began.send(()).unwrap();
        Ok(Some(finished.await?))
    };
    let task = tokio::spawn(async move { cache.get_or_load(key, load).await });
    soon(begun).await.unwrap();
    (finish, task)
}

/// Reads until the value comes with no I/O.
async fn until_near(cache: &Cache<String, u32>, key: &str, value: u32) {
    eventually("a hit in the near cache", async || {
        cache.get(key).await.unwrap();
        cache.get(key).now_or_never() == Some(Ok(Some(value)))
    })
    .await;
}

async fn values_are_put_read_invalidated_and_cleared(world: World) {
    let toolkit = world.process().await;
    let (ours, theirs) = (open_near(&toolkit).await, open(&world.process().await).await);
    let keys = Vec::from_iter((0..150).map(|n| (n, format!("{{sku}} \0\"é {n}"))));
    for (n, key) in &keys {
        ours.put(key, n).await.unwrap();
        assert_eq!(theirs.get(key).await, Ok(Some(*n)));
    }
    let slots = world.keys().await.into_iter().map(|key| rsc_protocol::slot_of(key.as_bytes()));
    assert_eq!(std::collections::HashSet::<u16>::from_iter(slots).len(), 16);
    let entry = toolkit.peek_cache("prices", &keys[7].1).await.unwrap().unwrap();
    assert_eq!(entry.value.unwrap().get(), "7");

    until_near(&ours, &keys[1].1, 1).await;
    ours.invalidate(&keys[1].1).await.unwrap();
    assert_eq!(ours.get(&keys[1].1).await, Ok(None));
    until_near(&ours, &keys[2].1, 2).await;
    ours.clear().await.unwrap();
    for (_, key) in &keys {
        assert_eq!((ours.get(key).await, theirs.get(key).await), (Ok(None), Ok(None)));
    }
    assert_eq!(load(&theirs, &keys[2].1, Some(9)).await, Some(9));
    assert_eq!(ours.get(&keys[2].1).await, Ok(Some(9)));
}

async fn two_hundred_misses_in_four_processes_run_one_loader(world: World) {
    let caches = join_all((0..4).map(async |_| open(&world.process().await).await)).await;
    let loads = AtomicU32::new(0);
    let load = || async {
        loads.fetch_add(1, Ordering::Relaxed);
        // Longer than the lease, so it has to be renewed.
        sleep(limits::LOAD_LEASE + Duration::from_millis(300)).await;
        Ok::<_, Error>(Some(7))
    };
    let found = join_all((0..200).map(|n| caches[n % 4].get_or_load("k", load))).await;
    assert_eq!(found, vec![Ok(Some(7)); 200]);
    assert_eq!(loads.into_inner(), 1);
}

async fn a_loader_that_fails_or_is_cancelled_hands_over(world: World) {
    let (first, second) = (open(&world.process().await).await, open(&world.process().await).await);
    let (finish, failing) = begin_load(&first, "a").await;
    let (waiting, ()) = tokio::join!(load(&second, "a", Some(2)), async { drop(finish) });
    assert!(failing.await.unwrap().unwrap_err().is::<oneshot::error::RecvError>());
    assert_eq!(waiting, Some(2));

    let (_finish, cancelled) = begin_load(&first, "b").await;
    cancelled.abort();
    assert_eq!(load(&second, "b", Some(3)).await, Some(3));
}

async fn a_load_begun_before_a_change_is_not_stored_after_it(world: World) {
    let (ours, theirs) = (open_near(&world.process().await).await, open(&world.process().await).await);
    for (change, left) in [("invalidate", None), ("clear", None), ("reload", Some(3)), ("put", Some(2))] {
        let (finish, loading) = begin_load(&ours, change).await;
        match change {
            "clear" => theirs.clear().await.unwrap(),
            "put" => theirs.put(change, &2).await.unwrap(),
            _ => theirs.invalidate(change).await.unwrap(),
        }
        // A later caller neither waits for the old load nor gets its value.
        let later = if change == "reload" { Some(begin_load(&ours, change).await) } else { None };
        finish.send(1).unwrap();
        assert_eq!(loading.await.unwrap().unwrap(), Some(1));
        if let Some((finish, loading)) = later {
            assert_eq!(theirs.get(change).await, Ok(None));
            finish.send(3).unwrap();
            loading.await.unwrap().unwrap();
        }
        assert_eq!((ours.get(change).await, theirs.get(change).await), (Ok(left), Ok(left)), "{change}");
    }
}

async fn absence_is_remembered_only_if_asked(world: World) {
    let toolkit = world.process().await;
    let forgetful = open(&toolkit).await;
    assert_eq!(load(&forgetful, "a", None).await, None);
    assert_eq!(load(&forgetful, "a", Some(1)).await, Some(1));

    let cache = toolkit.cache("prices", HOUR).remember_absence(HOUR).await.unwrap();
    assert_eq!(load(&cache, "b", None).await, None);
    assert_eq!(load(&cache, "b", Some(1)).await, None);
    cache.invalidate("b").await.unwrap();
    assert_eq!(load(&cache, "b", Some(1)).await, Some(1));
}

async fn callers_share_a_load_that_finds_nothing_unless_it_began_before_them(world: World) {
    let toolkit = world.process().await;
    let (cache, loads) = (open(&toolkit).await, AtomicU32::new(0));
    let indexed = toolkit.indexed_cache("numbers", HOUR, |n: &u32| *n).await.unwrap();
    let nothing = || async {
        loads.fetch_add(1, Ordering::Relaxed);
        sleep(Duration::from_millis(100)).await;
        Ok::<_, Error>(None)
    };
    let found = tokio::join!(
        join_all((0..100).map(|_| cache.get_or_load("a", nothing))),
        join_all((0..100).map(|_| indexed.get_or_load(&1, nothing)))
    );
    assert_eq!([found.0, found.1].concat(), vec![Ok(None); 200]);
    // One or two each, and one more whenever a caller comes to wait only after a load has ended.
    assert!(loads.load(Ordering::Relaxed) < 100, "{loads:?}");

    let (began, begun) = oneshot::channel();
    let outdated = || async {
        began.send(()).unwrap();
        nothing().await
    };
    let later = async {
        begun.await.unwrap();
        join_all((0..3).map(|_| load(&cache, "b", Some(1)))).await
    };
    assert_eq!(tokio::join!(cache.get_or_load("b", outdated), later), (Ok(None), vec![Some(1); 3]));
}

async fn nothing_is_left_after_the_ttl(world: World) {
    let ttl = Duration::from_millis(300);
    let cache = world.process().await.cache::<String, u32>("prices", ttl).near(1 << 20).await.unwrap();
    cache.clear().await.unwrap();
    cache.invalidate("gone").await.unwrap();
    for n in 0..20 {
        cache.put(&n.to_string(), &n).await.unwrap();
        cache.get(&n.to_string()).await.unwrap();
    }
    load(&cache, "loaded", Some(1)).await;
    sleep(ttl + Duration::from_millis(2)).await;
    for n in 0..20 {
        assert_eq!(cache.get(&n.to_string()).await, Ok(None));
    }
    eventually("every key to go", async || world.keys().await.is_empty()).await;
}

async fn reads_keep_a_sliding_value_alive_up_to_its_maximum_age(world: World) {
    let toolkit = world.process().await;
    let cache = open(&toolkit).await;
    let left = async |key| toolkit.peek_cache("prices", key).await.unwrap().unwrap().expires_in;
    cache.put_for("sliding", &1, Expiry::sliding(HOUR, 2 * HOUR)).await.unwrap();
    cache.put_for("old", &1, Expiry::sliding(HOUR, HOUR)).await.unwrap();
    cache.put("fixed", &1).await.unwrap();

    sleep(Duration::from_millis(200)).await;
    for key in ["old", "fixed"] {
        cache.get(key).await.unwrap();
        assert!(left(key).await <= HOUR - Duration::from_millis(199), "{key}");
    }
    let read = Instant::now();
    cache.get("sliding").await.unwrap();
    let slid = left("sliding").await;
    assert!(slid <= HOUR && slid + read.elapsed() + Duration::from_millis(2) >= HOUR, "{slid:?}");
}

async fn a_near_cache_follows_the_changes_of_others(world: World) {
    let (near, other) = (open_near(&world.process().await).await, open(&world.process().await).await);
    other.put("k", &1).await.unwrap();
    until_near(&near, "k", 1).await;
    other.put("k", &2).await.unwrap();
    until_near(&near, "k", 2).await;
    other.clear().await.unwrap();
    eventually("the copy to go", async || near.get("k").await == Ok(None)).await;
}

async fn bad_input_fails_only_its_own_item_or_handle(world: World) {
    let toolkit = world.process().await;
    let cache = open_near(&toolkit).await;
    let texts = toolkit.cache::<String, String>("prices", HOUR).await.unwrap();
    texts.put("text", &"secret".into()).await.unwrap();
    let error = cache.get("text").await.unwrap_err();
    assert!(matches!(error, Error::Decode { .. }) && !error.to_string().contains("secret"), "{error}");
    let large = texts.put("large", &"x".repeat(limits::VALUE_BYTES)).await;
    assert!(matches!(large, Err(Error::TooLarge { .. })), "{large:?}");
    assert!(matches!(cache.get(&"k".repeat(limits::KEY_BYTES)).await, Err(Error::TooLarge { .. })));
    assert!(matches!(cache.put_for("k", &1, Duration::ZERO).await, Err(Error::Config(_))));
    assert!(matches!(cache.put_for("k", &1, Expiry::sliding(2 * HOUR, HOUR)).await, Err(Error::Config(_))));
    let other_kind = toolkit.indexed_cache("prices", HOUR, |n: &u32| *n).await;
    assert!(matches!(other_kind, Err(Error::WrongKind { .. })), "{other_kind:?}");
    assert_eq!(load(&cache, "k", Some(1)).await, Some(1));
}

#[tokio::test]
async fn a_caller_that_is_cancelled_while_it_claims_a_load_releases_it() {
    let world = World::standalone().await;
    let (toolkit, proxy) = world.process_behind_proxy().await;
    let (cache, claim) = (open(&toolkit).await, proxy.hold_request("$5\r\nclaim\r\n"));
    tokio::select! {
        _ = load(&cache, "k", Some(1)) => panic!("the claim was not held"),
        () = claim.caught() => {}
    }
    let before = world.calls_of("evalsha").await;
    claim.release().await;
    eventually("the claim and its release", async || world.calls_of("evalsha").await >= before + 2).await;
    assert_eq!(load(&cache, "k", Some(2)).await, Some(2));
}

#[tokio::test]
async fn when_the_loader_dies_another_takes_over() {
    let world = World::standalone().await;
    let (doomed, proxy) = world.process_behind_proxy().await;
    let (finish, loading) = begin_load(&open(&doomed).await, "k").await;
    proxy.black_hole();

    let impatient = world.builder().timeout(Duration::from_millis(50)).connect(&world.url()).await.unwrap();
    let waited = open(&impatient).await.get_or_load("k", || async { Ok(Some(0)) }).await;
    assert!(matches!(waited, Err(Error::StillLoading(_)) | Ok(Some(0))), "{waited:?}");
    let survivor = open(&world.process().await).await;
    let taken = load(&survivor, "k", Some(0)).await;

    proxy.heal().await.unwrap();
    finish.send(1).unwrap();
    loading.await.unwrap().unwrap();
    assert_eq!((taken, survivor.get("k").await), (Some(0), Ok(Some(0))));
}

#[tokio::test]
async fn a_near_cache_that_is_cut_off_stops_answering_within_two_seconds() {
    let world = World::standalone().await;
    let (cut_off, proxy) = world.process_behind_proxy().await;
    let (near, other) = (open_near(&cut_off).await, open(&world.process().await).await);
    other.put("k", &1).await.unwrap();
    until_near(&near, "k", 1).await;

    proxy.black_hole();
    other.put("k", &2).await.unwrap();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(near.get("k").now_or_never(), None);
    proxy.cut();
    proxy.heal().await.unwrap();
    until_near(&near, "k", 2).await;

    world.nodes()[0].call::<()>(&["FLUSHALL"]).await.unwrap();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(near.get("k").await, Ok(None));
}

#[tokio::test]
async fn a_reply_held_past_an_invalidation_does_not_stay_in_the_near_cache() {
    let world = World::standalone().await;
    let (near, other) = (open_near(&world.process().await).await, open(&world.process().await).await);
    other.put("k", &1).await.unwrap();
    until_near(&near, "k", 1).await;
    near.put("k", &1).await.unwrap();

    // Redis answers this read, and it is not polled again until the invalidation has been seen.
    let mut held = Box::pin(near.get("k"));
    let early = (&mut held).now_or_never();
    assert_eq!((early, near.get("behind it").await), (None, Ok(None)));
    other.invalidate("k").await.unwrap();
    sleep(limits::NEAR_STALENESS).await;
    held.await.unwrap();
    assert_eq!(near.get("k").await, Ok(None));
}

#[tokio::test]
async fn requests_that_arrive_after_an_invalidation_bring_nothing_back() {
    let world = World::standalone().await;
    let (toolkit, proxy) = world.process_behind_proxy().await;
    let cache = open(&toolkit).await;

    let put = proxy.hold_request("4242424");
    let (stored, ()) = tokio::join!(cache.put("k", &4_242_424), put.caught().map(|()| proxy.cut()));
    stored.unwrap();
    cache.invalidate("k").await.unwrap();
    put.release().await;
    assert_eq!(cache.get("k").await, Ok(None));

    let claim = proxy.hold_request("claim");
    let ((finish, loading), ()) = tokio::join!(begin_load(&cache, "k"), claim.caught().map(|()| proxy.cut()));
    cache.invalidate("k").await.unwrap();
    claim.release().await;
    finish.send(1).unwrap();
    loading.await.unwrap().unwrap();
    assert_eq!(cache.get("k").await, Ok(None));
}

#[tokio::test]
async fn with_full_memory_only_storing_fails() {
    let world = World::standalone().await;
    let toolkit = world.process().await;
    let cache = open(&toolkit).await;
    cache.put_for("kept", &1, Expiry::sliding(HOUR, HOUR)).await.unwrap();
    world.nodes()[0].call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();

    let refused = cache.put("kept", &2).await;
    assert!(matches!(&refused, Err(Error::Redis(error)) if error.is_out_of_memory()), "{refused:?}");
    assert_eq!(open(&toolkit).await.get("kept").await, Ok(Some(1)));
    assert_eq!((load(&cache, "new", Some(3)).await, cache.get("new").await), (Some(3), Ok(None)));
    cache.invalidate("kept").await.unwrap();
    assert_eq!(cache.get("kept").await, Ok(None));
    cache.clear().await.unwrap();
}
