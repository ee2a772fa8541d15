//! Version 1 consumers: plain heartbeats, `XREADGROUP` and `XACK`, and no answer understood but 200 and `OK`.

use std::collections::BTreeSet;

use rsc_testkit::{Redis, eventually};
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World, indexes};

type Entries = Option<Vec<(String, Vec<(String, Vec<String>)>)>>;

#[derive(PartialEq)]
enum Style {
    /// Lets go of a shard by leaving it out.
    Python,
    /// Reports it as `DRAINING` for a while, then as `REVOKED`.
    Jvm,
}

struct Consumer {
    id: &'static str,
    style: Style,
    api: Api,
    epoch: Value,
    version: Value,
    owned: BTreeSet<u64>,
    /// Shards being given up, with the heartbeats left until they are.
    draining: Vec<(u64, u32)>,
    seen: Vec<String>,
}

impl Consumer {
    fn new(id: &'static str, style: Style, api: Api) -> Self {
        Self {
            id,
            style,
            api,
            epoch: 0.into(),
            version: 0.into(),
            owned: [].into(),
            draining: vec![],
            seen: vec![],
        }
    }

    fn holds(&self) -> BTreeSet<u64> {
        self.draining
            .iter()
            .filter(|(_, left)| *left > 0)
            .map(|(shard, _)| *shard)
            .chain(self.owned.clone())
            .collect()
    }

    async fn beat(&mut self) {
        let revoking = self.draining.iter().map(|&(shard, left)| {
            json!({"shard": {"shardIndex": shard}, "state": if left > 0 { "DRAINING" } else { "REVOKED" }, "inFlight": left})
        });
        let body = json!({
            "protocolVersion": 1, "requestId": "r", "memberId": self.id, "memberName": "worker",
            "memberEpoch": self.epoch, "metadataVersion": self.version,
            "runtimeConsumerCapacity": {"runtimeMaxConcurrency": 4, "availableConcurrency": 4},
            "ownedShards": Vec::from_iter(self.owned.iter().map(|shard| json!({"shardIndex": shard}))),
            "revokingShards": Vec::from_iter(revoking),
        });
        let reply = self.api.post(&format!("{GROUP}/members/{}/heartbeat", self.id), body).await.expect(200);
        assert_eq!(reply["status"], "OK", "{reply}");
        self.draining =
            self.draining.iter().filter_map(|&(shard, left)| Some((shard, left.checked_sub(1)?))).collect();
        let assigned = BTreeSet::from_iter(indexes(&reply["assignment"]["assignedShards"]));
        if self.style == Style::Jvm {
            self.draining.extend(self.owned.difference(&assigned).map(|&shard| (shard, 4)));
        }
        (self.owned, self.epoch, self.version) =
            (assigned, reply["memberEpoch"].clone(), reply["metadataVersion"].clone());
    }

    async fn read(&mut self, redis: &Redis, acknowledge: bool) {
        for key in self.owned.iter().map(|shard| format!("orders:{shard}")) {
            let read = ["XREADGROUP", "GROUP", "billing", self.id, "STREAMS", &key, ">"];
            for (id, fields) in redis
                .call::<Entries>(&read)
                .await
                .unwrap()
                .into_iter()
                .flatten()
                .flat_map(|(_, entries)| entries)
            {
                if acknowledge {
                    redis.call::<u64>(&["XACK", &key, "billing", &id]).await.unwrap();
                    self.seen.push(fields[1].clone());
                }
            }
        }
    }

    async fn leave(&mut self) {
        (self.epoch, self.owned) = ((-1).into(), [].into());
        self.beat().await;
    }
}

/// Runs two consumers until they hold these many shards, checking that no shard ever has both.
async fn settle(redis: &Redis, pair: &mut [Consumer; 2], counts: [usize; 2]) {
    eventually("the consumers to settle", async || {
        for turn in 0..2 {
            pair[turn].beat().await;
            assert!(pair[0].holds().is_disjoint(&pair[1].holds()), "a shard has two owners");
            pair[turn].read(redis, true).await;
        }
        pair.each_ref().map(|consumer| consumer.owned.len()) == counts
            && pair.iter().all(|consumer| consumer.draining.is_empty())
    })
    .await;
}

async fn produce(redis: &Redis, shards: u64, label: &str) -> Vec<String> {
    let payloads = Vec::from_iter((0..shards).map(|shard| format!("{label}-{shard}")));
    for (shard, payload) in payloads.iter().enumerate() {
        let add = [
            "XADD",
            &format!("orders:{shard}"),
            "NOMKSTREAM",
            "MAXLEN",
            "~",
            "1000",
            "*",
            "payload",
            payload,
        ];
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
    let mut pair = [
        Consumer::new("jvm", Style::Jvm, api.clone()),
        Consumer::new("python", Style::Python, world.at(third)),
    ];
    eventually("the first assignment", async || {
        pair[0].beat().await;
        pair[0].owned.len() == 4
    })
    .await;
    let mut sent = produce(redis, 4, "first").await;
    settle(redis, &mut pair, [2, 2]).await;

    leader.kill();
    api.scale(6).await;
    settle(redis, &mut pair, [3, 3]).await;
    sent.extend(produce(redis, 6, "second").await);
    let reshard = api.scale(2).await;
    settle(redis, &mut pair, [1, 1]).await;
    api.until("the reshard to end", &format!("{GROUP}{reshard}"), |reshard| reshard["state"] == "DEPRECATED")
        .await;

    let mut seen = Vec::from_iter(pair.iter().flat_map(|consumer| consumer.seen.clone()));
    seen.sort();
    assert_eq!(seen, sent);
    api.delete(GROUP).await.refused(409, "GROUP_HAS_ACTIVE_MEMBERS", "2 live");
    for consumer in &mut pair {
        consumer.leave().await;
    }
    api.delete(GROUP).await.expect(200);
}

#[tokio::test]
async fn a_successor_gets_the_entries_that_its_predecessor_left_pending() {
    let world = World::start(1).await;
    world.first().create_group(2).await;
    let sent = produce(&world.redis, 2, "record").await;
    for (id, acknowledge) in [("careless", false), ("successor", true)] {
        let mut consumer = Consumer::new(id, Style::Python, world.first());
        eventually("both shards", async || {
            consumer.beat().await;
            consumer.owned.len() == 2
        })
        .await;
        consumer.read(&world.redis, acknowledge).await;
        assert_eq!(consumer.seen == sent, acknowledge);
        consumer.leave().await;
    }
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

    let mut consumer = Consumer::new("late", Style::Jvm, api.clone());
    eventually("the drain", async || {
        consumer.beat().await;
        consumer.read(&world.redis, true).await;
        api.get(&reshard).await.expect(200)["state"] == "DEPRECATED" && consumer.owned.is_empty()
    })
    .await;
    consumer.seen.sort();
    assert_eq!(consumer.seen, sent);
    api.scale(1).await;
    eventually("the new shard", async || {
        consumer.beat().await;
        consumer.owned == [0].into()
    })
    .await;
}

#[tokio::test]
async fn a_member_id_with_awkward_characters_survives_the_hop() {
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
