//! `produce --name` and `consume --to`, and where their state shows.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use rsc_testkit::eventually;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::world::{USAGE, World, feed, get, numbered, numbers, records, signal, wait_for};

impl World {
    async fn peek(&self, stream: &str) -> String {
        self.run(&format!("stream peek {stream}")).await.ok()
    }

    async fn length(&self, stream: &str) -> u64 {
        let described = self.run(&format!("stream describe {stream} --json")).await.json();
        described["shards"].as_array().unwrap().iter().filter_map(|shard| shard["length"].as_u64()).sum()
    }

    /// Asserts that a stream has each of the [`numbered`] lines once, and those of a key in order.
    async fn assert_has(&self, stream: &str, lines: u64) {
        let by_key = |numbers: Vec<u64>| {
            let mut keys = BTreeMap::<_, Vec<_>>::new();
            numbers.into_iter().for_each(|n| keys.entry(n % 7).or_default().push(n));
            keys
        };
        let printed = self.peek(stream).await;
        let found = numbers(&printed);
        let keys = records(&printed).into_iter().map(|record| record["key"].as_str().unwrap().to_owned());
        assert!(keys.eq(found.iter().map(|n| (n % 7).to_string())));
        assert_eq!(found.len() as u64, lines);
        assert!(by_key(found) == by_key((0..lines).collect()));
    }

    fn stage(&self, options: &str, script: &str) -> Command {
        let mut command = self.command(&format!("consume s --group g --to t {options}"));
        command.args(["--exec", script]);
        command
    }
}

#[tokio::test]
async fn an_import_that_is_killed_with_uneven_shards_and_resharded_stores_each_line_once() {
    let world = World::with_stream("--shards 3 --max-len 500").await;
    std::fs::write(world.path("in.jsonl"), numbered(0..6000)).unwrap();
    let import = "produce s in.jsonl --key-field k --name import";
    let timed_out = world.run(&format!("{import} --timeout 1s")).await.fails_with("is full");
    timed_out.fails_with("  unknown:    lines").fails_with("Run the same command again");

    let before = world.length("s").await;
    world.run("stream update s --max-len 1200").await.ok();
    let mut killed = world.command(import).spawn().unwrap();
    eventually("more records", async || world.length("s").await > before).await;
    killed.kill().await.unwrap();
    let listed = world.run("stream producers s").await.ok();
    assert!(listed.contains("import") && listed.contains("open"), "{listed}");

    world.run("stream scale s --shards 5").await.ok();
    let before = world.length("s").await;
    assert!(before < 6000);
    world.run("stream update s --max-len 100000").await.ok();
    let report = world.run(&format!("{import} --json")).await.json();
    assert_eq!((&report["stored"]["records"], &report["storedBefore"]), (&json!(6000), &json!(before)));
    world.assert_has("s", 6000).await;
}

#[tokio::test]
async fn every_form_of_input_is_the_same_when_saved_again_and_may_grow() {
    let world = World::with_stream("--shards 2").await;
    let forms = [
        ("", "a\n\nb", "a\n\nb\nc\n"),
        ("--key-field k", "{\n\"k\":1\n}\n{\"k\":2}\n", "{\n\"k\":1\n}\n{\"k\":2}\n{\"k\":1}"),
        ("--array", "[1,\n2]", "[1,\n2,\n3]\n"),
        ("--csv --key-field k", "k,v\n1,\"a\nb\"\n2,c\n", "k,v\n1,\"a\nb\"\n2,c\n1,d\n"),
    ];
    for (form, (options, first, grown)) in forms.into_iter().enumerate() {
        let line = format!("produce s --name form-{form} {options}");
        assert_eq!(world.feed(&line, first).await.ok(), "Stored 2 records in s.\n");
        let saved_again = format!("\u{feff}{}", grown.replace('\n', "\r\n"));
        let summary = world.feed(&line, saved_again).await.ok();
        assert_eq!(summary, "Stored 1 record in s, and skipped 2 records stored before.\n");
    }
    assert_eq!(world.length("s").await, 12);
}

