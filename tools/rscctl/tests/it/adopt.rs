//! `rscctl stream adopt`.

use rsc_testkit::eventually;
use rsc_testkit::version_1::{Client, Style};
use serde_json::json;

use crate::world::{World, coordinators, feed, records};

impl World {
    /// Both shards of `s` byte for byte, with their groups and pending entries.
    async fn dump(&self) -> [Vec<u8>; 2] {
        [self.redis.call(&["DUMP", "s:0"]).await.unwrap(), self.redis.call(&["DUMP", "s:1"]).await.unwrap()]
    }

    async fn key_count(&self) -> u64 {
        self.redis.call(&["DBSIZE"]).await.unwrap()
    }
}

/// Records from 1970. Of `s:0`, `g` has acknowledged 1 and 3, and `h` has acknowledged 1 and holds 2 and 3.
const OLD_STREAM: &str = "XGROUP CREATE s:0 g 0 MKSTREAM
    XGROUP CREATE s:1 g 0 MKSTREAM
    XGROUP CREATE s:0 h 0
    XGROUP CREATE s:1 h 0
    XADD s:0 1-0 payload 1
    XADD s:0 2-0 payload 2
    XADD s:0 3-0 payload 3
    XADD s:0 4-0 payload 4
    XADD s:1 5-0 payload 5
    XREADGROUP GROUP g old COUNT 3 STREAMS s:0 >
    XREADGROUP GROUP h old COUNT 3 STREAMS s:0 >
    XACK s:0 g 1-0 3-0
    XACK s:0 h 1-0";

#[tokio::test]
async fn an_adoption_changes_no_shard_and_each_group_goes_on_where_it_stood() {
    let world = World::start(1).await;
    world.run_in_redis(OLD_STREAM).await;
    let before = world.dump().await;
    let plan = world.run("stream adopt s --dry-run --json").await.json();
    assert_eq!(
        [&plan["dryRun"], &plan["shardCount"], &plan["records"]],
        [&json!(true), &json!(2), &json!(5)]
    );
    let group = |name, lag, pending| json!({"consumerGroup": name, "lag": lag, "pendingCount": pending});
    assert_eq!(plan["consumerGroups"], json!([group("g", 3, 1), group("h", 4, 2)]));
    assert_eq!(world.key_count().await, 2);

    // An old deployment script may get here first. It must do no harm.
    world.run("stream create s --shards 4").await.fails_with("rscctl stream adopt s");
    eventually("the undoing", async || {
        world.redis.call::<u64>(&["EXISTS", "s:2", "s:3"]).await.unwrap() == 0
    })
    .await;
    let shown = world.run("stream adopt s --shards 2").await.ok();
    assert!(shown.starts_with("Adopted stream s with 2 shards, 5 records and 2 groups."), "{shown}");
    assert!(shown.contains("Retention:     no limit"), "{shown}");
    assert_eq!(world.dump().await, before);
    world.run("stream adopt s").await.fails_with("already exists");

    let mut read = Vec::from_iter(records(&world.drain().await).iter().map(|it| it["id"].to_string()));
    read.sort();
    assert_eq!(read, [r#""2-0""#, r#""4-0""#, r#""5-0""#]);
    let client = Client::new(&world.coordinators.url(), &world.redis.url(), "s", "h").unwrap();
    let member = client.token(world.coordinators.token()).consumer("new", Style::Python);
    eventually("both shards", async || member.beat().await.is_ok() && member.owned().len() == 2).await;
    let entries = member.read(10).await.unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry.payload)), ["2", "3", "4", "5"]);
    for entry in &entries {
        member.ack(entry).await.unwrap();
    }

    // Everything is read and decades old. Only `keep` is asked for, so only `keep` removes anything.
    world.run("stream update s --keep 2").await.ok();
    eventually("the trim", async || world.length_of("s:0").await < 4).await;
    assert_eq!(world.length_of("s:0").await, 2);
}

#[tokio::test]
async fn a_key_that_a_scale_in_left_behind_is_not_counted_as_a_shard_unasked() {
    let world = World::start(1).await;
    world.run_in_redis(&format!("{OLD_STREAM}\nXADD s:0 * payload 6")).await;
    world.run("stream adopt s").await.fails_with("the keys from `s:1` on got their last record long before");
    world.run("stream adopt s --shards 2").await.ok();
}

#[tokio::test]
async fn keys_that_are_no_whole_stream_are_refused_with_the_cause() {
    let world = World::start(1).await;
    for (setup, options, cause) in [
        ("FLUSHALL", "", "has no key `s:0`"),
        ("", "--shards 3", "it has 2 shard key(s), not 3"),
        ("", "--shards 1", "`s:1` lies beyond its 1 shard(s)"),
        ("XADD s:200 * a b", "", "`s:2` is missing, although `s:200` exists"),
        ("DEL s:0", "", "`s:0` is missing"),
        ("SET s:0 text", "", "`s:0` is a string, not a stream"),
        ("XGROUP DESTROY s:1 h", "", "`s:1` has no group `h`"),
        ("", "--group nobody", "has no group `nobody`"),
        ("XGROUP CREATE s:0 a/\x1b[2J 0", "", "invalid group name"),
        ("SET {s:1}:guard mine", "", "`{s:1}:guard` is in the way"),
        ("", "--max-len 0", "maxLen is 0"),
        ("", "--overflow drop-oldest", "--yes"),
    ] {
        world.run_in_redis(&format!("FLUSHALL\n{OLD_STREAM}\n{setup}")).await;
        let keys = world.key_count().await;
        let refused = world.run(&format!("stream adopt s {options}")).await.fails_with(cause);
        assert!(!refused.err.contains('\x1b'));
        assert_eq!(world.key_count().await, keys, "{cause}");
    }

    world.run_in_redis("XGROUP CREATE s:0 a/b 0\nHSET s:17 an order").await;
    let adopted = world.run("stream adopt s --group g --retention 30d --json").await.json();
    assert_eq!(adopted["foreignGroups"], json!(["a/b", "h"]));
    assert_eq!(adopted["settings"]["retentionMs"], 30 * 86_400_000u64);
    assert_eq!(world.run("stream describe s --json").await.json()["consumerGroups"], json!(["g"]));

    let other = coordinators(1, &world.redis.direct_url());
    let (other, mut adopt) = (other.start().await.unwrap(), world.command("stream adopt s --group g"));
    adopt.env("RSC_URL", other.url()).env("RSC_TOKEN", other.token());
    feed(adopt, "").await.fails_with("belongs to the coordinator cluster");
}
