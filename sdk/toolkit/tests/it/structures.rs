//! What each operation of the replicated structures does, alone and in a race.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rsc_testkit::eventually;
use rsc_toolkit::{Changes, Error, List, Map, Stored, limits};

use crate::world::{World, soon};

on_both!(
    a_map,
    a_set,
    a_value,
    a_list,
    listeners_get_old_value_new_value_and_origin,
    no_increment_or_update_is_lost,
    two_removals_at_one_index_remove_one_element,
    remove_if_spares_what_changed_meanwhile,
    two_handles_in_one_process_share_an_order,
    an_item_of_another_type_is_an_error_for_that_item,
    a_name_keeps_its_kind,
    any_name_is_a_name_of_its_own,
    only_a_structure_with_an_idle_ttl_expires_and_not_while_it_is_open,
    data_that_is_deleted_by_hand_leaves_the_copies_too,
);

pub(crate) fn contents(list: &List<u32>) -> Vec<u32> {
    list.snapshot().unwrap().iter().map(|n| **n).collect()
}

pub(crate) fn entries<V: rsc_toolkit::Data + Copy>(map: &Map<u32, V>) -> BTreeMap<u32, V> {
    map.snapshot().unwrap().into_iter().map(|(key, value)| (key, *value)).collect()
}

pub(crate) async fn next<K>(changes: &mut Changes<K, u32>) -> (K, Option<u32>, Option<u32>) {
    let change = soon(changes.recv()).await.unwrap();
    let (old, new) = (change.old_value().unwrap().map(|n| *n), change.new_value().unwrap().map(|n| *n));
    (change.key, old, new)
}

async fn a_map(world: World) {
    let map = world.process().await.map::<String, i64>("stock").await.unwrap();
    assert_eq!((map.insert("a".into(), 1).await, map.insert("a".into(), 2).await), (Ok(true), Ok(false)));
    assert_eq!((map.get("a"), map.get("b"), map.contains_key("a")), (Ok(Some(Arc::new(2))), Ok(None), true));
    assert_eq!(map.compare_and_set("a".into(), Some(&1), Some(&3)).await, Ok(false));
    assert_eq!(map.compare_and_set("a".into(), Some(&2), None).await, Ok(true));
    assert_eq!(map.compare_and_set("a".into(), None, Some(&4)).await, Ok(true));
    assert_eq!(map.update("a".into(), |n| n.unwrap() * 10).await, Ok(40));
    assert_eq!(map.incr("big".into(), i64::MAX - 1).await, Ok(i64::MAX - 1));
    assert_eq!(map.incr("big".into(), 2).await, Err(Error::NotIncrementable("stock".into())));
    assert_eq!((map.remove("big").await, map.remove("big").await), (Ok(Some(i64::MAX - 1)), Ok(None)));

    for key in ["b", "c", "d"] {
        map.queue_insert(key.into(), i64::MAX).unwrap();
    }
    map.queue_incr("b".into(), 1).unwrap();
    map.queue_incr("a".into(), -1).unwrap();
    map.queue_remove("c").unwrap();
    assert_eq!(
        (map.flush().await, map.flush().await),
        (Err(Error::NotIncrementable("stock".into())), Ok(()))
    );
    assert_eq!(map.remove_if(|key, &n| n > 100 && key != "d").await, Ok(1));

    let late = world.process().await.map::<String, i64>("stock").await.unwrap();
    assert_eq!(late.snapshot(), Ok(HashMap::from([("a".into(), 39.into()), ("d".into(), i64::MAX.into())])));
    late.clear().await.unwrap();
    map.sync().await.unwrap();
    assert!(late.is_empty() && map.is_empty());
}

