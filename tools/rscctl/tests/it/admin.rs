use std::os::unix::fs::PermissionsExt;

use rsc_testkit::{Sandbox, eventually};
use serde_json::json;

use crate::world::{USAGE, World, feed, numbers, rscctl};

#[tokio::test]
async fn the_groups_of_all_streams_are_listed_by_stream() {
    let world = World::start(1).await;
    let names = Vec::from_iter((10..30).map(|number| format!("s{number}")));
    let declared =
        names.iter().map(|it| format!("[[stream]]\nname = '{it}'\nshards = 1\ngroup = [{{ name = 'g' }}]\n"));
    world.feed("apply -", String::from_iter(declared)).await.ok();
    let listed = world.run("group list --json").await.json();
    let streams = listed["groups"].as_array().unwrap().iter().map(|it| it["streamPrefix"].as_str().unwrap());
    assert_eq!(Vec::from_iter(streams), names);
}

#[tokio::test]
async fn a_stream_and_its_group_from_creation_to_deletion() {
    let world = World::with_stream("--shards 3 --keep 5 --max-len 50 --retention 2h").await;
    let stream = world.run("stream describe s --json").await.json();
    assert_eq!(stream["shards"][2]["streamKey"], "s:2");
    assert_eq!([&stream["settings"]["keep"], &stream["settings"]["maxLen"]], [5, 50]);
    assert_eq!(stream["settings"]["retentionMs"], 7_200_000);
    assert_eq!(
        world.run("stream list").await.ok(),
        "STREAM  SHARDS  LAYOUT  FORMAT  GROUPS  RESHARD\ns       3       plain   plain   1       -\n"
    );
    assert_eq!(world.run("group list --json").await.json()["groups"][0]["consumerGroup"], "g");

    world.produce(0..4).await;
    assert_eq!(world.group().await["totalLag"], 4);
    assert!(world.run("group describe s g").await.ok().contains("Lag:                4"));
    world.run("stream create s --shards 3").await.fails_with("exists");

    world.run("group delete s g").await.fails_with("--yes");
    world.run("stream delete s").await.fails_with("--yes");
    assert_eq!(world.group().await["totalLag"], 4);
    world.run("group delete s g --yes").await.ok();
    world.run("consume s --group g").await.fails_with("rscctl group create s g");
    world.run("stream delete s --yes").await.ok();
    world.run("produce s").await.fails_with("rscctl stream create s");
    assert_eq!(world.run("stream list --json").await.json(), json!({ "streams": [] }));
}

#[tokio::test]
async fn waiting_for_a_reshard_does_not_hang_on_a_group_without_members() {
    let world = World::with_stream("--shards 2").await;
    world.run("stream rollback s").await.fails_with("no reshard");
    world.produce(0..50).await;
    let scaled = world.run("stream scale s --shards 5 --wait --json").await.json();
    assert_eq!(scaled["migrations"][0]["waitingFor"], json!(["g"]));
    assert_eq!(world.run("stream describe s --json").await.json()["shardCount"], 5);
    world.produce(50..100).await;
    assert_eq!(world.run("stream rollback s --wait").await.ok(), "Stream s has 2 shards again.\n");
    world.produce(100..150).await;

    let handled = numbers(&world.drain().await);
    assert_eq!(handled.len(), 150);
    for key in 0..7 {
        assert!(handled.iter().filter(|&n| n % 7 == key).is_sorted(), "{handled:?}");
    }
}

#[tokio::test]
async fn a_login_is_private_and_serves_only_its_cluster() {
    let world = World::start(1).await;
    let url = world.coordinators.url();
    let run = async |line: &str, input: &str| feed(rscctl(&world.sandbox, line), input).await;
    run(&format!("stream list --url {url}"), "").await.fails_with("rscctl login");
    run(&format!("login --url {url}"), "").await.fails_with("--password-stdin");
    run(&format!("login --url {url} --password-stdin"), "wrong\n").await.fails_with("cannot sign in");

    let password = world.coordinators.admin_password();
    run(&format!("login --url {url} --password-stdin"), &format!("{password}\r\n")).await.ok();
    let file = world.path("rscctl/logins.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!std::fs::read_to_string(file).unwrap().contains(password));
    run("stream list", "").await.ok();

    let other = world.redis.proxy();
    run(&format!("stream list --url {url},http://{}", other.address()), "").await.fails_with("not signed in");
    assert_eq!(other.accepted(), 0);
}

#[tokio::test]
async fn cluster_status_names_dead_nodes_and_fails_without_a_quorum() {
    let world = World::start(3).await;
    let followers = world.coordinators.followers().await.unwrap();
    followers[0].kill();
    eventually("one node of three to show as unreachable", async || {
        let status = world.run("cluster status --json").await.json();
        let down = status["nodes"].as_array().unwrap().iter().filter(|node| node["reachable"] == false);
        down.map(|node| &node["nodeId"]).eq([followers[0].id()])
    })
    .await;
    followers[1].kill();
    let status = world.run("cluster status").await.fails_with("quorum");
    assert_eq!(status.out.matches("unreachable").count(), 2, "{status:?}");
}

#[tokio::test]
async fn bad_arguments_are_named_before_anything_is_contacted() {
    let sandbox = Sandbox::new().unwrap();
    for (line, code, cause) in [
        ("stream create a{b} --shards 1", USAGE, "'{' is not allowed"),
        ("stream create s --shards 0", USAGE, "1..=4096"),
        ("stream scale s --shards -1", USAGE, "0..=4096"),
        ("consume s --group g --idle-exit soon", USAGE, "--idle-exit"),
        ("produce s missing.jsonl", 1, "missing.jsonl"),
        ("produce s .", 1, "directory"),
        ("stream list", 1, "RSC_URL"),
    ] {
        feed(rscctl(&sandbox, line), "").await.exits_with(code, cause);
    }
}
