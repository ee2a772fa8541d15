//! `TestCluster`, as a user's test has it.

use std::net::TcpStream;

use futures_util::TryStreamExt;
use rsc_coordinator::testing::TestCluster;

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