#[tokio::test]
async fn another_input_is_refused_until_the_name_is_forgotten() {
    let world = World::with_stream("--shards 2").await;
    let import = async |input: String| world.feed("produce s --key-field k --name import", input).await;
    let bad = import(numbered(0..10) + "{}\n").await.fails_with("line 11: it has no field");
    bad.fails_with("stored:     lines 1-10").fails_with("Correct the input");
    import(numbered(0..20)).await.ok();

    let changed = import(numbered(0..30).replace("\"n\":3,", "\"n\":99,")).await;
    changed.fails_with("line 20: here or before, the input differs").fails_with("another --name");
    import(numbered(0..5))
        .await
        .fails_with("line 6: the input ends before this, and `import` has stored line 20");
    import(String::new()).await.fails_with("the input has no record");
    import(numbered(0..5) + "{}\n")
        .await
        .fails_with("line 6: it has no field")
        .fails_with("as far as line 20");
    world.run("produce s --name a/b").await.exits_with(USAGE, "producer name");
    world.assert_has("s", 20).await;

    let listed = &world.run("stream producers s --json").await.json()["producers"][0];
    assert_eq!((&listed["storedThrough"], &listed["runs"]), (&json!(20), &json!(6)));
    let shows_name = async || {
        let metrics = get(&world.coordinators, "/actuator/prometheus").await;
        metrics.contains("stream_named_producers{stream=\"s\"} 1")
    };
    eventually("the name to be counted", shows_name).await;

    world.feed("user add reader --role READ --password-stdin", "secret").await.ok();
    let mut reader = world.command("stream forget-producer s import --yes");
    reader.env_remove("RSC_TOKEN").env("RSC_USERNAME", "reader").env("RSC_PASSWORD", "secret");
    feed(reader, "").await.fails_with("WRITE");
    world.run("stream forget-producer s imprt --yes").await.fails_with("no producer named `imprt`");
    world.run("stream forget-producer s import").await.fails_with("stores the whole input again; add --yes");
    world.run("stream forget-producer s import --yes").await.ok();
    assert_eq!(import(numbered(0..5)).await.ok(), "Stored 5 records in s.\n");
    let log = world.coordinators.node(1).log();
    assert!(log.lines().any(|line| line.contains("/producers/import") && line.contains("done")), "{log}");
}

#[tokio::test]
async fn a_second_run_stops_the_first_and_a_signal_tells_how_to_go_on() {
    let world = World::with_stream("--shards 2").await;
    let line = "produce s --key-field k --name import";
    let started = async |lines| {
        let mut child = world.command(line).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(numbered(0..lines).as_bytes()).await.unwrap();
        eventually("its lines to be stored", async || world.length("s").await == lines).await;
        (child, pipe)
    };
    let (first, mut first_pipe) = started(10).await;
    let (second, _pipe) = started(20).await;
    drop(first_pipe.write_all(numbered(10..30).as_bytes()).await);
    wait_for(first).await.fails_with("another run has taken the name `import`");
    signal(&second, Signal::SIGTERM);
    wait_for(second).await.fails_with("stored:     lines 1-20").fails_with("Run the same command again");
    world.assert_has("s", 20).await;
}

async fn copies_through_kills_and_reshards(order: &str) {
    let world = World::with_stream("--shards 2").await;
    world.run(&format!("group update s g --order {order}")).await.ok();
    world.run("stream create t --shards 3").await.ok();
    let copy = "consume s --group g --to t --member-id m --static-member";
    for (round, reshard) in [(0, "s --shards 3"), (1, "t --shards 2"), (2, "s --shards 1")] {
        world.produce(round * 2000..(round + 1) * 2000).await;
        let before = world.length("t").await;
        let mut killed = world.command(&format!("{copy} --batch-size 3")).spawn().unwrap();
        eventually("more outputs", async || world.length("t").await > before).await;
        world.run(&format!("stream scale {reshard}")).await.ok();
        killed.kill().await.unwrap();
    }
    assert_eq!(world.run(&format!("{copy} --idle-exit 200ms")).await.ok(), "");
    world.assert_has("t", 6000).await;
}

#[tokio::test]
async fn a_copy_ordered_by_shard_is_exact_through_kills_and_reshards() {
    copies_through_kills_and_reshards("shard").await;
}

#[tokio::test]
async fn a_copy_ordered_by_key_is_exact_through_kills_and_reshards() {
    copies_through_kills_and_reshards("key").await;
}

