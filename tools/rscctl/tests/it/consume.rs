use std::fs::File;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use nix::sys::signal::Signal;
use rsc_testkit::eventually;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Child;

use crate::world::{World, numbers, signal, wait_for};

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

async fn until_holding(world: &World, shards: serde_json::Value) {
    eventually("the assignment", async || world.group().await["currentAssignmentSummary"] == shards).await;
}

/// That the child does not exit can only be shown by waiting.
async fn outlasts_its_idle_limit(child: &mut Child) -> bool {
    tokio::time::timeout(Duration::from_millis(2500), child.wait()).await.is_err()
}

#[tokio::test]
async fn max_prints_and_acknowledges_exactly_that_many() {
    let world = World::with_stream("--shards 3").await;
    world.produce(0..3000).await;
    let mut all = Vec::new();
    for max in [0, 1, 1234] {
        let printed = numbers(&world.run(&format!("consume s --group g --max {max}")).await.ok());
        assert_eq!(printed.len(), max);
        all.extend(printed);
        assert_eq!(world.group().await["totalLag"], 3000 - all.len());
    }
    all.extend(numbers(&world.drain().await));
    assert_eq!(sorted(all), Vec::from_iter(0..3000));
}

#[tokio::test]
async fn consumers_share_one_file_and_leave_on_a_signal_without_a_repeat() {
    let world = World::with_stream("--shards 4").await;
    let path = world.path("out.jsonl");
    let start = |id: &str| {
        let file = File::options().create(true).append(true).open(&path).unwrap();
        world.command(&format!("consume s --group g --member-id {id}")).stdout(file).spawn().unwrap()
    };
    let (a, b) = (start("a"), start("b"));
    until_holding(&world, json!({ "a": 2, "b": 2 })).await;
    world.run("group delete s g --yes").await.fails_with("--force");

    let leave = async {
        eventually("some output", async || path.metadata().unwrap().len() > 0).await;
        signal(&a, Signal::SIGTERM);
        wait_for(a).await.ok();
    };
    tokio::join!(world.produce(0..20_000), leave);
    eventually("the rest", async || world.group().await["totalLag"] == 0).await;
    signal(&b, Signal::SIGINT);
    wait_for(b).await.ok();

    assert_eq!(world.group().await["state"], "EMPTY");
    let printed = numbers(&std::fs::read_to_string(path).unwrap());
    assert!((0..7).all(|key| printed.iter().filter(|&n| n % 7 == key).is_sorted()));
    assert_eq!(sorted(printed), Vec::from_iter(0..20_000));
}

#[tokio::test]
async fn a_closed_output_acknowledges_nothing() {
    let world = World::with_stream("--shards 2").await;
    world.produce(0..100).await;
    for line in
        ["consume s --group g", "consume s --group g --max 5", "stream peek s --follow", "stream list"]
    {
        let (_, writer) = std::io::pipe().unwrap();
        // A process that another test is just starting holds the reading end until its exec.
        eventually("a broken pipe", async || {
            (&writer).write(b"x").is_err_and(|error| error.kind() == ErrorKind::BrokenPipe)
        })
        .await;
        let ended = wait_for(world.command(line).stdout(writer).spawn().unwrap()).await;
        assert_eq!((ended.code, ended.err.as_str()), (Some(141), ""), "{line}");
    }
    assert_eq!(sorted(numbers(&world.drain().await)), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_consumer_whose_reader_has_stalled_still_leaves_and_loses_nothing() {
    let world = World::with_stream("--shards 2").await;
    world.produce(0..5000).await;
    let mut consumer = world.command("consume s --group g").spawn().unwrap();
    let (mut pipe, mut printed) = (consumer.stdout.take().unwrap(), vec![0]);
    pipe.read_exact(&mut printed).await.unwrap();
    signal(&consumer, Signal::SIGTERM);
    wait_for(consumer).await.ok();
    assert_eq!(world.group().await["state"], "EMPTY");

    pipe.read_to_end(&mut printed).await.unwrap();
    let mut all = sorted(numbers(&(String::from_utf8(printed).unwrap() + &world.drain().await)));
    all.dedup();
    assert_eq!(all, Vec::from_iter(0..5000));
}

#[tokio::test]
async fn idle_exit_waits_for_a_shard_that_a_frozen_member_still_holds() {
    let world = World::start(1).await;
    world.run("stream create s --shards 1").await.ok();
    world.run("group create s g --member-lease 4s").await.ok();
    let frozen = world.command("consume s --group g --member-id a").spawn().unwrap();
    until_holding(&world, json!({ "a": 1 })).await;
    signal(&frozen, Signal::SIGSTOP);
    world.produce(0..100).await;
    assert_eq!(sorted(numbers(&world.drain().await)), Vec::from_iter(0..100));
}

#[tokio::test]
async fn idle_exit_waits_while_redis_is_out_of_reach() {
    let world = World::with_stream("--shards 2").await;
    // A frozen member keeps the group unsettled, and so the consumer busy, until Redis is cut off.
    let frozen = world.command("consume s --group g --member-id a").spawn().unwrap();
    until_holding(&world, json!({ "a": 2 })).await;
    signal(&frozen, Signal::SIGSTOP);
    let mut consumer = world.command("consume s --group g --member-id b --idle-exit 1s").spawn().unwrap();
    until_holding(&world, json!({ "a": 2, "b": 0 })).await;
    world.redis.proxy().refuse().await;
    drop(frozen);
    until_holding(&world, json!({ "b": 2 })).await;

    world.run("consume s --group g").await.fails_with("Redis is unavailable");
    assert!(outlasts_its_idle_limit(&mut consumer).await);
    world.redis.call::<()>(&["XADD", "s:0", "*", "payload", r#"{"n":7}"#]).await.unwrap();
    world.redis.proxy().heal().await.unwrap();
    assert_eq!(numbers(&wait_for(consumer).await.ok()), [7]);
}

#[tokio::test]
async fn idle_exit_ends_a_member_for_which_there_is_no_shard() {
    let world = World::with_stream("--shards 1").await;
    let _owner = world.command("consume s --group g --member-id a").spawn().unwrap();
    until_holding(&world, json!({ "a": 1 })).await;
    assert_eq!(world.drain().await, "");
}
