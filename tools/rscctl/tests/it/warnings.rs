//! What operators are told of groups that wait, or that lose their order.

use std::time::Duration;

use rsc_testkit::version_1::{Client, Style};
use rsc_testkit::{eventually, eventually_ok};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::{World, feed, get};

#[tokio::test]
async fn a_member_that_reads_redis_itself_is_named_wherever_its_group_is_shown() {
    let world = World::with_stream("--shards 2").await;
    let _guarded = world.command("consume s -g g --member-id rust").spawn().unwrap();
    eventually("the first member", async || world.group().await["state"] == "STABLE").await;
    let lines = ["group describe s g", "stream describe s", "top", "top s g", "doctor"];
    for line in lines {
        let told = world.run(line).await.out;
        assert!(!told.contains("no key order"), "{told}");
    }

    let client = Client::new(&world.coordinators.url(), &world.redis.url(), "s", "g").unwrap();
    let _member = client.token(world.coordinators.token()).consumer("py", Style::Python).run(async |_| {});
    eventually("the second member", async || world.group().await["unguardedMembers"] == json!(["py"])).await;
    for line in lines.into_iter().chain(["stream scale s --shards 3"]) {
        let ended = world.run(line).await;
        let warning = "member \"py\" reads Redis itself, so the whole group has no key order across reshards";
        assert_eq!((ended.out + &ended.err).matches(warning).count(), 1, "{line}");
    }
    let series = "redis_stream_coord_group_unguarded_members{stream=\"s\",group=\"g\"} 1";
    assert!(get(&world.coordinators, "/actuator/prometheus").await.contains(series));
}

#[tokio::test]
async fn a_reshard_says_what_will_wait_and_top_counts_what_it_lists() {
    let world = World::with_stream("--shards 1").await;
    assert_eq!(world.run("stream scale s --shards 2 --wait").await.err, "");
    world.produce(0..50).await;
    let _stuck = world.command("consume s -g g --exec false").stderr(std::process::Stdio::null()).spawn();
    world.run("group create s slow").await.ok();
    let _slow = world.command("consume s -g slow --exec").arg("sleep 1").spawn().unwrap();
    eventually("a stuck record", async || world.group().await["obstacles"][0]["kind"] == "STUCK_RECORD")
        .await;

    let file = "stream = [{ name = 's', shards = 5 }]";
    for line in ["apply - --check", "stream scale s --shards 4", "stream rollback s"] {
        let told = world.feed(line, file).await.err;
        let stuck =
            "until group g of s has read its backlog of 50 records, and it is held up:\n  a record is stuck";
        assert!(told.contains(stuck) && told.contains("rscctl group skip s g"), "{line}: {told}");
        assert!(told.contains("until group slow of s has read its backlog of"), "{line}: {told}");
    }
    let printed = eventually_ok("the reshard to wait", async || {
        let printed = world.run("top").await.ok();
        if printed.contains("s/slow: generation") { Ok(printed) } else { Err(printed) }
    })
    .await;
    assert!(printed.starts_with("1 stream, 2 groups, 2 held up"), "{printed}");
    assert_eq!(printed.matches("\n- ").count(), 2, "{printed}");

    for group in ["g", "slow"] {
        world.run(&format!("group pause s {group}")).await.ok();
    }
    let ended = world.run("stream scale s --shards 3 --wait").await;
    assert!(ended.err.contains("rscctl group resume s g"), "{ended:?}");
    ended.ok();
}

#[tokio::test]
async fn a_reshard_says_that_it_waits_for_redriven_records_which_old_members_do_not_see() {
    let world = World::with_stream("--shards 2").await;
    world.run("group update s g --member-lease 10m").await.ok();
    world.produce(0..7).await;
    let mut refusing = world.command("consume s -g g --idle-exit 200ms --exec");
    refusing.arg("exit 65");
    feed(refusing, "").await.ok();
    assert_eq!(world.run("dlq redrive s g --all --yes").await.ok(), "Redrove 7 dead letters.\n");
    // As the SDK of 0.1.0 joins.
    let join = json!({
        "protocolVersion": 2, "requestId": "r", "memberId": "old", "instanceId": "old", "guarded": true, "memberEpoch": 0,
    });
    let url = format!("{}/coord/v1/streams/s/groups/g/members/old/heartbeat", world.coordinators.url());
    let request = reqwest::Client::new().post(url).bearer_auth(world.coordinators.token()).json(&join);
    assert_eq!(request.send().await.unwrap().json::<Value>().await.unwrap()["status"], "OK");

    let mut scale = world.command("stream scale s --shards 1 --wait").spawn().unwrap();
    let mut lines = BufReader::new(scale.stderr.take().unwrap()).lines();
    let told = async {
        while !lines.next_line().await.unwrap().unwrap().starts_with("Waiting for group g: redriven records")
        {
        }
    };
    tokio::time::timeout(Duration::from_secs(60), told).await.expect("it never said why it waits");
}

