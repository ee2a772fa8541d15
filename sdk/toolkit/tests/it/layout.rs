//! What earlier releases stored keeps working, and what later ones store is left alone.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use rsc_testkit::eventually;
use rsc_toolkit::{Error, Toolkit};

use crate::events::{self, Tick};
use crate::structures::{self, contents};
use crate::world::{World, soon};

/// Commands, a JSON array on each line: those that give the state after `open_everything`, a blank line, and
/// those that give the state after `write_everything`.
const FORMAT_1: &str = include_str!("../fixtures/format-1.jsonl");

async fn open_everything(toolkit: &Toolkit) -> (rsc_toolkit::Map<String, u32>, rsc_toolkit::List<u32>) {
    toolkit.events("news: é").await.unwrap();
    toolkit.set::<u32>("set").await.unwrap();
    toolkit.value::<i64>("value").await.unwrap();
    (toolkit.map("map").await.unwrap(), toolkit.list("list").await.unwrap())
}

/// Makes every kind of effect, and so runs every command of the structures' scripts.
pub(crate) async fn write_everything(toolkit: &Toolkit) {
    let (map, list) = open_everything(toolkit).await;
    let news = toolkit.events("news: é").await.unwrap();
    news.enqueue(&Tick(1)).await.unwrap();
    news.publish(&Tick(2)).await.unwrap();
    toolkit.set("set").await.unwrap().insert(5).await.unwrap();
    toolkit.value::<i64>("value").await.unwrap().incr(-3).await.unwrap();
    map.insert("gone".into(), 1).await.unwrap();
    map.clear().await.unwrap();
    map.insert("a".into(), 1).await.unwrap();
    map.insert("b".into(), 2).await.unwrap();
    map.remove("a").await.unwrap();
    for (index, n) in [(0, 1), (0, 0), (9, 3), (2, 2), (9, 4), (9, 5), (9, 6)] {
        list.insert(index, n).await.unwrap();
    }
    let shifted = list.replace_at(2, 20);
    list.pop_front().await.unwrap();
    shifted.await.unwrap();
    list.pop_back().await.unwrap();
    list.remove_if(|&n| n == 1 || n == 4).await.unwrap();
}

pub(crate) async fn world() -> World {
    let mut world = World::standalone().await;
    world.namespace = "shop".into();
    world
}

pub(crate) async fn run(world: &World, commands: &str) {
    let mut all = redis::pipe();
    for line in commands.lines() {
        all.add_command(redis::Cmd::new().arg(serde_json::from_str::<Vec<String>>(line).unwrap()).take());
    }
    all.atomic().exec_async(&mut world.nodes()[0].connection().await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn format_1_opens_from_its_log_and_from_its_data() {
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        write_fixture(1).await;
    }
    let (world, (opened, written)) = (world().await, FORMAT_1.split_once("\n\n").unwrap());
    run(&world, opened).await;
    let toolkit = world.process().await;
    let (map, list) = open_everything(&toolkit).await;
    let (mut changes, news) = (map.changes(), toolkit.events("news: é").await.unwrap());
    let (mut ticks, mut list_changes) = (news.subscribe().await.unwrap(), list.changes());
    run(&world, written).await;

    assert_eq!((events::next(&mut ticks).await, events::next(&mut ticks).await), (Ok(1), Ok(2)));
    let effects =
        [("gone", None, Some(1)), ("gone", Some(1), None), ("a", None, Some(1)), ("b", None, Some(2))];
    for (key, old, new) in effects.into_iter().chain([("a", Some(1), None)]) {
        assert_eq!(structures::next(&mut changes).await, (key.into(), old, new));
    }
    eventually("the list", async || contents(&list) == [20, 3, 5]).await;

    let late = world.process().await;
    let (map, loaded) = open_everything(&late).await;
    assert_eq!((map.snapshot(), contents(&loaded)), (Ok([("b".into(), 2.into())].into()), vec![20, 3, 5]));
    assert_eq!(late.set("set").await.unwrap().snapshot(), Ok(HashSet::from([5])));
    assert_eq!(late.value::<i64>("value").await.unwrap().incr(1).await, Ok(-2));
    assert_eq!(loaded.remove_at(1).await, Ok(Some(3.into())));
    news.publish(&Tick(3)).await.unwrap();
    assert_eq!(events::next(&mut ticks).await, Ok(3));
    for _ in 0..13 {
        assert!(
            soon(list_changes.recv()).await.unwrap().origin.is_some(),
            "the list was loaded, not replayed"
        );
    }
}

#[tokio::test]
async fn a_later_format_is_refused() {
    let world = world().await;
    let toolkit = world.process().await;
    let (map, _) = open_everything(&toolkit).await;
    world.call::<()>(&["HSET", &world.key("map", "meta"), "format", "2"]).await;
    let unknown = Error::UnknownFormat { name: "map".into(), found: "2".into() };
    assert_eq!(map.insert("a".into(), 1).await, Err(unknown.clone()));
    assert_eq!(toolkit.map::<u32, u32>("map").await.unwrap_err(), unknown);
    assert_eq!(toolkit.delete("map").await, Err(unknown));
}

#[tokio::test]
async fn writers_that_have_gone_are_forgotten() {
    let world = world().await;
    let meta = world.key("value", "meta");
    world.process().await.value::<i64>("value").await.unwrap();
    world.call::<()>(&["HSET", &meta, "w:long-gone", "7 1000 0 0 0\n"]).await;
    let is_remembered = async || {
        world.process().await.value::<i64>("value").await.unwrap().incr(1).await.unwrap();
        world.call::<bool>(&["HEXISTS", &meta, "w:long-gone"]).await
    };
    for _ in 0..3 {
        assert!(is_remembered().await, "so far the clock may just have jumped ahead");
    }
    let earlier = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() - 20 * 60_000_000;
    world.call::<()>(&["HSET", &meta, "expiry", &format!("0 {earlier}")]).await;
    // Each new writer looks at a random sample of the fields.
    rsc_testkit::eventually("the writer to be forgotten", async || !is_remembered().await).await;
}

/// Writes the fixture of a format that has none.
async fn write_fixture(format: u32) {
    let path = format!("{}/tests/fixtures/format-{format}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let (file, world) = (std::fs::File::create_new(path).unwrap(), world().await);
    let toolkit = world.process().await;
    let print = async || {
        let line = |head: &[&str], rest: Vec<String>| {
            let words: Vec<_> = head.iter().copied().chain(rest.iter().map(String::as_str)).collect();
            writeln!(&file, "{}", serde_json::to_string(&words).unwrap()).unwrap();
        };
        for key in world.keys().await {
            match world.call::<String>(&["TYPE", &key]).await.as_str() {
                "hash" => line(&["HSET", &key], world.call(&["HGETALL", &key]).await),
                "list" => line(&["RPUSH", &key], world.call(&["LRANGE", &key, "0", "-1"]).await),
                _ => {
                    let entries: Vec<Vec<(String, BTreeMap<String, String>)>> =
                        world.call(&["XRANGE", &key, "-", "+"]).await;
                    for (id, fields) in entries.into_iter().flatten() {
                        line(&["XADD", &key, &id], fields.into_iter().flat_map(<[_; 2]>::from).collect());
                    }
                }
            }
        }
    };
    open_everything(&toolkit).await;
    print().await;
    writeln!(&file).unwrap();
    write_everything(&toolkit).await;
    print().await;
}
