//! `rscctl apply` and `rscctl completions`.

use rsc_testkit::{Sandbox, eventually};
use serde_json::{Value, json};

use crate::world::{Finished, World, connect, feed, rscctl};

const SHOP: &str = r#"[[stream]]
name = "shop-orders"
shards = 2
key-layout = "plain"
retention = "2h"

[[stream.group]]
name = "billing"
member-lease = "20s"

[[stream]]
name = "shop-mail"
shards = 1
"#;

async fn apply(world: &World, options: &str, text: &str) -> Finished {
    world.feed(&format!("apply - {options}"), text).await
}

/// Every stream's name, shard count, `keep`, retention and groups.
async fn state(world: &World) -> Value {
    let streams = world.run("stream list --json").await.json();
    let shown =
        ["/streamPrefix", "/shardCount", "/settings/keep", "/settings/retentionMs", "/consumerGroups"];
    let row = |stream: &Value| Value::from_iter(shown.map(|path| stream.pointer(path).unwrap().clone()));
    streams["streams"].as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn it_converges_tells_drift_from_failure_and_deletes_only_when_asked() {
    let world = World::with_stream("--shards 1").await;
    let before = state(&world).await;
    let drift = apply(&world, "--check", SHOP).await;
    assert_eq!((drift.code, drift.err.as_str()), (Some(3), ""));
    assert!(
        drift.out.contains("+ create stream shop-orders with 2 shards, key-layout plain, retention 2h\n")
    );
    assert_eq!(state(&world).await, before);

    std::fs::write(world.path("shop.toml"), SHOP).unwrap();
    assert!(world.run("apply shop.toml").await.ok().ends_with("Made 3 changes.\n"));
    assert_eq!(world.run("apply shop.toml --check").await.ok(), "The cluster is as shop.toml declares.\n");

    // A setting that the file does not name is not its business.
    world.run("stream update shop-orders --keep 7 --retention 1h").await.ok();
    world.run("group create shop-orders audit").await.ok();
    world.run("stream create shop-old --shards 1").await.ok();
    apply(&world, "", &SHOP.replace("shards = 2", "shards = 5")).await.ok();
    let wider = SHOP.replace("shards = 2", "shards = 3");
    let report = apply(&world, "--wait --json", &wider).await.json();
    assert_eq!(report["changes"][0]["summary"], "scale stream shop-orders from 5 to 3 shards");
    assert_eq!(report["undeclared"], json!([{ "streamPrefix": "shop-orders", "consumerGroup": "audit" }]));
    let before = state(&world).await;
    assert_eq!(before[3], json!(["shop-orders", 3, 7, 7_200_000, ["audit", "billing"]]));

    let admin = connect(&world.coordinators, &world.redis.url()).await.admin();
    admin.create_category("shop-feed", Default::default()).await.unwrap();
    assert!(
        apply(&world, "--prune-streams shop-f* --check", &wider).await.ok().starts_with("The cluster is as")
    );
    admin.delete_category("shop-feed", Default::default()).await.unwrap();

    let prune = "--prune --prune-streams shop-*";
    assert_eq!(apply(&world, &format!("{prune} --check"), &wider).await.code, Some(3));
    apply(&world, prune, &wider).await.fails_with("add --yes");
    apply(&world, "", &format!("{wider}overflow = \"drop-oldest\"")).await.fails_with("add --yes");
    apply(&world, &format!("{prune} --yes"), "").await.fails_with("declares no stream");
    let _consumer = world.command("consume shop-orders --group audit").spawn().unwrap();
    eventually("a member", async || world.run("group list shop-orders").await.ok().contains("STABLE")).await;
    let more = format!("{wider}keep = 9");
    apply(&world, &format!("{prune} --yes"), &more)
        .await
        .fails_with("1 running consumer; stop them, or add --force");
    assert_eq!(state(&world).await, before);

    apply(&world, &format!("{prune} --yes --force"), &more).await.ok();
    let day = 86_400_000;
    assert_eq!(
        state(&world).await,
        json!([
            ["s", 1, 100_000, day, ["g"]],
            ["shop-mail", 1, 9, day, []],
            ["shop-orders", 3, 7, 7_200_000, ["billing"]]
        ])
    );
}

#[tokio::test]
async fn what_cannot_be_done_is_named_with_its_line_before_any_change() {
    let world = World::start(1).await;
    apply(&world, "", SHOP).await.ok();
    let before = state(&world).await;
    let new = |name: &str, shards| format!("[[stream]]\nname = \"{name}\"\nshards = {shards}\n");

    let impossible = SHOP.replace("plain", "balanced") + &new("fine", 1) + &new("none", 0);
    for options in ["", "--check"] {
        let ended = apply(&world, options, &impossible).await;
        assert_eq!(ended.code, Some(1));
        assert_eq!(
            ended.err,
            "error: nothing was changed\n  \
             <stdin>:4: stream `shop-orders` has the key layout plain, which cannot change\n  \
             <stdin>:19: stream `none` is new, so it needs at least 1 shard\n"
        );
    }

    let password = "a password that is long enough";
    world.feed("user add shop --role WRITE:shop-* --password-stdin", password).await.ok();
    let mut limited = world.command("apply -");
    limited.env_remove("RSC_TOKEN").env("RSC_USERNAME", "shop").env("RSC_PASSWORD", password);
    let ended = feed(limited, new("shop-new", 1) + &new("bank", 1)).await;
    assert_eq!(
        ended.err,
        "error: nothing was changed\n  <stdin>:5: this user lacks the role WRITE on stream `bank`\n"
    );
    assert_eq!(state(&world).await, before);

    // Only the coordinator can see keys in Redis. The report says how far the run came, and the next one ends it.
    world.redis.call::<()>(&["SET", "taken:0", "mine"]).await.unwrap();
    let both = new("free", 1) + &new("taken", 1);
    let ended = apply(&world, "--json --prune-streams shop-mail --yes", &both)
        .await
        .fails_with("made 1 of 3 changes:\n  <stdin>:5: cannot create");
    let report: Value = serde_json::from_str(&ended.out).unwrap();
    assert_eq!(
        json!([ended.code, report["changes"][0]["done"], report["changes"][1]["done"]]),
        json!([1, true, false])
    );
    world.redis.call::<()>(&["DEL", "taken:0"]).await.unwrap();
    assert!(state(&world).await.to_string().contains("shop-mail"), "a run that fails deletes nothing");
    assert!(apply(&world, "", &both).await.ok().ends_with("Made 1 change.\n"));
}

#[tokio::test]
async fn streams_that_cannot_be_created_are_named_and_do_not_stop_the_others() {
    let world = World::start(1).await;
    // More of them than are worked on at once, and all before the one that can be created.
    let names = Vec::from_iter((10..28).map(|number| format!("taken-{number}")));
    for name in &names {
        world.redis.call::<()>(&["SET", &format!("{name}:0"), "mine"]).await.unwrap();
    }
    let declare = |name: &str| format!("[[stream]]\nname = \"{name}\"\nshards = 1\n");
    let file = String::from_iter(names.iter().map(|name| declare(name))) + &declare("vacant");
    let ended = apply(&world, "", &file).await.fails_with("made 1 of 19 changes");
    assert!(names.iter().all(|name| ended.err.contains(name)), "{}", ended.err);
    assert_eq!(state(&world).await[0][0], "vacant");
}

#[tokio::test]
async fn a_file_of_tiny_values_is_refused_unparsed_and_one_of_many_streams_is_read_to_its_end() {
    let sandbox = Sandbox::new().unwrap();
    let check = async |text: String| feed(rscctl(&sandbox, "apply - --check"), text).await;
    for (item, times) in [("{a=1},", 1_300_000), ("{a=1},", 20_000)] {
        let text = format!("{SHOP}tiny = [{}]", item.repeat(times));
        check(text).await.fails_with("<stdin>:11: from here to the next `[[stream]]` is over the limit");
    }
    let many = (1..10_000)
        .map(|number| format!("[[ stream ]] # {number}\r\nname = \"s{number}\"\r\nshards = 1\r\n"));
    let text = String::from_iter(many) + "[[stream]]\nname = \"last\"\nshards = -1";
    check(text).await.fails_with("nothing was changed\n  <stdin>:30000: `shards`");
}

#[tokio::test]
async fn bash_completes_commands_and_flags_with_no_cluster() {
    let sandbox = Sandbox::new().unwrap();
    let script = feed(rscctl(&sandbox, "completions bash"), "").await.ok();
    let complete = |words: &str, last: &str| {
        let ask = format!(
            "COMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _rscctl rscctl {last} x"
        );
        std::fs::write(sandbox.path().join("ask"), format!("{script}\n{ask}; echo \"${{COMPREPLY[@]}}\""))
            .unwrap();
        let output = std::process::Command::new("bash").arg(sandbox.path().join("ask")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete("rscctl", "co"), "consume completions\n");
    assert_eq!(complete("rscctl apply", "--pr"), "--prune --prune-streams\n");
}
