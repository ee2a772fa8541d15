//! Signing in, and what is closed without it.

use std::process::Command;

use reqwest::Method;
use rsc_testkit::{Port, Sandbox, eventually};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Api, GROUP, PROGRAM, STREAM, World, send};

#[tokio::test]
async fn a_token_from_one_node_and_basic_credentials_work_on_all() {
    let world = World::start(3).await;
    let password = world.cluster.admin_password();
    let login = world.at(world.cluster.node(2)).login(password).await.expect(200);
    assert_eq!((&login["tokenType"], &login["expiresInSeconds"]), (&json!("Bearer"), &json!(7 * 24 * 3600)));
    assert_eq!(login["roles"], json!(["ADMIN", "WRITE", "READ", "MEMBER"]));
    let token = login["accessToken"].as_str().unwrap();
    for node in world.cluster.nodes() {
        let api = world.at(node);
        let list = || api.anonymous(Method::GET, "/streams");
        send(list().bearer_auth(token)).await.expect(200);
        send(list().basic_auth("admin", Some(password))).await.expect(200);
        send(list().basic_auth("admin", Some("wrong"))).await.refused(
            401,
            "UNAUTHORIZED",
            "wrong user name or password",
        );
        send(list().basic_auth("nobody", Some(password))).await.refused(
            401,
            "UNAUTHORIZED",
            "wrong user name or password",
        );
        send(list().bearer_auth(format!("{token}x"))).await.refused(401, "UNAUTHORIZED", "token");
        send(list().header("authorization", "Digest x")).await.refused(401, "UNAUTHORIZED", "Bearer");
        api.login("").await.refused(401, "UNAUTHORIZED", "wrong");
    }
    for node in world.cluster.nodes() {
        let log = node.log();
        assert!(
            ![password, token, world.cluster.cluster_secret()].iter().any(|secret| log.contains(secret)),
            "{log}"
        );
    }
}

#[tokio::test]
async fn every_described_route_exists_and_only_sign_in_and_health_are_open() {
    let world = World::start(1).await;
    let api = world.first();
    let docs = send(api.bare(Method::GET, "/v3/api-docs")).await.expect(200);
    let (mut open, mut ids) = (Vec::new(), Vec::new());
    for (template, item) in docs["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let request = api.bare(method.to_uppercase().parse().unwrap(), &template.replace(['{', '}'], ""));
            let answer = send(request).await;
            assert_eq!(
                answer.status == 401,
                operation["security"].is_array(),
                "{method} {template}: {answer:?}"
            );
            open.extend((answer.status != 401).then_some(template));
            ids.push(operation["operationId"].as_str().unwrap());
        }
    }
    open.sort();
    assert_eq!(open, ["/coord/v1/auth/login", "/coord/v1/monitoring/health", "/healthz", "/readyz"]);
    let version_1 = "loginCoordinatorApi createStreamGroup scaleStreamShards createCoordinatorGroup getCoordinatorGroup \
        deleteCoordinatorGroup getProducerRoutingMetadata startGroupResharding getReshardingMigration \
        rollbackReshardingMigration sendConsumerHeartbeat getCoordinatorHealth";
    for id in version_1.split(' ') {
        assert_eq!(ids.iter().filter(|&&found| found == id).count(), 1, "{id}");
    }
    for reference in docs.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(docs["components"]["schemas"][name].is_object(), "the schema {name} is missing");
    }
}

#[tokio::test]
async fn a_client_cannot_speak_as_a_node() {
    let world = World::start(1).await;
    let api = world.first();
    let forged = r#"AAAA {"budget":{"secs":1,"nanos":0},"hold":{"secs":0,"nanos":0},"ticket":1,"body_digest":"47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"}"#;
    send(api.request(Method::POST, STREAM).header("x-rsc-hop", forged)).await.refused(
        403,
        "FORBIDDEN",
        "x-rsc-hop",
    );
    let internal = || api.bare(Method::POST, "/internal/access-revision").bearer_auth(world.cluster.token());
    send(internal()).await.refused(403, "FORBIDDEN", "nodes");
    send(internal().header("x-rsc-hop", forged)).await.refused(403, "FORBIDDEN", "x-rsc-hop");
}

#[tokio::test]
async fn a_request_for_another_cluster_is_told_so_rather_than_that_its_token_is_bad() {
    let world = World::start(1).await;
    let request = world.first().anonymous(Method::POST, STREAM).bearer_auth("theirs");
    send(request.header("x-rsc-cluster-id", "another")).await.refused(409, "WRONG_CLUSTER", "another");
}

#[tokio::test]
async fn an_anonymous_client_is_refused_before_its_body_is_read() {
    let world = World::start(1).await;
    let mut socket = tokio::net::TcpStream::connect(world.cluster.node(1).address()).await.unwrap();
    let head = format!(
        "POST /coord/v1{GROUP}/members/a/heartbeat HTTP/1.1\r\nHost: x\r\nContent-Length: 4000000\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
}

#[tokio::test]
async fn a_new_admin_password_takes_the_reset_flag_and_ends_old_tokens() {
    let (sandbox, port, no_redis) =
        (Sandbox::new().unwrap(), Port::reserve().unwrap(), Port::reserve().unwrap());
    let start = async |password: &str, flags: &[&str]| {
        let mut command = Command::new(PROGRAM);
        command.env_clear().env("RSC_ADMIN_PASSWORD", password).args([
            "serve",
            "--listen",
            &port.address().to_string(),
        ]);
        command.args(["--redis", &format!("redis://{}", no_redis.address()), "--data-dir"]);
        command.arg(sandbox.path().join("data")).args(flags);
        let node = sandbox.spawn(&format!("{password}-{}", flags.len()), command).unwrap();
        eventually("the node to listen", async || node.log().contains("listening")).await;
        node
    };
    let url = format!("http://{}", port.address());
    let anonymous = Api::new(url.clone(), "");

    let node = start("first", &[]).await;
    let api = Api::new(url, anonymous.login("first").await.expect(200)["accessToken"].as_str().unwrap());
    node.terminate().await.unwrap();

    let node = start("second", &[]).await;
    eventually("the warning", async || node.log().contains("--reset-admin-password")).await;
    anonymous.login("second").await.expect(401);
    api.get("/streams").await.expect(200);
    node.terminate().await.unwrap();

    let _node = start("second", &["--reset-admin-password"]).await;
    eventually("the new password", async || anonymous.login("second").await.status == 200).await;
    anonymous.login("first").await.expect(401);
    api.get("/streams").await.refused(401, "UNAUTHORIZED", "new password");
}
