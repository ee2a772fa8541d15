//! One user makes a node hold all that they can, and another goes on.
//!
//! The nodes have a small `--request-memory`, so that a few requests reach it.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use rsc_testkit::{Port, eventually, eventually_some};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::harness::{Api, GROUP, PROGRAM, STREAM, World, send};
use crate::held::Member;
use crate::{monitoring, users};

/// One user gets 8 MiB on each node.
async fn small_world(nodes: u64) -> World {
    let world = World::with(nodes, |nodes| nodes.args(["--request-memory", "16"])).await;
    world.first().post(GROUP, json!({"initialShardCount": 2, "memberLeaseMs": 3_600_000})).await.expect(201);
    world
}

fn beat(member: &str, last: &Value) -> Value {
    json!({
        "protocolVersion": 2, "requestId": "r", "memberId": member, "instanceId": member, "guarded": true,
        "memberEpoch": last["memberEpoch"], "metadataVersion": last["metadataVersion"],
        "ownedShards": last["assignment"]["grants"],
    })
}

fn joining(member: &str) -> Value {
    beat(member, &json!({"memberEpoch": 0, "metadataVersion": 0, "assignment": {"grants": []}}))
}

#[tokio::test]
async fn one_members_large_held_heartbeats_are_bounded_on_the_leader_and_on_a_follower() {
    let world = small_world(3).await;
    let [leader, follower, _] = world.roles().await;
    world.first().post(&format!("{STREAM}/groups/other"), json!({})).await.expect(201);
    let path = format!("{GROUP}/members/m/heartbeat");
    let joined = world.first().post(&path, joining("m")).await.expect(200);
    let padded = |mut body: Value, hold_ms: u64| {
        (body["holdMs"], body["padding"]) = (hold_ms.into(), "x".repeat(1_500_000).into());
        body.to_string()
    };
    let held = padded(beat("m", &joined), 30_000);
    for (name, node) in [("at-leader", leader), ("at-follower", follower)] {
        let greedy = Api::new(node.direct_url(), &users::add(&world, name, &["MEMBER"]).await);
        let post = |_| greedy.request(Method::POST, &path).body(held.clone()).send();
        let mut requests = FuturesUnordered::from_iter((0..9).map(post));
        // Five fit. A refused one may see its connection close before it has sent its whole body.
        for _ in 0..4 {
            let ended = timeout(Duration::from_secs(20), requests.next()).await.expect("all nine are held");
            assert!(ended.unwrap().map_or(true, |reply| reply.status() == 429));
        }
        let other =
            world.at(node).request(Method::POST, &format!("{STREAM}/groups/other/members/m/heartbeat"));
        assert_eq!(send(other.body(padded(joining("m"), 0))).await.expect(200)["status"], "OK");
        assert!(timeout(Duration::from_millis(100), requests.next()).await.is_err(), "fewer than five fit");
    }
}

/// Sends a request, reads only the status of its reply, and leaves the rest unread.
async fn status_only(node: SocketAddr, token: &str, path: &str) -> (String, TcpStream) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(node).await.unwrap();
    let head = format!("GET /coord/v1{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut start = [0; 12];
    socket.read_exact(&mut start).await.unwrap();
    (String::from_utf8_lossy(&start[9..]).into_owned(), socket)
}

#[tokio::test]
async fn unread_replies_are_bounded_for_their_user_and_cut_off_on_the_leader_and_on_a_follower() {
    let world = small_world(3).await;
    let [leader, follower, _] = world.roles().await;
    monitoring::add(&world.redis, "orders:0", "1-1", &[b"payload", &vec![b'x'; 2 << 20]]).await;
    let path = "/monitoring/streams/orders/messages";
    join_all([("at-leader", leader), ("at-follower", follower)].map(async |(name, node)| {
        let token = users::add(&world, name, &["READ"]).await;
        let mut unread = Vec::new();
        loop {
            match status_only(node.address(), &token, path).await {
                (status, socket) if status == "200" => unread.push(socket),
                (status, _) => break assert_eq!(status, "429"),
            }
            assert!(unread.len() < 4, "more than 8 MiB of replies wait");
        }
        world.at(node).get(path).await.expect(200);
        for socket in unread {
            eventually_some("the write timeout", async || socket.take_error().unwrap()).await;
        }
        let reader = Api::new(node.direct_url(), &token);
        eventually("the user's memory to be free", async || reader.get(path).await.status == 200).await;
    }))
    .await;
}

