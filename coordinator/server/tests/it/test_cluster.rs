//! `TestCluster`, as a user's test has it.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use rsc::api::{
    Create, ErrorCode, HeldKeyRequest, HeldState, Seek, SeekTarget, SkipRecord, Update, UpdateGroup,
};
use rsc::{GroupOrder, ShardIndex};
use rsc_coordinator::testing::TestCluster;
use rsc_testkit::eventually_some;
use tokio_util::task::AbortOnDropHandle;

#[tokio::test]
async fn two_clusters_in_one_process_keep_their_records_apart_and_close_their_ports() {
    let (one, three) = tokio::try_join!(TestCluster::start(), TestCluster::start_nodes(3)).unwrap();
    for (cluster, payload) in [(&one, "tea"), (&three, "coffee")] {
        let client = cluster.client().await.unwrap();
        client.admin().create_group("orders", "billing", Default::default()).await.unwrap();
        client.producer("orders").await.unwrap().send("ada", payload).await.unwrap();
        let mut deliveries = client.consumer("orders", "billing").subscribe().await.unwrap();
        let delivery = deliveries.try_next().await.unwrap().unwrap();
        assert_eq!(delivery.payload(), payload.as_bytes());
        delivery.ack();
        deliveries.close().await.unwrap();
    }

    let urls = format!("{},{}", three.url(), three.redis_url());
    let listening =
        || urls.split(',').filter(|url| TcpStream::connect(url.split_once("://").unwrap().1).is_ok());
    assert_eq!(listening().count(), 4);
    drop(three);
    rsc_testkit::eventually("the ports to close", async || listening().count() == 0).await;
    one.client().await.unwrap().producer("orders").await.unwrap().send("ada", "more").await.unwrap();
}

#[tokio::test]
async fn a_cluster_without_nodes_is_refused() {
    let error = TestCluster::start_nodes(0).await.unwrap_err();
    assert_eq!(error.to_string(), "a test cluster has from 1 to 7 nodes, not 0");
}

#[tokio::test]
async fn the_admin_client_sees_and_settles_the_keys_that_a_consumer_holds() {
    let cluster = TestCluster::start().await.unwrap();
    let client = cluster.client().await.unwrap();
    let admin = client.admin();
    let by_key = Create { order: Some(GroupOrder::Key), initial_shard_count: Some(1), ..Create::default() };
    admin.create_group("orders", "billing", by_key).await.unwrap();
    let orders = client.producer("orders").await.unwrap();
    let mut ids = Vec::new();
    for key in ["bad", "bad", "bad", "bad", "later", "good"] {
        ids.push(orders.send(key, "x").await.unwrap().id);
    }
    let is_ready = Arc::new(AtomicBool::new(false));
    let ready = is_ready.clone();
    let _consumer =
        AbortOnDropHandle::new(tokio::spawn(client.consumer("orders", "billing").run(move |message| {
            if message.key().unwrap() == "later".as_bytes() && !ready.load(Ordering::SeqCst) {
                message.retry_after(Duration::from_secs(86_400));
            }
            async move {
                anyhow::ensure!(message.key().unwrap() != "bad".as_bytes(), "declined");
                Ok(())
            }
        })));
    let until_held = async |wanted: &[(&str, HeldState, u64)]| {
        eventually_some("the held keys", async || {
            let mut keys = admin.held_keys("orders", "billing", None, 10).await.unwrap().keys;
            keys.sort_by(|a, b| a.key.cmp(&b.key));
            let found = keys.iter().map(|it| (it.key.as_deref().unwrap(), it.state, it.records));
            let lag = admin.group_shards("orders", "billing").await.unwrap().shards[0].lag;
            (found.eq(wanted.iter().copied()) && lag == Some(wanted.iter().map(|it| it.2).sum()))
                .then_some(keys)
        })
        .await
    };
    let both = [("bad", HeldState::Failing, 4), ("later", HeldState::Delayed, 1)];
    let held = until_held(&both).await;
    assert!(
        held[0].error.as_ref().unwrap().contains("declined") && held[1].retry_in_ms > 3_600_000,
        "{held:?}"
    );

    // A seek may drop held records for as long as the stream has them.
    let seek = Seek { to: SeekTarget::Earliest, time: None, dry_run: true };
    admin.seek("orders", "billing", seek.clone()).await.unwrap();
    admin.update_stream("orders", Update { keep: Some(0), ..Update::default() }).await.unwrap();
    let refusal =
        eventually_some("trimming", async || admin.seek("orders", "billing", seek.clone()).await.err()).await;
    assert!(refusal.to_string().contains("no longer in the stream"), "{refusal}");

    let skip = |at: usize| SkipRecord { shard_index: ShardIndex(0), record_id: ids[at], reason: None };
    let refusal = admin.skip("orders", "billing", skip(1)).await.unwrap_err();
    assert!(refusal.to_string().contains("is not its first"), "{refusal}");
    assert!(admin.skip("orders", "billing", skip(0)).await.unwrap().letter.is_some());
    let named = |key: &str, all| HeldKeyRequest { key: Some(key.into()), all, ..HeldKeyRequest::default() };
    for (all, counts) in [(false, (1, 2)), (true, (2, 0))] {
        let done = admin.skip_held_key("orders", "billing", &named("bad", all)).await.unwrap();
        assert_eq!((done.skipped, done.remaining), counts);
    }
    let letters = admin.dead_letters("orders", "billing", None, 10).await.unwrap().letters;
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.record_id)), ids[..4]);
    assert!(letters[0].error.contains("declined") && letters[0].attempts > 0, "{letters:?}");

    // The delayed key outlives a change of order, and the group has drained once that key is done.
    let by_shard = UpdateGroup { order: Some(GroupOrder::Shard), ..UpdateGroup::default() };
    assert!(admin.update_group("orders", "billing", &by_shard).await.unwrap().may_have_slices);
    until_held(&both[1..]).await;
    is_ready.store(true, Ordering::SeqCst);
    admin.retry_held_key("orders", "billing", &named("later", false)).await.unwrap();
    until_held(&[]).await;
    let drained = async || !admin.group("orders", "billing").await.unwrap().may_have_slices;
    rsc_testkit::eventually("the group to drain", drained).await;
    let error = admin.skip_held_key("orders", "billing", &named("bad", false)).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NotFound));
}
