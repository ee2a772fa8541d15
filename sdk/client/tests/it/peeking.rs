//! Reading without a group.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use rsc::api::{Change, Create, SkipRecord};
use rsc::{EntryId, Error, Peek, PeekBuilder, PeekedRecord, Record, ShardIndex, StreamFormat};
use rsc_protocol::shard::{Delete, Deleted, ShardRef};
use rsc_protocol::{ShardKey, Version};
use rsc_shard::Shards;
use rsc_testkit::eventually;

use crate::world::{Kind, World, assert_once_in_order, in_time, numbered, on_both, plain};

on_both!(each_key_is_in_order_through_reshards_before_and_during_the_read);

const KEYS: usize = 12;

async fn start(kind: Kind, options: Create) -> World {
    let world = World::start(kind, 1).await;
    world.admin.create_stream("orders", options).await.unwrap();
    world
}

fn packed(shards: u32) -> Create {
    Create { format: Some(StreamFormat::Packed), ..plain(shards) }
}

/// Sends these numbers of every key. The last goes alone, so on a packed stream the shards mix both kinds of entry.
async fn send(world: &World, numbers: Range<usize>) {
    let orders = world.client.producer("orders").await.unwrap();
    for number in numbers.start..numbers.end - 1 {
        for key in 0..KEYS {
            orders.enqueue(numbered(key, number)).await.unwrap();
        }
    }
    orders.flush().await.unwrap();
    for key in 0..KEYS {
        orders.send_record(numbered(key, numbers.end - 1)).await.unwrap();
    }
    orders.close().await.unwrap();
}

fn payload(record: PeekedRecord) -> String {
    String::from_utf8(record.payload().to_vec()).unwrap()
}

async fn take(peek: &mut Peek, count: usize) -> Vec<String> {
    peek.take(count).map_ok(payload).try_collect().await.unwrap()
}

async fn all(peek: PeekBuilder) -> Vec<String> {
    take(&mut peek.await.unwrap(), usize::MAX).await
}

fn of_key(key: usize, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{key}/{number}")).collect()
}

async fn each_key_is_in_order_through_reshards_before_and_during_the_read(kind: Kind) {
    let world = start(kind, packed(4)).await;
    let peek = || world.client.peek("orders");
    send(&world, 0..20).await;
    let entries: usize = world.server_of("orders:0").await.call(&["XLEN", "orders:0"]).await.unwrap();
    assert!((1..20).contains(&entries), "{entries} entries are no batches");
    world.scale(2).await;
    send(&world, 20..40).await;

    let mut once = peek().await.unwrap();
    let mut following = peek().follow(true).await.unwrap();
    let mut one_key = peek().key("7").follow(true).await.unwrap();
    let (mut read, mut followed) = (take(&mut once, 5).await, take(&mut following, KEYS * 40).await);
    assert_eq!(take(&mut one_key, 40).await, of_key(7, 0..40));
    // The followers sleep through two generations, and through one in which the stream has no shard.
    world.scale(5).await;
    send(&world, 40..60).await;
    world.scale(0).await;
    world.scale(3).await;
    send(&world, 60..80).await;
    read.extend(take(&mut once, usize::MAX).await);
    assert_once_in_order(&read, KEYS, 40);

    let more = async {
        world.scale(4).await;
        send(&world, 80..100).await;
    };
    let (rest, of_one, ()) = tokio::join!(take(&mut following, KEYS * 60), take(&mut one_key, 60), more);
    followed.extend(rest);
    assert_once_in_order(&followed, KEYS, 100);
    assert_eq!(of_one, of_key(7, 40..100));
    assert_once_in_order(&all(peek()).await, KEYS, 100);
    for key in 0..KEYS {
        assert_eq!(all(peek().key(key.to_string())).await, of_key(key, 0..100));
    }
    assert_eq!(world.admin.stream("orders").await.unwrap().consumer_groups, []);

    world.admin.delete_stream("orders", Change::default()).await.unwrap();
    assert!(matches!(following.next().await, Some(Err(Error::UnknownStream(_)))));
    assert_eq!(following.next().await, None);
}

#[tokio::test]
async fn a_key_is_read_from_its_own_shard_and_without_redrive_marks() {
    let world = start(Kind::Standalone, plain(4)).await;
    world.admin.create_group("orders", "billing", Create::default()).await.unwrap();
    let sent = world.client.producer("orders").await.unwrap().send("k", "hello").await.unwrap();
    let skip = SkipRecord { shard_index: sent.shard, record_id: sent.id, reason: None };
    let letter = world.admin.skip("orders", "billing", skip).await.unwrap().letter.unwrap();
    world.admin.redrive("orders", "billing", &[letter]).await.unwrap();

    let own = format!("~*orders:{}*", sent.shard);
    world.on_every_server(&["ACL", "SETUSER", "one", "on", ">secret", "+@all", &own]).await;
    let redis = world.redis_url.replace("://", "://one:secret@");
    let client = world.builder(world.coordinators.url()).redis(redis).connect().await.unwrap();
    let found: Vec<_> = client.peek("orders").key("k").await.unwrap().try_collect().await.unwrap();
    let record = Record::new("hello").with_key("k");
    let found = Vec::from_iter(found.into_iter().map(|it| (it.record, it.is_redriven)));
    assert_eq!(found, [(record.clone(), false), (record, true)]);
    assert!(matches!(client.peek("orders").await, Err(Error::RedisRefused(_))));
}