#[tokio::test]
async fn a_user_cannot_join_members_without_end_and_a_leave_makes_room() {
    let world = small_world(1).await;
    let api = world.first();
    let greedy =
        Api::new(world.cluster.node(1).direct_url(), &users::add(&world, "greedy", &["MEMBER"]).await);
    let path = |member: &str| format!("{GROUP}/members/{member}/heartbeat");
    // With the longest names, a member counts as 5.6 KB.
    let name = |number: usize| format!("{number:0255}");
    let join = async |api: &Api, number| {
        let mut body = joining(&name(number));
        body["memberName"] = name(number).into();
        api.post(&path(&name(number)), body).await
    };
    let answers = futures_util::stream::iter(0..1600).map(|number| join(&greedy, number)).buffered(32);
    let answers: Vec<_> = answers.collect().await;
    assert!(answers[..1400].iter().all(|answer| answer.status == 200));
    answers[1599].refused(429, "RATE_LIMIT_EXCEEDED", "--request-memory");
    join(&api, 9999).await.expect(200);

    let mut leave = beat(&name(0), &answers[0].expect(200));
    leave["memberEpoch"] = (-1).into();
    greedy.post(&path(&name(0)), leave).await.expect(200);
    join(&greedy, 1599).await.expect(200);
}

#[tokio::test]
async fn a_heartbeat_with_more_items_than_any_stream_has_shards_is_refused() {
    let world = small_world(1).await;
    let shard = json!({"shardIndex": 0});
    for (list, item) in [
        ("ownedShards", shard.clone()),
        ("revokingShards", json!({"shard": shard, "state": "REVOKED"})),
        ("shardProgress", json!({"shard": shard})),
    ] {
        let mut body = joining("m");
        body[list] = vec![item; 8193].into();
        let answer = world.first().post(&format!("{GROUP}/members/m/heartbeat"), body).await;
        answer.refused(400, "INVALID_REQUEST", &format!("{list}: the list is over the limit of 8192"));
    }
}

#[tokio::test]
async fn one_user_whose_address_has_no_limit_leaves_connections_for_the_others() {
    let world = World::with(1, |nodes| {
        nodes.args(["--max-connections", "16", "--max-connections-per-address", "16"])
    })
    .await;
    world.first().create_group(1).await;
    let token = users::add(&world, "greedy", &["MEMBER"]).await;
    let mut open = Vec::new();
    eventually("the user's 14 connections", async || {
        let (status, socket) = status_only(world.cluster.node(1).address(), &token, "/cluster").await;
        open.extend((status == "200").then_some(socket));
        status == "429" && open.len() >= 14
    })
    .await;
    assert_eq!(open.len(), 14);
    Member::new("a").beat(&world.first(), 0).await;
}

#[tokio::test]
async fn a_node_whose_log_nobody_reads_goes_on_serving() {
    let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let mut command = Command::new(PROGRAM);
    command.args(["serve", "--redis", "redis://127.0.0.1:1", "--log", "rsc_coordinator=debug", "--data-dir"]);
    command.arg(directory.path().join("data")).args(["--listen", &port.address().to_string()]);
    command.env("RSC_ADMIN_PASSWORD", "p").stderr(Stdio::piped());
    let _node = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let api = Api::new(format!("http://{}", port.address()), "");
    eventually("the node", async || api.bare(Method::GET, "/healthz").send().await.is_ok()).await;
    // Each is logged with its path. Together they are many times what a pipe holds.
    for _ in 0..100 {
        assert_eq!(send(api.bare(Method::GET, &format!("/{}", "x".repeat(4000)))).await.status, 404);
    }
}