async fn a_set(world: World) {
    let toolkit = world.process().await;
    let set = toolkit.set::<(u8, bool)>("seen").await.unwrap();
    assert_eq!((set.insert((1, true)).await, set.insert((1, true)).await), (Ok(true), Ok(false)));
    (2..6).for_each(|n| set.queue_insert((n, false)).unwrap());
    set.queue_remove(&(5, false)).unwrap();
    set.flush().await.unwrap();
    assert_eq!((set.remove(&(2, false)).await, set.remove(&(2, false)).await), (Ok(true), Ok(false)));
    assert_eq!(set.remove_if(|&(n, _)| n == 3).await, Ok(1));
    assert_eq!(
        (set.snapshot(), set.contains(&(4, false))),
        (Ok(HashSet::from([(1, true), (4, false)])), true)
    );
    assert_eq!(
        toolkit.inspect("seen").await,
        Ok(Some(Stored::Set(vec!["[1,true]".into(), "[4,false]".into()])))
    );
}

async fn a_value(world: World) {
    let (a, b) = (world.process().await, world.process().await);
    let (here, there) = (a.value::<HashSet<u32>>("flags").await.unwrap(), b.value("flags").await.unwrap());
    assert_eq!(here.get(), Ok(None));
    // Equal sets, which each list their members in another order.
    let flags = || (0..20).collect::<HashSet<u32>>();
    here.set(flags()).await.unwrap();
    assert_eq!(there.compare_and_set(Some(&flags()), Some(&HashSet::new())).await, Ok(true));
    assert_eq!(here.compare_and_set(Some(&flags()), None).await, Ok(false));
    here.queue_set(HashSet::from([7])).unwrap();
    assert_eq!((here.take().await, here.get()), (Ok(Some(HashSet::from([7]))), Ok(None)));

    let ratio = a.value::<f64>("ratio").await.unwrap();
    assert!(matches!(ratio.set(f64::NAN).await, Err(Error::Encode { .. })));
}

async fn a_list(world: World) {
    let list = world.process().await.list::<u32>("jobs").await.unwrap();
    assert_eq!(
        (list.pop_front().await, list.remove_at(0).await, list.get(0)),
        (Ok(None), Ok(None), Ok(None))
    );
    list.push_back(2).await.unwrap();
    list.push_front(1).await.unwrap();
    list.queue_push_back(2).unwrap();
    list.queue_push_front(0).unwrap();
    list.insert(3, 9).await.unwrap();
    list.insert(usize::MAX, 5).await.unwrap();
    assert_eq!(contents(&list), [0, 1, 2, 9, 2, 5]);
    assert_eq!(list.remove_at(4).await, Ok(Some(2.into())));
    assert_eq!(list.replace_at(3, 3).await, Ok(Some(9.into())));
    assert_eq!((list.pop_front().await, list.pop_back().await), (Ok(Some(0)), Ok(Some(5))));
    assert_eq!(contents(&list), [1, 2, 3]);

    (4..=6000).for_each(|n| list.queue_push_back(n).unwrap());
    list.flush().await.unwrap();
    assert_eq!(list.remove_if(|n| n % 3 != 0).await, Ok(4000));
    let late = world.process().await.list::<u32>("jobs").await.unwrap();
    let thirds: Vec<_> = (1..=2000).map(|n| 3 * n).collect();
    assert!(contents(&list) == thirds && contents(&late) == thirds);
}

async fn listeners_get_old_value_new_value_and_origin(world: World) {
    let (a, b) = (world.process().await, world.process().await);
    let (here, there) = (a.map::<u32, u32>("m").await.unwrap(), b.map::<u32, u32>("m").await.unwrap());
    here.insert(1, 10).await.unwrap();
    let (mut changes, mut origins, mut watch) = (here.changes(), here.changes(), here.watch());
    assert_eq!(next(&mut watch).await, (1, None, Some(10)));
    there.insert(1, 11).await.unwrap();
    there.insert(1, 11).await.unwrap();
    here.clear().await.unwrap();

    for listener in [&mut changes, &mut watch] {
        assert_eq!(
            [next(listener).await, next(listener).await],
            [(1, Some(10), Some(11)), (1, Some(11), None)]
        );
    }
    for expected in [(Some(b.origin()), false, false), (Some(a.origin()), true, true)] {
        let change = soon(origins.recv()).await.unwrap();
        assert_eq!((change.origin, change.is_own(), change.is_removal()), expected);
    }
}

