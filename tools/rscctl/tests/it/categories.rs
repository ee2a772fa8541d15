//! `rscctl category`, and what `doctor` says of categories.

use serde_json::{Value, json};

use crate::world::{World, records};

const EXPORT: &str = include_str!("../fixtures/v1/export.jsonl");

#[tokio::test]
async fn a_category_is_written_read_exported_and_imported_with_nothing_lost() {
    let world = World::start(1).await;
    world.run("category read bank ada").await.fails_with("rscctl category create bank");
    world.run("category create bank --shards 2").await.ok();
    let copy = world.run("category create copy --shards 2 --format packed --json").await.json();
    assert_eq!(copy["feed"]["format"], "packed");
    let import = async |name: &str, text: &str| world.feed(&format!("category import {name}"), text).await;

    let cut_short = String::from_iter(EXPORT.split_inclusive('\n').take(2));
    import("bank", &cut_short).await.fails_with("cut short after line 2");
    import("bank", &format!("\u{feff}{}", EXPORT.replace('\n', "\r\n\r\n"))).await.ok();
    assert_eq!(world.run("category export bank").await.ok(), EXPORT);
    for (from, to, cause) in [
        ("AP8K", "AP8L", "line 2: event id"),
        ("\"trace\":\"\"}", "\"trace\":\"\"},\"extra\":1", "line 2: unknown field `extra`"),
        ("\"format\":1", "\"format\":2", "format 2"),
        ("\"end\":3", "\"end\":4", "had 4 commits and snapshots"),
        ("\"ada\",\"version\":3", "\"bob\",\"version\":3", "line 3: aggregate \"bob\" is at version 0"),
    ] {
        import("bank", &EXPORT.replace(from, to)).await.fails_with(cause);
    }

    let append =
        async |options: &str, text| world.feed(&format!("category append bank {options}"), text).await;
    let two = "{\"type\":\"A\",\"json\":{\"n\": 1.0}}\n{\"type\":\"B\",\"json\":null}\n";
    append("ada --expect 2", two).await.fails_with("is at version 3");
    append("ada", "{\"type\":\"A\"}\n{\"type\":\"B\",\"payload\":{\"n\":1}}")
        .await
        .fails_with("line 2: expected a `payload`");
    append("ada", "").await.fails_with("at least one event");
    assert_eq!(append("ada --expect 3 --json", two).await.json(), json!({"firstVersion": 4, "version": 5}));
    append("bob --expect no-stream --type Opened --payload \x1b[2J", "").await.ok();
    let read = records(&world.run("category read bank ada --backward --max 2").await.ok());
    let shown = Vec::from_iter(read.iter().map(|event| json!([event["version"], event["payload"]])));
    assert_eq!(shown, [json!([5, "null"]), json!([4, "{\"n\": 1.0}"])]);
    assert_eq!(world.length_of("bank:0").await + world.length_of("bank:1").await, 4);

    let totals = json!({"commits": 4, "events": 6, "snapshots": 1});
    assert_eq!(world.run("category export bank all.jsonl --json").await.json(), totals);
    world.run("category export bank all.jsonl").await.fails_with("exists");
    assert_eq!(world.run("category import copy all.jsonl --json").await.json(), totals);
    let exported = std::fs::read_to_string(world.path("all.jsonl")).unwrap();
    assert_eq!(world.run("category export copy").await.ok(), exported.replacen("bank", "copy", 1));

    world.run("group create bank p").await.ok();
    let described = world.run("category describe bank --json").await.json();
    assert_eq!(
        (&described["commits"], &described["projections"]),
        (&json!(4), &json!([{"name": "p", "lag": 4}]))
    );
    world.feed("produce bank", "x\n").await.fails_with("feed of a category");
    world.run("stream delete bank --yes").await.fails_with("rscctl category delete");
    world.run("category delete copy --yes").await.ok();
    assert_eq!(world.run("category list --json").await.json()["categories"].as_array().unwrap().len(), 1);

    let findings = async || {
        let report: Value = serde_json::from_str(&world.run("doctor --json").await.out).unwrap();
        let own = report["findings"].as_array().unwrap().iter().filter(|it| it["check"] == "categories");
        String::from_iter(own.map(|it| format!("{}: {}\n", it["level"], it["message"])))
    };
    let risks = findings().await;
    assert!(risks.contains("in a restart") && risks.contains("only grow"), "{risks}");
    world.redis.call::<()>(&["CONFIG", "SET", "appendonly", "yes", "maxmemory", "1gb"]).await.unwrap();
    assert!(findings().await.starts_with("\"ok\": \"4 commits"));
    world.redis.call::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await.unwrap();
    world.redis.call::<()>(&["DEL", "{bank/5}"]).await.unwrap();
    let problems = findings().await;
    assert!(problems.contains("1 missing bucket") && problems.contains("can evict"), "{problems}");
}
