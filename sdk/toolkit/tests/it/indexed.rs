//! The indexed cache.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use rsc_testkit::eventually;
use rsc_toolkit::{Error, Expiry, IndexedCache, Toolkit, limits};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::cache::HOUR;
use crate::world::World;

on_both!(
    random_operations_agree_with_a_model,
    a_value_kept_alive_stays_in_its_indexes,
    expired_ids_do_not_pile_up,
    many_values_are_found_and_removed_a_page_at_a_time,
    many_misses_run_one_loader,
    a_load_does_not_undo_what_changed_meanwhile,
    bad_input_fails_only_its_own_item_or_handle,
    losing_one_key_empties_the_cache,
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Car {
    id: u32,
    color: String,
    tags: Vec<u32>,
}

type Cars = IndexedCache<u32, Car>;

const BRIEF: Duration = Duration::from_millis(1);

fn car(id: u32, color: &str) -> Car {
    Car { id, color: color.into(), tags: vec![id % 3] }
}

async fn open(toolkit: &Toolkit, expiry: impl Into<Expiry>) -> Cars {
    let cars = toolkit.indexed_cache("cars", expiry, |car: &Car| car.id);
    cars.multi_index("tag", |car| car.tags.clone()).index("color", |car| car.color.clone()).await.unwrap()
}

fn sorted(mut cars: Vec<Car>) -> Vec<Car> {
    cars.sort_by_key(|car| car.id);
    cars
}

async fn all(cars: &Cars) -> Vec<Car> {
    sorted(cars.find_if(|_| true).await.unwrap().into_iter().map(Result::unwrap).collect())
}

async fn rows(world: &World) -> usize {
    world.call(&["ZCARD", &world.key("cars", "rows")]).await
}

/// Runs every command of the caches' scripts.
pub(crate) async fn use_both_caches(toolkit: &Toolkit) {
    let cache = toolkit.cache::<u32, u32>("cache", HOUR).near(1 << 20).await.unwrap();
    cache.get_or_load(&1, || cache.put(&1, &1).map_ok(|()| Some(2))).await.unwrap();
    assert_eq!(cache.get(&1).await, Ok(Some(1)));
    cache.invalidate(&1).await.and(cache.clear().await).unwrap();
    let cars = open(toolkit, HOUR).await;
    cars.find_or_load("tag", &1, || async { Ok::<_, Error>(vec![car(1, "red")]) }).await.unwrap();
    assert_eq!(cars.remove_by("color", "red").await, Ok(1));
    cars.clear().await.unwrap();
}

async fn random_operations_agree_with_a_model(world: World) {
    let toolkit = world.process().await;
    let (cars, brief) = (open(&toolkit, HOUR).await, open(&toolkit, BRIEF).await);
    let colors = ["red", "red\0", "re", "", "\u{ff}\"blue"];
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::<u32, Car>::new());
    for step in 0..400 {
        let (id, color, tag) = (random.u32(..20), random.choice(colors).unwrap(), random.u32(..12));
        let tags = (0..random.u32(..4)).map(|_| random.u32(..12)).collect();
        let (car, before) = (Car { id, color: color.into(), tags }, model.len());
        let mut removed = |doomed: &dyn Fn(&Car) -> bool| {
            model.retain(|_, car| !doomed(car));
            Ok(before - model.len())
        };
        match random.u32(..40) {
            0 => assert_eq!(cars.clear().await, removed(&|_| true).map(drop)),
            1..=2 => assert_eq!(cars.remove_by("color", color).await, removed(&|car| car.color == color)),
            3..=4 => assert_eq!(cars.remove_by("tag", &tag).await, removed(&|car| car.tags.contains(&tag))),
            5 => assert_eq!(cars.remove_if(|car| car.id < id).await, removed(&|car| car.id < id)),
            6..=9 => assert_eq!(cars.remove(&id).await, Ok(model.remove(&id).is_some())),
            10..=14 => {
                brief.upsert(&car).await.unwrap();
                model.remove(&id);
                sleep(2 * BRIEF).await;
            }
            _ => {
                cars.upsert(&car).await.unwrap();
                model.insert(id, car);
            }
        }
        let those =
            |wanted: &dyn Fn(&Car) -> bool| Ok(model.values().filter(|car| wanted(car)).cloned().collect());
        assert_eq!(cars.find("color", color).await.map(sorted), those(&|car| car.color == color), "{step}");
        assert_eq!(cars.find("tag", &tag).await.map(sorted), those(&|car| car.tags.contains(&tag)), "{step}");
        assert_eq!(cars.get(&id).await, Ok(model.get(&id).cloned()), "{step}");
    }
    assert_eq!(all(&cars).await, Vec::from_iter(model.into_values()));
    cars.remove_if(|_| true).await.unwrap();
    assert_eq!(rows(&world).await, 0);
    assert_eq!(world.call::<u64>(&["HGET", &world.key("cars", "meta"), "bytes"]).await, 0);
}

