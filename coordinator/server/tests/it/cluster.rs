//! Forming, forwarding, and the loss of nodes.

use std::cell::Cell;

use reqwest::Method;
use rsc_testkit::{Coordinator, eventually};
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World, send};

async fn create(api: &Api, name: &str) -> Value {
    api.post(&format!("/streams/{name}"), json!({"initialShardCount": 1})).await.expect(201)
}

async fn stream_count(api: &Api) -> usize {
    api.get("/streams").await.expect(200)["streams"].as_array().unwrap().len()
}

async fn until_ready(world: &World, node: &Coordinator) {
    let api = world.at(node);
    eventually("the node to be ready", async || send(api.bare(Method::GET, "/readyz")).await.status == 200)
        .await;
}

#[tokio::test]
async fn every_node_serves_every_request_and_reads_see_the_last_write() {
    let world = World::start(3).await;
    let cluster_id = world.first().get("/cluster").await.expect(200)["clusterId"].clone();
    for node in world.cluster.nodes() {
        let path = format!("/streams/from-{}", node.id());
        let created = world.at(node).post(&path, json!({"initialShardCount": 2})).await;
        assert_eq!(created.headers["x-rsc-cluster-id"], cluster_id.as_str().unwrap());
        assert!(created.headers.contains_key("x-rsc-leader"));
        let mut stream = created.expect(201).clone();
        assert!(stream["durability"].take().is_string(), "only the reply to a create has it");
        for other in world.cluster.nodes() {
            let mut read = world.at(other).get(&path).await.expect(200).clone();
            read["durability"].take();
            assert_eq!(read, stream);
        }
        let view = world.at(node).until("a leader", "/cluster", |view| view["leaderId"].is_u64()).await;
        assert_eq!((&view["nodeId"], &view["clusterId"]), (&json!(node.id()), &cluster_id));
        let urls = view["nodes"].as_array().unwrap().iter().map(|node| node["url"].as_str().unwrap());
        assert_eq!(Vec::from_iter(urls), world.cluster.urls());
    }
}

#[tokio::test]
async fn a_request_is_kept_while_a_killed_leader_is_replaced() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    leader.kill();
    create(&world.at(follower), "orders").await;
}

fn early_elections(world: &World) -> usize {
    world.cluster.nodes().iter().map(|node| node.log().matches("so this node stands early").count()).sum()
}

#[tokio::test]
async fn a_killed_leader_is_replaced_before_the_timers_run_out_and_a_frozen_one_is_not() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    leader.freeze();
    create(&world.at(follower), "frozen").await;
    assert_eq!(early_elections(&world), 0);
    leader.thaw();
    until_ready(&world, leader).await;

    // On a loaded machine, the timers can be first.
    let mut kills = 0;
    eventually("an early election", async || {
        let [leader, follower, _] = world.roles().await;
        leader.kill();
        kills += 1;
        create(&world.at(follower), &format!("killed-{kills}")).await;
        leader.restart().await.unwrap();
        until_ready(&world, leader).await;
        early_elections(&world) > 0
    })
    .await;
    assert_eq!(stream_count(&world.first()).await, 1 + kills);
}

#[tokio::test]
async fn the_leader_stays_while_its_proxy_is_down_and_while_the_followers_restart() {
    let world = World::with(3, |nodes| nodes.proxied().args(["--raft-heartbeat", "300ms"])).await;
    let [leader, follower, other] = world.roles().await;
    let term = async || world.at(leader).get("/cluster").await.expect(200)["term"].clone();
    let before = term().await;
    leader.proxy().refuse().await;
    // No condition shows that an election was possible, so this outlasts the 600 ms that the leader may be silent.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    leader.proxy().heal().await.unwrap();
    for node in [follower, other] {
        assert!(node.terminate().await.unwrap().success(), "{}", node.log());
        node.restart().await.unwrap();
        until_ready(&world, node).await;
    }
    create(&world.at(follower), "orders").await;
    assert_eq!((term().await, early_elections(&world)), (before, 0));
}

#[tokio::test]
async fn a_request_forwarded_to_a_frozen_leader_is_abandoned_and_the_thawed_leader_serves_nothing_stale() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    until_ready(&world, leader).await;
    leader.freeze();
    create(&world.at(follower), "orders").await;
    let api = world.at(leader);
    let (read, ()) = tokio::join!(api.get(STREAM), async { leader.thaw() });
    read.expect(200);
}

#[tokio::test]
async fn a_rolling_restart_fails_no_call() {
    let world = World::start(3).await;
    let mut created = 0;
    for _ in 0..3 {
        let [leader, follower, other] = world.roles().await;
        for node in [other, leader] {
            let (api, done) = (world.at(follower), Cell::new(false));
            let restart = async {
                assert!(node.terminate().await.unwrap().success(), "{}", node.log());
                node.restart().await.unwrap();
                until_ready(&world, node).await;
                done.set(true);
            };
            let calls = async {
                while !done.get() {
                    created += 1;
                    create(&api, &format!("s{created}")).await;
                }
            };
            tokio::join!(calls, restart);
        }
    }
    assert_eq!(stream_count(&world.first()).await, created);
}

