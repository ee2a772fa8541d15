//! A group's order, and its held keys. Most are made by a redrive, which needs no consumer.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use rsc_protocol::{KeyHash, shard_for_key};
use rsc_testkit::eventually;
use serde_json::{Value, json};

use crate::harness::{Answer, Api, GROUP, STREAM, World};
use crate::held::Member;
use crate::monitoring::{add, assert_has, scrape};
use crate::users;

const FIGURES: &str = "/monitoring/streams/orders/groups/billing/shards";

fn shard_of(key: &str, shards: u32) -> u32 {
    shard_for_key(key.as_bytes(), NonZeroU32::new(shards).unwrap()).0
}

fn column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

async fn post(api: &Api, route: &str, body: Value) -> Answer {
    api.post(&format!("{GROUP}/{route}"), body).await
}

async fn get(api: &Api, route: &str) -> Value {
    api.get(&format!("{GROUP}/{route}")).await.expect(200)
}

async fn by_key(world: &World, shards: u32) -> Api {
    let group =
        world.first().post(GROUP, json!({"initialShardCount": shards, "order": "key"})).await.expect(201);
    assert_has(&group, json!({"order": "key", "mayHaveSlices": true}));
    world.first()
}

/// Stores a record in `shard`, and gives it up. Returns its letter.
async fn letter(world: &World, shard: u32, key: Option<&str>) -> Value {
    let stream = format!("orders:{shard}");
    let mut command = vec!["XADD", &stream, "*", "payload", "x"];
    command.extend(key.into_iter().flat_map(|key| ["rsc:key", key]));
    let id: String = world.redis.call(&command).await.unwrap();
    post(&world.first(), "skip", json!({"shardIndex": shard, "recordId": id})).await.expect(200)["letter"]
        .take()
}

async fn hold(world: &World, shard: u32, key: Option<&str>) {
    let body = json!({"ids": [letter(world, shard, key).await]});
    assert_eq!(post(&world.first(), "dead-letters/redrive", body).await.expect(200)["done"], 1);
}

/// A member that reads Redis itself joins `group`.
async fn join_as_version_1(api: &Api, group: &str) -> Value {
    let body = json!({"protocolVersion": 1, "requestId": "r", "memberId": "old", "memberEpoch": 0});
    api.post(&format!("{group}/members/old/heartbeat"), body).await.expect(200)
}

#[tokio::test]
async fn a_groups_order_changes_both_ways_and_excludes_old_members() {
    let world = World::start(1).await;
    let api = world.first();
    assert_has(&api.create_group(2).await, json!({"order": "shard", "mayHaveSlices": false}));
    assert_eq!(join_as_version_1(&api, GROUP).await["status"], "OK");
    api.patch(GROUP, json!({"order": "key"})).await.refused(409, "GROUP_HAS_ACTIVE_MEMBERS", "old");
    post(&api, "members/old/evict", json!({})).await.expect(200);

    let update = json!({"order": "key", "memberLeaseMs": 4000, "rebalanceTimeoutMs": 7000});
    assert_has(&api.patch(GROUP, update.clone()).await.expect(200), update);
    assert_eq!(join_as_version_1(&api, GROUP).await["status"], "UNSUPPORTED_PROTOCOL");
    let state = api.get(&format!("{STREAM}/terraform-state")).await.expect(200);
    let groups: Value = serde_json::from_str(state["outputs"]["groups"]["value"].as_str().unwrap()).unwrap();
    assert_eq!(column(&groups, "order"), ["key"]);

    assert_has(
        &api.patch(GROUP, json!({"order": "shard"})).await.expect(200),
        json!({"order": "shard", "memberLeaseMs": 4000}),
    );
    api.until("the group to drain", GROUP, |group| group["mayHaveSlices"] == false).await;
    assert_eq!(join_as_version_1(&api, GROUP).await["status"], "OK");
}

