//! Groups ordered by key: their setting, their slices and held keys, and `consume` in them.

use std::collections::BTreeMap;
use std::process::Stdio;

use nix::sys::signal::Signal;
use rsc_testkit::eventually_ok;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::world::{USAGE, World, numbers, signal, wait_for};

/// Fails for key 3, and asks for a delay for key 5, until a file says otherwise. It notes the records that it handles.
const PICKY: &str = r#"line=$(cat)
    if [ $RSC_KEY = 3 -a ! -e repaired ]; then printf 'bad\033[2Jnews' >&2; exit 1; fi
    if [ $RSC_KEY = 5 -a ! -e awake ]; then echo retry-after 3days >&2; exit 75; fi
    echo "$line" >> handled"#;

async fn world_with(order: &str) -> World {
    let world = World::start(1).await;
    world.run("stream create s --shards 1").await.ok();
    world.run(&format!("group create s g --order {order}")).await.ok();
    world
}

fn exec(world: &World, options: &str, script: &str) -> Command {
    let mut command = world.command(&format!("consume s -g g {options}"));
    command.args(["--exec", script]).stderr(Stdio::null());
    command
}

async fn stop(consumer: Child) {
    signal(&consumer, Signal::SIGTERM);
    wait_for(consumer).await.ok();
}

/// Runs a command until its output has every one of `parts`, whatever the width of its columns.
async fn shows(world: &World, line: &str, parts: &[&str]) -> String {
    eventually_ok(line, async || {
        let ended = world.run(line).await;
        let words = Vec::from_iter(ended.out.split_whitespace()).join(" ");
        if parts.iter().all(|part| words.contains(part)) { Ok(ended.out) } else { Err(ended) }
            .map_err(|it| format!("{it:?}"))
    })
    .await
}

/// The numbers in the file `handled`, sorted, after checking that each key's came in order.
fn handled(world: &World) -> Vec<u64> {
    let text = std::fs::read_to_string(world.path("handled")).unwrap_or_default();
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap();
    in_key_order(text.lines().map(number).collect())
}

fn in_key_order(mut numbers: Vec<u64>) -> Vec<u64> {
    let mut last = BTreeMap::new();
    for &number in &numbers {
        assert!(
            last.insert(number % 7, number) < Some(number),
            "{number} is late or repeated in {numbers:?}"
        );
    }
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn the_order_and_the_lease_change_in_place_by_command_and_by_file() {
    let world = world_with("KEY").await;
    let settings = async || {
        let group = world.group().await;
        json!([group["order"], group["memberLeaseMs"], group["incarnation"]])
    };
    let incarnation = settings().await[2].clone();
    shows(&world, "group list", &["STATE ORDER", " key "]).await;
    world.run("group update s g").await.exits_with(USAGE, "--order");
    world.run("group update s g --member-lease 1s").await.fails_with("memberLeaseMs");
    world.run("group update s g --order shard --member-lease 9s --rebalance-timeout 30s").await.ok();
    assert_eq!(settings().await, json!(["shard", 9000, incarnation]));
    shows(&world, "group describe s g", &["Rebalance timeout: 30s"]).await;

    let file = "stream = [{ name = 's', shards = 1, group = [
        { name = 'g', order = 'key', member-lease = '20s' }, { name = 'h', order = 'key' },
    ] }]";
    let plan = world.feed("apply - --check", file).await;
    assert!(
        plan.out.contains("~ update group g of s: order shard -> key, member-lease 9s -> 20s"),
        "{plan:?}"
    );
    assert_eq!(world.feed("apply - --json", file).await.json()["changes"][0]["action"], "update-group");
    assert_eq!(settings().await, json!(["key", 20_000, incarnation]));
    world.feed("apply - --check", file).await.ok();
    world.feed("apply - --check", file.replace(", order = 'key'", "")).await.ok();
}