#[tokio::test]
async fn metadata_and_tokens_survive_the_death_of_all_nodes() {
    let world = World::start(3).await;
    let before = world.first().create_group(3).await;
    world.cluster.nodes().iter().for_each(|node| node.kill());
    for node in world.cluster.nodes() {
        node.restart().await.unwrap();
    }
    for node in world.cluster.nodes() {
        assert_eq!(world.at(node).get(GROUP).await.expect(200), before);
    }
    assert!(
        create(&world.first(), "later").await["metadataVersion"].as_u64()
            > before["metadataVersion"].as_u64()
    );
}

#[tokio::test]
async fn a_node_that_missed_a_compacted_log_catches_up_and_can_lead() {
    let world = World::with(3, |nodes| nodes.args(["--snapshot-every", "5"])).await;
    let [leader, behind, other] = world.roles().await;
    behind.kill();
    for number in 0..15 {
        create(&world.at(leader), &format!("s{number}")).await;
    }
    behind.restart().await.unwrap();
    other.kill();
    // Only `behind` and `leader` have this write, so with `leader` gone only `behind` can be elected.
    until_ready(&world, behind).await;
    create(&world.at(leader), "last").await;
    leader.kill();
    other.restart().await.unwrap();
    assert_eq!(world.cluster.leader().await.unwrap().id(), behind.id());
    assert_eq!(stream_count(&world.at(behind)).await, 16);
}

#[tokio::test]
async fn a_wiped_node_takes_a_good_token_at_once_and_becomes_a_voter_again() {
    let world = World::start(3).await;
    let [leader, wiped, _] = world.roles().await;
    let before = world.first().create_group(2).await;
    wiped.wipe().unwrap();
    wiped.restart().await.unwrap();
    let api = world.at(wiped);
    eventually("the wiped node to serve", async || {
        let answer = api.get(GROUP).await;
        assert_ne!(answer.status, 401, "{answer:?}");
        answer.status == 200
    })
    .await;
    until_ready(&world, wiped).await;
    leader.terminate().await.unwrap();
    assert_eq!(api.get(GROUP).await.expect(200), before);
}

#[tokio::test]
async fn a_leader_without_a_quorum_says_so_and_afterwards_expires_nobody() {
    let world = World::start(3).await;
    let [leader, second, third] = world.roles().await;
    let api = world.at(leader);
    api.post(GROUP, json!({"initialShardCount": 1, "memberLeaseMs": 4000})).await.expect(201);
    let mut member = crate::held::Member::new("a");
    member.beat(&api, 0).await;
    second.kill();
    third.kill();

    let (read, write, health, ready) = tokio::join!(
        api.get(GROUP),
        api.delete(STREAM),
        api.until("health to tell", "/monitoring/health", |health| health["loop"] == "DOWN"),
        send(api.bare(Method::GET, "/readyz")),
    );
    for answer in [read, write, ready] {
        answer.refused(503, "QUORUM_UNAVAILABLE", "quorum");
    }
    assert_eq!((&health["status"], &health["redis"]), (&json!("DOWN"), &json!("UP")));
    api.until("it to name no leader", "/cluster", |view| view["leaderId"].is_null()).await;
    api.login(world.cluster.admin_password()).await.expect(200);
    send(api.bare(Method::GET, "/healthz")).await.expect(200);

    // The outage was longer than the lease. A write shows that the quorum is back, and the pause gives an
    // expiry that was decided meanwhile the time to follow it.
    second.restart().await.unwrap();
    create(&api, "later").await;
    tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    assert_eq!(member.beat(&api, 0).await["status"], "OK");
}

#[tokio::test]
async fn a_follower_that_is_left_alone_stops_naming_its_dead_leader() {
    let world = World::start(3).await;
    let [leader, follower, other] = world.roles().await;
    other.kill();
    leader.kill();
    let view = world.at(follower).until("no leader", "/cluster", |view| view["leaderId"].is_null()).await;
    assert!(view["nodes"].as_array().unwrap().iter().all(|node| node["role"] == "follower"), "{view}");
}

#[tokio::test]
async fn a_change_whose_reply_is_lost_between_nodes_acts_once() {
    let world = World::with(3, |nodes| nodes.proxied()).await;
    let [leader, follower, _] = world.roles().await;
    let lost = leader.proxy().drop_reply_to("POST /coord/v1/streams/orders");
    create(&world.at(follower), "orders").await;
    lost.dropped().await;
}
