//! Taking over from members that speak version 1 and read with `XREADGROUP`.

use std::collections::BTreeMap;

use rsc::api::Create;
use rsc_testkit::eventually;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::cast::Journal;
use crate::world::{Kind, World, on_both};

on_both!(
    a_version_1_member_leaves_pending_entries_to_the_sdk,
    a_version_1_member_leaves_pending_entries_to_another
);

/// A member of `billing` on a stream of one shard, as the existing clients are written.
struct OldMember<'a> {
    world: &'a World,
    id: &'a str,
    reply: Value,
}

impl<'a> OldMember<'a> {
    async fn take_the_shard(world: &'a World, id: &'a str) -> Self {
        let mut member = Self {
            world,
            id,
            reply: json!({"memberEpoch": 0, "metadataVersion": 0, "assignment": {"assignedShards": []}}),
        };
        let assigned = async || {
            member.heartbeat().await;
            member.reply["assignment"]["assignedShards"] == json!([{"shardIndex": 0}])
        };
        eventually("the shard", assigned).await;
        member.heartbeat().await;
        member
    }

    async fn heartbeat(&mut self) {
        let body = json!({
            "protocolVersion": 1,
            "requestId": fastrand::u64(..).to_string(),
            "memberId": self.id,
            "memberEpoch": self.reply["memberEpoch"],
            "metadataVersion": self.reply["metadataVersion"],
            "runtimeConsumerCapacity": {"runtimeMaxConcurrency": 1, "availableConcurrency": 1},
            "ownedShards": self.reply["assignment"]["assignedShards"],
        });
        let coordinators = &self.world.coordinators;
        let url = format!(
            "{}/coord/v1/streams/orders/groups/billing/members/{}/heartbeat",
            coordinators.url(),
            self.id
        );
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let reply = http.post(url).bearer_auth(coordinators.token()).json(&body).send().await.unwrap();
        self.reply = reply.error_for_status().unwrap().json().await.unwrap();
        assert_eq!(self.reply["status"], "OK");
    }

    async fn leave(mut self) {
        self.reply["memberEpoch"] = json!(-1);
        self.reply["assignment"]["assignedShards"] = json!([]);
        self.heartbeat().await;
    }

    /// The ids and payloads of up to `count` new entries.
    async fn read(&self, count: usize) -> Vec<(String, String)> {
        type Entries = Vec<(String, BTreeMap<String, String>)>;
        let command = [
            "XREADGROUP",
            "GROUP",
            "billing",
            self.id,
            "COUNT",
            &count.to_string(),
            "STREAMS",
            "orders:0",
            ">",
        ];
        let streams: Vec<(String, Entries)> =
            self.world.server_of("orders:0").await.call(&command).await.unwrap();
        let entries = streams.into_iter().flat_map(|(_, entries)| entries);
        entries.map(|(id, fields)| (id, fields["payload"].clone())).collect()
    }

    /// Reads 260 entries and acknowledges the first 10.
    async fn hold_250(&self) {
        for (id, _) in &self.read(260).await[..10] {
            let redis = self.world.server_of("orders:0").await;
            assert_eq!(redis.call::<u64>(&["XACK", "orders:0", "billing", id]).await.unwrap(), 1);
        }
    }
}

async fn redis_consumers(world: &World) -> usize {
    let command = ["XINFO", "CONSUMERS", "orders:0", "billing"];
    world.server_of("orders:0").await.call::<Vec<redis::Value>>(&command).await.unwrap().len()
}

async fn a_version_1_member_leaves_pending_entries_to_the_sdk(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    world.fill(1, 0..300).await;
    let a = OldMember::take_the_shard(&world, "a").await;
    a.hold_250().await;
    // Dying takes a lease of 15 s, and looks the same in Redis as leaving. Once is enough.
    if kind == Kind::Cluster {
        a.leave().await;
    }
    let gate = CancellationToken::new();
    let b = journal.run_behind(journal.member(&world.client, "b"), &gate);
    journal.until_started(1).await;
    assert_eq!(redis_consumers(&world).await, 1);
    gate.cancel();
    world.until_lag("billing", 0).await;
    b.stop().await.unwrap();
    assert_eq!(journal.payloads(), world.payloads(0).await[10..]);
    assert_eq!(redis_consumers(&world).await, 0);
}

async fn a_version_1_member_leaves_pending_entries_to_another(kind: Kind) {
    let world = World::with_billing(kind, 1, Create::default()).await;
    world.fill(1, 0..300).await;
    let a = OldMember::take_the_shard(&world, "a").await;
    a.hold_250().await;
    a.leave().await;
    let b = OldMember::take_the_shard(&world, "b").await;
    let read: Vec<_> = b.read(1000).await.into_iter().map(|(_, payload)| payload).collect();
    assert_eq!(read, world.payloads(0).await[10..]);
}