async fn no_increment_or_update_is_lost(world: World) {
    let count = async || {
        let counter = world.process().await.value::<i64>("visits").await.unwrap();
        let task = async || {
            for _ in 0..10 {
                counter.incr(1).await.unwrap();
                counter.queue_incr(1).unwrap();
                counter.update(|n| n.unwrap() + 1).await.unwrap();
            }
        };
        join_all((0..3).map(|_| task())).await;
        counter
    };
    for counter in join_all((0..4).map(|_| count())).await {
        counter.flush().await.unwrap();
        assert_eq!(counter.get(), Ok(Some(Arc::new(4 * 3 * 10 * 3))));
    }
}

async fn two_removals_at_one_index_remove_one_element(world: World) {
    let a = world.process().await.list::<u32>("jobs").await.unwrap();
    join_all([7, 7, 7].map(|n| a.push_back(n))).await;
    let b = world.process().await.list::<u32>("jobs").await.unwrap();
    let (first, second) = tokio::join!(a.remove_at(0), b.remove_at(0));
    assert_eq!(first.unwrap().xor(second.unwrap()), Some(7.into()));
    assert_eq!((contents(&a), contents(&b)), (vec![7, 7], vec![7, 7]));

    let shifted = a.replace_at(1, 8);
    b.push_front(6).await.unwrap();
    assert_eq!((shifted.await, contents(&a)), (Ok(Some(7.into())), vec![6, 7, 8]));
}

async fn remove_if_spares_what_changed_meanwhile(world: World) {
    let map = world.process().await.map::<u32, u32>("m").await.unwrap();
    join_all([1, 2].map(|key| map.insert(key, 0))).await;
    let removed = map.remove_if(|_, &n| map.queue_insert(2, 5).is_ok() && n == 0).await;
    assert_eq!((removed, entries(&map)), (Ok(1), [(2, 5)].into()));
}

async fn two_handles_in_one_process_share_an_order(world: World) {
    let toolkit = world.process().await;
    let handles = [toolkit.list::<u32>("jobs").await.unwrap(), toolkit.list("jobs").await.unwrap()];
    for n in 0..100 {
        handles[n as usize % 2].queue_push_back(n).unwrap();
        tokio::task::yield_now().await;
    }
    let [first, second] = handles;
    drop(first);
    second.flush().await.unwrap();
    toolkit.list("jobs").await.unwrap().push_back(100).await.unwrap();
    eventually("the other handle's write", async || second.len() == 101).await;
    assert!(contents(&second).into_iter().eq(0..=100));
}

async fn an_item_of_another_type_is_an_error_for_that_item(world: World) {
    let toolkit = world.process().await;
    let (numbers, words) =
        (toolkit.map::<u32, u32>("m").await.unwrap(), toolkit.map::<u32, String>("m").await.unwrap());
    let mut changes = numbers.changes();
    words.insert(1, "one".into()).await.unwrap();
    toolkit.map::<String, u32>("m").await.unwrap().insert("two".into(), 2).await.unwrap();
    numbers.insert(3, 3).await.unwrap();

    assert!(matches!(
        soon(changes.recv()).await.unwrap().new_value(),
        Err(Error::Decode { what: "value", .. })
    ));
    assert!(matches!(soon(changes.recv()).await, Err(Error::Decode { what: "key", .. })));
    assert_eq!(next(&mut changes).await, (3, None, Some(3)));
    for map in [&numbers, &toolkit.map("m").await.unwrap()] {
        assert!(matches!(map.get(&1), Err(Error::Decode { .. })));
        assert!(matches!(map.snapshot(), Err(Error::Decode { .. })));
        assert_eq!((map.len(), map.entries().into_iter().flatten().collect()), (3, vec![(3, 3.into())]));
    }
    assert!(matches!(numbers.update(1, |_| 1).await, Err(Error::Decode { .. })));
    assert_eq!(
        toolkit.map::<u32, i64>("m").await.unwrap().incr(1, 1).await,
        Err(Error::NotIncrementable("m".into()))
    );
    assert_eq!((numbers.insert(1, 1).await, numbers.get(&1)), (Ok(false), Ok(Some(1.into()))));
}

