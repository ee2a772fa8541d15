//! The monitoring routes and the metrics, against what was put into Redis.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::Method;
use rsc_testkit::{Redis, RedisCluster, eventually, eventually_some};
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World, indexes, nodes, send};
use crate::held::Member;

const OVERVIEW: &str = "/monitoring/overview";
const DETAIL: &str = "/monitoring/streams/orders/groups/billing/shards";
const SERIES: &str = r#"stream="orders",group="billing""#;

pub(crate) async fn add(redis: &Redis, key: &str, id: &str, fields: &[&[u8]]) {
    let mut connection = redis.connection().await.unwrap();
    redis::cmd("XADD").arg(key).arg(id).arg(fields).exec_async(&mut connection).await.unwrap();
}

/// Every series by its name and labels, without the prefix.
pub(crate) async fn scrape(api: &Api) -> BTreeMap<String, f64> {
    let answer = send(api.signed(Method::GET, "/actuator/prometheus")).await;
    assert!(answer.status == 200 && answer.text.ends_with("# EOF\n"), "{answer:?}");
    let series = answer.text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, value) = line.strip_prefix("redis_stream_coord_").unwrap().rsplit_once(' ').unwrap();
        (name.to_owned(), value.parse().unwrap())
    });
    series.collect()
}

#[track_caller]
pub(crate) fn assert_has(found: &Value, wanted: Value) {
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(found.get(name), Some(value), "{name} in {found}");
    }
}

#[track_caller]
fn assert_set(found: &Value, names: &str) {
    names.split_whitespace().for_each(|name| assert!(!found[name].is_null(), "{name} is not in {found}"));
}

/// A version 1 member's heartbeat. It has read `1-2` of shard 0, and acknowledged `1-1`.
async fn beat(api: &Api, id: &str, last: &Value) -> Value {
    let body = json!({
        "protocolVersion": 1, "requestId": "r", "memberId": id, "memberName": "Worker",
        "memberEpoch": last["memberEpoch"], "metadataVersion": last["metadataVersion"].as_u64().unwrap_or(0),
        "ownedShards": last["assignment"]["assignedShards"].as_array().unwrap_or(&vec![]),
        "runtimeConsumerCapacity": {"runtimeMaxConcurrency": 8, "availableConcurrency": 5},
        "shardProgress": [{"shard": {"shardIndex": 0}, "lastDeliveredId": "1-2", "lastAckedId": "1-1", "pendingCount": 1}],
    });
    let segment = String::from_iter(id.bytes().map(|byte| format!("%{byte:02X}")));
    api.post(&format!("{GROUP}/members/{segment}/heartbeat"), body).await.expect(200)
}

