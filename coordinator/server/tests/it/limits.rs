//! One client misbehaves, from a loopback address of its own, and the others go on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use rsc_testkit::{Authority, Redis};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::harness::{Api, GROUP, STREAM, World, nodes, send};
use crate::held::Member;
use crate::users::add;

const BAD: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));

async fn open(node: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((BAD, 0).into()).unwrap();
    let mut socket = socket.connect(node).await.unwrap();
    // It may have been pushed out already.
    drop(socket.write_all(bytes.as_ref()).await);
    socket
}

/// All that the node says before it closes the connection.
async fn last_words(mut socket: TcpStream) -> String {
    let mut said = Vec::new();
    drop(timeout(Duration::from_secs(60), socket.read_to_end(&mut said)).await.expect("it stays open"));
    String::from_utf8_lossy(&said).into_owned()
}

#[tokio::test]
async fn heartbeats_go_on_and_the_leader_stays_while_one_client_floods_every_node() {
    let world = World::with(3, |nodes| nodes.args(["--max-connections", "40", "--change-rate", "1"])).await;
    let [leader, follower, _] = world.roles().await;
    world.first().post(GROUP, json!({"initialShardCount": 2, "memberLeaseMs": 3_600_000})).await.expect(201);
    let token = add(&world, "bad", &["WRITE", "MEMBER"]).await;
    let head = |line: &str, more: &str| {
        format!(
            "{line} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nAuthorization: Bearer {token}\r\n{more}\r\n"
        )
    };
    let term = async || world.at(leader).get("/cluster").await.expect(200)["term"].clone();
    let before = term().await;

    let flood = async |node: SocketAddr| {
        let hold =
            head(&format!("GET /coord/v1{STREAM}/producer-routing?afterVersion=999999&holdMs=8000"), "");
        let slow_body = head(&format!("POST /coord/v1{GROUP}/members/x/heartbeat"), "Content-Length: 9\r\n");
        let mut sockets = Vec::new();
        for (count, bytes) in
            [(3, slow_body.as_str()), (50, &hold), (100, ""), (100, "GET / HTTP/1.1\r\nHost")]
        {
            for _ in 0..count {
                sockets.push(tokio::spawn(last_words(open(node, bytes).await)));
            }
        }
        for guess in 0..40 {
            let body = json!({"username": "admin", "password": guess.to_string()}).to_string();
            let login = head("POST /coord/v1/auth/login", &format!("Content-Length: {}\r\n", body.len()));
            sockets.push(tokio::spawn(last_words(open(node, login + &body).await)));
        }
        join_all(sockets).await.into_iter().map(Result::unwrap).collect::<String>()
    };
    let floods = join_all(world.cluster.nodes().iter().map(|node| flood(node.address())));
    let mut beats = 0;
    let others = async {
        let mut members = [(Member::new("a"), world.at(leader)), (Member::new("b"), world.at(follower))];
        loop {
            for (member, api) in &mut members {
                member.beat(api, 0).await;
                api.login(world.cluster.admin_password()).await.expect(200);
            }
            beats += 1;
            sleep(Duration::from_millis(50)).await;
        }
    };
    let said = tokio::select! {
        said = floods => said,
        () = others => unreachable!(),
    };
    for said in said {
        for sign in ["--max-connections-per-address", "retry-after: 1", "too many passwords"] {
            assert!(said.contains(sign), "{sign}");
        }
    }
    assert!(beats > 3);
    assert_eq!((world.cluster.leader().await.unwrap().id(), term().await), (leader.id(), before));
}

#[tokio::test]
async fn a_stalled_handshake_head_or_body_and_an_oversized_head_are_cut_off() {
    let (authority, redis) = (Authority::new().unwrap(), Redis::start().await.unwrap());
    let (secure, plain) = (nodes(1, &redis.url()).tls(&authority).start(), nodes(1, &redis.url()).start());
    let (secure, plain) = tokio::try_join!(secure, plain).unwrap();
    let (secure, plain) = (secure.node(1).address(), plain.node(1).address());
    let huge = format!("GET /healthz HTTP/1.1\r\nHost: x\r\nX: {}\r\n\r\n", "x".repeat(33 << 10));
    let cases = [
        (secure, "", ""),
        (secure, "\x16\x03\x01\x02\x00\x01", ""),
        (secure, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", "use https://"),
        (plain, "GET /healthz HTTP/1.1\r\nHo", ""),
        (
            plain,
            "POST /coord/v1/auth/login HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
            "did not arrive",
        ),
        (plain, &huge, "431"),
    ];
    join_all(cases.map(async |(node, bytes, sign)| {
        let said = last_words(open(node, bytes).await).await;
        assert!(said.contains(sign), "{sign:?} is not in {said:?}");
    }))
    .await;
}

#[tokio::test]
async fn one_users_changes_are_limited_and_neither_heartbeats_nor_other_users_are() {
    let world = World::with(1, |nodes| nodes.args(["--change-rate", "1"])).await;
    let busy = Api::new(world.cluster.node(1).direct_url(), &add(&world, "busy", &["WRITE", "MEMBER"]).await);
    busy.create_group(1).await;
    let answers = join_all((0..60).map(|_| busy.delete("/streams/absent"))).await;
    assert!(answers.iter().filter(|answer| answer.status == 404).count() >= 29);
    let refused = answers.iter().find(|answer| answer.status != 404).unwrap();
    refused.refused(429, "RATE_LIMIT_EXCEEDED", "--change-rate");
    assert_eq!(refused.headers["retry-after"], "1");

    let mut member = Member::new("a");
    for _ in 0..40 {
        member.beat(&busy, 0).await;
        busy.get(GROUP).await.expect(200);
    }
    world.first().delete("/streams/absent").await.expect(404);
}

#[tokio::test]
async fn wrong_passwords_do_not_lock_the_user_out_even_at_the_same_address() {
    let world = World::start(1).await;
    let api = world.first();
    let basic =
        |name, password: &str| send(api.anonymous(Method::GET, "/streams").basic_auth(name, Some(password)));
    for guess in 0..12 {
        let (known, unknown) =
            (basic("admin", &guess.to_string()).await, basic("nobody", &guess.to_string()).await);
        assert_eq!((known.status, known.text), (401, unknown.text));
    }
    api.login(world.cluster.admin_password()).await.expect(200);
}
