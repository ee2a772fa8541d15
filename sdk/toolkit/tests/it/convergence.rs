//! Under random writes, cuts, lost replies and lost logs, every copy and every listener ends equal to Redis.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rsc_testkit::Proxy;
use rsc_toolkit::{Changes, List, Map, Stored};

use crate::structures::{contents, entries};
use crate::world::World;

const REPLICAS: u64 = 5;
const STEPS: u32 = 120;
/// The key that is only ever incremented.
const COUNTER: u32 = 99;

struct Replica {
    map: Map<u32, i64>,
    list: List<u32>,
    folds: Folds,
    _proxy: Proxy,
    increments: i64,
    pushed: usize,
    taken: usize,
}

async fn write_at_random(world: &World, seed: u64) -> Replica {
    let (toolkit, proxy) = world.process_behind_proxy().await;
    let (map, list) = (toolkit.map::<u32, i64>("m").await.unwrap(), toolkit.list::<u32>("l").await.unwrap());
    let mut folds = Folds {
        map_changes: map.watch(),
        list_changes: list.watch(),
        map: BTreeMap::new(),
        list: Vec::new(),
    };
    let (mut random, mut increments, mut pushed, mut taken) = (fastrand::Rng::with_seed(seed), 0, 0, 0);
    for step in 0..STEPS {
        match random.u32(..40) {
            0 => proxy.cut(),
            1 | 2 => _ = proxy.drop_reply_to("incr"),
            3 | 4 => _ = proxy.drop_reply_to("insert"),
            5 => _ = proxy.drop_reply_to("pop"),
            // Whoever is behind now must load again.
            6 => {
                world
                    .call::<()>(&["XTRIM", &world.key(["m", "l"][random.usize(..2)], "log"), "MAXLEN", "0"])
                    .await
            }
            _ => {}
        }
        folds.catch_up();
        let (key, index) = (random.u32(..8), random.usize(..=list.len()));
        match random.u32(..13) {
            0 => _ = map.insert(key, step.into()).await.unwrap(),
            1 => map.queue_insert(key, step.into()).unwrap(),
            2 => _ = map.remove(&key).await.unwrap(),
            3 => _ = map.remove_if(|&key, value| key != COUNTER && value % 3 == 0).await.unwrap(),
            4 => increments += map.incr(COUNTER, 1).await.map(|_| 1).unwrap(),
            5 => increments += map.update(COUNTER, |n| n.unwrap_or(&0) + 1).await.map(|_| 1).unwrap(),
            6 => pushed += list.queue_push_back(step).map(|()| 1).unwrap(),
            7..=9 => pushed += list.insert(index, step).await.map(|()| 1).unwrap(),
            10 => taken += list.pop_front().await.unwrap().iter().count(),
            11 if step % 4 == 0 => taken += list.remove_if(|n| n % 5 == key).await.unwrap(),
            11 => taken += list.remove_at(index).await.unwrap().iter().count(),
            _ => _ = list.replace_at(index, step).await.unwrap(),
        }
    }
    tokio::try_join!(map.flush(), list.flush()).unwrap();
    Replica { map, list, folds, _proxy: proxy, increments, pushed, taken }
}

/// Copies that are kept from the changes alone.
struct Folds {
    map_changes: Changes<u32, i64>,
    list_changes: Changes<usize, u32>,
    map: BTreeMap<u32, i64>,
    list: Vec<u32>,
}

impl Folds {
    fn catch_up(&mut self) {
        while let Some(change) = self.map_changes.recv().now_or_never().map(Result::unwrap) {
            let old = match change.new_value().unwrap() {
                Some(new) => self.map.insert(change.key, *new),
                None => self.map.remove(&change.key),
            };
            assert_eq!(old, change.old_value().unwrap().map(|old| *old));
        }
        while let Some(change) = self.list_changes.recv().now_or_never().map(Result::unwrap) {
            if let Some(old) = change.old_value().unwrap() {
                assert_eq!(self.list.remove(change.key), *old);
            }
            if let Some(new) = change.new_value().unwrap() {
                self.list.insert(change.key, *new);
            }
        }
    }
}

fn number<T: serde::de::DeserializeOwned>(json: &[u8]) -> T {
    serde_json::from_slice(json).unwrap()
}

#[tokio::test]
async fn five_replicas_and_the_folds_of_their_changes_equal_redis() {
    let world = World::standalone().await;
    let mut replicas = join_all((0..REPLICAS).map(|seed| write_at_random(&world, seed))).await;

    let toolkit = world.process().await;
    let Ok(Some(Stored::Map(map))) = toolkit.inspect("m").await else { panic!("no map") };
    let Ok(Some(Stored::List(list))) = toolkit.inspect("l").await else { panic!("no list") };
    let map: BTreeMap<u32, i64> = map.iter().map(|(key, value)| (number(key), number(value))).collect();
    let list: Vec<u32> = list.iter().map(|element| number(element)).collect();
    let total = |count: fn(&Replica) -> usize| replicas.iter().map(count).sum::<usize>();
    assert_eq!(map[&COUNTER] as usize, total(|replica| replica.increments as usize));
    assert_eq!(list.len(), total(|replica| replica.pushed) - total(|replica| replica.taken));
    assert!(list.len() > 5);

    for replica in &mut replicas {
        tokio::try_join!(replica.map.sync(), replica.list.sync()).unwrap();
        assert_eq!((&entries(&replica.map), &contents(&replica.list)), (&map, &list));
        replica.folds.catch_up();
        assert_eq!((&replica.folds.map, &replica.folds.list), (&map, &list));
    }
}
