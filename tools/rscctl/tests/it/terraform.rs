//! The module in `tools/terraform`, run by OpenTofu.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::world::{Finished, RSCCTL, World, feed};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PASSWORD: &str = "the-planner's password";
/// What `plan -detailed-exitcode` exits with when it would change something.
const CHANGES: Option<i32> = Some(2);

struct Workspace {
    world: World,
    tofu: String,
    inputs: Value,
}

impl Workspace {
    /// None if OpenTofu cannot be installed, which in CI is a failure.
    async fn new() -> Option<Self> {
        let setup =
            Command::new(format!("{TOOLS}/setup/tofu")).stderr(Stdio::inherit()).output().await.unwrap();
        assert!(setup.status.success());
        let tofu = String::from_utf8(setup.stdout).unwrap().lines().next()?.to_owned();
        let world = World::start(1).await;
        world.feed("user add planner --role READ --password-stdin", PASSWORD).await.ok();
        let inputs = json!({
            "source": format!("{TOOLS}/terraform"),
            "url": world.coordinators.url(),
            "plan_username": "planner",
            "rscctl": RSCCTL,
            "name": "s",
            "shards": 2,
            "keep": 500,
            "retention_seconds": 3600,
            "groups": {"g": {"order": "key", "member_lease_seconds": 20}, "h": {"start_from": "latest"}},
        });
        let workspace = Self { world, tofu, inputs };
        workspace.tofu("init").await.ok();
        Some(workspace)
    }

    /// Runs it on the inputs as they are now, and checks that no secret is printed or stored.
    async fn tofu(&self, line: &str) -> Finished {
        let token = self.world.coordinators.token();
        let root = json!({"module": {"stream": self.inputs}}).to_string();
        std::fs::write(self.world.path("main.tf.json"), root).unwrap();
        let mut command = Command::new(&self.tofu);
        command.args(line.split_whitespace()).arg("-no-color").current_dir(self.world.sandbox.path());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.world.sandbox.path());
        command.env("RSC_TOKEN", token).env("TF_HTTP_PASSWORD", PASSWORD);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let ended = feed(command, "").await;
        let state = std::fs::read_to_string(self.world.path("terraform.tfstate")).unwrap_or_default();
        for text in [&ended.out, &ended.err, &state] {
            assert!(!text.contains(token) && !text.contains(PASSWORD), "a secret is in {text}");
        }
        ended
    }

    async fn plan(&self) -> Finished {
        self.tofu("plan -detailed-exitcode").await
    }

    /// Applies, and returns the stream's shard count, `keep` and groups.
    async fn apply(&self) -> Value {
        self.tofu("apply -auto-approve").await.ok();
        self.plan().await.ok();
        let name = self.inputs["name"].as_str().unwrap();
        let stream = self.world.run(&format!("stream describe --json -- {name}")).await.json();
        json!([stream["shardCount"], stream["settings"]["keep"], stream["consumerGroups"]])
    }

    async fn streams(&self) -> usize {
        self.world.run("stream list --json").await.json()["streams"].as_array().unwrap().len()
    }
}

#[tokio::test]
async fn a_plan_shows_drift_and_an_apply_repairs_it() {
    let Some(mut it) = Workspace::new().await else { return eprintln!("skipped: no OpenTofu") };
    assert_eq!((it.plan().await.code, it.streams().await), (CHANGES, 0));
    assert_eq!(it.apply().await, json!([2, 500, ["g", "h"]]));
    it.inputs["shards"] = json!(5);
    assert_eq!(it.apply().await, json!([5, 500, ["g", "h"]]));

    for (change, named) in [
        ("stream scale s --shards 3 --wait", "shards is 3"),
        ("stream update s --keep 7", "keep is 7"),
        ("group update s g --order shard", "order of group g is shard"),
        ("group update s g --member-lease 3s", "member_lease_seconds of group g is 3"),
        ("group delete s h --yes", "group h is missing"),
    ] {
        it.world.run(change).await.ok();
        let plan = it.plan().await;
        let words = Vec::from_iter(plan.out.split_whitespace()).join(" ");
        assert!(plan.code == CHANGES && words.contains(named), "{plan:?}");
    }
    it.world.run("group create s extra").await.ok();
    assert_eq!(it.apply().await, json!([5, 500, ["extra", "g", "h"]]));
    it.inputs["delete_undeclared_groups"] = json!(true);
    assert_eq!(it.apply().await, json!([5, 500, ["g", "h"]]));

    it.inputs["format"] = json!("packed");
    let words = Vec::from_iter(it.plan().await.out.split_whitespace()).join(" ");
    assert!(words.contains("format is plain") && words.contains("0.1.0 stop there for good"), "{words}");
    it.apply().await;
    assert_eq!(it.world.run("stream describe s --json").await.json()["settings"]["format"], "packed");

    it.inputs["autoscale"] = json!("2..8");
    assert_eq!(it.plan().await.code, CHANGES);
    it.apply().await;
    it.world.run("stream scale s --shards 7 --wait").await.ok();
    it.inputs["target_rate"] = json!(500);
    assert_eq!(it.apply().await[0], 7);

    it.world.run("stream delete s --yes").await.ok();
    assert_eq!(it.apply().await, json!([5, 500, ["g", "h"]]));
    it.tofu("destroy -auto-approve").await.ok();
    assert_eq!(it.streams().await, 1);
}

#[tokio::test]
async fn a_stream_is_deleted_only_on_request_and_names_stay_text() {
    let Some(mut it) = Workspace::new().await else { return eprintln!("skipped: no OpenTofu") };
    let awkward = "x\"\n[[stream]]\nname = \"y\"\nshards = 1\n#'; touch made; `touch made` $(touch made)";
    it.inputs["name"] = json!(awkward);
    it.tofu("apply -auto-approve").await.fails_with("A stream's name is");
    (it.inputs["name"], it.inputs["groups"]) = (json!("--a:b"), json!({awkward: {}}));
    it.tofu("apply -auto-approve").await.fails_with("invalid group name");
    assert!(it.streams().await == 0 && !it.world.path("made").exists());

    (it.inputs["groups"], it.inputs["delete_on_destroy"]) = (json!({}), json!(true));
    it.apply().await;
    it.world.redis.call::<String>(&["XADD", "--a:b:0", "*", "payload", "kept"]).await.unwrap();
    (it.inputs["shards"], it.inputs["plan_username"]) = (json!(3), Value::Null);
    assert_eq!(it.apply().await[0], 3);
    assert_eq!(it.world.length_of("--a:b:0").await, 1);

    it.inputs["name"] = json!("renamed");
    it.apply().await;
    assert_eq!(it.streams().await, 1);
    it.world.run("stream delete renamed --yes").await.ok();
    it.tofu("destroy -auto-approve").await.ok();
}
