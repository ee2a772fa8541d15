//! Managing streams and groups.

use std::time::Duration;

use rsc::api::{Change, Create, ErrorCode, MigrationState};
use rsc::{Client, Error, KeyLayout, StreamFormat};
use rsc_testkit::eventually;
use tokio::net::TcpListener;

use crate::old_node::old_node;
use crate::world::{Kind, World, in_time, on_both, plain};

on_both!(a_stream_and_its_group_from_creation_to_deletion);

async fn a_stream_and_its_group_from_creation_to_deletion(kind: Kind) {
    let world = World::start(kind, 1).await;
    let without_redis = Client::builder(world.coordinators.url()).token(world.coordinators.token());
    let admin = without_redis.connect().await.unwrap().admin();

    let options = Create { initial_shard_count: Some(3), ..Create::default() };
    let stream = admin.create_stream("orders", options).await.unwrap();
    let layout = if kind == Kind::Cluster { KeyLayout::Balanced } else { KeyLayout::Plain };
    assert_eq!((stream.shard_count, stream.key_layout), (3, layout));
    assert_eq!(admin.streams().await.unwrap()[0].incarnation, stream.incarnation);

    world.client.producer("orders").await.unwrap().send("k", "before the group").await.unwrap();
    admin.create_group("orders", "billing", Create::default()).await.unwrap();
    assert_eq!(admin.groups("orders").await.unwrap()[0].consumer_group.as_str(), "billing");
    assert_eq!(admin.group_shards("orders", "billing").await.unwrap().total_lag, Some(1));

    let id = world.scale(5).await;
    assert_eq!(admin.routing("orders").await.unwrap().shards.len(), 5);
    assert_eq!(admin.migrations("orders").await.unwrap().active_resharding_id, Some(id.clone()));
    admin.rollback("orders", &id, Change::default()).await.unwrap();
    world.until_migration(&id, &[MigrationState::RolledBack]).await;
    assert_eq!(admin.group("orders", "billing").await.unwrap().shard_count, 3);

    admin.delete_group("orders", "billing", Change::default()).await.unwrap();
    let error = admin.group("orders", "billing").await.unwrap_err();
    assert!(error.to_string().contains("rscctl group create orders billing"), "{error}");
    admin.delete_stream("orders", Change::default()).await.unwrap();
    assert!(matches!(admin.stream("orders").await, Err(Error::UnknownStream(_))));
}

#[tokio::test]
async fn bad_input_is_named_and_changes_nothing() {
    let world = World::with_orders(Kind::Standalone, 2).await;
    let admin = &world.admin;
    let before = admin.stream("orders").await.unwrap();
    for name in ["", "..", "a/b", "{a}", "a?b"] {
        assert!(matches!(admin.create_stream(name, plain(1)).await, Err(Error::InvalidName(_))), "{name}");
        assert!(matches!(admin.create_group("orders", name, plain(1)).await, Err(Error::InvalidName(_))));
    }
    let error = admin.scale("orders", 1_000_000, Change::default()).await.unwrap_err();
    assert!(error.code() == Some(ErrorCode::InvalidRequest) && error.to_string().contains("4096"), "{error}");
    let error = admin.create_stream("orders", plain(3)).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::StreamPrefixAlreadyExists));
    let error = admin.migration("orders", "no/such?one").await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::MigrationNotFound));
    assert!(matches!(admin.rollback("orders", "..", Change::default()).await, Err(Error::Config(_))));
    assert_eq!(admin.streams().await.unwrap(), [before]);
}

#[tokio::test]
async fn a_change_that_outlasts_one_request_is_awaited_under_the_same_id() {
    let world = World::with_orders(Kind::Standalone, 2).await;
    world.admin.create_group("orders", "billing", Create::default()).await.unwrap();
    let (redis, builder) = (&world.servers()[0], world.builder(world.coordinators.url()));
    let patient = builder.timeout(Duration::from_secs(100)).connect().await.unwrap().admin();
    redis.call::<()>(&["SET", "orders:1", "in the way"]).await.unwrap();
    let attempts = || {
        let logs = world.coordinators.logs();
        let ids = logs.lines().filter(|line| line.contains("/seek")).filter_map(|line| {
            line.split_whitespace().find(|word| word.starts_with("request_id=")).map(str::to_owned)
        });
        Vec::from_iter(ids)
    };
    let seek = serde_json::from_str(r#"{"to": "LATEST"}"#).unwrap();
    let (sought, ()) = tokio::join!(patient.seek("orders", "billing", seek), async {
        eventually("the first refusal", async || !attempts().is_empty()).await;
        redis.call::<()>(&["DEL", "orders:1"]).await.unwrap();
    });
    sought.unwrap();
    eventually("the repeat in the log", async || attempts().len() > 1).await;
    assert_eq!(attempts()[0], attempts()[1]);
}

#[tokio::test]
async fn a_wrong_password_or_token_fails_the_connect() {
    let world = World::start(Kind::Standalone, 1).await;
    let builder = Client::builder(world.coordinators.url());
    for wrong in [builder.clone().credentials("admin", "wrong"), builder.clone().token("wrong")] {
        assert!(matches!(wrong.connect().await, Err(Error::Unauthorized(_))));
    }
    let login = world.admin.login("admin", world.coordinators.admin_password()).await.unwrap();
    builder.token(login.access_token).connect().await.unwrap();
}

/// The literals that the docs of the first release show. They stop compiling if one of these types gets a private
/// field or becomes `#[non_exhaustive]`.
#[test]
fn request_bodies_can_be_written_as_literals_over_their_defaults() {
    use rsc::api::{Adopt, Update};
    use serde_json::{Value, json, to_value};

    let given = |body: serde_json::Result<Value>| {
        let Value::Object(fields) = body.unwrap() else { panic!("not an object") };
        Value::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null()))
    };
    let create = Create { initial_shard_count: Some(8), ..Create::default() };
    assert_eq!(given(to_value(create)), json!({ "initialShardCount": 8 }));
    assert_eq!([to_value(Create::default()), to_value(Change::default())].map(given), [json!({}), json!({})]);
    assert_eq!(given(to_value(Change { force: Some(true), ..Default::default() })), json!({ "force": true }));
    assert_eq!(given(to_value(Update { keep: Some(1), ..Default::default() })), json!({ "keep": 1 }));
    assert_eq!(
        given(to_value(Adopt { dry_run: Some(true), ..Default::default() })),
        json!({ "dryRun": true })
    );
}

#[tokio::test]
async fn a_group_that_creates_its_stream_notices_an_ignored_format() {
    let world = World::start(Kind::Standalone, 1).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = world.builder(format!("http://{}", listener.local_addr().unwrap())).seeds_only();
    let packed = || Create { format: Some(StreamFormat::Packed), ..Create::default() };
    let create = async {
        let admin = builder.connect().await.unwrap().admin();
        let error = admin.create_group("orders", "billing", packed()).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::UpgradeUnfinished), "{error}");
        assert!(error.to_string().contains("left stream `orders` plain"), "{error}");
        // The stream exists now, so no leader would change its format.
        admin.create_group("orders", "shipping", packed()).await.unwrap();
    };
    tokio::select! {
        () = old_node(listener, world.coordinators.node(1).address()) => panic!("the relay ended"),
        () = in_time(create) => {}
    }
    world.admin.create_group("clicks", "counting", packed()).await.unwrap();
}