async fn a_value_kept_alive_stays_in_its_indexes(world: World) {
    let (idle, max_age) = (Duration::from_secs(2), Duration::from_secs(5));
    let cars = open(&world.process().await, Expiry::sliding(idle, max_age)).await;
    let (written, mut last_read) = (Instant::now(), Instant::now());
    cars.upsert_all(&[car(1, "red"), car(2, "red")]).await.unwrap();
    let stored = Instant::now();
    while stored.elapsed() <= idle + BRIEF {
        sleep(idle / 10).await;
        let read = Instant::now();
        if cars.get(&1).await.unwrap().is_none() {
            assert!(last_read.elapsed() + BRIEF >= idle || written.elapsed() + BRIEF >= max_age);
        }
        last_read = read;
    }
    let red = cars.find("color", "red").await.unwrap();
    let stalled = cars.get(&1).await.unwrap().is_none();
    assert!(red == [car(1, "red")] || stalled && red.is_empty(), "{red:?}");
    eventually("its maximum age", async || cars.find("tag", &1).await.unwrap().is_empty()).await;
    eventually("every key to go", async || world.keys().await.is_empty()).await;
}

async fn expired_ids_do_not_pile_up(world: World) {
    let toolkit = world.process().await;
    open(&toolkit, HOUR).await.upsert(&car(0, "lasting")).await.unwrap();
    let brief = open(&toolkit, BRIEF).await;
    for round in 1..=20 {
        brief.upsert_all(&Vec::from_iter((0..50).map(|n| car(100 * round + n, "brief")))).await.unwrap();
        assert!(rows(&world).await <= 3 * 51, "in round {round}");
        sleep(2 * BRIEF).await;
    }
}

async fn many_values_are_found_and_removed_a_page_at_a_time(world: World) {
    let cars = open(&world.process().await, HOUR).await;
    let mut red = Vec::from_iter((0..900).map(|id| car(id, "red")));
    red[100..110].iter_mut().for_each(|car| car.tags.extend(10..2000));
    cars.upsert_all(&red).await.unwrap();
    assert_eq!(cars.find("color", "red").await.map(sorted), Ok(red));
    assert_eq!(cars.remove_if(|car| car.id % 3 == 0).await, Ok(300));
    assert_eq!(cars.remove_by("color", "red").await, Ok(600));
}

async fn many_misses_run_one_loader(world: World) {
    let handles = join_all((0..4).map(async |_| open(&world.process().await, HOUR).await)).await;
    let (loads, red) = (AtomicU32::new(0), vec![car(1, "red"), car(2, "red")]);
    let load = || async {
        loads.fetch_add(1, Ordering::Relaxed);
        sleep(Duration::from_millis(100)).await;
        Ok::<_, Error>(red.clone())
    };
    let found = join_all((0..200).map(|n| handles[n % 4].find_or_load("color", "red", load))).await;
    assert_eq!((found, loads.into_inner()), (vec![Ok(red); 200], 1));
    for color in ["blue", "never asked for"] {
        let found = handles[0].get_or_load(&3, || async { Ok::<_, Error>(Some(car(3, color))) }).await;
        assert_eq!(found, Ok(Some(car(3, "blue"))));
    }
}

async fn a_load_does_not_undo_what_changed_meanwhile(world: World) {
    let (ours, theirs) = (open(&world.process().await, HOUR).await, open(&world.process().await, HOUR).await);
    let red = vec![car(1, "red"), car(2, "red"), car(3, "red")];
    let changes = [
        ("remove", vec![car(2, "red"), car(3, "red")]),
        ("upsert", vec![car(1, "blue"), car(2, "red"), car(3, "red")]),
        ("remove_by", vec![car(1, "red"), car(3, "red")]),
        ("remove_if", vec![]),
        ("clear", vec![]),
    ];
    for (change, left) in changes {
        let load = || async {
            match change {
                "remove" => drop(theirs.remove(&1).await?),
                "upsert" => theirs.upsert(&car(1, "blue")).await?,
                "remove_by" => drop(theirs.remove_by("tag", &2).await?),
                "remove_if" => drop(theirs.remove_if(|car| car.id == 3).await?),
                _ => theirs.clear().await?,
            }
            Ok::<_, Error>(red.clone())
        };
        assert_eq!(ours.find_or_load("color", "red", load).await.as_ref(), Ok(&red));
        assert_eq!(all(&ours).await, left, "{change}");
        assert_eq!(world.call::<u32>(&["EXISTS", &world.key("cars", "loads")]).await, 0);
        ours.clear().await.unwrap();
    }
}

