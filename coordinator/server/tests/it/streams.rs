//! Creating, resharding and deleting, checked against Redis itself.

use reqwest::Method;
use rsc_testkit::RedisCluster;
use serde_json::json;

use crate::harness::{Api, GROUP, STREAM, World, indexes, nodes, send};

#[tokio::test]
async fn redis_has_a_create_when_it_is_acknowledged_and_a_deleted_name_is_free_at_once() {
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    for _ in 0..3 {
        api.create_group(3).await;
        for key in ["orders:0", "orders:1", "orders:2"] {
            assert_eq!(redis.call::<u64>(&["XLEN", key]).await.unwrap(), 0);
            redis.call::<String>(&["XADD", key, "NOMKSTREAM", "*", "payload", "x"]).await.unwrap();
            redis.call::<redis::Value>(&["XPENDING", key, "billing"]).await.unwrap();
        }
        api.post(GROUP, json!({})).await.refused(409, "GROUP_ALREADY_EXISTS", "billing");
        api.post(STREAM, json!({})).await.refused(409, "STREAM_PREFIX_ALREADY_EXISTS", "orders");
        assert_eq!(
            api.get(&format!("{STREAM}/groups")).await.expect(200)["groups"][0]["consumerGroup"],
            "billing"
        );
        let shards = api.get(&format!("{GROUP}/shards")).await.expect(200);
        assert_eq!((&shards["totalLag"], &shards["shards"][2]["length"]), (&json!(3), &json!(1)));

        api.delete(GROUP).await.expect(200);
        assert_eq!(api.post(GROUP, json!({})).await.expect(201)["shardCount"], 3);
        assert_eq!(api.get(&format!("{GROUP}/shards")).await.expect(200)["totalLag"], 0);
        api.delete(STREAM).await.expect(200);
        assert_eq!(redis.call::<u64>(&["EXISTS", "orders:0", "orders:1", "orders:2"]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_key_that_is_someone_elses_is_left_alone() {
    let world = World::start(1).await;
    world.redis.call::<()>(&["SET", "orders:1", "mine"]).await.unwrap();
    let api = world.first();
    api.post(STREAM, json!({"initialShardCount": 2})).await.refused(
        409,
        "STREAM_PREFIX_ALREADY_EXISTS",
        "orders:1",
    );
    api.get(STREAM).await.expect(404);
    assert_eq!(world.redis.call::<String>(&["GET", "orders:1"]).await.unwrap(), "mine");
}

#[tokio::test]
async fn a_repeated_request_id_acts_once_on_any_node_and_only_for_the_same_change() {
    let world = World::start(3).await;
    let again = async |node, method, path: &str| {
        send(world.at(world.cluster.node(node)).request(method, path).header("x-request-id", "trace-1")).await
    };
    let first = again(1, Method::POST, STREAM).await.expect(201);
    assert_eq!(again(2, Method::POST, STREAM).await.expect(201), first);
    assert_eq!(again(3, Method::POST, "/streams/other").await.expect(201)["streamPrefix"], "other");

    again(1, Method::DELETE, STREAM).await.expect(200);
    let mut second = world.first().post(STREAM, json!({})).await.expect(201);
    second.as_object_mut().unwrap().remove("durability").unwrap();
    assert_eq!(again(2, Method::DELETE, STREAM).await.expect(200)["incarnation"], first["incarnation"]);
    assert_eq!(world.first().get(STREAM).await.expect(200), second);
}

#[tokio::test]
async fn the_terraform_script_sees_a_scale_through() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    api.scale(5).await;
    rsc_testkit::eventually("the new count", async || {
        let text = api.get(&format!("{GROUP}/producer-routing")).await.text;
        let line = text.lines().find(|line| line.contains("\"shardCount\"")).unwrap();
        line.rsplit("\"shardCount\":").next().unwrap().starts_with("5,")
    })
    .await;
    let routing = api.get(&format!("{GROUP}/producer-routing")).await.expect(200);
    assert_eq!((&routing["streamPrefix"], &routing["consumerGroup"]), (&json!("orders"), &json!("billing")));
    assert_eq!(routing["streamKeyPattern"], "orders:{shardIndex}");
    assert_eq!(
        (indexes(&routing["shards"]), &routing["shards"][4]["streamKey"]),
        (vec![0, 1, 2, 3, 4], &json!("orders:4"))
    );
}

#[tokio::test]
async fn only_the_latest_reshard_rolls_back_and_only_once() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    let older = api.scale(3).await;
    api.until("the first reshard", &format!("{GROUP}{older}"), |reshard| reshard["state"] == "DEPRECATED")
        .await;
    let reshard = api.post(&format!("{GROUP}/scale"), json!({"targetShardCount": 6})).await.expect(202);
    assert_eq!((&reshard["fromShardCount"], &reshard["toShardCount"]), (&json!(3), &json!(6)));
    let latest = format!("/migrations/{}", reshard["reshardingId"].as_str().unwrap());
    api.until("six shards", STREAM, |stream| stream["shardCount"] == 6).await;

    api.post(&format!("{STREAM}{older}/rollback"), json!({})).await.refused(422, "ROLLBACK_NOT_ALLOWED", "");
    api.post(&format!("{GROUP}{latest}/rollback"), json!({"requestedBy": "me", "reason": "oops"}))
        .await
        .expect(202);
    api.until("the rollback", &format!("{STREAM}{latest}"), |reshard| reshard["state"] == "ROLLED_BACK")
        .await;
    assert_eq!(api.get(STREAM).await.expect(200)["shardCount"], 3);
    api.post(&format!("{STREAM}{latest}/rollback"), json!({})).await.refused(422, "ROLLBACK_NOT_ALLOWED", "");
    assert_eq!(
        api.get(&format!("{STREAM}/migrations")).await.expect(200)["migrations"][0]["toShardCount"],
        3
    );
}

#[tokio::test]
async fn a_balanced_stream_spreads_evenly_over_a_redis_cluster_and_waits_for_its_replicas() {
    let redis = RedisCluster::start(3, 1).await.unwrap();
    let cluster = nodes(1, &redis.url()).start().await.unwrap();
    let api = Api::new(cluster.url(), cluster.token());
    api.until("the kind of Redis", "/cluster", |view| view["redisCluster"] == true).await;
    let stream = api.post(STREAM, json!({"initialShardCount": 3, "keyLayout": "balanced"})).await.expect(201);
    assert_eq!(stream["settings"]["minReplicas"], 1);
    api.scale(6).await;
    let routing = api
        .until("six shards", &format!("{STREAM}/producer-routing"), |routing| routing["shardCount"] == 6)
        .await;
    let mut owners = Vec::new();
    for shard in routing["shards"].as_array().unwrap() {
        let key = shard["streamKey"].as_str().unwrap();
        assert_eq!(redis.node_for(key).await.unwrap().call::<u64>(&["EXISTS", key]).await.unwrap(), 1);
        owners.push(redis.owner(shard["redisSlot"].as_u64().unwrap() as u16).await.unwrap());
    }
    assert!(
        owners.iter().all(|owner| owners.iter().filter(|other| *other == owner).count() == 2),
        "{owners:?}"
    );
}

#[tokio::test]
async fn a_scale_to_the_current_count_is_over_at_once_and_dated_today() {
    let (world, began) = (World::start(1).await, jiff::Timestamp::now());
    let api = world.first();
    api.create_group(2).await;
    let posted = api.post(&format!("{GROUP}/scale"), json!({"targetShardCount": 2})).await.expect(202);
    let id = posted["reshardingId"].as_str().unwrap();
    for reshard in [&api.get(&format!("{GROUP}/migrations/{id}")).await.expect(200), &posted] {
        let created: jiff::Timestamp = reshard["createdAt"].as_str().unwrap().parse().unwrap();
        assert!(reshard["state"] == "DEPRECATED" && created >= began, "{reshard}");
    }
}
