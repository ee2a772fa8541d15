use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rsc_consensus::{CallError, Config, Node, Role, Secret, StartError};

use crate::cluster::{Cluster, Lines, deadline, soon, until};

async fn assert_one_cluster(cluster: &Cluster, ids: &[u64]) {
    cluster.until_voters(ids).await;
    cluster.write("line").await;
    cluster.until_all_hold(&["line"]).await;
    let cluster_ids: BTreeSet<_> =
        ids.iter().map(|&id| cluster.node(id).status().cluster_id.unwrap()).collect();
    assert_eq!(cluster_ids.len(), 1);
}

#[tokio::test]
async fn nodes_form_one_cluster_in_any_order() {
    let mut cluster_ids = BTreeSet::new();
    for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
        let mut cluster = Cluster::new(3).await;
        for id in order {
            cluster.start(id).await;
        }
        assert_one_cluster(&cluster, &[1, 2, 3]).await;
        cluster_ids.insert(cluster.node(1).status().cluster_id);
    }
    assert_eq!(cluster_ids.len(), 3);
}

#[tokio::test]
async fn five_nodes_that_all_propose_at_once_form_one_cluster() {
    let mut cluster = Cluster::new(5).await;
    cluster.tune = |config| config.timings.founding_wait = Duration::ZERO;
    cluster.isolate(&[1, 2, 3, 4, 5]);
    for id in 1..=5 {
        cluster.start(id).await;
    }
    cluster.isolate(&[]);
    assert_one_cluster(&cluster, &[1, 2, 3, 4, 5]).await;
}

#[tokio::test]
async fn a_minority_waits_a_majority_bootstraps_and_a_latecomer_votes() {
    let mut cluster = Cluster::new(3).await;
    cluster.start(3).await;
    cluster.until_it_has_sent(3, 30).await;
    assert_eq!(cluster.node(3).status().cluster_id, None);
    assert_eq!(cluster.node(3).propose("no".into(), soon()).await, Err(CallError::NotLeader));

    cluster.start(2).await;
    assert_one_cluster(&cluster, &[2, 3]).await;
    assert_eq!(cluster.node(2).status().nodes[0].role, Role::Learner);

    cluster.start(1).await;
    assert_one_cluster(&cluster, &[1, 2, 3]).await;
    cluster.stop(2).await;
    cluster.write("with the latecomer's vote").await;
}

#[tokio::test]
async fn a_node_without_peers_is_a_cluster_and_may_move() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster_ids = BTreeSet::new();
    let mut written = Vec::new();
    for url in ["http://127.0.0.1:1", "http://127.0.0.1:2"] {
        let lines = Arc::<Lines>::default();
        let node = Node::start(Config::new(7, url, dir.path()), lines.clone()).await.unwrap();
        assert_eq!(lines.get(), written);
        until("it leads there", || {
            node.has_leader_lease() && node.status().leader.is_some_and(|me| me.url == url)
        })
        .await;
        node.propose(url.into(), deadline()).await.unwrap();
        node.confirm_leadership(deadline()).await.unwrap();
        written.push(url);
        cluster_ids.insert(node.status().cluster_id.unwrap());
        node.hand_over().await;
        node.shutdown().await;
    }
    assert_eq!(cluster_ids.len(), 1);
}

#[tokio::test]
async fn nodes_with_different_peers_bootstrap_nothing() {
    let mut cluster = Cluster::new(3).await;
    cluster.start(1).await;
    let mut config = cluster.config(2);
    config.peers.remove(&3);
    cluster.start_at(2, config).await;
    cluster.until_it_has_sent(1, 40).await;
    assert_eq!([1, 2].map(|id| cluster.node(id).status().cluster_id), [None, None]);
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_nothing_is_written() {
    let cluster = Cluster::new(3).await;
    type Mistake = fn(&mut Config);
    let mistakes: [(Mistake, &str); 8] = [
        (|config| config.node_id = 9, "do not include this node, 9"),
        (|config| config.secrets.clear(), "needs a cluster secret"),
        (|config| config.secrets.push(Secret::new("")), "secret is empty"),
        (|config| drop(config.peers.insert(2, "host:7401".into())), "node 2 does not start with http"),
        (|config| drop(config.peers.insert(2, "http://me:hunter2@host".into())), "has a user or password"),
        (
            |config| drop(config.peers.insert(2, format!("{}/", config.url))),
            "nodes 1 and 2 have the same URL",
        ),
        (|config| config.timings.election_min = config.timings.election_max, "must rise"),
        (|config| config.compaction.snapshot_every = 0, "at least 1"),
    ];
    for (mistake, expected) in mistakes {
        let mut config = cluster.config(1);
        mistake(&mut config);
        let Err(StartError::Config(message)) = Node::start(config, Arc::<Lines>::default()).await else {
            panic!("accepted, though it {expected}");
        };
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    assert!(!cluster.data_dir(1).exists());
}
