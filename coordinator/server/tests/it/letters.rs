//! Redriving and purging many dead letters: their order, those that cannot be sent, and a reshard meanwhile.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use rsc_protocol::http::OpenedLetter;
use rsc_protocol::shard_for_key;
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World};
use crate::monitoring::add;

/// Stores a record whose payload starts with its number, and gives it up. Returns its letter.
async fn letter(world: &World, shard: u32, key: &str, number: usize, padding: usize) -> Value {
    let (id, payload) = (format!("1-{number}"), format!("{number}{}", " ".repeat(padding)));
    let fields: [&[u8]; 4] = [b"payload", payload.as_bytes(), b"rsc:key", key.as_bytes()];
    add(&world.redis, &format!("orders:{shard}"), &id, &fields).await;
    let skip = json!({"shardIndex": shard, "recordId": id});
    world.first().post(&format!("{GROUP}/skip"), skip).await.expect(200)["letter"].take()
}

/// Repeats the request while letters remain, and returns how many were done and how many were missing.
async fn take_all(api: &Api, action: &str, ids: &[Value]) -> (u64, u64) {
    let (mut remaining, mut done, mut missing) = (json!(ids), 0, 0);
    while remaining != json!([]) {
        let body = json!({"ids": remaining, "listFailures": true});
        let mut reply = api.post(&format!("{GROUP}/dead-letters/{action}"), body).await.expect(200);
        assert!(reply["failed"][0].is_null(), "{reply}");
        done += reply["done"].as_u64().unwrap();
        missing += reply["missing"].as_u64().unwrap();
        remaining = reply["remaining"].take();
    }
    (done, missing)
}

async fn listed(api: &Api) -> Vec<Value> {
    let page = api.get(&format!("{GROUP}/dead-letters?limit=1000")).await.expect(200);
    page["letters"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect()
}

#[tokio::test]
async fn a_redrive_keeps_the_order_of_each_key_whatever_the_shard_and_size_of_its_letters() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(GROUP, json!({"initialShardCount": 2, "order": "key"})).await.expect(201);
    let keys = ["a".into(), "b".into(), "c".into(), "long".repeat(50)];
    let (mut ids, mut sent) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for number in 1..=90 {
        let key = &keys[if number % 40 == 0 { 3 } else { number % 3 }];
        // As after a reshard, a key has letters in both shards.
        let (shard, padding) = (u32::from(number % 20 < 10), if number == 50 { 600 << 10 } else { 0 });
        ids.push(letter(&world, shard, key, number, padding).await);
        sent.entry(key.clone()).or_default().push(number);
    }
    assert_eq!(take_all(&api, "redrive", &ids).await, (90, 0));
    assert!(listed(&api).await.is_empty());

    // Giving a held key up makes letters in the order of its queue.
    for key in &keys {
        let skip =
            async || api.post(&format!("{GROUP}/held-keys/skip"), json!({"key": key, "all": true})).await;
        while skip().await.expect(200)["remaining"] != 0 {}
    }
    let mut held = BTreeMap::<_, Vec<usize>>::new();
    for id in listed(&api).await {
        let opened = api.get(&format!("{GROUP}/dead-letters/{}", id.as_str().unwrap())).await.expect(200);
        let OpenedLetter { key, fields, .. } = serde_json::from_value(opened).unwrap();
        let number = str::from_utf8(&fields[0].value.0).unwrap().trim().parse().unwrap();
        held.entry(String::from_utf8(key.unwrap().0.to_vec()).unwrap()).or_default().push(number);
    }
    assert_eq!(held, sent);
}