async fn bad_input_fails_only_its_own_item_or_handle(world: World) {
    let toolkit = world.process().await;
    let cars = open(&toolkit, HOUR).await;
    let numbers = || toolkit.indexed_cache("cars", HOUR, |n: &u32| *n).index("color", |_| "red");
    for differing in [numbers(), numbers().index("tag", |n| *n)] {
        let opened = differing.await;
        assert!(matches!(opened, Err(Error::IndexesDiffer { .. })), "{opened:?}");
    }
    assert!(matches!(numbers().index("color", |n| *n).await, Err(Error::Config(_))));
    assert!(matches!(cars.find("colour", "red").await, Err(Error::Config(_))));
    let tagged = Car { tags: (0..limits::TERMS as u32).collect(), ..car(1, "red") };
    assert!(matches!(cars.upsert(&tagged).await, Err(Error::Config(_))));

    numbers().multi_index("tag", |n| [*n]).await.unwrap().upsert(&9).await.unwrap();
    cars.upsert(&car(1, "red")).await.unwrap();
    let red = cars.find_each("color", "red").await.unwrap();
    assert!(matches!(&red[..], [Ok(Car { id: 1, .. }), Err(Error::Decode { .. })]), "{red:?}");
    assert_eq!(toolkit.peek_cache("cars", &9).await.unwrap().unwrap().value.unwrap().get(), "9");

    let meta = world.key("cars", "meta");
    world.call::<u32>(&["HSET", &meta, "bytes", &limits::INDEXED_BYTES.to_string()]).await;
    assert!(matches!(cars.upsert(&car(2, "red")).await, Err(Error::CacheFull(_))));
    assert_eq!(cars.remove_by("color", "red").await, Ok(2));

    // The cache has expired, and was opened again with other indexes.
    world.call::<u32>(&["DEL", &meta]).await;
    numbers().await.unwrap();
    assert!(matches!(cars.upsert(&car(2, "red")).await, Err(Error::IndexesDiffer { .. })));
    assert!(matches!(cars.get(&2).await, Err(Error::IndexesDiffer { .. })));
}

async fn losing_one_key_empties_the_cache(world: World) {
    let cars = open(&world.process().await, HOUR).await;
    for lost in ["rows", "values", "expiry", "meta"] {
        cars.upsert(&car(1, "red")).await.unwrap();
        world.call::<u32>(&["DEL", &world.key("cars", lost)]).await;
        cars.upsert(&car(2, "red")).await.unwrap();
        assert_eq!(
            (cars.get(&1).await, cars.find("color", "red").await),
            (Ok(None), Ok(vec![car(2, "red")]))
        );
    }
}

#[tokio::test]
async fn removing_red_spares_a_value_added_again_as_blue() {
    let world = World::standalone().await;
    let (toolkit, proxy) = world.process_behind_proxy().await;
    let (ours, theirs) = (open(&toolkit, HOUR).await, open(&world.process().await, HOUR).await);
    for needle in ["remove_by", "\x06remove"] {
        theirs.upsert_all(&[car(1, "red"), car(2, "red")]).await.unwrap();
        let held = proxy.hold_request(needle);
        let removal = async {
            match needle {
                "remove_by" => ours.remove_by("color", "red").await,
                _ => ours.remove_if(|car| car.color == "red").await,
            }
        };
        let repaint = async {
            held.caught().await;
            theirs.upsert(&car(1, "blue")).await.unwrap();
            held.release().await;
        };
        assert_eq!(tokio::join!(removal, repaint).0, Ok(1));
        assert_eq!(all(&theirs).await, [car(1, "blue")]);
    }
}

#[tokio::test]
async fn with_full_memory_only_storing_fails() {
    let world = World::standalone().await;
    let cars = open(&world.process().await, Expiry::sliding(HOUR, HOUR)).await;
    cars.upsert_all(&[car(1, "red"), car(2, "red")]).await.unwrap();
    world.nodes()[0].call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();

    assert!(
        matches!(cars.upsert(&car(1, "blue")).await, Err(Error::Redis(error)) if error.is_out_of_memory())
    );
    assert_eq!(cars.remove(&2).await, Ok(true));
    assert_eq!(cars.find("color", "red").await, Ok(vec![car(1, "red")]));
    cars.clear().await.unwrap();
}

#[tokio::test]
async fn both_caches_open_in_format_1() {
    let world = crate::layout::world().await;
    crate::layout::run(&world, include_str!("../fixtures/caches-format-1.jsonl")).await;
    let toolkit = world.process().await;

    let prices = toolkit.cache::<String, u32>("prices", HOUR).await.unwrap();
    for (key, cached) in [("tyre", Some(120)), ("absent", None), ("cleared", Some(0))] {
        assert_eq!(prices.get_or_load(key, || async { Ok::<_, Error>(Some(0)) }).await, Ok(cached));
    }
    let cars = open(&toolkit, HOUR).await;
    assert_eq!(cars.find("tag", &1).await, Ok(vec![car(1, "red")]));
    assert_eq!((cars.remove_by("color", "red").await, rows(&world).await), (Ok(1), 0));
}
