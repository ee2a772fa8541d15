use std::convert::Infallible;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use bytes::Bytes;
use rsc_consensus::Secret;
use tower::ServiceExt;

use crate::cluster::{Cluster, deadline, until};

#[tokio::test]
async fn a_node_with_the_wrong_secret_stays_out_until_it_has_the_right_one() {
    let mut cluster = Cluster::new(3).await;
    let mut config = cluster.config(1);
    config.secrets = vec![Secret::new("wrong")];
    cluster.start_at(1, config).await;
    cluster.start(2).await;
    cluster.start(3).await;
    cluster.write("line").await;
    cluster.until_it_has_sent(1, 20).await;
    assert_eq!(cluster.node(1).status().cluster_id, None);

    cluster.stop(1).await;
    cluster.start(1).await;
    cluster.until_all_hold(&["line"]).await;
}

#[tokio::test]
async fn the_secret_is_rotated_one_node_at_a_time() {
    let mut cluster = Cluster::of_three().await;
    let mut lines = vec!["first".to_owned()];
    for secrets in [&["secret", "new"][..], &["new", "secret"], &["new"]] {
        for id in 1..=3 {
            cluster.node(id).hand_over().await;
            cluster.stop(id).await;
            let mut config = cluster.config(id);
            config.secrets = secrets.iter().copied().map(Secret::new).collect();
            cluster.start_at(id, config).await;
            lines.push(format!("{secrets:?} at {id}"));
            cluster.write(lines.last().unwrap()).await;
            cluster.until_all_hold(&lines).await;
        }
    }
}

#[tokio::test]
async fn an_unsigned_request_is_refused_before_its_body_is_read() {
    let mut cluster = Cluster::new(1).await;
    cluster.start(1).await;
    for signature in [None, Some(""), Some("not base64!"), Some(&*"A".repeat(200))] {
        let mut request = Request::post("/raft/rpc");
        if let Some(signature) = signature {
            request = request.header("rsc-raft-signature", signature);
        }
        let body =
            futures_util::stream::repeat_with(|| -> Result<Bytes, Infallible> { panic!("it was read") });
        let response = cluster.node(1).router().oneshot(request.body(Body::from_stream(body)).unwrap()).await;
        assert_eq!(response.unwrap().status(), StatusCode::UNAUTHORIZED);
    }
}

#[tokio::test]
async fn another_cluster_at_a_members_address_is_left_alone() {
    let mut cluster = Cluster::of_three().await;
    cluster.wipe(3).await;
    let mut config = cluster.config(3);
    config.peers.retain(|&id, _| id == 3);
    // Cut off until it has bootstrapped its own, with the same node id, address and secret.
    cluster.isolate(&[3]);
    cluster.start_at(3, config).await;
    until("it leads itself", || cluster.node(3).has_leader_lease()).await;
    cluster.node(3).propose("its own".into(), deadline()).await.unwrap();
    let leader = cluster.leader().await;
    cluster.write("ours").await;

    cluster.isolate(&[]);
    cluster.until_it_has_sent(leader, 60).await;
    assert_eq!(cluster.lines(3).get(), ["its own"]);
    assert_eq!(cluster.node(3).status().nodes.len(), 1);
    assert_eq!(cluster.lines(leader).get(), ["first", "ours"]);
}

#[tokio::test]
async fn a_new_node_of_another_cluster_at_a_members_address_is_not_admitted() {
    let mut cluster = Cluster::of_three().await;
    cluster.wipe(3).await;
    let mut config = cluster.config(3);
    config.peers = [(1, 4), (2, 5), (3, 3)].map(|(id, place)| (id, cluster.url(place).to_owned())).into();
    cluster.start_at(3, config).await;
    cluster.until_it_has_sent(cluster.leader().await, 80).await;
    assert_eq!(cluster.node(3).status().cluster_id, None);
}
