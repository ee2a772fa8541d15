//! Users, their roles on every route, and the record of what they do.

use reqwest::Method;
use rsc_testkit::{eventually, eventually_some};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::{Api, GROUP, STREAM, World, send};

const PASSWORD: &str = "correct horse";

async fn sign_in(world: &World, name: &str, password: &str) -> String {
    let login = world.first().anonymous(Method::POST, "/auth/login");
    let login = send(login.json(&json!({"username": name, "password": password}))).await.expect(200);
    login["accessToken"].as_str().unwrap().to_owned()
}

/// Adds a user, and returns their token.
pub(crate) async fn add(world: &World, name: &str, roles: &[&str]) -> String {
    world
        .first()
        .post(&format!("/users/{name}"), json!({"password": PASSWORD, "roles": roles}))
        .await
        .expect(201);
    sign_in(world, name, PASSWORD).await
}

fn with(world: &World, token: &str) -> Api {
    Api::new(world.cluster.node(1).direct_url(), token)
}

#[tokio::test]
async fn every_route_lets_in_exactly_the_roles_that_it_describes_and_only_on_their_streams() {
    /// The routes without a stream in their path that a limited user may call. Other tests show each to be safe.
    const FILTERED: [&str; 6] = [
        "/coord/v1/categories",
        "/coord/v1/streams",
        "/coord/v1/monitoring/overview",
        "/coord/v1/monitoring/groups",
        "/coord/v1/monitoring/grafana/",
        "/actuator/prometheus",
    ];
    let world = World::start(1).await;
    let mut callers = Vec::new();
    for (grant, has) in [
        ("READ", "READ"),
        ("WRITE", "READ WRITE"),
        ("MEMBER", "MEMBER"),
        ("ADMIN", "READ WRITE MEMBER ADMIN"),
        ("ADMIN:orders", "READ WRITE MEMBER"),
        ("ADMIN:ord*", "READ WRITE MEMBER"),
        ("MEMBER:orders", "MEMBER"),
        ("ADMIN:order", "READ WRITE MEMBER"),
        ("ADMIN:orders-*", "READ WRITE MEMBER"),
    ] {
        callers.push((grant, has, add(&world, &format!("u{}", callers.len()), &[grant]).await));
    }
    let api = world.first();
    let docs = send(api.bare(Method::GET, "/v3/api-docs")).await.expect(200);
    let mut checked = 0;
    for (template, item) in docs["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let Some(security) = operation["security"].as_array() else { continue };
            let needs = security.iter().filter_map(|way| way["bearer"][0].as_str());
            let needs = Vec::from_iter(needs);
            let path = template.replace("{streamPrefix}", "orders").replace(['{', '}'], "");
            // A stream in the query must never stand in for one in the path. The body is refused, if it is read.
            let path = format!("{path}?streamPrefix=order");
            let request = || api.bare(method.to_uppercase().parse().unwrap(), &path).body("[");
            assert_eq!(send(request()).await.status, 401, "{method} {template}");
            for (grant, has, token) in &callers {
                let reaches = match grant.split_once(':') {
                    None => true,
                    Some((_, streams)) if template.contains("{streamPrefix}") => {
                        ["orders", "ord*"].contains(&streams)
                    }
                    Some(_) => FILTERED
                        .iter()
                        .any(|&it| it == template || it.ends_with('/') && template.starts_with(it)),
                };
                let allowed = needs.is_empty() || (reaches && needs.iter().any(|role| has.contains(role)));
                let answer = send(request().bearer_auth(token)).await;
                assert_ne!(answer.status, 401);
                assert_eq!(answer.status != 403, allowed, "{grant} at {method} {template}: {}", answer.text);
            }
            checked += 1;
        }
    }
    assert!(checked > 30, "{checked}");
}

#[tokio::test]
async fn lists_and_health_name_only_the_callers_streams() {
    let world = World::start(1).await;
    let api = world.first();
    for stream in ["orders", "secret"] {
        api.post(&format!("/streams/{stream}"), json!({"initialShardCount": 1})).await.expect(201);
    }
    api.post("/categories/secret-events", json!({"initialShardCount": 1})).await.expect(201);
    let limited = with(&world, &add(&world, "app", &["READ:ord*", "MEMBER:secret"]).await);
    world.redis.call::<()>(&["DEL", "secret:0", "{secret:0}:guard"]).await.unwrap();
    let health = api.until("the loss", "/monitoring/health", |health| health["lossCount"] == 1).await;
    assert_eq!(health["losses"][0]["streamPrefix"], "secret");
    assert_eq!(limited.get("/streams").await.expect(200)["streams"][0]["streamPrefix"], "orders");
    for path in ["/streams", "/categories", "/monitoring/health", "/cluster"] {
        let shown = limited.get(path).await.expect(200).to_string();
        assert!(!shown.contains("secret"), "{shown}");
    }
}

