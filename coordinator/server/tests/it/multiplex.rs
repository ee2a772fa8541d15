//! Many requests on one connection. `held` has what they share with those that have their own.

use std::time::Duration;

use reqwest::Method;
use rsc_multiplex::limits::REQUEST_BYTES;
use rsc_multiplex::{Channel, Failure, PROTOCOL};
use rsc_testkit::eventually;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Answer, Api, GROUP, World, send};
use crate::held::{HOLD_MS, Member, assert_held, group_with_a_member};

async fn join(api: &Api, group: &str, id: &str) -> Answer {
    let body =
        json!({"protocolVersion": 2, "requestId": "r", "memberId": id.replace("%20", " "), "memberEpoch": 0});
    api.post(&format!("{group}/members/{id}/heartbeat"), body).await
}

async fn add_user(admin: &Api, roles: Value) -> String {
    let account = json!({"username": "dana", "password": "a long password"});
    admin.post("/users/dana", json!({"password": account["password"], "roles": roles})).await.expect(201);
    let login = send(admin.anonymous(Method::POST, "/auth/login").json(&account)).await.expect(200);
    login["accessToken"].as_str().unwrap().to_owned()
}

/// A node's multiplexed connections, and the open requests on them.
async fn gauges(api: &Api) -> [String; 2] {
    let text = send(api.signed(Method::GET, "/actuator/prometheus")).await.text;
    ["connections", "requests"].map(|name| {
        let series = format!("redis_stream_coord_api_multiplexed_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&series)).unwrap().to_owned()
    })
}

#[tokio::test]
async fn each_request_is_authorized_and_refused_by_itself() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    let admin = world.at(leader);
    let mut a = group_with_a_member(&admin).await;
    let (audit, payments) = ("/streams/orders/groups/audit", "/streams/payments/groups/billing");
    for group in [audit, payments] {
        admin.post(group, json!({"initialShardCount": 1})).await.expect(201);
    }
    let token = add_user(&admin, json!(["MEMBER:orders"])).await;
    let apis = [leader, follower].map(|node| Api::new(node.direct_url(), &token).multiplexed());
    for (api, node) in apis.iter().zip([leader, follower]) {
        let mut held = Box::pin(a.beat(api, HOLD_MS));
        assert_held(&mut held).await;
        join(api, payments, "x").await.refused(403, "FORBIDDEN", "payments");
        api.post(&format!("{GROUP}/pause"), json!({})).await.refused(403, "FORBIDDEN", "WRITE");
        join(api, "/streams/orders/groups/absent", "x").await.refused(404, "GROUP_NOT_FOUND", "absent");
        join(api, "/streams/orders/groups/a*b", "x").await.refused(400, "INVALID_REQUEST", "not allowed");
        api.post(&format!("{audit}/members/x/heartbeat"), json!([])).await.refused(
            400,
            "INVALID_REQUEST",
            "JSON",
        );
        assert_eq!(join(api, audit, "x%20y").await.expect(200)["memberId"], "x y");
        assert_held(&mut held).await;
        let is_refusal = |line: &str| line.contains("audit: refusal") && line.contains("payments");
        eventually("its audit line", async || node.log().lines().any(is_refusal)).await;
    }

    let roles = admin.request(Method::PUT, "/users/dana/roles").json(&json!({"roles": ["MEMBER:payments"]}));
    send(roles).await.expect(200);
    for api in &apis {
        join(api, audit, "x").await.refused(403, "FORBIDDEN", "orders");
        join(api, payments, "x").await.expect(200);
    }
    admin.delete("/users/dana").await.expect(200);
    for api in &apis {
        join(api, payments, "x").await.refused(401, "UNAUTHORIZED", "removed");
    }
}

#[tokio::test]
async fn a_token_expires_on_an_open_connection() {
    let world = World::with(1, |nodes| nodes.args(["--token-life", "4s"])).await;
    let login = world.first().login(world.cluster.admin_password()).await.expect(200);
    let api =
        Api::new(world.cluster.node(1).direct_url(), login["accessToken"].as_str().unwrap()).multiplexed();
    join(&api, GROUP, "a").await.refused(404, "STREAM_NOT_FOUND", "orders");
    eventually("the token to expire", async || join(&api, GROUP, "a").await.status != 404).await;
    join(&api, GROUP, "a").await.refused(401, "UNAUTHORIZED", "expired");
    join(&api.multiplexed(), GROUP, "a").await.refused(401, "UNAUTHORIZED", "expired");
}

