//! TLS between clients and nodes, and new certificates and cluster secrets while they run.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use reqwest::Method;
use rsc_testkit::{Authority, Coordinator, Redis, Sandbox, eventually};
use serde_json::json;

use crate::harness::{GROUP, World, nodes, send};
use crate::held::Member;

fn trusting(authority: &Authority) -> reqwest::Client {
    let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(&authority.ca).unwrap()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap()
}

#[tokio::test]
async fn nodes_elect_and_forward_over_tls_and_take_a_new_certificate_as_they_run() {
    let (ours, other, redis) =
        (Authority::new().unwrap(), Authority::new().unwrap(), Redis::start().await.unwrap());
    let cluster = nodes(3, &redis.url()).tls(&ours).start().await.unwrap();
    cluster.leader().await.unwrap().kill();
    let follower = cluster.followers().await.unwrap()[0];
    let create = trusting(&ours).post(format!("{}/coord/v1{GROUP}", follower.url()));
    send(create.bearer_auth(cluster.token())).await.expect(201);

    for (method, id) in [(Method::POST, 4), (Method::PUT, follower.id())] {
        let change =
            trusting(&ours).request(method, format!("{}/coord/v1/cluster/nodes/{id}", follower.url()));
        let plain = json!({"url": follower.url().replace("https:", "http:")});
        let answer = send(change.bearer_auth(cluster.token()).json(&plain)).await;
        answer.refused(409, "NODE_CHANGE_REFUSED", &format!("uses TLS, so node {id} needs an https:// URL"));
    }

    let accepts =
        async |authority| trusting(authority).get(format!("{}/healthz", follower.url())).send().await.is_ok();
    assert!(!accepts(&other).await);
    std::fs::copy(&other.cert, &ours.cert).unwrap();
    eventually("a word about the odd pair", async || follower.log().contains("are no pair")).await;
    assert!(accepts(&ours).await);
    std::fs::copy(&other.key, &ours.key).unwrap();
    eventually("the new certificate", async || accepts(&other).await).await;

    // Its peers now show certificates from an authority that it does not trust.
    follower.respawn().unwrap();
    eventually("it to distrust its peers", async || follower.log().contains("invalid peer certificate"))
        .await;
}

#[tokio::test]
async fn a_running_cluster_turns_tls_on_one_node_at_a_time() {
    let (authority, files, redis) =
        (Authority::new().unwrap(), Sandbox::new().unwrap(), Redis::start().await.unwrap());
    let config = files.path().join("config.toml");
    std::fs::write(&config, "").unwrap();
    let cluster = nodes(3, &redis.url()).args(["--tls-ca", &authority.ca, "--allow-plaintext"]);
    let cluster = cluster.env("RSC_CONFIG", config.display()).start().await.unwrap();
    std::fs::write(&config, format!("tls-cert = {:?}\ntls-key = {:?}", authority.cert, authority.key))
        .unwrap();

    let (client, mut urls) = (trusting(&authority), cluster.urls());
    for (place, node) in cluster.nodes().iter().enumerate() {
        node.terminate().await.unwrap();
        node.respawn().unwrap();
        urls[place] = urls[place].replace("http:", "https:");
        let replace = client.put(format!("{}/coord/v1/cluster/nodes/{}", urls[(place + 1) % 3], node.id()));
        let replace = replace.bearer_auth(cluster.token()).json(&json!({"url": urls[place]}));
        eventually("the new URL to be taken", async || {
            send(replace.try_clone().unwrap()).await.status == 200
        })
        .await;
        let ready = || client.get(format!("{}/readyz", urls[place]));
        eventually("the node to be ready", async || send(ready()).await.status == 200).await;
    }
    for (place, url) in urls.iter().enumerate() {
        send(client.post(format!("{url}/coord/v1/streams/s{place}")).bearer_auth(cluster.token()))
            .await
            .expect(201);
    }
}

#[tokio::test]
async fn the_cluster_secret_is_rotated_in_three_rolling_restarts_and_no_call_fails() {
    let (files, redis) = (Sandbox::new().unwrap(), Redis::start().await.unwrap());
    let [first, also] = ["first", "also"].map(|name| files.path().join(name));
    let write = |secrets: [&str; 2]| {
        [&first, &also].into_iter().zip(secrets).for_each(|(path, text)| std::fs::write(path, text).unwrap())
    };
    write(["old", "old"]);
    let cluster = nodes(3, &redis.url()).env("RSC_CLUSTER_SECRET", "").env("RSC_CHANGE_RATE", 0);
    let cluster = cluster
        .env("RSC_CLUSTER_SECRET_FILE", first.display())
        .env("RSC_CLUSTER_SECRET_ALSO_FILE", also.display());
    let world = World { cluster: cluster.start().await.unwrap(), redis };
    world.first().post(GROUP, json!({"initialShardCount": 1, "memberLeaseMs": 3_600_000})).await.expect(201);

    let (made, mut member) = (AtomicUsize::new(0), Member::new("a"));
    let is_ready =
        async |node: &Coordinator| send(world.at(node).bare(Method::GET, "/readyz")).await.status == 200;
    for secrets in [["old", "new"], ["new", "old"], ["new", "new"]] {
        write(secrets);
        for node in world.cluster.nodes() {
            let restart = async {
                assert!(node.terminate().await.unwrap().success());
                node.restart().await.unwrap();
                eventually("the node to be ready", async || is_ready(node).await).await;
            };
            let mut restart = std::pin::pin!(futures_util::future::maybe_done(restart));
            while restart.as_mut().take_output().is_none() {
                let load = async {
                    for other in world.cluster.nodes().iter().filter(|other| other.id() != node.id()) {
                        let api = world.at(other);
                        let path = format!("/streams/s{}", made.fetch_add(1, Relaxed));
                        api.post(&path, json!({"initialShardCount": 1})).await.expect(201);
                        member.beat(&api, 0).await;
                    }
                };
                // The restart runs beside the load, and a round of load is never cut off.
                tokio::select! {
                    () = load => {}
                    () = async { restart.as_mut().await; std::future::pending().await } => {}
                }
            }
        }
    }
    let streams = world.first().get("/streams").await.expect(200);
    assert_eq!(streams["streams"].as_array().unwrap().len(), made.into_inner() + 1);

    write(["old", "old"]);
    let stale = world.cluster.node(1);
    stale.restart().await.unwrap();
    eventually("the old secret to be refused", async || {
        stale.log().contains("does not accept our cluster secret")
    })
    .await;
    assert!(!is_ready(stale).await);
}