#[tokio::test]
async fn a_new_password_or_a_removal_ends_tokens_and_basic_credentials_on_every_node() {
    let world = World::start(3).await;
    let admin = world.at(world.roles().await[1]);
    let everywhere = async |token: &str, password: &str| {
        let mut statuses = Vec::new();
        for node in world.cluster.nodes() {
            let list = || world.at(node).anonymous(Method::GET, "/streams");
            statuses.push([
                send(list().bearer_auth(token)).await.status,
                send(list().basic_auth("app", Some(password))).await.status,
            ]);
        }
        assert!(statuses.iter().all(|pair| *pair == statuses[0]), "{statuses:?}");
        statuses[0]
    };
    let put =
        async |api: &Api, path: &str, body| send(api.request(Method::PUT, path).json::<Value>(&body)).await;

    let token = add(&world, "app", &["MEMBER"]).await;
    assert_eq!(everywhere(&token, PASSWORD).await, [403, 403]);
    put(&admin, "/users/app/roles", json!({"roles": ["monitor"]})).await.expect(200);
    assert_eq!(everywhere(&token, PASSWORD).await, [200, 200]);

    put(&admin, "/users/app/password", json!({"password": "second"})).await.expect(200);
    assert_eq!(everywhere(&token, PASSWORD).await, [401, 401]);

    let token = sign_in(&world, "app", "second").await;
    let own = |current| json!({"currentPassword": current, "password": "third"});
    put(&with(&world, &token), "/auth/password", own("guess")).await.refused(
        403,
        "FORBIDDEN",
        "current password",
    );
    assert_eq!(everywhere(&token, "second").await, [200, 200]);
    put(&with(&world, &token), "/auth/password", own("second")).await.expect(200);
    assert_eq!(everywhere(&token, "second").await, [401, 401]);

    let token = sign_in(&world, "app", "third").await;
    admin.delete("/users/app").await.expect(200);
    assert_eq!(everywhere(&token, "third").await, [401, 401]);
    let again = |password| json!({"password": password, "roles": ["READ"]});
    admin.post("/users/app", again("third")).await.expect(201);
    assert_eq!(everywhere(&token, "third").await, [401, 200]);
    admin.post("/users/app", again("third")).await.expect(201);
    admin.post("/users/app", again("fourth")).await.refused(409, "USER_ALREADY_EXISTS", "app");
}

#[tokio::test]
async fn the_last_administrator_stays_and_a_removed_one_does_not_return_with_a_restart() {
    let world = World::start(1).await;
    let (api, node) = (world.first(), world.cluster.node(1));
    add(&world, "limited", &["ADMIN:orders"]).await;
    api.delete("/users/admin").await.refused(409, "USER_CHANGE_REFUSED", "no other user");
    let demote = api.request(Method::PUT, "/users/admin/roles").json(&json!({"roles": ["ADMIN:a*"]}));
    send(demote).await.refused(409, "USER_CHANGE_REFUSED", "no other user");
    api.delete("/users/nobody").await.refused(404, "USER_NOT_FOUND", "nobody");
    for (name, body, cause) in [
        ("a:b", json!({"password": "p", "roles": ["READ"]}), "user name"),
        ("a", json!({"password": "", "roles": ["READ"]}), "password"),
        ("a", json!({"password": "p", "roles": []}), "roles"),
        ("a", json!({"password": "p", "roles": ["ROOT"]}), "ROOT"),
    ] {
        api.post(&format!("/users/{name}"), body).await.refused(400, "INVALID_REQUEST", cause);
    }

    let root = with(&world, &add(&world, "root", &["ADMIN"]).await);
    root.delete("/users/admin").await.expect(200);
    node.restart().await.unwrap();
    // By the end of a hash of its own, the node's set-up would have had its turn.
    root.post("/users/later", json!({"password": "p", "roles": ["READ"]})).await.expect(201);
    api.login(world.cluster.admin_password()).await.expect(401);
    assert_eq!(root.get("/users").await.expect(200)["users"].as_array().unwrap().len(), 3);
}

pub(crate) fn audit(world: &World, event: &str) -> Vec<Value> {
    let log = world.cluster.node(1).log();
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["target"] == "audit" && line["message"] == event).collect()
}

