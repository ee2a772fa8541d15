use nix::sys::signal::Signal;
use rsc_testkit::eventually;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};

use crate::world::{World, numbered, numbers, records, signal, wait_for};

/// A producer on an open pipe, with one line stored.
async fn started(world: &World, options: &str) -> (Child, ChildStdin) {
    let mut child = world.command(&format!("produce s {options}")).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(b"first\n").await.unwrap();
    eventually("the first line to be stored", async || world.length_of("s:0").await == 1).await;
    (child, pipe)
}

#[tokio::test]
async fn a_file_as_people_save_it_comes_out_clean() {
    let world = World::with_stream("--shards 1").await;
    let text = "\u{feff}{\"k\":\"é\"}\r\n\r\n{\"k\":1.0}\r\n{\"k\":123456789012345678901234567890}";
    std::fs::write(world.path("in.jsonl"), text).unwrap();
    assert_eq!(world.run("produce s in.jsonl --key-field k").await.ok(), "Stored 3 records in s.\n");
    world.feed("produce s", b"\xff\x00\n").await.ok();

    let printed = records(&world.drain().await);
    let keys: Vec<_> = printed.iter().map(|record| record["key"].clone()).collect();
    assert_eq!(keys, [json!("é"), json!("1.0"), json!("123456789012345678901234567890"), Value::Null]);
    assert_eq!(printed[0]["fields"], json!({ "payload": "{\"k\":\"é\"}" }));
    assert_eq!(printed[3]["fields"], json!({ "payload": { "base64": "/wA=" } }));
}

#[tokio::test]
async fn a_json_array_pretty_json_and_a_csv_export_give_the_same_records() {
    let world = World::with_stream("--shards 1").await;
    let rows = [json!({ "k": "007", "say": "a, \"b\"\nc" }), json!({ "k": "é", "say": "" })];
    let csv = "\u{feff}k;say\r\n007;\"a, \"\"b\"\"\nc\"\r\né;\r\n";
    let produce = async |options: &str, text: &str| {
        world.feed(&format!("produce s --key-field k {options}"), text).await
    };
    produce("", csv).await.fails_with("add --csv");
    produce("--csv", csv).await.ok();
    for text in
        [json!(rows).to_string(), format!("{:#}", json!(rows)), format!("{:#}\n{:#}", rows[0], rows[1])]
    {
        produce("", &text).await.ok();
    }
    let printed = records(&world.drain().await);
    assert_eq!(printed.len(), 8);
    for (record, row) in printed.iter().zip(rows.iter().cycle()) {
        assert_eq!((&record["key"], &record["fields"]["payload"]), (&row["k"], &json!(row.to_string())));
    }

    let ended = produce("--json", r#"[{"k":1},{"k":2},{}]"#).await.fails_with("element 3: it has no field");
    let ended = ended.fails_with("elements 1-2 (2 records)").fails_with("everything from element 3 on");
    assert_eq!(serde_json::from_str::<Value>(&ended.out).unwrap()["unit"], "element");
    let ended = produce("", "{\n\"k\":1\n}\n{\n}\n").await.fails_with("line 4: it has no field");
    ended.fails_with("lines 1-3 (1 record)").fails_with("everything from line 4 on");
}

#[tokio::test]
async fn events_and_imports_are_read_from_arrays_too() {
    let world = World::start(1).await;
    let publish = async |options: &str, text| {
        world.feed(&format!("events publish news tick --namespace shop {options}"), text).await
    };
    assert_eq!(publish("", "[1,2]\n{\n}\n").await.ok(), "Published 2 events.\n");
    publish("", "[1,\n2,\n3]").await.fails_with("--array");
    assert_eq!(publish("--array", "[1,\n2,\n3]").await.ok(), "Published 3 events.\n");
    assert_eq!(publish("--csv", "a,b\n1,2\n").await.ok(), "Published 1 event.\n");

    let export = include_str!("../fixtures/v1/export.jsonl");
    world.run("category create bank --shards 1").await.ok();
    world.feed("category import bank", format!("{:#}", json!(records(export)))).await.ok();
    assert_eq!(world.run("category export bank").await.ok(), export);
}

#[tokio::test]
async fn the_largest_record_passes_and_one_byte_more_is_refused() {
    let world = World::with_stream("--shards 1").await;
    let largest = "x".repeat(rsc::limits::RECORD_BYTES - "payload".len());
    let ended = world.feed("produce s", format!("{largest}\r\n{largest}x\n")).await;
    ended.fails_with("line 2: the record has 8388609 bytes").fails_with("stored:     line 1\n");
    assert!(records(&world.drain().await)[0]["fields"]["payload"] == largest);
}

#[tokio::test]
async fn a_bad_line_stops_the_run_after_all_before_it_are_stored() {
    let world = World::with_stream("--shards 3").await;
    let input = format!("{}\n{{\"n\":0}}\n{}", numbered(0..2000), numbered(2000..3000));
    let ended = world.feed("produce s --key-field k", input).await;
    ended
        .fails_with("line 2002: it has no field \"k\"")
        .fails_with("lines 1-2000")
        .fails_with("unknown:    none");
    let mut stored = numbers(&world.drain().await);
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..2000));
}