#[tokio::test]
async fn version_1_routes_on_a_follower_tell_what_redis_and_the_members_have() {
    let redis = RedisCluster::start(3, 0).await.unwrap();
    let cluster = nodes(3, &redis.url()).start().await.unwrap();
    let api = Api::new(cluster.followers().await.unwrap()[0].direct_url(), cluster.token());
    api.create_group(2).await;
    let mut last = json!({"memberEpoch": 0});
    eventually("both shards", async || {
        last = beat(&api, "a", &last).await;
        indexes(&last["assignment"]["assignedShards"]).len() == 2
    })
    .await;
    let node = redis.node_for("orders:0").await.unwrap();
    for id in ["1-1", "1-2", "1-3"] {
        add(node, "orders:0", id, &[b"payload", b"hello"]).await;
    }
    let read = ["XREADGROUP", "GROUP", "billing", "a", "COUNT", "2", "STREAMS", "orders:0", ">"];
    node.call::<redis::Value>(&read).await.unwrap();
    node.call::<()>(&["XACK", "orders:0", "billing", "1-1"]).await.unwrap();
    let get = async |path: &str| api.get(&format!("/monitoring{path}")).await.expect(200);
    eventually("the lag and the rates", async || {
        last = beat(&api, "a", &last).await;
        let row = &get("/grafana/groups").await[0];
        let awaited = ["consumedPerSecond", "producedPerSecond", "totalMemoryUsageBytes"];
        row["totalLag"] == 2 && awaited.iter().all(|name| row[name].is_number())
    })
    .await;

    let offsets = get(&format!("{GROUP}/offsets")).await;
    let totals = json!({
        "streamPrefix": "orders", "consumerGroup": "billing", "totalStreamLength": 3, "totalPendingCount": 1,
        "totalLag": 2, "memoryUsageKnown": true, "countsKnown": true,
    });
    assert_has(&offsets, totals.clone());
    let place = json!({
        "streamPrefix": "orders", "consumerGroup": "billing", "streamKey": "orders:0", "streamLength": 3,
        "redisSlot": redis.slot_of("orders:0").await.unwrap(), "redisNodeEndpoint": node.address().to_string(),
        "redisNodeId": node.call::<String>(&["CLUSTER", "MYID"]).await.unwrap(),
        "firstRecordId": "1-1", "lastRecordId": "1-3", "lastGeneratedId": "1-3", "groupLastDeliveredId": "1-2",
        "consumerLastDeliveredId": "1-2", "consumerLastAckedId": "1-1", "pendingCount": 1, "lag": 2,
    });
    assert_has(&offsets["shards"][0], place.clone());
    assert_has(&offsets["shards"][0], json!({"shard": {"shardIndex": 0}, "ownerMemberIds": ["a"]}));
    assert_set(&offsets["shards"][0], "redisSlotRangeStart redisSlotRangeEnd memoryUsageBytes");
    assert_has(&offsets["shards"][1], json!({"firstRecordId": null, "lastRecordId": null, "lag": 0}));
    let page = get(&format!("{GROUP}/offsets?offset=1&limit=5")).await;
    assert_eq!((page["shards"].as_array().unwrap().len(), &page["totalLag"]), (1, &json!(2)));

    let row = &get("/grafana/shards?streamPrefix=orders&consumerGroup=billing").await[0];
    assert_has(row, place);
    assert_has(row, json!({"shardIndex": 0, "shardCount": 2, "lagKnown": true, "ownerState": "ASSIGNED"}));
    assert_has(
        row,
        json!({"ownerMemberIds": "a", "targetOwnerMemberIds": "a", "currentOwnerMemberIds": "a"}),
    );
    let row = &get("/grafana/groups?streamPrefix=&consumerGroup=").await[0];
    assert_has(row, totals);
    assert_has(
        row,
        json!({"state": "STABLE", "activeMembers": 1, "totalMembers": 1, "assignedShardRatio": "2/2"}),
    );
    assert_set(row, "groupEpoch assignmentEpoch metadataVersion shardCount totalMemoryUsageBytes");
    assert_eq!(get("/grafana/shards?streamPrefix=orders&consumerGroup=other").await, json!([]));
    let progress = json!({
        "streamPrefix": "orders", "consumerGroup": "billing", "memberId": "a", "memberName": "Worker",
        "memberState": "ACTIVE", "streamKey": "orders:0", "lastAckedId": "1-1", "pendingCount": 1,
    });
    assert_has(&get(&format!("{GROUP}/consumption")).await["progress"][0], progress);

    // What was just acknowledged shows at once, although a sample is at hand.
    beat(&api, "a", &last).await;
    beat(&api, "b", &json!({"memberEpoch": 0})).await;
    let members = get(&format!("{GROUP}/members")).await["members"].take();
    let (both, moving) = (json!([{"shardIndex": 0}, {"shardIndex": 1}]), &members[0]["revoking"]);
    let scalars =
        json!({"memberId": "a", "state": "ACTIVE", "runtimeMaxConcurrency": 8, "activeConsumerWorkers": 3});
    assert_has(&members[0], scalars.clone());
    assert_has(&members[0], json!({"currentAssignment": both, "rebalanceTimeoutMs": 60_000}));
    assert_eq!([moving, &members[0]["grantedAssignment"]].map(|shards| indexes(shards).len()), [1, 1]);
    assert_has(
        &members[1],
        json!({"state": "STARTING", "currentAssignment": [], "rebalanceDeadlineAt": null}),
    );
    let time = |name: &str| members[0][name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("memberLeaseExpiresAt").duration_since(time("lastHeartbeatAt")).as_secs() >= 15);
    assert!(time("rebalanceDeadlineAt") > time("memberLeaseExpiresAt"));
    let assignments = get(&format!("{GROUP}/assignments")).await;
    assert_has(
        &assignments,
        json!({"currentAssignments": {"a": both, "b": []}, "revokeProgress": {"a": moving}}),
    );
    assert_eq!(
        (&assignments["targetAssignment"]["b"], &assignments["invariantViolations"]),
        (moving, &json!([]))
    );
    let row = &get("/grafana/members").await[0];
    assert_has(row, scalars);
    assert_has(row, json!({"currentShardCount": 2, "revokingShardCount": 1}));
    let row = &get("/grafana/assignments").await[indexes(moving)[0] as usize];
    assert_has(row, json!({"targetOwners": "b", "currentOwners": "a", "revokingOwners": "a"}));

    assert_eq!(get("/groups").await["groups"], json!([get(GROUP).await]));
    assert_eq!(get("/grafana/options/streams").await, json!([{"text": "orders", "value": "orders"}]));
    assert_eq!(get("/grafana/options/consumer-groups?streamPrefix=orders").await[0]["value"], "billing");
    let shards = get("/grafana/options/shards?streamPrefix=orders").await;
    assert_eq!([&shards[0]["value"], &shards[2]["value"]], ["all", "1"]);
    assert_has(&get("/session").await, json!({"authenticated": true, "username": "admin"}));
    assert_eq!(get("/compatibility").await["supportedCoordinationVersions"], json!({"min": 1, "max": 2}));
    api.get("/monitoring/streams/orders/groups/other/offsets").await.refused(404, "GROUP_NOT_FOUND", "other");

    // A preview of a balanced stream foretells where its new shards go.
    api.post("/streams/even", json!({"initialShardCount": 2, "keyLayout": "balanced"})).await.expect(201);
    let preview = get("/streams/even/scale-preview?targetShardCount=4").await;
    assert_has(&preview, json!({"fromShardCount": 2, "toShardCount": 4, "movedKeyShare": 0.5}));
    api.post("/streams/even/scale", json!({"targetShardCount": 4})).await.expect(202);
    let detail =
        api.until("4 shards", "/monitoring/streams/even", |it| it["stream"]["shardCount"] == 4).await;
    for at in 0..3 {
        assert_eq!(preview["primaries"][at]["toShardCount"], detail["primaries"][at]["shardCount"]);
    }
    api.scale(3).await;
    assert_eq!(get(&format!("{GROUP}/migrations")).await["migrations"][0]["toShardCount"], 3);
}