#[tokio::test]
async fn times_bound_the_read_and_a_follower_ends_when_its_time_is_up() {
    let world = start(Kind::Standalone, plain(2)).await;
    for (key, id) in
        [("orders:0", "999-9"), ("orders:1", "1000-0"), ("orders:1", "1999-7"), ("orders:0", "2000-0")]
    {
        world.on_every_server(&["XADD", key, id, "payload", id]).await;
    }
    let (peek, at) = (|| world.client.peek("orders"), |ms| UNIX_EPOCH + Duration::from_millis(ms));
    assert_eq!(all(peek().since(at(1000)).until(at(2000))).await, ["1000-0", "1999-7"]);
    assert_eq!(all(peek().since(at(1000)).until(at(1000))).await, [""; 0]);
    assert!(matches!(peek().since(at(2)).until(at(1)).await, Err(Error::Config(_))));
    let soon = SystemTime::now() + Duration::from_millis(500);
    assert_eq!(in_time(all(peek().since(at(2000)).until(soon).follow(true))).await, ["2000-0"]);
    assert!(SystemTime::now() + Duration::from_millis(1) >= soon);
}

#[tokio::test]
async fn trimmed_and_damaged_records_are_reported_and_the_read_goes_on() {
    let world = start(Kind::Standalone, packed(1)).await;
    let run = async |line: &str| world.on_every_server(&Vec::from_iter(line.split(' '))).await;
    let trimmed = Some(Err(Error::Trimmed { shard: ShardIndex(0) }));
    for id in 1..=4 {
        run(&format!("XADD orders:0 {id}-0 payload {id}")).await;
    }
    run("XTRIM orders:0 MINID 2").await;
    let mut peek = world.client.peek("orders").follow(true).await.unwrap();
    run("XTRIM orders:0 MINID 3").await;
    assert_eq!(peek.next().await, trimmed);
    assert_eq!(take(&mut peek, 2).await, ["3", "4"]);

    // What it has read may go. A record that comes and goes between two reads is missed.
    run("XTRIM orders:0 MAXLEN 0").await;
    run("XADD orders:0 5-0 payload 5").await;
    assert_eq!(in_time(take(&mut peek, 1)).await, ["5"]);
    run("XADD orders:0 6-0 payload 6").await;
    run("XADD orders:0 MAXLEN 1 7-0 payload 7").await;
    assert_eq!(in_time(peek.next()).await, trimmed);
    assert_eq!(take(&mut peek, 1).await, ["7"]);

    world.on_every_server(&["XADD", "orders:0", "8-2", "rsc:batch", "3 10 2", "rsc:data", "cut"]).await;
    run("XADD orders:0 9-0 payload 9").await;
    let Some(Err(Error::DamagedBatch { first, last, cause, .. })) = in_time(peek.next()).await else {
        panic!()
    };
    assert_eq!((first, last), (EntryId { ms: 8, seq: 0 }, EntryId { ms: 8, seq: 2 }));
    assert!(cause.ends_with("it is cut short"), "{cause}");
    assert_eq!(take(&mut peek, 1).await, ["9"]);
    assert_eq!(peek.next().now_or_never(), None);
}

#[tokio::test]
async fn a_reader_holds_back_no_trimming_and_tells_of_a_shard_that_went_with_its_records() {
    let world = start(Kind::Standalone, Create { keep: Some(0), ..packed(2) }).await;
    send(&world, 0..5).await;
    let peek = world.client.peek("orders").await.unwrap();
    world.scale(1).await;
    let latest = Create { start_from: Some(rsc::StartFrom::Latest), ..Create::default() };
    world.admin.create_group("orders", "billing", latest).await.unwrap();
    let server = world.server_of("orders:0").await;
    for key in ["orders:0", "orders:1"] {
        eventually("the trim", async || server.call::<u64>(&["XLEN", key]).await.unwrap() == 0).await;
    }
    // The leader would do this a minute later.
    let stream = world.admin.stream("orders").await.unwrap();
    let delete = Delete {
        shard: ShardRef {
            key: ShardKey::plain(&stream.stream_prefix, ShardIndex(1)),
            incarnation: stream.incarnation,
        },
        cluster: world.admin.cluster().await.unwrap().cluster_id.unwrap().into(),
        version: Version(stream.metadata_version.0 + 100),
        only_if_empty: true,
    };
    let shards = Shards::new(world.client.redis().unwrap().clone());
    assert_eq!(shards.delete(&delete).await.unwrap(), Deleted::Done);
    let outcomes = Vec::from_iter([1, 0].map(|shard| Err(Error::Trimmed { shard: ShardIndex(shard) })));
    assert_eq!(peek.collect::<Vec<_>>().await, outcomes);
}

#[tokio::test]
async fn a_follower_reads_large_records_through_a_lost_reply_and_without_a_coordinator() {
    let world = start(Kind::Standalone, packed(1)).await;
    let (client, coordinators) = world.client_behind_proxy().await;
    let mut peek = client.peek("orders").follow(true).await.unwrap();
    coordinators.refuse().await;
    let orders = world.client.producer("orders").await.unwrap();
    let payloads = ["a".into(), "b".repeat(1 << 20), "c".into()];
    for payload in &payloads {
        orders.send("k", payload.clone()).await.unwrap();
    }
    orders.close().await.unwrap();
    let lost = world.server_of("orders:0").await.proxy().drop_reply_to(EntryId::MAX.to_string());
    let (read, ()) = in_time(async { tokio::join!(take(&mut peek, 3), lost.dropped()) }).await;
    assert!(read == payloads);
}
