//! A stream that follows its write rate, as an operator sets it up and watches it.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use rsc_testkit::{eventually, eventually_some};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::world::{USAGE, World, records, signal, wait_for};

const FILE: &str = "[[stream]]\nname = \"s\"\nshards = 1\n";

impl World {
    /// Writes up to 400 records a second to `stream` until `until` is done, and returns how many.
    async fn under_load(&self, stream: &str, key: fn(u64) -> String, until: impl Future) -> u64 {
        let mut producer = self.command(&format!("produce {stream} --key-field k")).spawn().unwrap();
        let (mut input, mut sent) = (producer.stdin.take().unwrap(), 0);
        let (mut ticks, mut until) =
            (tokio::time::interval(Duration::from_millis(50)), std::pin::pin!(until));
        loop {
            tokio::select! {
                _ = &mut until => break,
                _ = ticks.tick() => {}
            }
            let lines =
                String::from_iter((sent..sent + 20).map(|n| format!("{}\n", json!({"n": n, "k": key(n)}))));
            input.write_all(lines.as_bytes()).await.unwrap();
            sent += 20;
        }
        drop(input);
        wait_for(producer).await.ok();
        sent
    }

    async fn decision(&self, stream: &str, verdict: &str) -> Value {
        eventually_some(verdict, async || {
            let described = self.run(&format!("stream describe {stream} --json")).await.json();
            described["autoscaleDecisions"].as_array()?.iter().find(|it| it["verdict"] == verdict).cloned()
        })
        .await
    }

    async fn shard_count(&self, stream: &str) -> Value {
        self.run(&format!("stream describe {stream} --json")).await.json()["shardCount"].take()
    }
}

#[tokio::test]
async fn a_stream_grows_under_load_but_not_for_a_hot_key_and_every_decision_shows() {
    let world = World::start(3).await;
    world.run("stream create s --shards 1 --autoscale 4..1").await.exits_with(USAGE, "MIN..MAX");
    world.run("stream create s --shards 9 --autoscale 1..4").await.fails_with("outside its autoscale range");
    for options in ["s", "hot --format packed", "dry --autoscale-dry-run"] {
        world
            .run(&format!("stream create {options} --shards 1 --autoscale 1..4 --target-rate 30"))
            .await
            .ok();
    }
    world.run("group create s g").await.ok();
    let output = std::fs::File::create(world.path("out")).unwrap();
    let consumer = world.command("consume s --group g").stdout(output).spawn().unwrap();

    let spread = |n: u64| (n % 100).to_string();
    let (sent, ..) = tokio::join!(
        world.under_load("s", spread, world.decision("s", "AT_MAXIMUM")),
        world.under_load("hot", |_| "ORD".into(), world.decision("hot", "HOT_KEY")),
        world.under_load("dry", spread, world.decision("dry", "ADVISE")),
    );
    for (stream, shards) in [("s", 4), ("hot", 1), ("dry", 1)] {
        assert_eq!(world.shard_count(stream).await, shards, "{stream}");
    }
    assert_eq!(world.decision("hot", "HOT_KEY").await["hotKey"]["key"], "ORD");
    assert!(world.decision("s", "SCALE").await["recordsPerSecond"].as_u64() > Some(30));
    let described = world.run("stream describe s").await.ok();
    assert!(described.contains("1..4 shards, at 30 records a second each"), "{described}");
    assert!(described.contains("records a second need"), "{described}");
    let logs = world.coordinators.logs();
    for parts in [["stream=\"s\"", "verdict=\"SCALE\""], ["stream=\"hot\"", "hot_key=\"ORD\""]] {
        let is_audited = |line: &str| line.contains("audit") && parts.iter().all(|part| line.contains(part));
        assert!(logs.lines().any(is_audited), "{parts:?} in {logs}");
    }

    eventually("the group to catch up", async || world.group().await["totalLag"] == 0).await;
    assert!(world.group().await["usefulMembers"].as_u64().is_some_and(|members| (1..=4).contains(&members)));
    let follower = world.coordinators.followers().await.unwrap()[0].url();
    let scrape = async |query| {
        let request = reqwest::Client::new().get(format!("{follower}/actuator/prometheus{query}"));
        let reply = request.bearer_auth(world.coordinators.token()).send().await.unwrap();
        assert!(reply.headers()["content-type"].to_str().unwrap().contains("openmetrics"));
        reply.text().await.unwrap()
    };
    let (own, leaders) = (scrape("").await, scrape("?scope=cluster").await);
    for series in [
        r#"group_useful_members{stream="s",group="g"}"#,
        r#"group_balance_moves_total{stream="s",group="g"}"#,
        r#"autoscale_reshard_total{stream="s",direction="up"}"#,
    ] {
        assert!(leaders.contains(series) && !own.contains(series), "{series} in {leaders}");
    }
    assert!(own.contains("raft_is_leader") && !leaders.contains("raft_is_leader"));

    signal(&consumer, Signal::SIGTERM);
    wait_for(consumer).await.ok();
    let (consumed, mut last) =
        (records(&std::fs::read_to_string(world.path("out")).unwrap()), BTreeMap::new());
    for record in &consumed {
        let payload: Value = serde_json::from_str(record["fields"]["payload"].as_str().unwrap()).unwrap();
        assert!(
            last.insert(record["key"].to_string(), payload["n"].as_u64()).flatten() < payload["n"].as_u64()
        );
    }
    assert_eq!(consumed.len() as u64, sent);

    for kept in ["", "autoscale = \"1..8\"\ntarget-rate = 50\n"] {
        world.feed("apply -", format!("{FILE}{kept}")).await.ok();
        assert_eq!(world.shard_count("s").await, 4);
    }
    world.run("stream scale s --shards 3 --wait").await.exits_with(0, "autoscaled within 1..8");
    world.feed("apply - --wait", format!("{FILE}autoscale = \"off\"\n")).await.ok();
    assert_eq!(world.shard_count("s").await, 1);
}
