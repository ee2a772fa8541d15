//! An operator sets up a service's user on a cluster with TLS, and the service does its work.

use rsc_testkit::{Authority, Redis, Sandbox};
use serde_json::json;

use crate::world::{World, coordinators, feed, numbered, numbers};

#[tokio::test]
async fn a_member_produces_and_consumes_on_its_stream_over_tls_until_it_is_removed() {
    let (authority, redis) = (Authority::new().unwrap(), Redis::start().await.unwrap());
    let nodes = coordinators(1, &redis.url()).tls(&authority);
    let world = World { coordinators: nodes.start().await.unwrap(), redis, sandbox: Sandbox::new().unwrap() };
    let command = |line: &str| {
        let mut command = world.command(line);
        command.env("RSC_CA_FILE", &authority.ca);
        command
    };
    let admin = async |line: &str, input: &str| feed(command(line), input).await;
    let app = async |password: &str, line: &str, input: &str| {
        let mut command = command(line);
        command.env_remove("RSC_TOKEN").envs([("RSC_USERNAME", "app"), ("RSC_PASSWORD", password)]);
        feed(command, input).await
    };
    for line in ["stream create s --shards 2", "stream create t --shards 1", "group create s g"] {
        admin(line, "").await.ok();
    }
    admin("user add app --role member:s --password-stdin", "\u{feff}first one\r\n").await.ok();
    assert_eq!(
        admin("user list --json", "").await.json()[1],
        json!({"username": "app", "roles": ["MEMBER:s"]})
    );

    app("first one", "produce s --key-field k", &numbered(0..20)).await.ok();
    assert_eq!(numbers(&app("first one", "consume s --group g --idle-exit 200ms", "").await.ok()).len(), 20);
    app("first one", "produce t", "x\n").await.fails_with("on stream \"t\"");
    app("first one", "user list", "").await.fails_with("lacks the role ADMIN");

    app("first one", "user passwd --password-stdin", "first one\r\nsecond\r\n").await.ok();
    app("first one", "produce s", "x\n").await.fails_with("wrong user name or password");
    admin("user roles app --role READ:t --role MEMBER:s", "").await.ok();
    assert_eq!(app("second", "stream list", "").await.ok().lines().count(), 2);
    admin("user passwd app --password-stdin", "third\n").await.ok();
    app("third", "login --user app --password-stdin", "third").await.ok();
    admin("user remove app", "").await.ok();
    app("third", "stream list", "").await.fails_with("wrong user name or password");
    admin("user remove admin", "").await.fails_with("no other user has ADMIN");
    admin("cluster rotate-token-key", "").await.fails_with("--yes");
    admin("cluster rotate-token-key --yes", "").await.ok();
    admin("user list", "").await.fails_with("a new token key");
    world.run(&format!("--ca-file {} user list", authority.key)).await.fails_with("no PEM certificate");
}