#[tokio::test]
async fn with_full_shards_the_report_lists_exactly_what_redis_holds() {
    let world = World::with_stream("--shards 3 --max-len 600").await;
    let ended = world.feed("produce s --key-field k --timeout 3s --json", numbered(1..5000)).await;
    let report: Value = serde_json::from_str(&ended.fails_with("is full").out).unwrap();
    assert_eq!(report["unknown"]["records"], 0);
    let ranges: Vec<[u64; 2]> = serde_json::from_value(report["stored"]["lines"].clone()).unwrap();
    let mut stored = numbers(&world.drain().await);
    stored.sort_unstable();
    assert!(!stored.is_empty());
    assert_eq!(stored, Vec::from_iter(ranges.iter().flat_map(|&[first, last]| first..=last)));
}

#[tokio::test]
async fn ctrl_c_on_a_quiet_pipe_reports_what_was_stored() {
    let world = World::with_stream("--shards 1").await;
    let (child, _pipe) = started(&world, "").await;
    signal(&child, Signal::SIGINT);
    wait_for(child).await.fails_with("line 2: interrupted").fails_with("stored:     line 1\n");
}

#[tokio::test]
async fn a_line_that_redis_never_answers_is_unknown() {
    let world = World::with_stream("--shards 1").await;
    let (child, mut pipe) = started(&world, "").await;
    let held = world.redis.proxy().hold_request("second");
    pipe.write_all(b"second\n").await.unwrap();
    held.caught().await;
    world.redis.proxy().black_hole();
    signal(&child, Signal::SIGTERM);
    wait_for(child).await.fails_with("stored:     line 1\n").fails_with("unknown:    line 2\n");
}

#[tokio::test]
async fn a_failure_ends_the_run_while_the_pipe_is_still_open() {
    let world = World::with_stream("--shards 1").await;
    let (child, mut pipe) = started(&world, "--timeout 2s").await;
    world.run("stream delete s --yes").await.ok();
    eventually("the shard to go", async || world.length_of("s:0").await == 0).await;
    pipe.write_all(b"second\n").await.unwrap();
    wait_for(child).await.fails_with("line 2: stream `s` was deleted");
}

#[tokio::test]
async fn lines_that_redis_lost_are_not_reported_as_stored() {
    let world = World::with_stream("--shards 1").await;
    let (child, mut pipe) = started(&world, "").await;
    world.redis.call::<()>(&["FLUSHALL"]).await.unwrap();
    pipe.write_all(b"second\n").await.unwrap();
    drop(pipe);
    wait_for(child).await.fails_with("Redis lost").fails_with("stored:     none");
}

#[tokio::test]
async fn a_short_timeout_also_shortens_the_wait_for_the_coordinators() {
    let world = World::with_stream("--shards 1").await;
    world.coordinators.node(1).kill();
    let mut patient = world.command("produce s").spawn().unwrap();
    world.run("produce s --timeout 1s").await.fails_with("nothing was sent");
    let second = world.run("produce s --timeout 1s").await.fails_with("coordinator");
    assert!(patient.try_wait().unwrap().is_none(), "the default wait ended first: {second:?}");
}

#[tokio::test]
async fn the_keys_of_other_shards_are_sent_while_one_shard_is_full_and_its_own_follow_in_order() {
    let world = World::with_stream("--shards 2 --max-len 100").await;
    let [hot, cold] = [0, 1].map(|shard| {
        (0u32..)
            .find(|key| {
                rsc_protocol::shard_for_key(key.to_string().as_bytes(), 2.try_into().unwrap()).0 == shard
            })
            .unwrap()
    });
    // More records for the full shard than the producer's buffer holds, and only then the other key's.
    let line =
        |number: u64| format!("{{\"n\":{number},\"k\":{}}}\n", if number < 34_000 { hot } else { cold });
    std::fs::write(world.path("input"), String::from_iter((0..34_050).map(line))).unwrap();
    let child = world.command("produce s input --key-field k").spawn().unwrap();
    rsc_testkit::eventually("the other key's records", async || world.length_of("s:1").await == 50).await;
    assert!(world.length_of("s:0").await < 1000);

    world.run("stream update s --max-len 100000").await.ok();
    assert_eq!(crate::world::wait_for(child).await.ok(), "Stored 34,050 records in s.\n");
    let in_order = "local n = 0 for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do \
                    if not table.concat(entry[2]):find('\"n\":' .. n .. ',', 1, true) then break end n = n + 1 end return n";
    assert_eq!(world.redis.call::<u64>(&["EVAL", in_order, "1", "s:0"]).await.unwrap(), 34_000);
}