async fn calls(redis: &Redis, command: &str) -> u64 {
    let stats: String = redis.call(&["INFO", "commandstats"]).await.unwrap();
    let line = stats.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:calls=")));
    line.map_or(0, |line| line.split(',').next().unwrap().parse().unwrap())
}

#[tokio::test]
async fn viewers_add_no_load_on_redis_and_the_history_fills_without_them() {
    const SHARDS: u64 = 8;
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    api.create_group(SHARDS as u32).await;
    add(redis, "orders:1", "1-1", &[b"payload", b"hello"]).await;
    eventually("four audits", async || calls(redis, "xinfo|stream").await >= 6 * SHARDS).await;
    assert_eq!(calls(redis, "memory|usage").await, 0, "nobody has looked yet");
    api.until("the sizes", DETAIL, |it| it["stream"]["memoryBytes"].is_number()).await;
    let measured = calls(redis, "memory|usage").await;

    let (began, before) = (Instant::now(), calls(redis, "xinfo|stream").await);
    let paths =
        [OVERVIEW, DETAIL, "/monitoring/grafana/shards", "/monitoring/streams/orders/groups/billing/offsets"];
    for _ in 0..3 {
        join_all(paths.iter().cycle().take(24).map(async |path| api.get(path).await.expect(200))).await;
        join_all((0..4).map(|_| scrape(&api))).await;
        tokio::time::sleep(Duration::from_millis(600)).await;
    }
    assert_eq!(calls(redis, "memory|usage").await, measured, "a shard that stays the same is measured once");
    let (looks, audits) = (calls(redis, "xinfo|stream").await - before, began.elapsed().as_secs() / 2 + 3);
    assert!(looks <= audits * SHARDS, "{looks} looks in {audits} audits");

    let detail =
        api.until("a point", DETAIL, |it| it["group"]["lagHistory"].to_string().ends_with("1]")).await;
    let points = |list: &Value| list.as_array().unwrap().len();
    assert_eq!(points(&detail["historyTimes"]), points(&detail["stream"]["producedHistory"]));
    assert_eq!(detail["group"]["obstacles"][0]["kind"], "NO_MEMBERS");
    assert_has(
        &detail["shards"][1],
        json!({"lag": 1, "nextRecordId": "1-1", "primary": redis.address().to_string()}),
    );
    let overview = api.get(OVERVIEW).await.expect(200);
    assert_has(&overview["streams"][0]["groups"][0], json!({"lag": 1, "deadLetters": 0, "lagHistory": []}));
}

