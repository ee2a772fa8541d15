//! Flags, variables and the configuration file.

use std::process::Command;

use rsc_testkit::{Port, Sandbox, eventually};
use serde_json::Value;

use crate::harness::{Api, PROGRAM, World};

/// Runs `serve` with `file` as `c.toml`, and returns what it printed as it failed.
async fn refusal(arguments: &str, variables: &[(&str, &str)], file: &str) -> String {
    let sandbox = Sandbox::new().unwrap();
    std::fs::write(sandbox.path().join("c.toml"), file).unwrap();
    let mut command = Command::new(PROGRAM);
    command.env_clear().envs(variables.iter().copied()).current_dir(sandbox.path());
    command.arg("serve").args(arguments.split_whitespace());
    let node = sandbox.spawn("node", command).unwrap();
    assert!(!node.wait().await.unwrap().success());
    node.log()
}

#[tokio::test]
async fn a_missing_or_contradictory_setting_is_named() {
    let password = [("RSC_ADMIN_PASSWORD", "p")].as_slice();
    let base = "--listen 127.0.0.1:0 --data-dir d --redis redis://127.0.0.1:1";
    let two = "--peers 1=http://127.0.0.1:1,2=http://127.0.0.1:2";
    for (arguments, variables, cause) in [
        (base.to_owned(), &[][..], "set RSC_ADMIN_PASSWORD"),
        (base.to_owned(), &[("RSC_ADMIN_PASSWORD", "")], "set RSC_ADMIN_PASSWORD"),
        (format!("{base} --admin-password-file c.toml"), &[], "is empty"),
        (format!("{base} --admin-password-file c.toml"), password, "keep one"),
        (format!("{base} --admin-password-file absent"), &[], "cannot read absent"),
        (format!("{base} {two} --node-id 1"), password, "set RSC_CLUSTER_SECRET"),
        (format!("{base} {two} --node-id 3"), password, "--node-id 3 is not in --peers"),
        (format!("{base} {two}"), password, "--node-id is required"),
        (format!("{base} {two},2=http://127.0.0.1:3"), password, "node 2 twice"),
        (format!("{base} --peers 1=127.0.0.1:1"), password, "expected ID=http://HOST:PORT"),
        ("--redis redis://127.0.0.1:1".into(), password, "--data-dir is required"),
        (base.replace("127.0.0.1:0", "0.0.0.0:0"), password, "--allow-plaintext"),
        (format!("{base} --tls-cert c.toml"), password, "go together"),
        (format!("{base} --tls-cert c.toml --tls-key c.toml"), password, "c.toml holds no PEM certificate"),
        (format!("{base} --tls-ca absent"), password, "cannot read absent"),
        (
            format!("{base} --tls-cert c --tls-key k --node-id 1 --peers 1=http://127.0.0.1:1"),
            password,
            "https://",
        ),
        (format!("{base} --token-life 0s"), password, "from 1s to 366d"),
        (format!("{base} --raft-heartbeat 10ms"), password, "from 75ms to 300ms"),
        ("--data-dir d".into(), password, "--redis is required"),
        ("--listen 127.0.0.1:0 --data-dir d --redis ftp://u:hunter2@127.0.0.1:1".into(), password, "--redis"),
        (base.replace("--data-dir d", "--data-dir c.toml"), password, "c.toml"),
    ] {
        let said = refusal(&arguments, variables, "").await;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{arguments}: {said}");
    }
}

#[tokio::test]
async fn a_huge_file_of_tiny_values_or_an_endless_one_is_refused_unparsed() {
    let tiny = format!("redis = [{}]", "{a=1},".repeat(100_000));
    assert!(refusal("--config c.toml", &[], &tiny).await.contains("c.toml: it is over the limit of 64 KiB"));
    let endless = "--data-dir d --redis redis://127.0.0.1:1 --admin-password-file /dev/zero";
    assert!(refusal(endless, &[], "").await.contains("over the limit"));
}

#[tokio::test]
async fn a_wrong_key_is_named_with_its_line_and_the_line_is_not_quoted() {
    for (file, cause) in [
        ("\u{feff}node-id = 1\r\n\r\nlissen = \"x\"\r\n", "c.toml, line 3: unknown key \"lissen\""),
        ("# ids\nnode_id = \"one\"", "line 2: invalid \"node_id\""),
        ("log = \"warning\"", "line 1: invalid \"log\""),
        ("raft-heartbeat = \"1s\"", "line 1: invalid \"raft-heartbeat\""),
        ("node_id = 1\nnode-id = 2", "line 2: \"node-id\" is set twice"),
        ("listen = [\"a:1\", \"b:2\"]", "line 1: \"listen\" takes one value"),
        ("\n[server]\nlisten = \"a:1\"", "line 2: \"server\" must be"),
        ("\n[\"redis://:hunter2@host\"]", "line 2: expected `key = value`"),
        ("admin-password = \"hunter2\"", "line 1: unknown key \"admin-password\""),
        ("\nredis = \"redis://:hunter2@host", "line 2"),
    ] {
        let said = refusal("--config c.toml", &[], file).await;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{file}: {said}");
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let (sandbox, port, no_redis) =
        (Sandbox::new().unwrap(), Port::reserve().unwrap(), Port::reserve().unwrap());
    let file = format!(
        "\u{feff}node-id = 5\r\nlisten = \"127.0.0.1:0\"\r\ndata_dir = \"data\"\r\nredis = [\"redis://:hunter2@{}\"]\r\n\
         admin-password-file = \"password\"\r\nlog-format = \"JSON\"\r\n",
        no_redis.address()
    );
    std::fs::write(sandbox.path().join("c.toml"), file).unwrap();
    std::fs::write(sandbox.path().join("password"), "\u{feff}open sesame\r\n").unwrap();
    let mut command = Command::new(PROGRAM);
    command.env_clear().current_dir(sandbox.path()).args(["serve", "--node-id", "7"]);
    command.envs([
        ("RSC_CONFIG", "c.toml"),
        ("RSC_NODE_ID", "6"),
        ("RSC_LISTEN", &port.address().to_string()),
    ]);
    let node = sandbox.spawn("node", command).unwrap();
    eventually("a word about Redis", async || node.log().contains("Redis is down")).await;

    let url = format!("http://{}", port.address());
    let login = Api::new(url.clone(), "").login("open sesame").await.expect(200);
    let view = Api::new(url, login["accessToken"].as_str().unwrap()).get("/cluster").await.expect(200);
    assert_eq!((&view["nodeId"], &view["leaderId"]), (&7.into(), &7.into()));
    assert!(node.interrupt().await.unwrap().success());
    for line in node.log().lines() {
        assert!(
            serde_json::from_str::<Value>(line).unwrap()["message"].is_string() && !line.contains("hunter2"),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_port_or_a_directory_that_is_in_use_ends_the_second_node() {
    let world = World::start(1).await;
    let (node, password) = (world.cluster.node(1), [("RSC_ADMIN_PASSWORD", "p")]);
    let (redis, dir) = (world.redis.url(), node.data_dir().display().to_string());
    let said =
        refusal(&format!("--redis {redis} --data-dir d --listen {}", node.address()), &password, "").await;
    assert!(said.contains(&format!("cannot listen on {}", node.address())), "{said}");
    let said =
        refusal(&format!("--redis {redis} --data-dir {dir} --listen 127.0.0.1:0"), &password, "").await;
    assert!(said.contains(&dir), "{said}");
    world.first().create_group(1).await;
}
