//! The procedures of `docs/guides/runbook.md`, step by step, on a cluster under load.

use std::os::unix::fs::PermissionsExt;

use rsc::Client;
use rsc_testkit::{Coordinator, Coordinators, Damage, RedisCluster, Sandbox, eventually, eventually_some};
use serde_json::Value;

use crate::load::{Running, Seen, administer, consume, produce};
use crate::world::{Finished, connect, coordinators, feed, numbered, numbers, rscctl_for};

struct Environment {
    cluster: Coordinators,
    redis: RedisCluster,
    sandbox: Sandbox,
}

struct Load(Seen, Running<u64>, Running<rsc::Result<()>>, Running<u64>);

impl Load {
    async fn lost_nothing(self) {
        let Self(seen, producer, consumer, administrator) = self;
        seen.grows().await;
        assert!(administrator.stop().await > 0);
        seen.has_all(producer.stop().await).await;
        consumer.stop().await.unwrap();
    }
}

impl Environment {
    async fn start() -> Self {
        let redis = RedisCluster::start(3, 0).await.unwrap();
        let cluster = coordinators(3, &redis.url());
        let env = Self { cluster: cluster.start().await.unwrap(), redis, sandbox: Sandbox::new().unwrap() };
        env.all(&["stream create s --shards 4", "group create s g"]).await;
        env
    }

    async fn feed(&self, line: &str, input: &str) -> Finished {
        let mut command = rscctl_for(&self.sandbox, &self.cluster, &self.redis.url(), line);
        let running = self.cluster.nodes().iter().filter(|node| node.is_running()).map(Coordinator::url);
        command.env("RSC_URL", Vec::from_iter(running).join(","));
        feed(command, input).await
    }

    async fn run(&self, line: &str) -> Finished {
        self.feed(line, "").await
    }

    async fn all(&self, lines: &[&str]) {
        for line in lines {
            self.run(line).await.ok();
        }
    }

    async fn client(&self) -> Client {
        connect(&self.cluster, &self.redis.url()).await
    }

    async fn load(&self) -> Load {
        let (client, seen) = (self.client().await, Seen::default());
        let (producer, consumer) = (produce(&client, 0).await, consume(&client, "g", &seen));
        seen.grows().await;
        Load(seen, producer, consumer, administer(&client))
    }

    /// Waits until `cluster status` shows exactly these nodes, each a voter that the leader reaches.
    async fn until_healthy(&self, ids: &[u64]) -> Value {
        eventually_some(&format!("nodes {ids:?} to be healthy"), async || {
            let status: Value = serde_json::from_str(&self.run("cluster status --json").await.out).ok()?;
            let nodes = status["nodes"].as_array()?;
            let well =
                |node: &Value| node["role"] != "learner" && node["lag"].is_u64() && node["problem"].is_null();
            (nodes.iter().all(well) && nodes.iter().map(|node| &node["nodeId"]).eq(ids))
                .then(|| status.clone())
        })
        .await
    }

    async fn drain(&self, stream: &str, group: &str) -> Vec<u64> {
        let mut read =
            numbers(&self.run(&format!("consume {stream} --group {group} --idle-exit 1s")).await.ok());
        read.sort_unstable();
        read
    }
}

