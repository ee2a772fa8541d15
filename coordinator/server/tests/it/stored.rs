//! A whole data directory and a backup, as each format stores them, under the real program.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use rsc_testkit::copy_tree;
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World, send};

fn fixture(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/cluster-{format}")).join(name)
}

/// A snapshot and a log after it, with a stream of each format, a group of each order, a reshard and a category.
async fn write_fixtures() {
    let fixture = |name| fixture(rsc_core::FORMAT, name);
    let world = World::with(1, |nodes| nodes.args(["--snapshot-every", "8"])).await;
    let (api, node) = (world.first(), world.cluster.node(1));
    api.post("/categories/bank", json!({"initialShardCount": 2})).await.expect(201);
    api.create_group(3).await;
    let reshard = api.scale(5).await;
    api.until("the reshard", &format!("{STREAM}{reshard}"), |it| it["state"] == "DEPRECATED").await;
    api.post("/streams/audit", json!({"initialShardCount": 1, "format": "packed"})).await.expect(201);
    api.post("/streams/audit/groups/archive", json!({"order": "key"})).await.expect(201);
    let backup = api.get("/cluster/backup").await;
    backup.expect(200);
    node.terminate().await.unwrap();

    drop(fs::remove_dir_all(fixture("")));
    copy_tree(node.data_dir(), &fixture("data")).unwrap();
    assert!(fixture("data/snapshots").exists());
    fs::write(fixture("backup.json"), backup.text).unwrap();
    fs::write(fixture("admin-password"), world.cluster.admin_password()).unwrap();
}

async fn signed_in(world: &World, format: u32) -> Api {
    let fixture = |name| fixture(format, name);
    let node = world.cluster.node(1);
    node.restart().await.expect("if the stored state was changed on purpose, run `make fixtures`");
    let login =
        world.first().login(&fs::read_to_string(fixture("admin-password")).unwrap()).await.expect(200);
    Api::new(node.url(), login["accessToken"].as_str().unwrap())
}

async fn serves_the_fixture(world: &World, format: u32) -> Value {
    let api = signed_in(world, format).await;
    assert_eq!(api.until("the group", GROUP, |_| true).await["shardCount"], 5);
    let audit = api.get("/streams/audit").await.expect(200);
    if format >= 3 {
        assert_eq!(audit["settings"]["format"], "packed");
        assert_eq!(api.get("/streams/audit/groups/archive").await.expect(200)["order"], "key");
    }
    // It has rebuilt its shards in an empty Redis, or it could not seal them.
    let reshard = api.scale(2).await;
    api.until("a reshard", &format!("{STREAM}{reshard}"), |it| it["state"] == "DEPRECATED").await;
    api.get("/categories/bank").await.expect(if format == 1 { 404 } else { 200 });
    api.post("/categories/later", json!({"initialShardCount": 1})).await.expect(201);
    let state = api.get("/cluster/backup").await.expect(200)["state"].as_str().unwrap().to_owned();
    assert_eq!(u32::from(BASE64_STANDARD.decode(state).unwrap()[0]), rsc_core::FORMAT);
    api.get("/cluster").await.expect(200)["clusterId"].clone()
}

#[tokio::test]
async fn format_1_is_served_and_switched_over() {
    the_directory_and_backup_are_served_and_a_spoiled_backup_is_refused(1).await;
}

#[tokio::test]
async fn format_2_is_served_and_switched_over() {
    the_directory_and_backup_are_served_and_a_spoiled_backup_is_refused(2).await;
}

#[tokio::test]
async fn format_3_is_served() {
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        write_fixtures().await;
    }
    the_directory_and_backup_are_served_and_a_spoiled_backup_is_refused(3).await;
}

async fn the_directory_and_backup_are_served_and_a_spoiled_backup_is_refused(format: u32) {
    let fixture = |name| fixture(format, name);
    let text = fs::read_to_string(fixture("backup.json")).unwrap();
    let backup: Value = serde_json::from_str(&text).unwrap();
    let world = World::start(1).await;
    let node = world.cluster.node(1);
    node.wipe().unwrap();
    copy_tree(&fixture("data"), node.data_dir()).unwrap();
    assert_eq!(serves_the_fixture(&world, format).await, backup["clusterId"]);

    // The backup lacks this category, and in format 1 even a place for it.
    node.wipe().unwrap();
    let restored = node.restore(&fixture("backup.json"), &[]).await.unwrap();
    let notes = String::from_utf8_lossy(&restored.stdout);
    assert!(notes.contains("`later`: it is the feed of a category"), "{restored:?}");
    signed_in(&world, format)
        .await
        .until("the category", "/categories/later", |it| it["buckets"] == 128)
        .await;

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
    assert_ne!(serves_the_fixture(&world, format).await, backup["clusterId"]);
    assert_eq!(send(world.first().anonymous(Method::GET, "/cluster/backup")).await.status, 401);
}
