//! Protocol 2's held requests. A hold lasts 30 s and a lease an hour, so what ends sooner was ended by a change.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::harness::{Api, GROUP, STREAM, World, indexes};

pub(crate) const HOLD_MS: u64 = 30_000;
const WITHIN_HOLD: Duration = Duration::from_secs(20);
/// Long enough to be sure that a request has arrived, and that an unheld one would have been answered.
const A_WHILE: Duration = Duration::from_millis(700);

type Connect = fn(&Api) -> Api;

/// Runs each as two tests: with a connection for each request, and with one for all.
macro_rules! on_either_connection {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test]
            async fn alone() {
                super::$test(super::Api::clone).await
            }

            #[tokio::test]
            async fn multiplexed() {
                super::$test(super::Api::multiplexed).await
            }
        }
    )*};
}

on_either_connection! {
    a_held_heartbeat_moves_to_a_new_leader_and_is_woken_there,
    a_member_that_hangs_up_is_removed_whichever_node_faces_it,
    a_member_whose_follower_dies_keeps_its_lease,
    sigterm_answers_held_requests_and_costs_no_member_its_place,
}

/// A protocol 2 member that lets go of a shard as soon as it is told to.
pub(crate) struct Member {
    id: &'static str,
    last: Value,
}

impl Member {
    pub(crate) fn new(id: &'static str) -> Self {
        Self { id, last: json!({"memberEpoch": 0, "metadataVersion": 0, "assignment": {"grants": []}}) }
    }

    pub(crate) async fn beat(&mut self, api: &Api, hold_ms: u64) -> &Value {
        let body = json!({
            "protocolVersion": 2, "requestId": "r", "memberId": self.id, "instanceId": self.id, "guarded": true,
            "memberEpoch": self.last["memberEpoch"], "metadataVersion": self.last["metadataVersion"],
            "ownedShards": self.last["assignment"]["grants"], "holdMs": hold_ms,
        });
        self.last = api.post(&format!("{GROUP}/members/{}/heartbeat", self.id), body).await.expect(200);
        assert_eq!(self.last["status"], "OK", "{}", self.last);
        &self.last
    }

    /// Follows the coordinator, by held heartbeats alone, until it holds `count` shards.
    pub(crate) async fn until_holding(&mut self, api: &Api, count: usize) {
        let follow =
            async { while indexes(&self.beat(api, HOLD_MS).await["assignment"]["grants"]).len() != count {} };
        timeout(WITHIN_HOLD, follow).await.expect("a held heartbeat was not woken");
        self.beat(api, 0).await;
    }
}

pub(crate) async fn group_with_a_member(api: &Api) -> Member {
    api.post(GROUP, json!({"initialShardCount": 2, "memberLeaseMs": 3_600_000})).await.expect(201);
    let mut member = Member::new("a");
    member.until_holding(api, 2).await;
    member
}

pub(crate) async fn assert_held(request: impl Future) {
    assert!(timeout(A_WHILE, request).await.is_err(), "the request was not held");
}

/// Has a second process hang up and waits for its removal. Had A been taken to have hung up before, it
/// would be gone by then, or the two would pass for a proxy's restart and both stay.
async fn assert_a_outlasts_one_that_hangs_up(api: &Api) {
    let mut b = Member::new("b");
    b.beat(api, 0).await;
    assert_held(b.beat(api, HOLD_MS)).await;
    let group =
        api.until("its removal", GROUP, |group| group["currentAssignmentSummary"]["b"].is_null()).await;
    assert!(group["currentAssignmentSummary"]["a"].is_u64(), "{group}");
}

async fn a_held_heartbeat_moves_to_a_new_leader_and_is_woken_there(connect: Connect) {
    let world = World::start(3).await;
    let [leader, follower, other] = world.roles().await;
    let (api, elsewhere) = (connect(&world.at(follower)), world.at(other));
    let mut a = group_with_a_member(&api).await;
    let mut held = Box::pin(a.until_holding(&api, 1));
    assert_held(&mut held).await;
    leader.kill();
    let mut b = Member::new("b");
    tokio::join!(held, b.until_holding(&elsewhere, 1));
}

#[tokio::test]
async fn a_hold_without_a_change_ends_with_the_same_answer() {
    let world = World::start(1).await;
    let api = world.first();
    let mut a = group_with_a_member(&api).await;
    let before = a.last["assignment"].clone();
    assert_eq!(a.beat(&api, 300).await["assignment"], before);
    let routing = api.get(&format!("{STREAM}/producer-routing")).await.expect(200);
    let held = format!("{STREAM}/producer-routing?afterVersion={}&holdMs=300", routing["metadataVersion"]);
    assert_eq!(api.get(&held).await.expect(200), routing);
}