#[tokio::test]
async fn a_redrive_keeps_the_order_of_each_shard_and_a_purge_takes_only_what_it_is_given() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(GROUP, json!({"initialShardCount": 3})).await.expect(201);
    let (mut chosen, mut others, mut sent) = (Vec::new(), Vec::new(), [const { Vec::new() }; 3]);
    for number in 1..=90 {
        let key = format!("key-{number}");
        let shard = shard_for_key(key.as_bytes(), NonZeroU32::new(3).unwrap()).0;
        let id = letter(&world, shard, &key, number, 0).await;
        if number % 5 == 0 {
            others.push(id);
        } else {
            chosen.push(id);
            sent[shard as usize].push(json!(number.to_string()));
        }
    }
    chosen.insert(1, chosen[0].clone());
    assert_eq!(take_all(&api, "redrive", &chosen).await, (72, 1));
    for (shard, sent) in sent.iter().enumerate() {
        let newest = format!("/monitoring/streams/orders/messages?shardIndex={shard}&limit={}", sent.len());
        let page = api.get(&newest).await.expect(200);
        let copies = page["records"].as_array().unwrap().iter().rev();
        assert_eq!(&Vec::from_iter(copies.map(|it| it["fields"][0]["value"].clone())), sent);
    }

    let kept = others.pop().unwrap();
    others.push(chosen[0].clone());
    assert_eq!(take_all(&api, "purge", &others).await, (17, 1));
    assert_eq!(listed(&api).await, [kept]);
}

#[tokio::test]
async fn a_redrive_goes_on_past_an_invalid_record_and_a_full_shard_and_names_them() {
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    api.post(GROUP, json!({"initialShardCount": 2, "maxLen": 3})).await.expect(201);
    // Another program wrote the first record, with more fields than a producer may send.
    let mut ids = Vec::new();
    for (shard, id, fields) in [(0, "1-1", 1025), (1, "1-1", 1), (0, "1-2", 1), (0, "1-3", 1)] {
        add(redis, &format!("orders:{shard}"), id, &vec![&b"x"[..]; 2 * fields]).await;
        let skipped = api.post(&format!("{GROUP}/skip"), json!({"shardIndex": shard, "recordId": id})).await;
        ids.push(skipped.expect(200)["letter"].take());
    }
    for id in ["2-1", "2-2", "2-3"] {
        add(redis, "orders:1", id, &[b"payload", b"unread"]).await;
    }
    let redrive = async |body: Value| api.post(&format!("{GROUP}/dead-letters/redrive"), body).await;

    let reply = redrive(json!({"ids": ids[..3], "listFailures": true})).await.expect(200);
    assert_eq!((&reply["done"], &reply["remaining"]), (&json!(1), &json!([])), "{reply}");
    for (at, cause) in ["fields", "shard 1 holds maxLen"].into_iter().enumerate() {
        assert_eq!(reply["failed"][at]["id"], ids[at]);
        assert!(reply["failed"][at]["cause"].as_str().unwrap().contains(cause), "{reply}");
    }

    // A client that knows only `remaining` sends the others too, and ends with an error.
    let reply = redrive(json!({"ids": [ids[0], ids[3]]})).await.expect(200);
    assert_eq!((&reply["done"], &reply["remaining"]), (&json!(1), &json!([ids[0]])), "{reply}");
    redrive(json!({"ids": reply["remaining"]})).await.refused(
        400,
        "INVALID_REQUEST",
        ids[0].as_str().unwrap(),
    );
    assert_eq!(listed(&api).await, ids[..2]);
}

#[tokio::test]
async fn a_redrive_during_a_reshard_stores_each_keyless_letter_once_on_its_own_shard() {
    const LETTERS: usize = 100;
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    api.post(GROUP, json!({"initialShardCount": 2})).await.expect(201);
    let mut ids = Vec::new();
    for id in (1..=LETTERS).map(|seq| format!("1-{seq}")) {
        add(redis, "orders:1", &id, &[b"payload", b"x"]).await;
        let skipped = api.post(&format!("{GROUP}/skip"), json!({"shardIndex": 1, "recordId": id})).await;
        ids.push(skipped.expect(200)["letter"].take());
    }

    let (taken, _) = tokio::join!(take_all(&api, "redrive", &ids), api.scale(3));
    assert_eq!(taken, (LETTERS as u64, 0));
    let shards = api.get(&format!("{STREAM}/shards")).await.expect(200)["shards"].take();
    assert_eq!([&shards[0]["length"], &shards[1]["length"]], [0, 2 * LETTERS]);
}
