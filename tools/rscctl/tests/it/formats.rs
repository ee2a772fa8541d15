//! A stream's format, as an operator sets it, sees it and restores it.

use std::process::Stdio;

use rsc_testkit::eventually;
use rsc_testkit::version_1::{Client, Style};
use serde_json::Value;
use tokio::process::Command;

use crate::world::{Finished, RSCCTL, USAGE, World, feed, get, numbers};

const PACKED: &str = "[[stream]]\nname = \"s\"\nshards = 1\nformat = \"packed\"\n";

impl World {
    async fn described(&self) -> Value {
        self.run("stream describe s --json").await.json()
    }
}

#[tokio::test]
async fn a_change_to_packed_warns_and_goes_ahead_in_a_script_and_shows_everywhere() {
    let world = World::with_stream("--shards 1").await;
    let created = world.run("stream create t --shards 1 --format packed").await;
    assert!(!created.err.contains("0.1.0"), "{created:?}");
    created.ok();
    world.run("stream update s --format zip").await.exits_with(USAGE, "plain, packed");
    world.run("stream update s --format packed").await.exits_with(0, "0.1.0 stop there for good");
    assert_eq!(world.run("stream update s --format packed").await.err, "");
    assert_eq!(world.run("stream list").await.ok().matches("packed").count(), 2);

    world.produce(0..2000).await;
    assert!(world.length_of("s:0").await < 1000);
    assert_eq!(world.described().await["shards"][0]["length"], 2000);
    eventually("metrics that count records", async || {
        let metrics = get(&world.coordinators, "/actuator/prometheus").await;
        [r#"stream_packed{stream="s"} 1"#, r#"stream_length{stream="s"} 2000"#]
            .iter()
            .all(|it| metrics.contains(it))
    })
    .await;

    assert!(world.run("doctor").await.ok().contains("no other program's Redis group reads packed batches"));
    world.run_in_redis("XGROUP CREATE s:0 theirs 0").await;
    let warning = r#"packed batches of stream `s` in place of records: "theirs""#;
    assert!(world.run("doctor").await.fails_with("1 problem").out.contains(warning));
    assert!(world.run("stream describe s").await.ok().contains(warning));
    eventually("health to name the group", async || {
        let health = get(&world.coordinators, "/coord/v1/monitoring/health").await;
        health.contains("theirs") && health.contains(r#""status":"UP""#)
    })
    .await;
    world.run_in_redis("XGROUP DESTROY s:0 theirs").await;

    let waits = "may still hold packed batches";
    world.run("stream update s --format plain --keep 0").await.exits_with(0, waits);
    assert!(world.run("stream describe s").await.ok().contains(waits));
    assert_eq!(numbers(&world.drain().await), Vec::from_iter(0..2000));
    eventually("the wait to end", async || !world.run("stream describe s").await.ok().contains(waits)).await;
}

#[tokio::test]
async fn a_person_at_a_terminal_is_asked_before_a_change_to_packed() {
    let world = World::with_stream("--shards 1").await;
    for (answer, format) in [("n\n", "plain"), ("y\n", "packed")] {
        let rscctl = world.command("");
        let mut terminal = Command::new("script");
        terminal
            .args(["-qec", r#""$RSCCTL" stream update s --format packed"#, "/dev/null"])
            .env("RSCCTL", RSCCTL);
        terminal.envs(rscctl.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
        terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let shown = feed(terminal, answer).await.out;
        assert!(shown.contains("0.1.0 stop there for good") && shown.contains("Go ahead? [y/N]"), "{shown}");
        assert_eq!(world.described().await["settings"]["format"], format);
    }
}

#[tokio::test]
async fn apply_shows_what_packing_stops_and_changes_nothing_under_a_version_1_member() {
    let world = World::with_stream("--shards 1").await;
    let plan = world.feed("apply - --check", PACKED).await;
    assert!(plan.code == Some(3) && plan.out.contains("format plain -> packed (stops SDKs"), "{plan:?}");

    let client = Client::new(&world.coordinators.url(), &world.redis.url(), "s", "g").unwrap();
    let old = client.token(world.coordinators.token()).consumer("old", Style::Python);
    old.beat().await.unwrap();
    let with_group = format!("{PACKED}[[stream.group]]\nname = \"new\"\n");
    world.feed("apply -", with_group).await.fails_with(r#"`g` read Redis themselves: "old""#);
    world.run("stream update s --format packed").await.fails_with(r#""old" of group `g`"#);
    let stream = world.described().await;
    assert!(
        stream["everPacked"] == false && stream["consumerGroups"] == serde_json::json!(["g"]),
        "{stream}"
    );

    old.leave().await.unwrap();
    world.feed("apply -", PACKED).await.exits_with(0, "0.1.0 stop there for good");
    world.feed("apply - --check", PACKED).await.ok();
}

#[tokio::test]
async fn adopted_keys_are_packed_from_then_on_and_keep_their_records() {
    let world = World::start(1).await;
    world.run_in_redis("XADD s:0 * payload {\"n\":0}\nXGROUP CREATE s:0 g 0").await;
    world.run("stream adopt s --format packed").await.exits_with(0, "0.1.0 stop there for good");
    world.produce(1..500).await;
    assert!(world.length_of("s:0").await < 250);
    assert_eq!(numbers(&world.drain().await), Vec::from_iter(0..500));
}

#[tokio::test]
async fn a_backup_from_before_the_change_is_restored_as_packed_at_a_position_inside_a_batch() {
    let world = World::with_stream("--shards 1").await;
    world.produce(0..10).await;
    world.run("cluster backup rsc.backup").await.ok();
    world.run("stream update s --format packed").await.ok();
    world.produce(10..1000).await;
    assert!(world.length_of("s:0").await < 500);
    assert_eq!(numbers(&world.run("consume s --group g --max 333").await.ok()), Vec::from_iter(0..333));

    let node = world.coordinators.node(1);
    node.wipe().unwrap();
    let restored = Finished::from(node.restore(&world.path("rsc.backup"), &[]).await.unwrap()).ok();
    assert!(restored.contains("its format became `packed` after the backup"), "{restored}");
    node.restart().await.unwrap();
    world.coordinators.renew_token().await.unwrap();
    assert_eq!(world.described().await["settings"]["format"], "packed");
    eventually("the lag from before", async || world.group().await["totalLag"] == 667).await;
    world.produce(1000..1100).await;
    assert_eq!(numbers(&world.drain().await), Vec::from_iter(333..1100));
}