#[tokio::test]
async fn while_redis_hangs_figures_are_unknown_and_members_are_served() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(GROUP, json!({"initialShardCount": 2, "memberLeaseMs": 3_600_000})).await.expect(201);
    let (mut a, mut b) = (Member::new("a"), Member::new("b"));
    a.until_holding(&api, 2).await;
    api.until("the lag", DETAIL, |it| it["group"]["lag"] == 0).await;
    assert_eq!(scrape(&api).await[&format!("group_lag{{{SERIES}}}")], 0.0);

    world.redis.freeze();
    let viewer = api
        .until("no lag", DETAIL, |it| it["shards"].as_array().unwrap().iter().all(|it| it["lag"].is_null()));
    let (detail, ()) = tokio::join!(viewer, async {
        b.beat(&api, 0).await;
        tokio::join!(a.until_holding(&api, 1), b.until_holding(&api, 1));
    });
    assert_has(&detail["stream"], json!({"length": null, "memoryBytes": null, "producedPerSecond": null}));
    assert_has(
        &detail["group"],
        json!({"lag": null, "lagMs": null, "deadLetters": null, "consumedPerSecond": null}),
    );
    assert_eq!(detail["group"]["obstacles"][0]["kind"], "REDIS");
    let row = api.get("/monitoring/grafana/groups").await.expect(200);
    assert_has(&row[0], json!({"totalLag": null, "totalPendingCount": 0, "countsKnown": false}));
    // Strict version 1 clients fail on a null in these.
    let offsets = api.get(&format!("/monitoring{GROUP}/offsets")).await.expect(200);
    assert_has(
        &offsets,
        json!({"totalStreamLength": 0, "totalMemoryUsageBytes": 0, "memoryUsageKnown": false}),
    );
    assert_has(&offsets["shards"][0], json!({"streamLength": 0, "pendingCount": 0, "countsKnown": false}));
    let members = api.get(&format!("/monitoring{GROUP}/members")).await.expect(200);
    assert_set(&members["members"][0], "runtimeMaxConcurrency activeConsumerWorkers");
    let series = scrape(&api).await;
    assert!(
        !series.keys().any(|name| name.starts_with("group_lag") || name.starts_with("shard_")),
        "{series:?}"
    );
    assert_eq!(series[r#"stream_unknown_shards{stream="orders"}"#], 2.0);
    api.get("/monitoring/streams/orders/messages").await.refused(503, "REDIS_STREAM_PROVISIONING_FAILED", "");

    world.redis.thaw();
    api.until("the lag again", DETAIL, |it| it["group"]["lag"] == 0).await;
}

#[tokio::test]
async fn only_the_leader_has_a_groups_series_and_they_end_with_their_subjects() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    let api = world.at(follower);
    api.post(GROUP, json!({"initialShardCount": 2, "memberLeaseMs": 2000})).await.expect(201);
    add(&world.redis, "orders:1", "1-1", &[b"payload", b"hello"]).await;
    let (odd, escaped) = (r#"a"} \ b"#, r#"member="a\"} \\ b""#);
    let mut last = beat(&api, odd, &json!({"memberEpoch": 0})).await;
    Member::new("silent").beat(&api, 0).await;
    let of_group = |name: &str, more: &str| format!("{name}{{{SERIES}{more}}}");

    // Leadership can move on a loaded machine, so every node is asked each time.
    let everywhere =
        async || join_all(world.cluster.nodes().iter().map(async |node| scrape(&world.at(node)).await)).await;
    let mut scrapes = eventually_some("the silent member's end", async || {
        last = beat(&api, odd, &last).await;
        let wanted = [
            (of_group("member_expired_total", ""), 1.0),
            (of_group("shard_lag", r#",shard="1""#), 1.0),
            (of_group("member_current_shards", &format!(",{escaped}")), 2.0),
        ];
        let is_there =
            |series: &BTreeMap<_, _>| wanted.iter().all(|(name, value)| series.get(name) == Some(value));
        Some(everywhere().await).filter(|scrapes| scrapes.iter().any(is_there))
    })
    .await;
    scrapes.sort_by_key(|series| series["raft_is_leader"] == 1.0);
    let series = scrapes.pop().unwrap();
    for other in scrapes {
        assert!(other["up"] == 1.0 && !other.keys().any(|name| name.contains("orders")), "{other:?}");
    }
    assert!(!series.keys().any(|name| name.contains(r#"member="silent""#)), "{series:?}");
    assert_eq!(series[&of_group("members", r#",state="active""#)], 1.0);
    assert!(
        series[&of_group("rebalance_total", "")] >= 1.0
            && series[&of_group("heartbeat_total", r#",status="ok""#)] >= 1.0
    );
    let listed = "group_epoch assignment_epoch member_heartbeat_age_seconds rebalance_duration_seconds_count \
        revoke_pending migration_active migration_active_age_seconds invariant_violations shard_pending \
        shard_stream_length shard_memory_usage_bytes";
    for name in listed.split(' ') {
        assert!(
            series.keys().any(|found| found.starts_with(&format!("{name}{{{SERIES}"))),
            "{name}: {series:?}"
        );
    }
    assert_eq!(series["loss_total"], 0.0);
    assert_eq!(series.keys().filter(|name| name.starts_with("raft_node_up")).count(), 3);

    // A request counts once, at the node that took it, and under nothing that its client chose.
    api.get("/streams/chosen").await.expect(404);
    send(api.bare(Method::from_bytes(b"CHOSEN").unwrap(), "/chosen")).await.expect(404);
    let scrapes = everywhere().await;
    let total = |name: &str| scrapes.iter().filter_map(|series| series.get(name)).sum::<f64>();
    assert_eq!(
        total(r#"api_request_total{method="GET",route="/coord/v1/streams/{streamPrefix}",status="404"}"#),
        1.0
    );
    assert_eq!(total(r#"api_request_duration_seconds_count{method="other",route="other"}"#), 1.0);
    assert!(!format!("{scrapes:?}").to_lowercase().contains("chosen"));

    send(api.request(Method::DELETE, GROUP).json(&json!({"force": true}))).await.expect(200);
    assert!(!format!("{:?}", everywhere().await).contains("billing"));
    api.post(GROUP, json!({})).await.expect(201);
    let expired = of_group("member_expired_total", "");
    assert!(everywhere().await.iter().all(|series| series.get(&expired).is_none_or(|count| *count == 0.0)));

    api.post(&format!("/cluster/nodes/{}/lead", follower.id()), json!({})).await.expect(200);
    eventually("the series to move", async || scrape(&api).await.contains_key(&expired)).await;
    assert!(!scrape(&world.at(leader)).await.contains_key(&expired));
}

#[tokio::test]
async fn a_limited_user_sees_nothing_of_other_streams() {
    let world = World::start(1).await;
    let admin = world.first();
    for stream in ["orders", "secret"] {
        let group = format!("/streams/{stream}/groups/{stream}-group");
        admin.post(&group, json!({"initialShardCount": 1})).await.expect(201);
        let body = json!({"protocolVersion": 1, "requestId": "r", "memberId": stream, "memberEpoch": 0});
        admin.post(&format!("{group}/members/{stream}/heartbeat"), body).await.expect(200);
        add(&world.redis, &format!("{stream}:0"), "1-1", &[b"payload", stream.as_bytes()]).await;
    }
    let user = json!({"username": "app", "password": "pw", "roles": ["READ:ord*", "MEMBER:secret"]});
    admin.post("/users/app", user.clone()).await.expect(201);
    let login = send(admin.anonymous(Method::POST, "/auth/login").json(&user)).await.expect(200);
    let limited = Api::new(world.cluster.node(1).direct_url(), login["accessToken"].as_str().unwrap());

    let tables = "groups members shards assignments messages options/streams options/consumer-groups";
    let lists =
        tables.split(' ').map(|it| format!("grafana/{it}")).chain(["overview".into(), "groups".into()]);
    for path in lists.map(|it| format!("/coord/v1/monitoring/{it}")).chain(["/actuator/prometheus".into()]) {
        let get = async |api: &Api, stream| {
            // The overview has no filter.
            let stream = if path.ends_with("overview") { "" } else { stream };
            send(api.signed(Method::GET, &format!("{path}?streamPrefix={stream}"))).await.text
        };
        assert!(get(&admin, "secret").await.contains("secret"), "{path}");
        assert!(get(&limited, "orders").await.contains("orders"), "{path}");
        for stream in ["secret", ""] {
            assert!(!get(&limited, stream).await.contains("secret"), "{path}");
        }
    }
    assert_eq!(limited.get(OVERVIEW).await.expect(200)["total"], 1);
    let shards = limited.get("/monitoring/grafana/options/shards?streamPrefix=secret").await.expect(200);
    assert_eq!(shards, json!([{"text": "all", "value": "all"}]));
    let key = limited.get(&format!("/monitoring{STREAM}/shard-for-key?key=")).await.expect(200);
    assert_eq!(key["streamKey"], "orders:0");
}

#[tokio::test]
async fn another_programs_group_on_a_packed_stream_shows_in_the_metrics() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(GROUP, json!({"initialShardCount": 1, "format": "packed"})).await.expect(201);
    let foreign_readers = async || scrape(&api).await[r#"stream_foreign_readers{stream="orders"}"#];
    assert_eq!(foreign_readers().await, 0.0);
    world.redis.call::<()>(&["XGROUP", "CREATE", "orders:0", "theirs", "0"]).await.unwrap();
    eventually("the series to rise", async || foreign_readers().await == 1.0).await;
}
