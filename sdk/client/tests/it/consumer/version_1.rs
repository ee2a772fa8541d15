//! Members that speak version 1 and read with `XREADGROUP`: by themselves, and beside the SDK's.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rsc::api::{Create, MigrationState};
use rsc_testkit::version_1::{Client, Consumer, Running, Style};
use rsc_testkit::{Coordinator, eventually, eventually_ok};
use tokio_util::sync::CancellationToken;

use super::fixtures::{Journal, text};
use crate::world::{Kind, World, in_time, on_both, plain};

on_both!(
    a_version_1_member_leaves_pending_entries_to_the_sdk,
    a_version_1_member_leaves_pending_entries_to_another
);

impl World {
    /// Version 1 clients of `billing` that know only `node`.
    pub(super) fn version_1(&self, node: &Coordinator) -> Client {
        let client = Client::new(&node.url(), &self.redis_url, "orders", "billing").unwrap();
        client.token(self.coordinators.token()).heartbeat(Duration::from_millis(100))
    }

    /// A version 1 member that has taken the only shard.
    async fn old_owner(&self, id: &str) -> Consumer {
        let member = self.version_1(self.coordinators.node(1)).consumer(id, Style::Python);
        eventually("the shard", async || {
            member.beat().await.unwrap();
            !member.owned().is_empty()
        })
        .await;
        member
    }
}

/// Reads 260 entries and acknowledges the first 10.
async fn hold_250(member: &Consumer) {
    for entry in &member.read(260).await.unwrap()[..10] {
        member.ack(entry).await.unwrap();
    }
}

async fn redis_consumers(world: &World) -> usize {
    let command = ["XINFO", "CONSUMERS", "orders:0", "billing"];
    world.server_of("orders:0").await.call::<Vec<redis::Value>>(&command).await.unwrap().len()
}

async fn a_version_1_member_leaves_pending_entries_to_the_sdk(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    world.fill(1, 0..300).await;
    let a = world.old_owner("a").await;
    hold_250(&a).await;
    a.leave().await.unwrap();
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
    let a = world.old_owner("a").await;
    hold_250(&a).await;
    a.leave().await.unwrap();
    let read = world.old_owner("b").await.read(1000).await.unwrap();
    assert_eq!(Vec::from_iter(read.into_iter().map(|entry| entry.payload)), world.payloads(0).await[10..]);
}

/// The payloads that version 1 members have handled.
#[derive(Clone, Default)]
struct Handled(Arc<Mutex<BTreeSet<String>>>);

impl Handled {
    fn by(&self, consumer: Consumer) -> Running {
        let handled = self.clone();
        consumer.run(move |entry| {
            handled.0.lock().unwrap().insert(entry.payload);
            async {}
        })
    }
}

/// Runs `consumer` until it has read something, and kills it with that pending.
async fn kill_in_mid_batch(consumer: Consumer) {
    let has_read = CancellationToken::new();
    let tell = has_read.clone();
    let _doomed = consumer.run(move |_| {
        tell.cancel();
        std::future::pending()
    });
    has_read.cancelled().await;
}

/// Sends all the while through reshards, kills and changes of leader, with every version 1 client at one node
/// that begins as a follower.
async fn run_through_faults(kind: Kind, with_sdk: bool) {
    let world = World::start(kind, 3).await;
    world.admin.create_group("orders", "billing", plain(4)).await.unwrap();
    let (nodes, handled, journal) = (&world.coordinators, Handled::default(), Journal::default());
    let home = nodes.followers().await.unwrap()[0];
    let client = world.version_1(home).routing_cache(Duration::from_millis(500));
    let mut old = vec![
        handled.by(client.consumer("jvm", Style::Jvm)),
        handled.by(client.consumer("python", Style::Python)),
    ];
    let new = with_sdk.then(|| journal.run(journal.member(&world.client, "sdk")));
    let members = Vec::from_iter(["jvm", "python"].into_iter().chain(with_sdk.then_some("sdk")));
    world.until_settled("billing", &members).await;

    let calm = CancellationToken::new();
    let send = async {
        let (mut producer, mut sent) = (client.producer(), BTreeSet::new());
        while !calm.is_cancelled() {
            let payload = sent.len().to_string();
            producer.send(&payload, &payload).await.unwrap();
            sent.insert(payload);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        sent
    };
    let storm = async {
        world.scale(8).await;
        // The first is restarted under its id. The second stays dead, and its lease of 15 s must end.
        kill_in_mid_batch(client.consumer("restarted", Style::Python)).await;
        old.push(handled.by(client.consumer("restarted", Style::Python)));
        if with_sdk {
            kill_in_mid_batch(client.consumer("dead", Style::Jvm)).await;
        }
        for shards in [3, 6] {
            if nodes.leader().await.unwrap().id() == home.id() {
                world.admin.transfer_leader(nodes.followers().await.unwrap()[0].id()).await.unwrap();
            }
            let leader = nodes.leader().await.unwrap();
            if leader.id() != home.id() {
                leader.kill();
                world.scale(shards).await;
                leader.restart().await.unwrap();
            }
            eventually_ok("the node", async || leader.ensure_ready().await).await;
        }
        let last = world.scale(5).await;
        calm.cancel();
        last
    };
    let (sent, last) = tokio::join!(send, storm);

    eventually("every record", async || {
        let mut all = handled.0.lock().unwrap().clone();
        all.extend(journal.handled().iter().map(text));
        all == sent || old.iter().any(Running::has_failed)
    })
    .await;
    assert!(!handled.0.lock().unwrap().is_empty() && journal.handled().is_empty() != with_sdk);
    if !old.iter().any(Running::has_failed) {
        world.until_migration(&last, &[MigrationState::Deprecated]).await;
        world.until_lag("billing", 0).await;
    }
    for member in old {
        assert_eq!(member.refusals(), [""; 0]);
        member.stop().await.unwrap();
    }
    if let Some(member) = new {
        member.stop().await.unwrap();
    }
}

#[tokio::test]
async fn version_1_clients_alone_lose_nothing_and_no_heartbeat_fails() {
    in_time(run_through_faults(Kind::Cluster, false)).await;
}

#[tokio::test]
async fn version_1_clients_beside_the_sdk_lose_nothing_and_no_heartbeat_fails() {
    in_time(run_through_faults(Kind::Standalone, true)).await;
}

#[tokio::test]
async fn both_producers_put_a_key_into_the_same_shard() {
    let world = World::with_billing(Kind::Standalone, 7, Create::default()).await;
    let mut old = world.version_1(world.coordinators.node(1)).producer();
    let new = world.client.producer("orders").await.unwrap();
    for key in (0..50).map(|number| format!("customer-é{number}")) {
        assert_eq!(old.send(&key, "").await.unwrap(), new.send(key, "").await.unwrap().shard.0);
    }
}
