//! Version 1 clients, step by step. They understand no answer but 200 and `OK`.

use std::time::Duration;

use rsc_testkit::version_1::{Client, Consumer, Style};
use rsc_testkit::{Coordinator, Redis, eventually};
use serde_json::json;

use crate::harness::{GROUP, STREAM, World};

fn client(world: &World, node: &Coordinator) -> Client {
    let client = Client::new(&node.direct_url(), &world.redis.url(), "orders", "billing");
    client.unwrap().token(world.cluster.token())
}

/// One heartbeat, then the payloads of all that it can read and acknowledge.
async fn step(consumer: &Consumer) -> Vec<String> {
    consumer.beat().await.unwrap();
    assert_eq!(consumer.refusals(), [""; 0]);
    let entries = consumer.read(100).await.unwrap();
    for entry in &entries {
        consumer.ack(entry).await.unwrap();
    }
    entries.into_iter().map(|entry| entry.payload).collect()
}

async fn until_owning(consumer: &Consumer, shards: usize) {
    eventually(&format!("{shards} shards"), async || {
        consumer.beat().await.unwrap();
        consumer.owned().len() == shards
    })
    .await;
}

/// Runs two consumers until they hold these many shards, checking that no shard ever has both.
async fn settle(pair: &[Consumer; 2], counts: [usize; 2], seen: &mut Vec<String>) {
    eventually("the consumers to settle", async || {
        for consumer in pair {
            seen.extend(step(consumer).await);
            let [first, second] = pair.each_ref().map(|it| &it.owned() | &it.revoking());
            assert!(first.is_disjoint(&second), "a shard has two owners");
        }
        pair.each_ref().map(|consumer| consumer.owned().len()) == counts
            && pair.iter().all(|consumer| consumer.revoking().is_empty())
    })
    .await;
}

/// Puts one record into each shard.
async fn produce(redis: &Redis, shards: u64, label: &str) -> Vec<String> {
    let payloads = Vec::from_iter((0..shards).map(|shard| format!("{label}-{shard}")));
    for (shard, payload) in payloads.iter().enumerate() {
        let add = ["XADD", &format!("orders:{shard}"), "NOMKSTREAM", "*", "payload", payload];
        redis.call::<String>(&add).await.unwrap();
    }
    payloads
}

#[tokio::test]
async fn both_styles_go_through_handovers_a_leader_kill_and_reshards_and_lose_nothing() {
    let world = World::start(3).await;
    let ([leader, second, third], redis) = (world.roles().await, &world.redis);
    let api = world.at(second);
    api.create_group(4).await;
    let pair = [
        client(&world, second).consumer("jvm", Style::Jvm),
        client(&world, third).basic("admin", world.cluster.admin_password()).consumer("py", Style::Python),
    ];
    until_owning(&pair[0], 4).await;
    let (mut sent, mut seen) = (produce(redis, 4, "first").await, Vec::new());
    settle(&pair, [2, 2], &mut seen).await;

    leader.kill();
    seen.extend(step(&pair[1]).await);
    api.scale(6).await;
    settle(&pair, [3, 3], &mut seen).await;
    sent.extend(produce(redis, 6, "second").await);
    let reshard = api.scale(2).await;
    settle(&pair, [1, 1], &mut seen).await;
    api.until("the reshard to end", &format!("{GROUP}{reshard}"), |reshard| reshard["state"] == "DEPRECATED")
        .await;

    seen.sort();
    assert_eq!(seen, sent);
    api.delete(GROUP).await.refused(409, "GROUP_HAS_ACTIVE_MEMBERS", "2 live");
    for consumer in &pair {
        consumer.leave().await.unwrap();
    }
    api.delete(GROUP).await.expect(200);
}

#[tokio::test]
async fn a_jvm_member_keeps_a_shard_while_it_drains_and_an_evicted_member_joins_again() {
    let world = World::start(1).await;
    let (api, client) = (world.first(), client(&world, world.cluster.node(1)));
    api.create_group(2).await;
    produce(&world.redis, 2, "record").await;
    let (jvm, python) = (client.consumer("jvm", Style::Jvm), client.consumer("python", Style::Python));
    until_owning(&jvm, 2).await;
    let in_flight = jvm.read(1).await.unwrap();
    for _ in 0..4 {
        python.beat().await.unwrap();
        jvm.beat().await.unwrap();
    }
    assert_eq!((python.owned().len(), jvm.revoking().len()), (0, 1));
    for entry in &in_flight {
        jvm.ack(entry).await.unwrap();
    }
    jvm.beat().await.unwrap();
    until_owning(&python, 1).await;
    assert_eq!(step(&python).await, [""; 0]);

    jvm.leave().await.unwrap();
    api.post(&format!("{GROUP}/members/python/evict"), json!({})).await.expect(200);
    until_owning(&python, 2).await;
    assert_eq!(python.refusals(), ["UNKNOWN_MEMBER_ID"]);
}