#[tokio::test]
async fn held_keys_are_shown_everywhere_cross_a_reshard_and_are_retried_and_given_up() {
    let world = world_with("key").await;
    world.produce(0..28).await;
    let consumer = exec(&world, "--idle-exit 200ms", PICKY).spawn().unwrap();
    let others = |end| Vec::from_iter((0..end).filter(|n| ![3, 5].contains(&(n % 7))));

    for (line, parts) in [
        ("group held s g", &["FAILING", "news", "DELAYED 1", " 2d 4"][..]),
        (
            "group describe s g",
            &["Order: key", "Lag: 8", "Held keys: 2, with 8 records", "0/0000-ffff", "news"],
        ),
        ("top", &["1 held up", "2 held keys", "rscctl group held s g"]),
        ("top s g", &[r#"key "3" has been held"#, "with 4 records: it fails", "news", "asked for a delay"]),
        ("doctor", &["warning held-keys", r#"1 failing key: key "3""#]),
    ] {
        assert!(!shows(&world, line, parts).await.contains('\x1b'), "{line}");
    }
    assert_eq!(handled(&world), others(28));
    let first = world.run("group held s g --limit 1 --json").await.json();
    let second =
        world.run(&format!("group held s g --json --after {}", first["next"].as_str().unwrap())).await.json();
    let mut keys = [&first, &second].map(|page| page["keys"][0]["key"].as_str().unwrap());
    keys.sort_unstable();
    assert_eq!(keys, ["3", "5"]);

    let scaled = world.run("stream scale s --shards 3 --wait").await;
    assert!(scaled.code == Some(0) && !scaled.err.contains("new records wait"), "{scaled:?}");
    world.produce(28..35).await;
    shows(&world, "group describe s g", &["Lag: 10 ", "Held keys: 2, with 10 records"]).await;

    world.run("group retry s g").await.exits_with(USAGE, "--key");
    world.run("group skip s g --all --yes").await.exits_with(USAGE, "--key");
    world.run("group skip s g --key 3 --shard 0").await.exits_with(USAGE, "cannot be used with");
    world.run("group retry s g --key 4").await.fails_with("cannot retry the key \"4\"");
    world.run("group skip s g --key 4 --yes").await.fails_with("holds no key \"4\"");
    world.run("group skip s g --yes").await.fails_with("name one with --key");
    world.run("group skip s g --key 3 --all").await.fails_with("give up 5 records of the key \"3\"");
    let skipped = world.run("group skip s g --key 3 --yes --json").await.json();
    assert_eq!([&skipped["skipped"], &skipped["remaining"]], [1, 4]);
    let hash = rsc::KeyHash::of(Some(b"3"));
    let said = world.run(&format!("group skip s g --key-hash {hash} --all --yes")).await.ok();
    assert!(said.starts_with("Skipped 4 records"), "{said}");

    // The consumer has waited all this time, and is idle only once the delayed key is done.
    std::fs::write(world.path("awake"), "").unwrap();
    world.run("group retry s g --key 5").await.ok();
    wait_for(consumer).await.ok();
    assert_eq!(handled(&world), Vec::from_iter((0..35).filter(|n| n % 7 != 3)));

    world.run("dlq redrive s g --all --yes").await.ok();
    assert_eq!(numbers(&world.drain().await), [3, 10, 17, 24, 31]);
}

#[tokio::test]
async fn ordered_by_shard_a_delay_holds_the_shard_until_the_order_changes() {
    let world = world_with("shard").await;
    std::fs::write(world.path("repaired"), "").unwrap();
    world.produce(0..14).await;
    let consumer = exec(&world, "--max-attempts 1", PICKY).spawn().unwrap();
    shows(&world, "top", &["delayed record"]).await;
    assert_eq!(handled(&world), [0, 1, 2, 3, 4]);
    world.run("group skip s g --yes").await.fails_with("no member reports a stuck record");

    world.run("group update s g --order key").await.ok();
    shows(&world, "group describe s g", &["Lag: 2 Dead letters: 0", "DELAYED"]).await;
    assert_eq!(handled(&world), Vec::from_iter((0..14).filter(|n| n % 7 != 5)));
    stop(consumer).await;
}

#[tokio::test]
async fn max_counts_held_records_exactly_and_repeats_none() {
    let world = world_with("key").await;
    world.produce(0..14).await;
    let consumer = exec(&world, "--parallelism 4", PICKY).spawn().unwrap();
    shows(&world, "group describe s g", &["Lag: 4 ", "Held keys: 2, with 4 records"]).await;
    stop(consumer).await;
    world.produce(14..21).await;
    for key in [3, 5] {
        world.run(&format!("group retry s g --key {key}")).await.ok();
    }

    let mut printed = Vec::new();
    for max in [3, 7, 1] {
        let taken = numbers(&world.run(&format!("consume s -g g --max {max}")).await.ok());
        assert_eq!(taken.len(), max);
        printed.extend(taken);
    }
    assert_eq!(world.drain().await, "");
    assert_eq!(in_key_order(printed), Vec::from_iter([3, 5, 10, 12].into_iter().chain(14..21)));
}

#[tokio::test]
async fn consumers_share_one_shard_and_each_key_stays_in_order() {
    let world = world_with("key").await;
    let script = r#"mkdir busy-$RSC_KEY || touch overlap; echo "$(cat)" >> handled; touch by-$NAME; rmdir busy-$RSC_KEY"#;
    let start =
        |name| exec(&world, &format!("--member-id {name} --parallelism 3"), script).env("NAME", name).spawn();
    let consumers = ["ada", "bob"].map(|name| start(name).unwrap());
    shows(&world, "group describe s g", &["ada 1 1", "bob 1 1", "0 (2 slices)", "SLICE OWNER", "% busy"])
        .await;
    shows(&world, "top s g", &["2 slices", "0/0000-", "-ffff", "% busy"]).await;
    world.produce(0..140).await;
    shows(&world, "group describe s g", &["Lag: 0 "]).await;
    for consumer in consumers {
        stop(consumer).await;
    }
    assert_eq!(handled(&world), Vec::from_iter(0..140));
    assert_eq!(["by-ada", "by-bob", "overlap"].map(|name| world.path(name).exists()), [true, true, false]);
}

#[tokio::test]
async fn a_reshard_warns_of_held_records_without_a_key() {
    let world = world_with("key").await;
    world.feed("produce s", "a\nb\n").await.ok();
    let consumer = exec(&world, "", "exit 1").spawn().unwrap();
    shows(&world, "group describe s g", &["Held keys: 1, with 2 records"]).await;
    let scaled = world.run("stream scale s --shards 2").await;
    assert!(scaled.err.contains("held records that have no key"), "{scaled:?}");
    world.run("group skip s g --key-hash 0000000000000000 --all --yes").await.ok();
    shows(&world, "group describe s g", &["Generation: 2 Reshard: -", "Lag: 0 Dead letters: 2"]).await;
    stop(consumer).await;
}
