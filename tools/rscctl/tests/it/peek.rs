//! `rscctl stream peek`.

use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::{USAGE, World, numbers, signal, wait_for};

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn peek_prints_what_consume_would_and_moves_no_group() {
    let world = World::with_stream("--shards 3 --format packed").await;
    let peek = async |options: &str| world.run(&format!("stream peek s {options}")).await;
    world.produce(0..1400).await;
    world.run("stream update s --format plain").await.ok();
    world.run("stream scale s --shards 2 --wait").await.ok();
    world.produce(1400..2800).await;

    let all = peek("").await.ok();
    assert_eq!(numbers(&peek("--key 3 --since 1h").await.ok()), Vec::from_iter((3..2800).step_by(7)));
    assert_eq!(numbers(&peek("--key 3 --max 2 --follow").await.ok()), [3, 10]);
    for nothing in ["--max 0", "--key 7", "--until 1h --follow", "--since 2999-01-01T00:00:00Z"] {
        assert_eq!(peek(nothing).await.ok(), "", "{nothing}");
    }
    assert_eq!(world.group().await["totalLag"], 2800);
    assert_eq!(sorted_lines(&all), sorted_lines(&world.run("consume s -g g --max 2800").await.ok()));

    peek("--since 1h --until 2h").await.fails_with("must not be after");
    peek("--since yesterday").await.exits_with(USAGE, "an age such as 2h");
    world.run("stream peek other").await.fails_with("does not exist");

    world.redis.call::<()>(&["XADD", "s:0", "*", "rsc:batch", "x", "rsc:data", "x"]).await.unwrap();
    world.run_in_redis("XADD s:0 * payload last").await;
    let damaged = peek("").await.fails_with("warning: shard 0: the packed batch of the records");
    assert_eq!(damaged.out.lines().count(), 2801);
}

#[tokio::test]
async fn a_follower_prints_each_new_record_at_once_and_ends_on_ctrl_c() {
    let world = World::with_stream("--shards 2").await;
    let mut child = world.command("stream peek s --follow").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in 0..2 {
        world.produce(number..number + 1).await;
        assert_eq!(numbers(&lines.next_line().await.unwrap().unwrap()), [number]);
    }
    signal(&child, Signal::SIGINT);
    let ended = wait_for(child).await;
    assert_eq!((ended.code, ended.err.as_str()), (Some(0), ""));
}
