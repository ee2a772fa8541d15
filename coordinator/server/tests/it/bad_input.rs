//! Every refusal is an error body that names its cause, and changes nothing.

use reqwest::Method;
use serde_json::json;

use crate::harness::{GROUP, STREAM, World, send};

#[tokio::test]
async fn bad_input_is_named_without_asking_redis_and_changes_nothing() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    let before = api.get("/streams").await.expect(200);
    world.redis.kill();

    let beat = format!("POST {GROUP}/members/a/heartbeat");
    let [patch, list, retry, skip] =
        [("PATCH", ""), ("GET", "/held-keys?"), ("POST", "/held-keys/retry"), ("POST", "/held-keys/skip")]
            .map(|(method, rest)| format!("{method} {GROUP}{rest}"));
    let lists = ["limit=0", "limit=1001", "after=3", "after=3:ff", "keyHash=ORD"]
        .map(|query| format!("{list}{query}"));
    let long_skip = json!({"key": "a", "reason": "x".repeat(2000)}).to_string();
    let (long, huge) = (json!({"reason": "x".repeat(2000)}).to_string(), " ".repeat(65 << 10));
    let invalid = [
        ("POST /streams/a%20b", "", "stream name"),
        ("POST /streams/a%7Bb%7D", "", "'{'"),
        ("POST /streams/%FF", "", "streamPrefix"),
        ("POST /streams/s/groups/a%0Ab", "", "group name"),
        ("POST /streams/s", "{", "EOF"),
        ("POST /streams/s", "{} {}", "trailing"),
        ("POST /streams/s", "[3]", "JSON object"),
        ("POST /streams/s", r#"{"initialShardCount": -1}"#, "initialShardCount"),
        ("POST /streams/s", r#"{"initialShardCount": "4"}"#, "initialShardCount"),
        ("POST /streams/s", r#"{"initialShardCount": 4097}"#, "initialShardCount"),
        ("POST /streams/s", r#"{"keyLayout": "\u001b[2J"}"#, "keyLayout: unknown variant ` [2J`"),
        ("POST /streams/s", r#"{"maxLen": 0}"#, "maxLen"),
        ("POST /streams/s", &long, "reason"),
        ("POST /streams/s/groups/g", r#"{"memberLeaseMs": 1999}"#, "memberLeaseMs"),
        ("POST /streams/s/groups/g", r#"{"order": "none"}"#, "order: unknown variant `none`"),
        (&patch, "", "order"),
        (&patch, r#"{"ordre": "key"}"#, "unknown field `ordre`"),
        (&patch, r#"{"memberLeaseMs": 1999}"#, "memberLeaseMs"),
        (&lists[0], "", "from 1 to 1000"),
        (&lists[1], "", "from 1 to 1000"),
        (&lists[2], "", "after: expected the `next`"),
        (&lists[3], "", "after: expected the `next`"),
        (&lists[4], "", "16 hexadecimal digits"),
        (&retry, "", "exactly one of"),
        (&retry, r#"{"key": "a", "keyBase64": "YQ=="}"#, "exactly one of"),
        (&retry, r#"{"key": "a", "all": true}"#, "neither `all`"),
        (&skip, r#"{"keyBase64": "%"}"#, "keyBase64"),
        (&skip, r#"{"key": "a", "all": true, "recordId": "1-1"}"#, "not both"),
        (&skip, &long_skip, "reason has 2000 bytes"),
        ("POST /streams/orders/scale", "", "targetShardCount"),
        ("POST /streams/orders/scale", r#"{"targetShardCount": 4097}"#, "targetShardCount"),
        ("DELETE /streams/orders", r#"{"force": "yes"}"#, "force"),
        ("GET /streams/orders/producer-routing?holdMs=soon", "", "holdMs"),
        (&beat, r#"{"ownedShards": [{"shardIndex": "x"}]}"#, "ownedShards[0].shardIndex"),
        ("POST /auth/login", r#"{"username": "admin"}"#, "password"),
    ];
    let others = [
        ("GET /nowhere", "", 404, "NOT_FOUND", "/coord/v1/nowhere"),
        ("PUT /streams/orders", "", 405, "METHOD_NOT_ALLOWED", "PUT"),
        ("POST /streams/s", &huge, 413, "PAYLOAD_TOO_LARGE", "65536"),
        ("GET /streams/s", "", 404, "STREAM_NOT_FOUND", "rscctl stream create s"),
        ("POST /streams/s/scale", r#"{"targetShardCount": 1}"#, 404, "STREAM_NOT_FOUND", "`s`"),
        ("DELETE /streams/orders/groups/g", "", 404, "GROUP_NOT_FOUND", "`g`"),
        ("PATCH /streams/orders/groups/g", r#"{"order": "key"}"#, 404, "GROUP_NOT_FOUND", "`g`"),
        ("GET /streams/orders/groups/g/held-keys", "", 404, "GROUP_NOT_FOUND", "`g`"),
        ("POST /streams/orders/groups/g/held-keys/skip", r#"{"key": "a"}"#, 404, "GROUP_NOT_FOUND", "`g`"),
        ("GET /streams/orders/groups/g/shards", "", 404, "GROUP_NOT_FOUND", "`g`"),
        ("POST /streams/orders/migrations/x/rollback", "", 404, "MIGRATION_NOT_FOUND", "\"x\""),
    ];
    let invalid = invalid.map(|(line, body, cause)| (line, body, 400, "INVALID_REQUEST", cause));
    for (line, body, status, code, cause) in invalid.into_iter().chain(others) {
        let (method, path) = line.split_once(' ').unwrap();
        let request = api.request(method.parse().unwrap(), path).header("x-request-id", line);
        let answer = send(request.body(body.to_owned())).await;
        assert_eq!(answer.status, status, "{line} {body:.80}: {answer:?}");
        assert_eq!(answer.headers["x-request-id"], line);
        answer.refused(status, code, cause);
    }
    assert_eq!(api.get("/streams").await.expect(200), before);
}

#[tokio::test]
async fn content_type_a_bom_unknown_fields_and_no_body_are_all_fine() {
    let world = World::start(1).await;
    let api = world.first();
    let request =
        api.request(Method::POST, STREAM).header("content-type", "application/x-www-form-urlencoded");
    let body = "\u{feff}{\"initialShardCount\": 3, \"reason\": null, \"colour\": \"red\"}\r\n";
    assert_eq!(send(request.body(body)).await.expect(201)["shardCount"], 3);
    assert_eq!(send(api.request(Method::POST, "/streams/plain")).await.expect(201)["shardCount"], 12);
}

#[tokio::test]
async fn a_heartbeat_that_cannot_be_served_gets_a_status_not_an_error() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    for (field, value, status) in [
        ("protocolVersion", json!(99), "UNSUPPORTED_PROTOCOL"),
        ("memberId", json!("b"), "INVALID_REQUEST"),
        ("memberEpoch", json!(-7), "INVALID_REQUEST"),
        ("memberEpoch", json!(5), "UNKNOWN_MEMBER_ID"),
    ] {
        let mut beat = json!({"protocolVersion": 1, "requestId": "r", "memberId": "a", "memberEpoch": 0});
        beat[field] = value;
        let reply = api.post(&format!("{GROUP}/members/a/heartbeat"), beat).await.expect(200);
        assert_eq!((&reply["status"], &reply["responseTo"]), (&json!(status), &json!("r")), "{reply}");
    }
    assert_eq!(api.get(GROUP).await.expect(200)["state"], "EMPTY");
}

#[tokio::test]
async fn the_largest_honest_heartbeat_fits() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(1).await;
    let id = format!("{0}-{0}", u64::MAX);
    let shards = || (0..4096).map(|index| json!({"shardIndex": index}));
    let progress = shards().map(|shard| {
        json!({"shard": shard, "streamKey": "k".repeat(215), "lastDeliveredId": id, "lastAckedId": id,
            "pendingCount": i64::MAX, "updatedAt": "2030-01-01T00:00:00.123456789Z"})
    });
    let revoking = shards().map(|shard| json!({"shard": shard, "state": "DRAINING", "inFlight": 100}));
    let beat = json!({"protocolVersion": 1, "requestId": "r", "memberId": "a", "memberEpoch": 0,
        "ownedShards": Vec::from_iter(shards()), "revokingShards": Vec::from_iter(revoking),
        "shardProgress": Vec::from_iter(progress)});
    api.post(&format!("{GROUP}/members/a/heartbeat"), beat).await.expect(200);
}