#[tokio::test]
async fn a_reshard_waits_for_the_group_that_is_read_among_many_that_are_not() {
    let world = World::with_stream("--shards 1").await;
    let idle = ["a", "b", "c", "d", "e"];
    for group in idle {
        world.run(&format!("group create s {group}")).await.ok();
    }
    world.produce(0..4).await;
    let _slow = world.command("consume s -g g --exec").arg("sleep 0.5").spawn().unwrap();
    eventually("a member", async || world.group().await["members"][0].is_object()).await;
    let scaled = world.run("stream scale s --shards 2 --wait --json").await.json();
    assert_eq!(scaled["migrations"][0]["waitingFor"], json!(idle), "{scaled}");
}

#[tokio::test]
async fn a_key_is_found_in_the_shard_of_every_generation() {
    let world = World::with_stream("--shards 2").await;
    for shards in [4, 3, 0] {
        world.feed("produce s --key-field k", r#"{"k":"hello"}"#).await.ok();
        world.run(&format!("stream scale s --shards {shards} --wait")).await.ok();
    }
    let place = get(&world.coordinators, "/coord/v1/monitoring/streams/s/shard-for-key?key=hello").await;
    let place: Value = serde_json::from_str(&place).unwrap();
    let found = place["generations"].as_array().unwrap().iter().map(|it| it["shardIndex"].clone());
    let stored = crate::world::records(&world.drain().await).into_iter().map(|it| it["shard"].clone());
    assert_eq!(Vec::from_iter(found), Vec::from_iter(stored));
    assert_eq!((&place["generations"][1]["streamKey"], &place["shardIndex"]), (&json!("s:3"), &Value::Null));
}

/// Waits for a finding of `check` that says `what`, and returns all advice that came with it.
async fn advice_with(world: &World, check: &str, what: &str) -> String {
    eventually_ok(what, async || {
        let printed = world.run("doctor --json").await.out;
        let report: Value = serde_json::from_str(&printed).unwrap();
        let findings = report["findings"].as_array().unwrap();
        let says = |it: &&Value| it["check"] == check && it["message"].as_str().unwrap().contains(what);
        let found = findings.iter().find(says).ok_or(printed)?;
        assert!(findings.iter().all(|it| !it["advice"].to_string().contains("delet")), "{report}");
        Ok::<_, String>(format!("{} {}", found["level"], found["advice"]))
    })
    .await
}

#[tokio::test]
async fn doctor_names_a_changed_password_or_acl_and_blames_keys_only_if_they_are_at_fault() {
    let world = World::with_stream("--shards 1").await;

    world.run_in_redis("SET s:0 text").await;
    assert!(advice_with(&world, "guards", "wrong type").await.contains("rename"));
    world.run_in_redis("DEL s:0").await;

    world.run_in_redis("ACL SETUSER default -@scripting").await;
    assert!(advice_with(&world, "guards", "ACL").await.contains("its ACL from"));

    // The test keeps one connection from before the change, to close the others with.
    let mut kept = tokio::net::TcpStream::connect(world.redis.address()).await.unwrap();
    let change = b"ACL SETUSER default +@all resetpass >changed\r\nCLIENT KILL SKIPME yes\r\n";
    tokio::io::AsyncWriteExt::write_all(&mut kept, change).await.unwrap();
    for check in ["redis", "coordinators", "guards"] {
        let advice = advice_with(&world, check, "password").await;
        assert!(advice.contains("password") && !advice.contains("rename"), "{check}: {advice}");
    }
}

#[tokio::test]
async fn doctor_finds_a_full_shard_and_the_stuck_record_behind_it() {
    let world = World::with_stream("--shards 1 --max-len 5").await;
    assert!(advice_with(&world, "backlog", "no shard").await.contains("ok"));
    world.produce(0..5).await;
    let _stuck = world.command("consume s -g g --exec false").stderr(std::process::Stdio::null()).spawn();
    assert!(advice_with(&world, "backlog", "1 full shard").await.contains("problem"));
    assert!(advice_with(&world, "groups", "rscctl group skip s g").await.contains("warning"));
}