async fn a_name_keeps_its_kind(world: World) {
    let toolkit = world.process().await;
    let map = toolkit.map::<u32, u32>("m").await.unwrap();
    let wrong = |found: &str, wanted| Error::WrongKind { name: "m".into(), found: found.into(), wanted };
    assert_eq!(toolkit.set::<u32>("m").await.unwrap_err(), wrong("map", "set"));
    assert_eq!(toolkit.events("m").await.unwrap_err(), wrong("map", "events"));
    assert_eq!(toolkit.requests::<(), ()>("m").await.unwrap_err(), wrong("map", "requests"));
    map.insert(1, 1).await.unwrap();

    toolkit.delete("m").await.unwrap();
    let list = toolkit.list::<u32>("m").await.unwrap();
    assert_eq!(
        (map.insert(1, 2).await, map.sync().await),
        (Err(wrong("list", "map")), Err(wrong("list", "map")))
    );
    assert_eq!(list.push_back(1).await, Ok(()));
}

async fn any_name_is_a_name_of_its_own(world: World) {
    let toolkit = world.process().await;
    let names = ["a", "A", "a}:data", "{a}", "a%7D", "a}", "a/1", "*", "é \n\0"];
    for name in names {
        assert_eq!(toolkit.value::<i64>(name).await.unwrap().incr(1).await, Ok(1), "{name:?}");
    }
    for name in [String::new(), "n".repeat(limits::NAME_BYTES + 1)] {
        assert!(matches!(toolkit.value::<i64>(&name).await, Err(Error::Config(_))));
    }
    assert_eq!(toolkit.inspect("b").await, Ok(None));
    assert_eq!(world.in_another_namespace().process().await.inspect("a").await, Ok(None));
    assert_eq!(world.keys().await.len(), 3 * names.len());
}

async fn only_a_structure_with_an_idle_ttl_expires_and_not_while_it_is_open(world: World) {
    let (toolkit, ttl) = (world.process().await, Duration::from_secs(4));
    assert!(matches!(toolkit.set::<u32>("s").idle_ttl(Duration::ZERO).await, Err(Error::Config(_))));
    toolkit.set("lasting").await.unwrap().insert(1).await.unwrap();
    toolkit.set("open").idle_ttl(ttl).await.unwrap().insert(1).await.unwrap();
    let open = toolkit.set::<u32>("open").await.unwrap();
    toolkit.set("closed").idle_ttl(ttl).await.unwrap().insert(1).await.unwrap();

    eventually("the closed one to expire", async || toolkit.inspect("closed").await == Ok(None)).await;
    assert_eq!((open.sync().await, open.len()), (Ok(()), 1));
    assert!(world.keys().await.iter().all(|key| !key.contains("closed")));
    for suffix in ["meta", "log", "data"] {
        assert_eq!(world.call::<i64>(&["PTTL", &world.key("lasting", suffix)]).await, -1);
        assert!(world.call::<i64>(&["PTTL", &world.key("open", suffix)]).await > 0);
    }
}

async fn data_that_is_deleted_by_hand_leaves_the_copies_too(world: World) {
    let map = world.process().await.map::<u32, u32>("m").await.unwrap();
    for (n, (suffix, left)) in (0..).zip([("data", 0), ("meta", 1), ("log", 2)]) {
        map.insert(n, n).await.unwrap();
        world.call::<()>(&["DEL", &world.key("m", suffix)]).await;
        assert_eq!((map.sync().await, map.len()), (Ok(()), left), "without its {suffix}");
    }
    map.insert(9, 9).await.unwrap();
    assert_eq!(entries(&map), [(1, 1), (2, 2), (9, 9)].into());
}