#[tokio::test]
async fn a_follower_forwards_on_one_connection_whose_closing_is_every_members_disconnect() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    let (admin, api) = (world.at(leader), world.at(follower).multiplexed());
    let mut a = group_with_a_member(&api).await;
    let routing = api.get("/streams/orders/producer-routing").await.expect(200);
    let watch = format!(
        "/streams/orders/producer-routing?afterVersion={}&holdMs={HOLD_MS}",
        routing["metadataVersion"]
    );
    let watches = futures_util::future::join_all((0..50).map(|_| api.get(&watch)));
    tokio::select! {
        _ = futures_util::future::select(Box::pin(a.beat(&api, HOLD_MS)), watches) => panic!("one was not held"),
        () = eventually("all to be held", async || gauges(&admin).await == ["1", "51"]) => {}
    }
    // There is no turn for the cancellations to be sent.
    drop(api);
    Member::new("b").until_holding(&admin, 2).await;
    for node in [leader, follower] {
        eventually("nothing to be left", async || gauges(&world.at(node)).await == ["0", "0"]).await;
    }
}

#[tokio::test]
async fn a_follower_replaces_a_silent_connection_whose_client_gives_up_first() {
    let world = World::with(3, |nodes| nodes.proxied()).await;
    let [leader, follower, _] = world.roles().await;
    let api = world.at(follower).multiplexed();
    let mut a = group_with_a_member(&api).await;
    let never_released = leader.proxy().hold_request("/members/a/heartbeat");
    let give_up = async {
        never_released.caught().await;
        tokio::time::sleep(Duration::from_millis(1200)).await;
    };
    tokio::select! {
        _ = a.beat(&api, 0) => panic!("the heartbeat got through"),
        () = give_up => {}
    }
    eventually("its cancellation", async || gauges(&world.at(follower)).await == ["1", "0"]).await;
    a.beat(&api, 0).await;
    // Any other read goes to the leader by itself.
    api.get(GROUP).await.expect(200);
}

#[tokio::test]
async fn only_a_repeated_failure_of_the_upgrade_has_requests_go_singly() {
    let world = World::with(1, |nodes| nodes.proxied()).await;
    let node = world.cluster.node(1);
    let api = Api::new(format!("http://{}", node.proxy().address()), world.cluster.token());
    let call = async |lost: &[&str]| {
        lost.iter().for_each(|needle| drop(node.proxy().drop_reply_to(needle)));
        let channel = Channel::open(api.request(Method::GET, rsc_multiplex::PATH));
        channel.call((&Method::GET, "/healthz"), &[], b"").await
    };
    assert_eq!(call(&[PROTOCOL]).await.unwrap().status(), 200);
    assert!(matches!(call(&[PROTOCOL, "GET /coord/v1/multiplex"]).await, Err(Failure::Broken(_))));
    assert!(matches!(call(&[PROTOCOL, PROTOCOL]).await, Err(Failure::NotMultiplexed)));
}

#[tokio::test]
async fn a_bad_frame_closes_the_connection() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(1).await;
    api.get("/multiplex").await.refused(400, "INVALID_REQUEST", "Upgrade: rsc-multiplex/1");
    let frame = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let held = frame("1 GET /coord/v1/streams/orders/producer-routing?afterVersion=999999&holdMs=30000\n\n");
    let too_long = (REQUEST_BYTES as u32 + 1).to_be_bytes().to_vec();
    for bytes in [too_long, frame("1 GET /healthz"), held.repeat(2)] {
        let upgrade = api.request(Method::GET, "/multiplex").header("connection", "upgrade");
        let upgrade = upgrade.header("upgrade", "rsc-multiplex/1").send().await.unwrap();
        let mut io = upgrade.upgrade().await.unwrap();
        io.write_all(&frame("9 GET /healthz\n\n")).await.unwrap();
        let mut reply = vec![0; io.read_u32().await.unwrap() as usize];
        io.read_exact(&mut reply).await.unwrap();
        assert!(reply.starts_with(b"9 200\nx-rsc-cluster-id: "));
        io.write_all(&bytes).await.unwrap();
        assert_eq!(io.read(&mut [0]).await.unwrap(), 0);
    }
}