async fn exits_saying(node: &Coordinator, words: &str) {
    assert_eq!(node.wait().await.unwrap().code(), Some(1), "{}", node.log_tail());
    assert!(node.log_tail().contains(words), "{}", node.log_tail());
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_become_five_and_three_again_under_load() {
    let env = Environment::start().await;
    let load = env.load().await;
    let added = [env.cluster.join(4).await.unwrap(), env.cluster.join(5).await.unwrap()];
    env.run(&format!("cluster add-node 5 {}", added[0].url())).await.fails_with("node 4 listens there");
    for node in &added {
        env.run(&format!("cluster add-node {} {}", node.id(), node.url())).await.ok();
    }
    assert_eq!(env.until_healthy(&[1, 2, 3, 4, 5]).await["commonFormat"], 3);

    assert_eq!(env.run("cluster transfer-leader 1").await.ok(), "Node 1 leads.\n");
    env.run("cluster remove-node 1").await.ok();
    exits_saying(env.cluster.node(1), "was removed from its cluster").await;
    // This one is down at its removal, and finds out when it starts.
    env.cluster.node(2).terminate().await.unwrap();
    env.run("cluster remove-node 2").await.ok();
    env.cluster.node(2).respawn().unwrap();
    exits_saying(env.cluster.node(2), "was removed from its cluster").await;
    env.run("cluster remove-node 2").await.fails_with("its nodes are 3, 4, 5");
    env.until_healthy(&[3, 4, 5]).await;

    added[1].kill();
    env.run("cluster remove-node 4")
        .await
        .fails_with("would lose the quorum: of 2 voters, nodes [5] do not answer");
    env.run("cluster transfer-leader 5").await.fails_with("node 5 does not answer");
    assert!(env.run("cluster status").await.ok().contains("The leader cannot reach node 5"));
    load.lost_nothing().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_are_restarted_repaired_and_replaced_under_load() {
    let env = Environment::start().await;
    let load = env.load().await;
    for node in env.cluster.nodes() {
        assert!(node.terminate().await.unwrap().success());
        node.restart().await.unwrap();
        env.until_healthy(&[1, 2, 3]).await;
    }

    let damaged = env.cluster.node(1);
    damaged.kill();
    Damage::CutLog.inflict(damaged.data_dir()).unwrap();
    damaged.respawn().unwrap();
    exits_saying(damaged, "move the directory aside").await;
    std::fs::rename(damaged.data_dir(), damaged.data_dir().with_extension("damaged")).unwrap();
    damaged.restart().await.unwrap();
    env.until_healthy(&[1, 2, 3]).await;

    env.cluster.node(3).kill();
    let successor = env.cluster.join(3).await.unwrap();
    env.run(&format!("cluster replace-node 3 {}", successor.url())).await.ok();
    assert_eq!(env.until_healthy(&[1, 2, 3]).await["nodes"][2]["url"], successor.url());
    env.cluster.node(3).respawn().unwrap();
    exits_saying(env.cluster.node(3), "or replaced").await;
    load.lost_nothing().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_older_than_the_guards_is_restored_under_load_and_nothing_is_skipped() {
    let env = Environment::start().await;
    let [first, second, survivor] = [1, 2, 3].map(|id| env.cluster.node(id));
    env.all(&["group create s doomed", "group create s idle", "stream create gone --shards 1"]).await;
    env.all(&["stream create again --shards 2", "cluster backup rsc.backup"]).await;
    let backup = env.sandbox.path().join("rsc.backup");
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let (client, seen) = (env.client().await, Seen::default());
    let (producer, consumer) = (produce(&client, 0).await, consume(&client, "g", &seen));
    for shards in [7, 3] {
        seen.grows().await;
        client.admin().scale("s", shards, Default::default()).await.unwrap();
        eventually("the new routing", async || {
            client.admin().routing("s").await.unwrap().shard_count == shards
        })
        .await;
    }
    env.all(&["group delete s doomed --yes", "stream delete gone --yes", "stream delete again --yes"]).await;
    env.all(&["stream create again --shards 3", "group create again new"]).await;
    env.feed("produce again --key-field k", &numbered(0..20)).await.ok();
    assert_eq!(env.drain("again", "new").await.len(), 20);
    env.feed("produce again --key-field k", &numbered(20..40)).await.ok();

    // The disaster. Two empty nodes that cannot reach the third must not take it for a first start.
    survivor.freeze();
    for node in [first, second] {
        node.wipe().unwrap();
    }
    for node in [first, second] {
        node.restart().await.unwrap();
    }
    eventually("a refusal to found", async || first.log().contains("no cluster is founded until every peer"))
        .await;
    seen.grows().await;
    for node in [first, second] {
        node.wipe().unwrap();
    }
    survivor.thaw();

    assert!(
        Finished::from(first.restore(&backup, &["--dry-run"]).await.unwrap())
            .ok()
            .contains("Nothing was changed")
    );
    assert!(!first.data_dir().exists());
    Finished::from(first.restore(&backup, &[]).await.unwrap()).ok();
    Finished::from(first.restore(&backup, &[]).await.unwrap()).fails_with("holds a node's data");
    // A second restore finds the guards under the first one's id.
    first.wipe().unwrap();
    let report = Finished::from(first.restore(&backup, &[]).await.unwrap()).ok();
    for expected in [
        "`s`: it was resharded after the backup, and has 3 shards",
        "`s`: group `doomed` was deleted after the backup",
        "`gone`: it was deleted after the backup",
        "`again`: it was created after the backup, and is taken over from Redis with 3 shards",
        "`again`: group `new` is newer than the backup",
    ] {
        assert!(report.contains(expected), "no {expected:?} in {report}");
    }
    for node in [first, second] {
        node.restart().await.unwrap();
    }
    env.cluster.renew_token().await.unwrap();
    let restored =
        Client::builder(first.url()).token(env.cluster.token()).seeds_only().connect().await.unwrap();
    eventually("the survivor to be kept out", async || {
        let Ok(found) = restored.admin().nodes().await else { return false };
        found.nodes[2].problem.as_ref().is_some_and(|problem| problem.contains("a node of another cluster"))
    })
    .await;
    survivor.wipe().unwrap();
    survivor.restart().await.unwrap();
    env.until_healthy(&[1, 2, 3]).await;

    // The old producer never failed a send. Its consumer is fenced, and both are now restarted.
    let sent = producer.stop().await;
    drop(consumer.stop().await);
    let before = seen.all();
    let client = env.client().await;
    let (producer, consumer) = (produce(&client, sent).await, consume(&client, "g", &seen));
    seen.grows().await;
    client.admin().scale("s", 8, Default::default()).await.unwrap();
    eventually("the new routing", async || client.admin().routing("s").await.unwrap().shard_count == 8).await;
    seen.grows().await;
    let sent = producer.stop().await;
    seen.has_all(sent).await;
    consumer.stop().await.unwrap();
    let highest = before.iter().map(|(_, token)| *token).max().unwrap();
    assert!(seen.all()[before.len()..].iter().all(|(_, token)| *token > highest));

    // This group is still in the backup's generation, and goes through all that followed.
    let replayed = Seen::default();
    let consumer = consume(&client, "idle", &replayed);
    replayed.has_all(sent).await;
    consumer.stop().await.unwrap();
    assert_eq!(env.drain("again", "new").await, Vec::from_iter(20..40));
    env.run("stream describe gone").await.fails_with("does not exist");
    env.run("group describe s doomed").await.fails_with("does not exist");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_was_half_sealed_is_restored_into_a_new_generation() {
    let env = Environment::start().await;
    env.run("cluster backup rsc.backup").await.ok();
    let client = env.client().await;
    client.admin().scale("s", 2, Default::default()).await.unwrap();
    let routing = eventually_some("the new routing", async || {
        client.admin().routing("s").await.ok().filter(|routing| routing.shard_count == 2)
    })
    .await;
    let producer = produce(&client, 0).await;
    let key = routing.shards[0].stream_key.clone();
    let redis = env.redis.node_for(key.as_str()).await.unwrap();
    eventually("records", async || redis.call::<u64>(&["XLEN", key.as_str()]).await.unwrap() > 20).await;
    let sent = producer.stop().await;
    env.cluster.nodes().iter().for_each(|node| node.wipe().unwrap());
    let seal = "local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1][1] \
                return redis.call('HSET', KEYS[2], 'gate', 'sealed', 'cut:2', last)";
    redis.call::<u64>(&["EVAL", seal, "2", key.as_str(), &rsc_shard::guard_key(&key)]).await.unwrap();

    let restored = env.cluster.node(1).restore(&env.sandbox.path().join("rsc.backup"), &[]).await.unwrap();
    assert!(Finished::from(restored).ok().contains("in a new generation with 4 shards"));
    // The restored node comes last, so its peers have every chance to found a cluster without it.
    for node in env.cluster.nodes().iter().rev() {
        node.restart().await.unwrap();
    }
    env.cluster.renew_token().await.unwrap();
    env.until_healthy(&[1, 2, 3]).await;
    let (client, seen) = (env.client().await, Seen::default());
    let producer = produce(&client, sent).await;
    let consumer = consume(&client, "g", &seen);
    eventually("new records", async || seen.all().len() as u64 > sent + 30).await;
    seen.has_all(producer.stop().await).await;
    consumer.stop().await.unwrap();
}