#[tokio::test]
async fn held_keys_are_listed_in_pages_and_counted_and_move_with_a_reshard() {
    let world = World::start(1).await;
    let api = by_key(&world, 2).await;
    let keys = Vec::from_iter((0..12).map(|number| format!("key-{number}")));
    for key in keys.iter().chain(&keys[..3]) {
        hold(&world, shard_of(key, 2), Some(key)).await;
    }
    let listed = async || {
        let (mut rows, mut after) = (Vec::new(), String::new());
        loop {
            let page = get(&api, &format!("held-keys?limit=5{after}")).await;
            assert!(page["keys"][5].is_null(), "{page}");
            let place = |it: &Value| {
                (it["shardIndex"].as_u64().unwrap() as u32, it["key"].as_str().unwrap().to_owned())
            };
            rows.extend(page["keys"].as_array().unwrap().iter().map(place));
            let Some(next) = page["next"].as_str() else { return rows };
            after = format!("&after={next}");
        }
    };
    let routed = |shards| {
        let mut rows = Vec::from_iter(keys.iter().map(|key| (shard_of(key, shards), key.clone())));
        rows.sort_by_key(|(shard, key)| (*shard, KeyHash::of(Some(key.as_bytes()))));
        rows
    };
    assert_eq!(listed().await, routed(2));
    let one = get(&api, &format!("held-keys?keyHash={}", KeyHash::of(Some(b"key-1")))).await;
    assert_eq!(column(&one["keys"], "key"), ["key-1"]);
    assert_has(&one["keys"][0], json!({"records": 2, "state": "PENDING", "error": null}));

    let series = |name| format!(r#"{name}{{stream="orders",group="billing"}}"#);
    eventually("the metrics", async || {
        let found = scrape(&api).await;
        let wanted = [
            ("group_held_keys", 12.0),
            ("group_held_records", 15.0),
            ("group_lag", 15.0),
            ("group_slices", 2.0),
        ];
        wanted.iter().all(|(name, value)| found.get(&series(*name)) == Some(value))
            && ["group_held_bytes", "group_held_seconds"]
                .iter()
                .all(|name| found.get(&series(*name)) > Some(&0.0))
    })
    .await;
    let shards = api.get(FIGURES).await.expect(200)["shards"].take();
    assert_eq!(column(&shards, "held").iter().map(|it| it["records"].as_u64().unwrap()).sum::<u64>(), 15);
    assert_eq!(column(&shards[0]["slices"], "keys"), ["0000-ffff"]);

    api.scale(3).await;
    assert_ne!(routed(2), routed(3));
    eventually("the keys to move", async || listed().await == routed(3)).await;
    let skipped = post(&api, "held-keys/skip", json!({"key": "key-1", "all": true})).await.expect(200);
    assert_has(&skipped, json!({"skipped": 2, "remaining": 0}));
}

#[tokio::test]
async fn an_operator_retries_a_key_and_gives_up_its_first_record_or_all() {
    let world = World::with(1, |nodes| nodes.args(["--log-format", "json"])).await;
    let (api, shard) = (by_key(&world, 2).await, shard_of("ORD", 2));
    for _ in 0..5 {
        hold(&world, shard, Some("ORD")).await;
    }
    let first = async || get(&api, "held-keys").await["keys"][0]["recordId"].take();
    let reader = Api::new(world.cluster.node(1).direct_url(), &users::add(&world, "reader", &["READ"]).await);
    assert_eq!(get(&reader, "held-keys").await["keys"][0]["records"], 5);
    for route in ["held-keys/retry", "held-keys/skip"] {
        post(&reader, route, json!({"key": "ORD"})).await.refused(403, "FORBIDDEN", "WRITE");
        post(&api, route, json!({"key": "LAX"})).await.refused(
            404,
            "NOT_FOUND",
            "rscctl group held orders billing",
        );
        post(&api, route, json!({"key": "ORD", "shardIndex": 1 - shard})).await.refused(
            404,
            "NOT_FOUND",
            "in shard",
        );
        post(&api, route, json!({"key": "ORD", "shardIndex": 2})).await.refused(
            400,
            "INVALID_REQUEST",
            "no shard 2",
        );
    }
    reader.patch(GROUP, json!({"order": "shard"})).await.refused(403, "FORBIDDEN", "WRITE");
    let retried = post(&api, "held-keys/retry", json!({"keyBase64": "T1JE"})).await.expect(200);
    assert_eq!(retried, json!({"skipped": 0, "letter": null, "remaining": 5}));

    let (hash, mut ids) = (KeyHash::of(Some(b"ORD")), vec![first().await]);
    let body = json!({"keyHash": hash, "recordId": ids[0], "reason": "poison"});
    assert_has(
        &post(&api, "held-keys/skip", body.clone()).await.expect(200),
        json!({"skipped": 1, "remaining": 4}),
    );
    assert_has(&post(&api, "held-keys/skip", body).await.expect(200), json!({"skipped": 0, "remaining": 4}));
    let audited = users::audit(&world, "change").pop().unwrap();
    assert_has(&audited, json!({"reason": "poison", "details": json!({"keyHash": hash}).to_string()}));

    ids.push(first().await);
    let body = json!({"shardIndex": shard, "recordId": ids[1]});
    assert!(post(&api, "skip", body).await.expect(200)["letter"].is_string());
    ids.push(first().await);
    let all = post(&api, "held-keys/skip", json!({"key": "ORD", "all": true})).await.expect(200);
    assert_has(&all, json!({"skipped": 3, "remaining": 0}));
    assert_eq!(get(&api, "held-keys").await, json!({"keys": [], "next": null}));
    let letters = get(&api, "dead-letters").await["letters"].take();
    assert_eq!(column(&letters, "recordId")[..3], ids);
    assert_eq!(column(&letters, "key"), ["ORD"; 5]);
    assert_has(&letters[0], json!({"cause": "OPERATOR", "error": "poison"}));
    assert_eq!(letters[2]["id"], all["letter"]);
}

#[tokio::test]
async fn a_moved_record_is_skipped_by_the_shard_that_stored_it_or_the_one_that_holds_it() {
    let world = World::start(1).await;
    let api = by_key(&world, 1).await;
    for key in (0..).map(|n| format!("key-{n}")).filter(|key| shard_of(key, 2) == 1).take(2) {
        hold(&world, 0, Some(&key)).await;
    }
    api.scale(2).await;
    let listed = async |name| column(&get(&api, "held-keys").await["keys"], name);
    eventually("the keys to move", async || listed("shardIndex").await == [1, 1]).await;
    for (shard, id) in listed("recordId").await.into_iter().enumerate() {
        let skipped = post(&api, "skip", json!({"shardIndex": shard, "recordId": id})).await.expect(200);
        assert!(skipped["letter"].is_string(), "{skipped}");
        assert_eq!(listed("recordId").await.len(), 1 - shard);
    }
}

#[tokio::test]
async fn records_without_a_key_are_held_in_each_shard_and_a_skip_takes_one() {
    let world = World::start(1).await;
    let api = by_key(&world, 3).await;
    for shard in 0..3 {
        hold(&world, shard, None).await;
    }
    let page = get(&api, "held-keys?keyHash=0000000000000000&limit=2").await;
    assert_eq!(
        (column(&page["keys"], "shardIndex"), &page["keys"][0]["key"]),
        (vec![json!(0), json!(1)], &Value::Null)
    );
    let rest =
        get(&api, &format!("held-keys?keyHash=0000000000000000&after={}", page["next"].as_str().unwrap()))
            .await;
    assert_eq!(column(&rest["keys"], "shardIndex"), [2]);
    let skip = async |all: bool| {
        post(&api, "held-keys/skip", json!({"keyHash": KeyHash::NO_KEY, "all": all})).await.expect(200)
    };
    assert_has(&skip(false).await, json!({"skipped": 1, "remaining": 2}));
    assert_has(&skip(true).await, json!({"skipped": 2, "remaining": 0}));
}

#[tokio::test]
async fn a_redrive_never_reaches_another_groups_members_that_read_redis_themselves() {
    let world = World::start(1).await;
    let (api, other) = (world.first(), format!("{STREAM}/groups/legacy"));
    api.create_group(1).await;
    api.post(&other, json!({})).await.expect(201);
    assert_eq!(join_as_version_1(&api, &other).await["status"], "OK");
    let body = json!({"ids": [letter(&world, 0, Some("ORD")).await]});
    let length = async || world.redis.call::<u64>(&["XLEN", "orders:0"]).await.unwrap();

    // A member of release 0.1.0 gets only what is in the stream.
    Member::new("a").beat(&api, 0).await;
    post(&api, "dead-letters/redrive", body.clone()).await.refused(
        400,
        "INVALID_REQUEST",
        "would also reach `legacy`",
    );
    post(&api, "members/a/evict", json!({})).await.expect(200);

    let join = json!({"protocolVersion": 2, "requestId": "r", "memberId": "b", "instanceId": "b", "memberEpoch": 0,
        "guarded": true, "keyOrder": true});
    assert_eq!(post(&api, "members/b/heartbeat", join).await.expect(200)["status"], "OK");
    assert_eq!(post(&api, "dead-letters/redrive", body).await.expect(200)["done"], 1);
    assert_eq!(column(&get(&api, "held-keys").await["keys"], "key"), ["ORD"]);
    assert_eq!((length().await, get(&api, "dead-letters").await["letters"].take()), (1, json!([])));
    assert_eq!(api.get(&format!("{other}/held-keys")).await.expect(200)["keys"], json!([]));
}

#[tokio::test]
async fn a_redrive_during_a_reshard_holds_each_letter_once_where_its_key_goes() {
    let world = World::start(1).await;
    let (api, mut ids) = (by_key(&world, 1).await, Vec::new());
    let keys = Vec::from_iter((0..20).map(|number| format!("key-{number}")));
    for key in keys.iter().cycle().take(100) {
        ids.push(letter(&world, 0, Some(key)).await);
    }
    let redrive = async {
        while !ids.is_empty() {
            let reply = post(&api, "dead-letters/redrive", json!({"ids": ids, "listFailures": true}))
                .await
                .expect(200);
            ids = [column(&reply["failed"], "id"), reply["remaining"].as_array().unwrap().clone()].concat();
        }
    };
    tokio::join!(redrive, api.scale(3));
    let wanted = BTreeSet::from_iter(keys.iter().map(|key| json!([key, shard_of(key, 3), 5]).to_string()));
    api.until("every key in its shard", &format!("{GROUP}/held-keys"), |page| {
        let rows = page["keys"].as_array().unwrap().iter();
        BTreeSet::from_iter(rows.map(|it| json!([it["key"], it["shardIndex"], it["records"]]).to_string()))
            == wanted
    })
    .await;
}

#[tokio::test]
async fn a_seek_is_refused_if_it_would_lose_a_held_record_that_it_should_replay() {
    let world = World::start(1).await;
    let api = by_key(&world, 1).await;
    // The shard's first record is older than the one that is redriven, so nothing looks trimmed.
    add(&world.redis, "orders:0", "1-1", &[b"payload", b"x"]).await;
    let held = async || get(&api, "held-keys").await["keys"].as_array().unwrap().len();
    let (past, future) = ("2001-01-01T00:00:00Z", "2101-01-01T00:00:00Z");
    for harmless in [json!({"to": "LATEST"}), json!({"to": "TIME", "time": future})] {
        hold(&world, 0, Some("ORD")).await;
        let next = format!("rscctl group skip orders billing --key-hash {} --all", KeyHash::of(Some(b"ORD")));
        for body in [json!({"to": "EARLIEST"}), json!({"to": "TIME", "time": past, "dryRun": true})] {
            post(&api, "seek", body).await.refused(400, "INVALID_REQUEST", &next);
        }
        assert_eq!(held().await, 1);
        post(&api, "seek", harmless).await.expect(200);
        assert_eq!(held().await, 0);
        post(&api, "seek", json!({"to": "EARLIEST"})).await.expect(200);
    }
    world.redis.kill();
    post(&api, "seek", json!({"to": "EARLIEST"})).await.refused(
        503,
        "REDIS_STREAM_PROVISIONING_FAILED",
        "might lose held",
    );
}
