//! Redriving dead letters of which some cannot be sent, or while the stream is resharded.

use serde_json::{Value, json};

use crate::harness::{GROUP, STREAM, World};
use crate::monitoring::add;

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
    let left = api.get(&format!("{GROUP}/dead-letters")).await.expect(200)["letters"].take();
    assert_eq!(Vec::from_iter(left.as_array().unwrap().iter().map(|it| it["id"].clone())), ids[..2]);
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

    let redrive = async {
        let (mut remaining, mut done) = (json!(ids), 0);
        while remaining != json!([]) {
            let body = json!({"ids": remaining, "listFailures": true});
            let mut reply = api.post(&format!("{GROUP}/dead-letters/redrive"), body).await.expect(200);
            assert!(reply["failed"][0].is_null(), "{reply}");
            (done, remaining) = (done + reply["done"].as_u64().unwrap(), reply["remaining"].take());
        }
        done
    };
    let (done, _) = tokio::join!(redrive, api.scale(3));
    assert_eq!(done, LETTERS as u64);
    let shards = api.get(&format!("{STREAM}/shards")).await.expect(200)["shards"].take();
    assert_eq!([&shards[0]["length"], &shards[1]["length"]], [0, 2 * LETTERS]);
}
