//! A whole data directory and a backup, as this format stores them, under the real program.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::Method;
use rsc_testkit::copy_tree;
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World, send};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cluster-1").join(name)
}

/// A snapshot and a log after it, with two streams, a group and a reshard.
async fn write_fixtures() {
    let world = World::with(1, |nodes| nodes.args(["--snapshot-every", "8"])).await;
    let (api, node) = (world.first(), world.cluster.node(1));
    api.create_group(3).await;
    let reshard = api.scale(5).await;
    api.until("the reshard", &format!("{STREAM}{reshard}"), |it| it["state"] == "DEPRECATED").await;
    api.post("/streams/audit", json!({"initialShardCount": 1})).await.expect(201);
    let backup = api.get("/cluster/backup").await;
    backup.expect(200);
    node.terminate().await.unwrap();

    drop(fs::remove_dir_all(fixture("")));
    copy_tree(node.data_dir(), &fixture("data")).unwrap();
    assert!(fixture("data/snapshots").exists());
    fs::write(fixture("backup.json"), backup.text).unwrap();
    fs::write(fixture("admin-password"), world.cluster.admin_password()).unwrap();
}

async fn serves_the_fixture(world: &World) -> Value {
    let node = world.cluster.node(1);
    node.restart().await.expect("if the stored state was changed on purpose, run `make fixtures`");
    let login =
        world.first().login(&fs::read_to_string(fixture("admin-password")).unwrap()).await.expect(200);
    let api = Api::new(node.url(), login["accessToken"].as_str().unwrap());
    assert_eq!(api.until("the group", GROUP, |_| true).await["shardCount"], 5);
    api.get("/streams/audit").await.expect(200);
    // It has rebuilt its shards in an empty Redis, or it could not seal them.
    let reshard = api.scale(2).await;
    api.until("a reshard", &format!("{STREAM}{reshard}"), |it| it["state"] == "DEPRECATED").await;
    api.get("/cluster").await.expect(200)["clusterId"].clone()
}

#[tokio::test]
async fn the_stored_directory_and_backup_are_served_and_a_spoiled_backup_is_refused() {
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        write_fixtures().await;
    }
    let text = fs::read_to_string(fixture("backup.json")).unwrap();
    let backup: Value = serde_json::from_str(&text).unwrap();
    let world = World::start(1).await;
    let node = world.cluster.node(1);
    node.wipe().unwrap();
    copy_tree(&fixture("data"), node.data_dir()).unwrap();
    assert_eq!(serves_the_fixture(&world).await, backup["clusterId"]);

    node.wipe().unwrap();
    world.redis.call::<()>(&["FLUSHALL"]).await.unwrap();
    let scratch = tempfile::NamedTempFile::new().unwrap();
    let restore = async |text: &str| {
        fs::write(scratch.path(), text).unwrap();
        node.restore(scratch.path(), &[]).await.unwrap()
    };
    let with = |field: &str, value: Value| {
        let mut backup = backup.clone();
        backup[field] = value;
        backup.to_string()
    };
    for (spoiled, cause) in [
        (text[..text.len() / 2].to_owned(), "cut short"),
        ("[1]x".into(), "not a file that"),
        (with("state", json!(backup["state"].as_str().unwrap().replacen('A', "B", 1))), "checksum is wrong"),
        (with("clusterId", json!(uuid::Uuid::nil())), "checksum is wrong"),
        (with("backupFormat", json!(2)), "backup format 2"),
    ] {
        let refused = restore(&spoiled).await;
        let error = String::from_utf8_lossy(&refused.stderr);
        assert!(!refused.status.success() && error.contains(cause), "{cause}: {error}");
        assert!(!node.data_dir().exists());
    }
    let edited = format!("\u{feff}{}", serde_json::to_string_pretty(&backup).unwrap().replace('\n', "\r\n"));
    let restored = restore(&edited).await;
    assert!(
        String::from_utf8_lossy(&restored.stdout).contains("Redis has none of its guards"),
        "{restored:?}"
    );
    assert_ne!(serves_the_fixture(&world).await, backup["clusterId"]);
    assert_eq!(send(world.first().anonymous(Method::GET, "/cluster/backup")).await.status, 401);
}