#[tokio::test]
async fn a_stream_scaled_to_zero_is_drained_and_can_grow_again() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    let sent = produce(&world.redis, 2, "record").await;
    let reshard = format!("{GROUP}{}", api.scale(0).await);
    api.until("no shards", &format!("{STREAM}/producer-routing"), |routing| routing["shards"] == json!([]))
        .await;
    api.until("the wait for the group", &reshard, |reshard| reshard["state"] == "DRAINING").await;

    let (consumer, mut seen) = (client(&world, world.cluster.node(1)).consumer("late", Style::Jvm), vec![]);
    eventually("the drain", async || {
        seen.extend(step(&consumer).await);
        api.get(&reshard).await.expect(200)["state"] == "DEPRECATED" && consumer.owned().is_empty()
    })
    .await;
    seen.sort();
    assert_eq!(seen, sent);
    api.scale(1).await;
    until_owning(&consumer, 1).await;
}

#[tokio::test]
async fn a_producer_that_misses_a_key_fetches_its_routing_again() {
    let world = World::start(1).await;
    let (api, client) = (world.first(), client(&world, world.cluster.node(1)));
    let mut producer = client.routing_cache(Duration::MAX).producer();
    api.create_group(12).await;
    assert_eq!(producer.send("hello", "").await.unwrap(), 7);
    api.scale(2).await;
    assert_eq!(producer.send("hello", "").await.unwrap(), 7, "the removed shard still takes it");
    api.delete(STREAM).await.expect(200);
    api.create_group(1).await;
    assert_eq!(producer.send("hello", "").await.unwrap(), 0);
}

/// The script of version 1's Terraform module, which reads JSON with `sed`.
#[tokio::test]
async fn the_terraform_script_of_version_1_converges_however_often_it_runs() {
    let world = World::start(3).await;
    let api = world.at(world.roles().await[1]);
    let shard_count = async || {
        let routing = api.get(&format!("{GROUP}/producer-routing")).await.text;
        let (_, rest) = routing.lines().find_map(|line| line.rsplit_once("\"shardCount\":")).unwrap();
        rest.trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap().parse::<u32>().unwrap()
    };
    for (wanted, created, found) in [(4, 201, 4), (4, 409, 4), (9, 409, 4), (2, 409, 9), (2, 409, 2)] {
        let create = json!({"initialShardCount": wanted, "requestedBy": "terraform", "reason": "apply"});
        assert_eq!((api.post(GROUP, create).await.status, shard_count().await), (created, found));
        if found != wanted {
            api.scale(wanted).await;
            eventually("the count", async || shard_count().await == wanted).await;
        }
    }
}

#[tokio::test]
async fn a_member_id_with_awkward_characters_survives_forwarding() {
    let world = World::start(3).await;
    let [_, follower, _] = world.roles().await;
    let api = world.at(follower);
    api.create_group(1).await;
    let id = "pod é?#%{\\}'";
    let beat = json!({"protocolVersion": 1, "requestId": "r", "memberId": id, "memberEpoch": 0});
    let path = format!("{GROUP}/members/pod%20%C3%A9%3F%23%25%7B%5C%7D'/heartbeat?x='");
    let reply = api.post(&path, beat).await.expect(200);
    assert_eq!([&reply["status"], &reply["memberId"]], ["OK", id]);
}

#[tokio::test]
async fn a_create_with_no_start_does_not_move_another_programs_group_past_its_records() {
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    for command in ["XGROUP CREATE orders:0 audit 0 MKSTREAM", "XADD orders:0 1-0 payload unread"] {
        redis.call::<()>(&Vec::from_iter(command.split(' '))).await.unwrap();
    }
    api.post("/streams/orders/adopt", json!({"consumerGroups": []})).await.expect(201);
    let group = "/streams/orders/groups/audit";
    api.post(group, json!({})).await.refused(409, "GROUP_ALREADY_EXISTS", "would skip its unread records");
    api.post(group, json!({"startFrom": "earliest"})).await.expect(201);
    api.until("its record", &format!("{group}/shards"), |shards| shards["totalLag"] == 1).await;
}
