use crate::cluster::{Cluster, compact_often, patient, until};

#[tokio::test]
async fn a_wiped_follower_is_replaced_and_the_leader_stays() {
    let mut cluster = Cluster::of_three_with(patient).await;
    let [leader, wiped, other] = cluster.roles().await;
    let before = cluster.node(leader).status();
    cluster.wipe(wiped).await;
    cluster.start(wiped).await;
    cluster.until_voters(&[1, 2, 3]).await;
    assert_eq!(cluster.node(wiped).status().cluster_id, before.cluster_id);
    assert_eq!(cluster.node(leader).status().leading, before.leading);

    cluster.stop(other).await;
    cluster.write("with the new vote").await;
    cluster.until_all_hold(&["first", "with the new vote"]).await;
}

#[tokio::test]
async fn every_leader_in_turn_is_wiped_and_nothing_is_lost() {
    let mut cluster = Cluster::of_three_with(compact_often).await;
    let mut lines = vec!["first".to_owned()];
    for round in 0..3 {
        for n in 0..8 {
            lines.push(format!("{round}.{n}"));
            cluster.write(lines.last().unwrap()).await;
        }
        let wiped = cluster.leader().await;
        cluster.wipe(wiped).await;
        cluster.start(wiped).await;
        cluster.until_voters(&[1, 2, 3]).await;
    }
    cluster.until_all_hold(&lines).await;
}

#[tokio::test]
async fn a_wiped_node_does_not_elect_a_node_that_lacks_an_acknowledged_write() {
    let mut cluster = Cluster::of_three_with(patient).await;
    let [leader, wiped, behind] = cluster.roles().await;
    cluster.isolate(&[behind]);
    cluster.write("acknowledged").await;
    cluster.stop(leader).await;
    cluster.wipe(wiped).await;
    cluster.start(wiped).await;
    cluster.isolate(&[]);

    let tried = cluster.sent_by(behind) + 8;
    until("it has stood for election again and again", || {
        assert_eq!(cluster.node(behind).status().leading, None);
        cluster.sent_by(behind) >= tried
    })
    .await;
    assert_eq!(cluster.node(wiped).status().cluster_id, None);
    cluster.start(leader).await;
    cluster.until_all_hold(&["first", "acknowledged"]).await;
}

#[tokio::test]
async fn two_wiped_nodes_bootstrap_no_second_cluster_even_if_the_survivor_then_falls_silent() {
    let mut cluster = Cluster::of_three().await;
    cluster.wipe(1).await;
    cluster.wipe(2).await;
    cluster.start(1).await;
    cluster.start(2).await;
    for isolated in [&[][..], &[3]] {
        cluster.isolate(isolated);
        cluster.until_it_has_sent(1, 40).await;
        assert_eq!([1, 2].map(|id| cluster.node(id).status().cluster_id), [None, None]);
    }
    assert_eq!(cluster.lines(3).get(), ["first"]);
}

#[tokio::test]
async fn a_directory_that_was_only_moved_aside_is_admitted_again() {
    let mut cluster = Cluster::of_three().await;
    let [_, id, _] = cluster.roles().await;
    let aside = cluster.data_dir(id).with_extension("aside");
    cluster.stop(id).await;
    std::fs::rename(cluster.data_dir(id), &aside).unwrap();
    cluster.start(id).await;
    cluster.until_voters(&[1, 2, 3]).await;

    cluster.wipe(id).await;
    std::fs::rename(&aside, cluster.data_dir(id)).unwrap();
    cluster.start(id).await;
    cluster.write("after").await;
    cluster.until_all_hold(&["first", "after"]).await;
}
