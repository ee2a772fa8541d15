//! Redis is down, frozen, emptied or unsafe.

use reqwest::Method;
use serde_json::json;

use crate::harness::{GROUP, STREAM, World, nodes, send};
use crate::held::Member;

const HEALTH: &str = "/monitoring/health";
const FAILED: &str = "REDIS_STREAM_PROVISIONING_FAILED";

#[tokio::test]
async fn a_cluster_forms_without_redis_and_says_why_it_cannot_create() {
    let redis = rsc_testkit::Redis::start().await.unwrap();
    redis.kill();
    let world = World { cluster: nodes(3, &redis.url()).start().await.unwrap(), redis };
    let [_, follower, _] = world.roles().await;
    let (api, address) = (world.at(follower), world.redis.address().to_string());
    send(api.bare(Method::GET, "/readyz")).await.expect(200);
    api.post(GROUP, json!({})).await.refused(503, FAILED, &address);
    api.get(STREAM).await.expect(404);

    let health =
        api.until("health", HEALTH, |health| health["problems"].to_string().contains(&address)).await;
    assert_eq!([&health["status"], &health["redis"], &health["loop"]], ["DEGRADED", "DOWN", "UP"]);
    let anonymous = send(api.anonymous(Method::GET, HEALTH)).await;
    assert!(anonymous.expect(200)["redis"] == "DOWN" && !anonymous.text.contains(&address), "{anonymous:?}");

    world.redis.restart().await.unwrap();
    api.create_group(2).await;
    api.until("good health", HEALTH, |health| health["status"] == "UP").await;
}

#[tokio::test]
async fn a_taken_name_is_a_conflict_without_redis_but_not_to_the_request_that_took_it() {
    let world = World::start(1).await;
    let api = world.first();
    for _ in 0..2 {
        send(api.request(Method::POST, GROUP).header("x-request-id", "same")).await.expect(201);
    }
    world.redis.kill();
    api.post(STREAM, json!({})).await.refused(409, "STREAM_PREFIX_ALREADY_EXISTS", "orders");
    api.post(GROUP, json!({})).await.refused(409, "GROUP_ALREADY_EXISTS", "billing");
}

#[tokio::test]
async fn shards_are_handed_over_while_redis_is_frozen_and_lag_is_null() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    let (mut a, mut b) = (Member::new("a"), Member::new("b"));
    a.until_holding(&api, 2).await;
    world.redis.freeze();
    b.beat(&api, 0).await;
    tokio::join!(a.until_holding(&api, 1), b.until_holding(&api, 1), async {
        api.post("/streams/new", json!({})).await.refused(503, FAILED, "in time");
    });
    let shards = api.get(&format!("{GROUP}/shards")).await.expect(200);
    assert!(shards["totalLag"].is_null() && shards["shards"][0]["lag"].is_null(), "{shards}");
    assert_ne!(shards["shards"][0]["owner"], shards["shards"][1]["owner"]);
}

#[tokio::test]
async fn a_create_that_redis_refuses_is_not_acknowledged_even_to_a_retry() {
    let world = World::start(1).await;
    let api = world.first();
    let create = async || send(api.request(Method::POST, STREAM).header("x-request-id", "same")).await;
    world.redis.call::<()>(&["ACL", "SETUSER", "default", "-@scripting"]).await.unwrap();
    let (first, retry) = tokio::join!(create(), create());
    first.refused(503, FAILED, "ACL");
    retry.refused(503, FAILED, "ACL");
    world.redis.call::<()>(&["ACL", "SETUSER", "default", "+@all"]).await.unwrap();
    // The first create was undone, or is about to finish.
    let exists = async || [201, 409].contains(&api.post(STREAM, json!({})).await.status);
    rsc_testkit::eventually("the stream", exists).await;
    assert_eq!(world.redis.call::<u64>(&["EXISTS", "orders:11"]).await.unwrap(), 1);
}

#[tokio::test]
async fn a_seek_is_not_acknowledged_until_every_shard_has_moved() {
    let world = World::start(3).await;
    let (api, path) = (world.at(world.roles().await[1]), format!("{GROUP}/seek"));
    api.create_group(2).await;
    world.redis.call::<()>(&["SET", "orders:1", "in the way"]).await.unwrap();
    // On a loaded machine, an attempt may end for want of a leader instead.
    let attempt = async || Some(api.post(&path, json!({"to": "LATEST"})).await);
    let is_answered = async || attempt().await.filter(|it| !it.text.contains("QUORUM_UNAVAILABLE"));
    let unfinished = rsc_testkit::eventually_some("the leader's answer", is_answered).await;
    unfinished.refused(503, FAILED, "The seek stands");
    assert!(unfinished.headers.contains_key("retry-after"), "a follower passes the invitation on");
    let shards = api.get(&format!("{GROUP}/shards")).await.expect(200);
    assert!(shards["obstacles"].to_string().contains("until a seek has reached them all"), "{shards}");

    world.redis.call::<()>(&["DEL", "orders:1"]).await.unwrap();
    rsc_testkit::eventually("the seek", async || attempt().await.is_some_and(|it| it.status == 200)).await;
}

#[tokio::test]
async fn an_evicting_redis_gets_no_new_stream() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(STREAM, json!({})).await.expect(201);
    world.redis.call::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await.unwrap();
    for path in ["/streams/new", "/streams/new/groups/g"] {
        let refusal = api.post(path, json!({})).await;
        refusal.refused(503, FAILED, "maxmemory-policy allkeys-lru");
        assert!(!refusal.headers.contains_key("retry-after"), "waiting does not help");
    }
    api.post(GROUP, json!({})).await.expect(201);
    api.until("a warning", HEALTH, |health| health["problems"].to_string().contains("allkeys-lru")).await;
}

#[tokio::test]
async fn an_emptied_redis_is_rebuilt_and_health_reports_one_loss() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(4).await;
    world.redis.call::<()>(&["FLUSHALL"]).await.unwrap();
    api.until("the rebuild", &format!("{GROUP}/shards"), |shards| shards["totalLag"] == 0).await;
    let health = api.until("the loss", HEALTH, |health| health["lossCount"] != 0).await;
    assert_eq!((&health["lossCount"], &health["losses"][0]["streamPrefix"]), (&json!(1), &json!("orders")));
}
