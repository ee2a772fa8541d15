use rsc_consensus::{CallError, ChangeError, Node};
use tokio::time::Instant;

use crate::cluster::{Cluster, deadline, patient, until};

/// Asks whichever node leads, as an operator's tool does.
async fn at_leader(
    cluster: &Cluster,
    change: impl AsyncFn(&Node, Instant) -> Result<(), ChangeError>,
) -> Result<(), ChangeError> {
    let deadline = deadline();
    loop {
        match change(cluster.node(cluster.leader().await), deadline).await {
            Err(ChangeError::Call(CallError::NotLeader | CallError::TimedOut))
                if Instant::now() < deadline => {}
            result => return result,
        }
    }
}

#[track_caller]
fn assert_refused(result: Result<(), ChangeError>, expected: &str) {
    assert!(matches!(&result, Err(ChangeError::Refused(why)) if why.contains(expected)), "{result:?}");
}

#[tokio::test]
async fn three_nodes_become_five_and_then_three_without_the_leader() {
    let mut cluster = Cluster::of_three().await;
    for id in [4, 5] {
        cluster.start(id).await;
        at_leader(&cluster, async |node, by| node.add_node(id, cluster.url(id), by).await).await.unwrap();
    }
    cluster.until_voters(&[1, 2, 3, 4, 5]).await;
    cluster.write("five").await;

    let mut left = vec![1, 2, 3, 4, 5];
    for _ in 0..2 {
        let id = cluster.leader().await;
        at_leader(&cluster, async |node, by| node.remove_node(id, by).await).await.unwrap();
        left.retain(|&other| other != id);
        cluster.until_voters(&left).await;
        cluster.stop(id).await;
    }
    cluster.stop(left[0]).await;
    cluster.write("three").await;
    cluster.until_all_hold(&["first", "five", "three"]).await;
}

#[tokio::test]
async fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut cluster = Cluster::of_three_with(patient).await;
    let [leader, dead, live] = cluster.roles().await;
    cluster.stop(dead).await;
    let node = cluster.node(leader);
    assert_refused(node.remove_node(live, deadline()).await, &format!("nodes [{dead}] do not answer"));
    node.remove_node(dead, deadline()).await.unwrap();
    node.remove_node(live, deadline()).await.unwrap();
    assert_refused(node.remove_node(leader, deadline()).await, "the only voter");
    cluster.write("alone").await;
}

#[tokio::test]
async fn a_removed_node_is_not_admitted_again_unasked() {
    let mut cluster = Cluster::of_three().await;
    at_leader(&cluster, async |node, by| node.remove_node(3, by).await).await.unwrap();
    cluster.wipe(3).await;
    cluster.start(3).await;
    cluster.until_it_has_sent(3, 30).await;
    assert_eq!(cluster.node(3).status().cluster_id, None);
}

#[tokio::test]
async fn a_node_is_replaced_at_a_new_address_with_or_without_its_directory() {
    let mut cluster = Cluster::of_three().await;
    for (id, place, keep_directory) in [(2, 4, false), (3, 5, true)] {
        cluster.stop(id).await;
        let mut config = cluster.config(place);
        config.node_id = id;
        if keep_directory {
            config.data_dir = cluster.data_dir(id);
        }
        cluster.start_at(place, config).await;
        at_leader(&cluster, async |node, by| node.replace_node(id, cluster.url(place), by).await)
            .await
            .unwrap();
    }
    cluster.write("moved").await;
    cluster.until_all_hold(&["first", "moved"]).await;
    let urls: Vec<_> = cluster.node(1).status().nodes.into_iter().map(|node| node.url).collect();
    assert_eq!(urls, [1, 4, 5].map(|place| cluster.url(place)));
}

#[tokio::test]
async fn a_change_that_makes_no_sense_is_refused_with_the_reason() {
    let mut cluster = Cluster::new(1).await;
    cluster.start(1).await;
    let mut separate = cluster.config(2);
    separate.join = false;
    cluster.start_at(2, separate).await;
    until("each leads its own", || [1, 2].iter().all(|&id| cluster.node(id).has_leader_lease())).await;

    let node = cluster.node(1);
    assert_refused(node.add_node(2, cluster.url(2), deadline()).await, "belongs to another cluster");
    assert_refused(node.add_node(3, cluster.url(2), deadline()).await, "node 2 listens there");
    assert_refused(node.add_node(3, cluster.url(3), deadline()).await, "cannot reach node 3");
    assert_refused(node.add_node(3, "nonsense", deadline()).await, "URL of node 3 is invalid");
    assert_refused(node.add_node(1, cluster.url(3), deadline()).await, "replace it instead");
    assert_refused(node.replace_node(3, cluster.url(3), deadline()).await, "no node 3");
    assert_refused(node.remove_node(3, deadline()).await, "no node 3");
    assert_refused(node.transfer_to(3, deadline()).await, "no node 3");
    assert_eq!(node.status().nodes.len(), 1);
}