#[tokio::test]
async fn routing_can_leave_out_its_shards() {
    let world = World::start(1).await;
    let api = world.first();
    group_with_a_member(&api).await;
    let mut routing = api.get(&format!("{STREAM}/producer-routing?listShards=true")).await.expect(200);
    assert_eq!(routing["shards"].as_array().unwrap().len(), 2);
    routing["shards"] = json!([]);
    assert_eq!(api.get(&format!("{STREAM}/producer-routing?listShards=false")).await.expect(200), routing);
    for (missing, status) in [("0,99999", 200), ("0,x", 400), (&*"1,".repeat(513), 400)] {
        api.get(&format!("{STREAM}/producer-routing?missingShards={missing}")).await.expect(status);
    }
}

async fn a_member_that_hangs_up_is_removed_whichever_node_faces_it(connect: Connect) {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    for api in [leader, follower].map(|node| connect(&world.at(node))) {
        let mut a = group_with_a_member(&api).await;
        assert_held(a.beat(&api, HOLD_MS)).await;
        Member::new("b").until_holding(&api, 2).await;
        let delete = api.request(Method::DELETE, STREAM).json(&json!({"force": true}));
        crate::harness::send(delete).await.expect(200);
    }
}

async fn a_member_whose_follower_dies_keeps_its_lease(connect: Connect) {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    let api = connect(&world.at(follower));
    let mut a = group_with_a_member(&api).await;
    let mut held = Box::pin(a.beat(&api, HOLD_MS));
    assert_held(&mut held).await;
    follower.kill();
    assert_a_outlasts_one_that_hangs_up(&world.at(leader)).await;
}

#[tokio::test]
async fn a_member_that_closes_a_heartbeat_after_sending_the_next_stays() {
    let world = World::start(3).await;
    let [leader, follower, _] = world.roles().await;
    let api = world.at(follower);
    let mut a = group_with_a_member(&api).await;
    let mut twin = Member { id: a.id, last: a.last.clone() };
    let mut abandoned = Box::pin(twin.beat(&api, HOLD_MS));
    assert_held(&mut abandoned).await;
    a.beat(&world.at(leader), 0).await;
    drop(abandoned);
    assert_a_outlasts_one_that_hangs_up(&api).await;
}

async fn sigterm_answers_held_requests_and_costs_no_member_its_place(connect: Connect) {
    let world = World::start(3).await;
    let [leader, follower, other] = world.roles().await;
    let mut a = group_with_a_member(&world.first()).await;
    let version = world.first().get(STREAM).await.expect(200)["metadataVersion"].clone();
    let path = format!("{STREAM}/producer-routing?afterVersion={version}&holdMs={HOLD_MS}");
    for node in [follower, leader] {
        let api = connect(&world.at(node));
        let mut held = Box::pin(async { tokio::join!(a.beat(&api, HOLD_MS), api.get(&path)).1 });
        assert_held(&mut held).await;
        let (routing, exit) = tokio::join!(held, node.terminate());
        assert_eq!(routing.expect(200)["shardCount"], 2);
        assert!(exit.unwrap().success());
        node.restart().await.unwrap();
    }
    assert_a_outlasts_one_that_hangs_up(&world.at(other)).await;
}

#[tokio::test]
async fn a_held_routing_request_is_woken_by_a_reshard_and_by_a_delete() {
    let world = World::start(3).await;
    let [_, follower, _] = world.roles().await;
    let api = world.at(follower);
    let mut routing = api.create_group(2).await;
    let after = |routing: &Value| {
        format!("{STREAM}/producer-routing?afterVersion={}&holdMs={HOLD_MS}", routing["metadataVersion"])
    };
    api.scale(3).await;
    while routing["shardCount"] != 3 {
        routing = timeout(WITHIN_HOLD, api.get(&after(&routing))).await.unwrap().expect(200);
    }
    routing = api.until("the reshard to end", STREAM, |stream| stream["activeMigration"].is_null()).await;
    let mut held = Box::pin(crate::harness::send(api.request(Method::GET, &after(&routing))));
    assert_held(&mut held).await;
    api.delete(STREAM).await.expect(200);
    timeout(WITHIN_HOLD, held).await.unwrap().refused(404, "STREAM_NOT_FOUND", "orders");
}
