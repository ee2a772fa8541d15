//! `rsc-coordinator health`, as a container's health check runs it.

use rsc_testkit::{Authority, Redis, Sandbox, eventually};
use tokio::process::Command;

use crate::harness::{PROGRAM, nodes};

#[tokio::test]
async fn the_health_command_tells_ready_from_alive_from_gone_over_tls() {
    let (authority, files) = (Authority::new().unwrap(), Sandbox::new().unwrap());
    let redis = Redis::start().await.unwrap();
    let cluster = nodes(2, &redis.url()).tls(&authority).start().await.unwrap();
    let config = files.path().join("c.toml");
    let settings = format!("listen = \"{}\"\ntls-cert = {:?}", cluster.node(1).address(), authority.cert);
    std::fs::write(&config, settings).unwrap();
    let health = async |flags: &[&str]| {
        let mut command = Command::new(PROGRAM);
        command.env_clear().env("RSC_CONFIG", &config).env("HTTPS_PROXY", "http://127.0.0.1:1");
        let output = command.arg("health").args(flags).output().await.unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };

    eventually("a ready node", async || health(&["--ready"]).await == (Some(0), String::new())).await;

    cluster.node(2).kill();
    eventually("a node without a quorum", async || {
        let (code, said) = health(&["--ready"]).await;
        code == Some(1) && said.contains("/readyz answered 503")
    })
    .await;
    assert_eq!(health(&[]).await, (Some(0), String::new()));

    cluster.node(1).terminate().await.unwrap();
    let (code, said) = health(&[]).await;
    assert!(code == Some(1) && said.contains("refused"), "{said}");
}
