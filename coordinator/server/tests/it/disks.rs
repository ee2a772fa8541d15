//! Real nodes on disks that lose power, fill up or are damaged.

use std::collections::BTreeSet;
use std::sync::Mutex;

use reqwest::Method;
use rsc_testkit::{Coordinator, Damage, Power, Redis, SmallDisk, copy_tree, eventually};
use serde_json::json;

use crate::harness::{Api, World, nodes};

/// The streams whose creation was acknowledged.
#[derive(Default)]
struct Created(Mutex<(u64, BTreeSet<String>)>);

impl Created {
    /// Whether the node acknowledged one more.
    async fn one_more(&self, api: &Api) -> bool {
        let name = {
            let tried = &mut self.0.lock().unwrap().0;
            *tried += 1;
            format!("s{tried}")
        };
        let request =
            api.request(Method::POST, &format!("/streams/{name}")).json(&json!({"initialShardCount": 1}));
        request.send().await.is_ok_and(|reply| reply.status() == 201) && self.0.lock().unwrap().1.insert(name)
    }

    fn count(&self) -> usize {
        self.0.lock().unwrap().1.len()
    }

    async fn add(&self, api: &Api, more: usize) {
        let goal = self.count() + more;
        eventually("more streams", async || self.one_more(api).await && self.count() >= goal).await;
    }

    async fn are_all_at(&self, api: &Api) {
        let listed = api.until("the streams", "/streams", |_| true).await;
        let names = listed["streams"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["streamPrefix"].as_str().unwrap().into());
        let lost = &self.0.lock().unwrap().1 - &names.collect();
        assert!(lost.is_empty(), "lost {lost:?}");
    }
}

async fn refuses_to_start(node: &Coordinator, words: &str) {
    let error = format!("{:#}", node.restart().await.expect_err("it started"));
    assert!(error.lines().last().unwrap().contains(words), "{error}");
}

#[tokio::test]
async fn power_loss_on_all_nodes_at_once_loses_no_acknowledged_change() {
    let (power, redis) = (Power::new().unwrap(), Redis::start().await.unwrap());
    let cluster =
        power.supply(nodes(3, &redis.url())).args(["--snapshot-every", "20"]).start().await.unwrap();
    let (world, created) = (World { cluster, redis }, Created::default());
    let api = world.first();
    for more in [1, 12, 5, 9] {
        // The cut comes while other writes are on their way.
        let others = async { while created.one_more(&api).await || world.cluster.node(1).is_running() {} };
        let cut = async {
            created.add(&api, more).await;
            power.cut(world.cluster.nodes()).unwrap();
        };
        tokio::join!(others, cut);
        for node in world.cluster.nodes() {
            node.restart().await.unwrap();
        }
        created.are_all_at(&api).await;
    }
}

/// The check on the test above: without the log's sync, the same cut does take acknowledged entries.
#[tokio::test]
async fn a_log_that_was_not_really_synced_is_found_after_power_loss() {
    let (power, redis) = (Power::new().unwrap(), Redis::start().await.unwrap());
    let world = World { cluster: power.supply(nodes(1, &redis.url())).start().await.unwrap(), redis };
    power.ignore_syncs_of(".wal").unwrap();
    Created::default().add(&world.first(), 1).await;
    power.cut(world.cluster.nodes()).unwrap();
    refuses_to_start(world.cluster.node(1), "it has lost entries").await;
}

#[tokio::test]
async fn damage_is_found_at_start_and_a_torn_write_is_repaired() {
    let world = World::with(1, |nodes| nodes.args(["--snapshot-every", "10"])).await;
    let (node, created) = (world.cluster.node(1), Created::default());
    created.add(&world.first(), 12).await;
    node.terminate().await.unwrap();
    let intact = tempfile::tempdir().unwrap();
    copy_tree(node.data_dir(), intact.path()).unwrap();
    for (damage, part) in [
        (Damage::FlipLogBit, "log"),
        (Damage::CutLog, "log"),
        (Damage::FlipSnapshotBits, "snapshots"),
        (Damage::CutSnapshot, "snapshots"),
    ] {
        damage.inflict(node.data_dir()).unwrap();
        refuses_to_start(node, &format!("is damaged at `{part}`")).await;
        node.wipe().unwrap();
        copy_tree(intact.path(), node.data_dir()).unwrap();
    }
    Damage::TornWrite.inflict(node.data_dir()).unwrap();
    node.restart().await.unwrap();
    created.add(&world.first(), 1).await;
    created.are_all_at(&world.first()).await;
}

async fn small_disk() -> Option<SmallDisk> {
    match SmallDisk::new(4 << 20).await {
        Err(error) if std::env::var_os("CI").is_none() && !is_root() => {
            eprintln!("skipped: a full disk takes the right to mount ({error:#})");
            None
        }
        disk => Some(disk.unwrap()),
    }
}

fn is_root() -> bool {
    std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap()) == 0
}

/// A lone node has no other copy to hide behind: what it acknowledges must be on the disk that is full.
#[tokio::test]
async fn a_disk_that_fills_in_an_append_or_a_snapshot_acknowledges_nothing_unsynced() {
    // With room for a few more entries, but not for a snapshot, it is the snapshot that fails.
    for (snapshot_every, spare, in_snapshot) in [("5000", 0, false), ("3", 8192, true)] {
        let Some(disk) = small_disk().await else { return };
        let redis = Redis::start().await.unwrap();
        let cluster =
            nodes(1, &redis.url()).args(["--snapshot-every", snapshot_every]).start().await.unwrap();
        let (world, created) = (World { cluster, redis }, Created::default());
        let (node, api) = (world.cluster.node(1), world.first());
        disk.take(node).unwrap();
        node.restart().await.unwrap();
        created.add(&api, 1).await;

        disk.fill(spare).unwrap();
        eventually("the node to stop", async || !created.one_more(&api).await && !node.is_running()).await;
        let last_words = node.log().lines().last().unwrap().to_lowercase();
        assert!(last_words.contains("no space") || last_words.contains("disk full"), "{last_words}");
        assert_eq!(last_words.contains("snapshot"), in_snapshot, "{last_words}");
        // A supervisor starts it again while the disk is still full. That must do no harm.
        drop(node.restart().await);
        assert!(!node.log().contains("is damaged"), "{}", node.log_tail());

        disk.free().unwrap();
        node.restart().await.unwrap();
        created.are_all_at(&api).await;
        created.add(&api, 6).await;
    }
}

#[tokio::test]
async fn the_others_go_on_when_the_leaders_disk_fills_and_it_returns_unaided() {
    let Some(disk) = small_disk().await else { return };
    let (world, created) = (World::start(3).await, Created::default());
    let (full, api) = (world.cluster.node(3), world.first());
    let lead = async || {
        let asked = async || api.post("/cluster/nodes/3/lead", json!({})).await.status == 200;
        eventually("node 3 to lead", asked).await;
    };
    disk.take(full).unwrap();
    full.restart().await.unwrap();
    lead().await;
    disk.fill(0).unwrap();
    eventually("the leader to stop", async || created.one_more(&api).await && !full.is_running()).await;
    created.add(&api, 3).await;

    disk.free().unwrap();
    full.restart().await.unwrap();
    lead().await;
    created.are_all_at(&world.at(full)).await;
}