#[tokio::test]
async fn the_lines_of_a_command_that_succeeds_are_its_outputs() {
    for order in ["shard", "key"] {
        let world = World::with_stream("--shards 2").await;
        world.run(&format!("group update s g --order {order}")).await.ok();
        world.run("stream create t --shards 1").await.ok();
        world.produce(0..5).await;
        let script = r#"case $RSC_KEY in
            0) ;;
            1) printf 'a\r\n\nb' ;;
            2) [ -e failed ] || { touch failed; echo first; exit 1; }; echo second ;;
            3) echo dead; exit 65 ;;
            4) [ -e killed ] || { touch killed; echo lost; kill -9 $PPID; exit 1; }; echo again ;;
            5) (sleep 0.2; echo late) & ;;
            6) head -c 9000000 /dev/zero ;;
        esac"#;
        let options = "--member-id m --static-member --max-attempts 3 --idle-exit 200ms";
        assert_eq!(feed(world.stage(options, script), "").await.code, None);
        world.produce(5..7).await;
        assert_eq!(feed(world.stage(options, script), "").await.ok(), "");

        let mut outputs = records(&world.peek("t").await);
        outputs.sort_by_key(|output| output["key"].to_string());
        let outputs = Value::from_iter(outputs.iter().map(|it| json!([it["key"], it["fields"]["payload"]])));
        let expected = [["1", "a"], ["1", ""], ["1", "b"], ["2", "second"], ["4", "again"], ["5", "late"]];
        assert_eq!(outputs, json!(expected), "{order}");
        let letters = world.run("dlq list s g").await.ok();
        assert!(letters.contains("65") && letters.contains("cannot emit"), "{letters}");
    }
}

#[tokio::test]
async fn max_copies_exactly_that_many_and_a_wrong_stream_is_refused() {
    let world = World::with_stream("--shards 1").await;
    world.produce(0..50).await;
    world.run("consume s --group g --to t").await.fails_with("rscctl stream create t");
    world.run("consume s --group g --to s").await.fails_with("without end");
    world.run("consume s --group g --to t --post http://127.0.0.1:1").await.exits_with(USAGE, "--post");
    world.run("stream create t --shards 2").await.ok();
    for copied in [20, 40] {
        world.run("consume s --group g --to t --max 20").await.ok();
        world.assert_has("t", copied).await;
    }
}

#[tokio::test]
async fn outputs_that_wait_are_shown_everywhere_and_stored_by_the_next_run() {
    let world = World::with_stream("--shards 1").await;
    world.run("stream create t --shards 1 --max-len 1").await.ok();
    world.feed("produce t", "in the way").await.ok();
    world.produce(0..10).await;
    let stage = world.command("consume s --group g --to t --idle-exit 100ms").spawn().unwrap();
    let is_blocked = async || world.run("top --once").await.ok().contains("outputs wait");
    eventually("the stage to be held up", is_blocked).await;
    let described = world.run("group describe s g").await.ok();
    assert!(described.contains("Waiting outputs:    10") && described.contains("is full"), "{described}");
    assert!(world.run("doctor").await.out.contains("has not been able to store the outputs"));
    let metrics = get(&world.coordinators, "/actuator/prometheus").await;
    assert!(metrics.contains("group_waiting_outputs{stream=\"s\",group=\"g\"} 10"), "{metrics}");
    assert!(metrics.contains("kind=\"waiting_outputs\"} 1"), "{metrics}");

    signal(&stage, Signal::SIGTERM);
    wait_for(stage).await.exits_with(0, "has 10 outputs still waiting");
    let plan = world.feed("apply - --prune --check", "[[stream]]\nname = 's'\nshards = 1\n").await.out;
    assert!(plan.contains("lose 10 waiting outputs"), "{plan}");
    for delete in ["group delete s g", "stream delete s"] {
        world.run(delete).await.fails_with("lose 10 waiting outputs");
    }
    world.run("stream scale s --shards 2 --wait").await.exits_with(0, "stored its waiting outputs");

    world.run("stream update t --max-len 100").await.ok();
    assert_eq!(world.drain().await, "");
    assert_eq!((world.length("t").await, &world.group().await["waitingOutputs"]), (11, &json!(0)));
}
