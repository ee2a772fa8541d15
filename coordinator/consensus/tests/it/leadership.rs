use futures_util::future::join_all;
use rsc_consensus::{CallError, ChangeError};

use crate::cluster::{Cluster, deadline, patient, soon, until};

#[tokio::test]
async fn another_node_leads_after_the_leader_dies() {
    let mut cluster = Cluster::of_three().await;
    let old = cluster.leader().await;
    cluster.write("acknowledged").await;
    cluster.stop(old).await;

    let new = cluster.leader().await;
    assert_eq!(cluster.lines(new).get(), ["first", "acknowledged"], "it leads only once it has applied all");
    cluster.write("after").await;
    cluster.start(old).await;
    cluster.until_all_hold(&["first", "acknowledged", "after"]).await;
}

#[tokio::test]
async fn a_follower_neither_writes_nor_confirms() {
    let cluster = Cluster::of_three_with(patient).await;
    let [leader, follower, _] = cluster.roles().await;
    let node = cluster.node(follower);
    assert_eq!(node.propose("no".into(), deadline()).await, Err(CallError::NotLeader));
    assert_eq!(node.confirm_leadership(deadline()).await, Err(CallError::NotLeader));
    assert!(!node.has_leader_lease() && node.status().leading.is_none());
    assert_eq!(node.status().leader.unwrap().url, cluster.url(leader));
}

#[tokio::test]
async fn an_isolated_leader_stops_confirming_and_its_write_is_dropped() {
    let cluster = Cluster::of_three_with(patient).await;
    let old = cluster.leader().await;
    let node = cluster.node(old);
    cluster.isolate(&[old]);
    let (written, confirmed) =
        tokio::join!(node.propose("lost".into(), soon()), node.confirm_leadership(soon()));
    assert_eq!((written, confirmed), (Err(CallError::TimedOut), Err(CallError::TimedOut)));

    cluster.write("kept").await;
    assert!(!node.has_leader_lease());
    assert_eq!(node.propose("refused".into(), deadline()).await, Err(CallError::NotLeader));
    cluster.isolate(&[]);
    cluster.until_all_hold(&["first", "kept"]).await;
    until("it knows", || node.status().leading.is_none()).await;
}

#[tokio::test]
async fn an_isolated_follower_returns_and_the_leader_stays() {
    let cluster = Cluster::of_three_with(patient).await;
    let [leader, follower, _] = cluster.roles().await;
    let term = cluster.node(leader).status().leading;
    cluster.isolate(&[follower]);
    cluster.until_it_has_sent(follower, 4).await;
    cluster.isolate(&[]);
    cluster.write("after").await;
    cluster.until_all_hold(&["first", "after"]).await;
    assert_eq!(cluster.node(leader).status().leading, term);
}

#[tokio::test]
async fn concurrent_reads_share_rounds_of_heartbeats() {
    let cluster = Cluster::of_three_with(patient).await;
    let leader = cluster.leader().await;
    let before = cluster.sent_by(leader);
    let reads = join_all((0..1000).map(|_| cluster.node(leader).confirm_leadership(deadline()))).await;
    assert!(reads.iter().all(Result::is_ok));
    let sent = cluster.sent_by(leader) - before;
    assert!((1..500).contains(&sent), "{sent} requests");
}

#[tokio::test]
async fn a_leader_hands_over_to_a_live_follower() {
    let mut cluster = Cluster::of_three_with(patient).await;
    let [old, dead, live] = cluster.roles().await;
    cluster.stop(dead).await;
    let refused = cluster.node(old).transfer_to(dead, deadline()).await;
    assert_eq!(refused, Err(ChangeError::Refused(format!("node {dead} does not answer"))));

    cluster.node(old).hand_over().await;
    assert!(!cluster.node(old).has_leader_lease());
    assert_eq!(cluster.node(old).status().leader.unwrap().node_id, live);
    cluster.write("after").await;
}

#[tokio::test]
async fn leadership_goes_to_the_node_that_is_named() {
    let cluster = Cluster::of_three_with(patient).await;
    for to in [3, 1, 2, 2] {
        cluster.node(cluster.leader().await).transfer_to(to, deadline()).await.unwrap();
        assert_eq!(cluster.leader().await, to);
    }
}