#[tokio::test]
async fn the_audit_log_has_every_change_a_bounded_share_of_refusals_and_no_secret() {
    let world = World::with(1, |nodes| nodes.args(["--log-format", "json", "--log", "warn"])).await;
    let api = world.first();
    let reader = add(&world, "reader", &["READ"]).await;
    let reason = "line\n\"break\" \u{1b}[2J";
    let create = api.request(Method::POST, GROUP).header("x-request-id", "r-1");
    send(create.json(&json!({"initialShardCount": 1, "reason": reason}))).await.expect(201);
    with(&world, &reader).delete(STREAM).await.expect(403);
    let mistyped = json!({"username": PASSWORD, "password": PASSWORD});
    send(api.anonymous(Method::POST, "/auth/login").json(&mistyped)).await.expect(401);
    let guess = api.anonymous(Method::GET, "/monitoring/health").basic_auth("reader", Some("guess"));
    send(guess).await.expect(200);
    for _ in 0..120 {
        api.delete("/streams/absent").await.expect(404);
    }

    let changes = audit(&world, "change");
    assert_eq!(changes.len(), 122);
    assert_eq!(changes[0]["details"], r#"{"roles":["READ"]}"#);
    let fields = |line: &Value| {
        Value::from_iter(["user", "method", "path", "outcome", "status"].map(|name| line[name].clone()))
    };
    assert_eq!(fields(&changes[1]), json!(["admin", "POST", format!("/coord/v1{GROUP}"), "done", 201]));
    assert_eq!(
        [&changes[1]["reason"], &changes[1]["request_id"], &changes[1]["from"]],
        [reason, "r-1", "127.0.0.1"]
    );
    let mut refusals = audit(&world, "refusal");
    // On a starved machine the test kit's own sign-in may have had to try again.
    refusals.retain(|line| line["status"] != 429);
    assert_eq!(fields(&refusals[0]), json!(["reader", "DELETE", "/coord/v1/streams/orders", "refused", 403]));
    assert_eq!(fields(&refusals[1]), json!([null, "POST", "/coord/v1/auth/login", "refused", 401]));
    assert_eq!(fields(&refusals[2]), json!(["reader", "GET", "/coord/v1/monitoring/health", "refused", 200]));

    let gap = eventually_some("refusals to be left out, and counted", async || {
        for _ in 0..50 {
            send(api.anonymous(Method::GET, "/streams")).await.expect(401);
        }
        audit(&world, "refusal").iter().find_map(|line| line["left_out"].as_u64())
    });
    assert!(gap.await > 0);

    // A client cannot keep its change off the record by leaving before the answer.
    world.redis.freeze();
    let mut socket = tokio::net::TcpStream::connect(world.cluster.node(1).address()).await.unwrap();
    let head = format!(
        "DELETE /coord/v1{STREAM} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n",
        world.cluster.token()
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    eventually("the deletion", async || api.get(GROUP).await.status == 404).await;
    drop(socket);
    eventually("its line", async || audit(&world, "change").len() == 123).await;

    let log = world.cluster.node(1).log();
    assert!(
        ![PASSWORD, &reader, world.cluster.token(), world.cluster.admin_password()]
            .iter()
            .any(|secret| log.contains(secret))
    );
}

#[tokio::test]
async fn a_reason_stays_on_its_line_in_the_text_log() {
    let world = World::start(1).await;
    world
        .first()
        .post(STREAM, json!({"initialShardCount": 1, "reason": "a\nb \u{1b}[2J\" user=\"eve"}))
        .await
        .expect(201);
    let log = world.cluster.node(1).log();
    assert!(log.contains(r#"reason="a\nb \u{1b}[2J\" user=\"eve""#) && !log.contains('\u{1b}'), "{log}");
}

#[tokio::test]
async fn a_new_token_key_ends_every_token_on_every_node_and_is_audited() {
    let world = World::start(3).await;
    let [_, follower, _] = world.roles().await;
    let token = add(&world, "app", &["READ"]).await;
    world.at(follower).post("/auth/rotate-token-key", json!({"reason": "a backup leaked"})).await.expect(200);
    // The follower may not have applied the change yet.
    let login = world.at(follower).login(world.cluster.admin_password()).await.expect(200);
    for node in world.cluster.nodes() {
        let list = async |token: &str| Api::new(node.direct_url(), token).get("/streams").await;
        list(login["accessToken"].as_str().unwrap()).await.expect(200);
        for old in [&token, world.cluster.token()] {
            list(old).await.refused(401, "UNAUTHORIZED", "a new token key");
        }
    }
    let is_audited = |line: &str| line.contains("rotate-token-key") && line.contains("a backup leaked");
    eventually("the audit line", async || follower.log().lines().any(is_audited)).await;
}

#[tokio::test]
async fn a_restore_lists_the_users_and_does_not_revive_the_token_of_one_who_was_removed() {
    let world = World::start(1).await;
    let (api, node) = (world.first(), world.cluster.node(1));
    let token = add(&world, "left", &["READ:orders"]).await;
    let backup = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(backup.path(), api.get("/cluster/backup").await.text).unwrap();
    api.delete("/users/left").await.expect(200);

    node.wipe().unwrap();
    let report = String::from_utf8(node.restore(backup.path(), &[]).await.unwrap().stdout).unwrap();
    assert!(report.contains("\n  admin (ADMIN)\n  left (READ:orders)\n"), "{report}");
    node.restart().await.unwrap();
    world.cluster.renew_token().await.unwrap();
    world.first().get("/streams").await.expect(200);
    with(&world, &token).get("/streams").await.refused(401, "UNAUTHORIZED", "before a restore");
}

#[tokio::test]
async fn the_hashes_and_the_token_key_are_private_in_a_data_directory_that_is_open_to_all() {
    use std::os::unix::fs::PermissionsExt;

    let world = World::start(1).await;
    let node = world.cluster.node(1);
    node.wipe().unwrap();
    std::fs::create_dir(node.data_dir()).unwrap();
    node.restart().await.unwrap();
    for part in ["log", "snapshots"] {
        assert_eq!(node.data_dir().join(part).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