#[tokio::test]
async fn sizes_and_queues_are_bounded_and_a_listener_that_is_behind_gets_the_difference() {
    let world = World::standalone().await;
    let map = world.process().await.map::<String, String>("m").await.unwrap();
    let (mut behind, large) = (map.changes(), "x".repeat(limits::VALUE_BYTES - 2));
    assert!(matches!(
        map.insert("k".into(), format!("{large}x")).await,
        Err(Error::TooLarge { what: "value", .. })
    ));
    assert!(matches!(
        map.insert("k".repeat(limits::KEY_BYTES), "".into()).await,
        Err(Error::TooLarge { what: "key", .. })
    ));

    let queued = (0..)
        .take_while(|n| map.queue_insert(format!("{n}"), large.clone()) != Err(Error::QueueFull("m".into())));
    assert_eq!(queued.count(), limits::QUEUE_BYTES / limits::VALUE_BYTES - 1);
    map.flush().await.unwrap();
    let refusal = loop {
        if let Err(error) = map.insert(map.len().to_string(), large.clone()).await {
            break error;
        }
    };
    assert_eq!(
        (refusal, map.len()),
        (Error::Full("m".into()), limits::STRUCTURE_BYTES / limits::VALUE_BYTES - 1)
    );
    map.clear().await.unwrap();
    map.insert("last".into(), large).await.unwrap();

    let (mut keys, mut told) = (HashSet::new(), 0);
    while !keys.contains("last") {
        let change = soon(behind.recv()).await.unwrap();
        assert!(if change.is_removal() { keys.remove(&change.key) } else { keys.insert(change.key) });
        told += 1;
    }
    assert_eq!(keys.len(), 1);
    assert!(told <= 2 * limits::LISTENER_BYTES / limits::VALUE_BYTES + 1, "{told} changes were kept");
}

#[tokio::test]
async fn reads_go_on_without_redis_and_say_how_stale_they_are() {
    let world = World::standalone().await;
    let toolkit = world.builder().timeout(Duration::from_millis(300)).connect(&world.url()).await.unwrap();
    let value = toolkit.value::<u32>("v").await.unwrap();
    value.set(1).await.unwrap();
    eventually("the write to show", async || value.get() != Ok(None)).await;
    world.nodes()[0].proxy().refuse().await;
    assert!(matches!(value.sync().await, Err(Error::Redis(error)) if error.is_retryable()));
    assert!(
        matches!(value.set(2).await, Err(Error::Redis(error) | Error::InDoubt(error)) if error.is_retryable())
    );
    assert!(value.staleness() >= Duration::from_millis(300));
    assert_eq!(value.get(), Ok(Some(1.into())));
}

#[tokio::test]
async fn removing_much_of_a_list_that_has_changed_does_not_search_it_for_each_element() {
    let world = World::standalone().await;
    let list = world.process().await.list::<u32>("list").await.unwrap();
    (0..1000).for_each(|n| list.queue_push_back(n).unwrap());
    list.flush().await.unwrap();
    // Both look before either removes, so the second finds a third of its elements gone and the rest moved.
    let (thirds, halves) = tokio::join!(list.remove_if(|n| n % 3 == 0), list.remove_if(|n| n % 2 == 0));
    let left = Vec::from_iter((0..1000).filter(|n| n % 3 != 0 && n % 2 != 0));
    assert_eq!(thirds.unwrap() + halves.unwrap(), 1000 - left.len());
    assert_eq!(contents(&list), left);
    assert_eq!(contents(&world.process().await.list("list").await.unwrap()), left);
    assert!(world.calls_of("lpos").await < 50);
}
