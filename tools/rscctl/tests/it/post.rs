//! `consume --post` against an endpoint on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use rsc::Record;
use rsc_testkit::Port;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::{USAGE, World, connect, feed, wait_for};

const CONSUME: &str = "consume s -g g --idle-exit 300ms";

#[derive(Clone)]
struct Posted {
    from: SocketAddr,
    at: Instant,
    uri: Uri,
    headers: HeaderMap,
    body: String,
}

impl Posted {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("none", |value| value.to_str().unwrap())
    }
}

type Log = Arc<Mutex<Vec<Posted>>>;

/// Serves until the test ends. It never answers if `answer` returns nothing.
async fn serve(port: &Port, answer: fn(&Posted) -> Option<Response>) -> Log {
    let (listener, log) = (tokio::net::TcpListener::bind(port.address()).await.unwrap(), Log::default());
    let written = log.clone();
    let handler = async move |ConnectInfo(from), uri, headers, body: Bytes| {
        let posted =
            Posted { from, at: Instant::now(), uri, headers, body: String::from_utf8_lossy(&body).into() };
        written.lock().unwrap().push(posted.clone());
        match answer(&posted) {
            Some(response) => response,
            None => std::future::pending().await,
        }
    };
    let routes = axum::Router::new().fallback(axum::routing::post(handler));
    tokio::spawn(
        axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    log
}

async fn letters(world: &World) -> BTreeSet<String> {
    let admin = connect(&world.coordinators, &world.redis.url()).await.admin();
    admin.dead_letters("s", "g", None, 100).await.unwrap().letters.into_iter().map(|it| it.error).collect()
}

#[tokio::test]
async fn each_key_arrives_in_order_over_kept_connections_in_groups_of_either_order() {
    let (world, port) = (World::with_stream("--shards 2").await, Port::reserve().unwrap());
    world.run("group create s by-key --order key").await.ok();
    world.produce(0..300).await;
    let log = serve(&port, |_| Some("thanks".into_response())).await;
    for group in ["g", "by-key"] {
        let line = format!(
            "consume s -g {group} --idle-exit 300ms --parallelism 4 --post http://{}",
            port.address()
        );
        assert_eq!(world.run(&line).await.ok(), "");
        let posted = std::mem::take(&mut *log.lock().unwrap());
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for it in &posted {
            let n = serde_json::from_str::<serde_json::Value>(&it.body).unwrap()["n"].as_u64().unwrap();
            assert_eq!(
                [it.header("rsc-key"), it.header("content-type")],
                [&(n % 7).to_string(), "application/json"]
            );
            by_key.entry(n % 7).or_default().push((n, it.header("rsc-sequence")));
        }
        assert_eq!(posted.len(), 300);
        assert!(by_key.values().all(|all| all.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)), "{by_key:?}");
        assert!(BTreeSet::from_iter(posted.iter().map(|it| it.from)).len() <= 30);
    }
}

#[tokio::test]
async fn the_answer_decides_what_becomes_of_a_record() {
    let (world, port) = (World::with_stream("--shards 1").await, Port::reserve().unwrap());
    world.feed("produce s", "bad\nflaky\nbusy\nbroken\nmoved\nsilent\n").await.ok();
    let log = serve(&port, |posted| {
        Some(match (posted.body.as_str(), posted.header("rsc-attempt")) {
            ("bad", _) => (StatusCode::UNPROCESSABLE_ENTITY, "no amount").into_response(),
            ("flaky", "1") | ("broken", _) => (StatusCode::BAD_GATEWAY, "\x1b[2J").into_response(),
            ("busy", "1") => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
            ("busy", "2") => (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "0")]).into_response(),
            ("moved", _) => (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]).into_response(),
            ("silent", _) => return None,
            _ => StatusCode::NO_CONTENT.into_response(),
        })
    });
    let log = log.await;
    let ended =
        world.run(&format!("{CONSUME} --max-attempts 2 --timeout 2s --post http://{}", port.address())).await;
    assert!(ended.err.contains("attempt 1: HTTP 502") && !ended.err.contains('\x1b'), "{ended:?}");
    ended.ok();

    let posted = log.lock().unwrap().clone();
    let bodies = Vec::from_iter(posted.iter().map(|it| it.body.as_str())).join(" ");
    assert_eq!(bodies, "bad flaky flaky busy busy busy broken broken moved moved silent silent");
    assert!(posted[4].at - posted[3].at >= Duration::from_secs(1));
    assert!(posted.iter().all(|it| it.uri == "/"));
    let errors = [
        "HTTP 422 Unprocessable Entity: no amount",
        "HTTP 502 Bad Gateway: \x1b[2J",
        "HTTP 307 Temporary Redirect: redirects are not followed; give --post the final URL",
        "no answer in 2s",
    ];
    assert_eq!(letters(&world).await, errors.map(String::from).into());
}

#[tokio::test]
async fn an_endpoint_that_is_down_uses_up_no_attempt_and_no_secret_is_shown() {
    const TRACEPARENT: &str = "00-0123456789abcdef0123456789abcdef-00000000000000aa-01";
    let (world, port) = (World::with_stream("--shards 1").await, Port::reserve().unwrap());
    let producer = connect(&world.coordinators, &world.redis.url()).await.producer("s").await.unwrap();
    let record = Record::new("x").with_key(&b"a\r\nX: \xff"[..]).with_field("traceparent", TRACEPARENT);
    let id = producer.send_record(record).await.unwrap().id.to_string();
    std::fs::write(world.path("headers"), "X-File: Bearer hush-file\r\n").unwrap();
    let url = format!("http://ada:hush-password@{}/hush-path?token=hush-query", port.address());
    let mut command = world.command(&format!("{CONSUME} --max-attempts 1 -H @headers --post {url}"));
    let mut child = command.env("RSC_POST_HEADERS", "X-Variable: hush-variable").spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut shown = errors.next_line().await.unwrap().unwrap();
    assert!(shown.contains(&format!("cannot reach http://{}:", port.address())), "{shown}");

    let echo = |it: &Posted| {
        let quoted = ["x-file", "x-variable", "authorization"].map(|name| it.header(name));
        Some((StatusCode::NOT_FOUND, format!("no route {} for {quoted:?}", it.uri)).into_response())
    };
    let log = serve(&port, echo).await;
    while let Some(line) = errors.next_line().await.unwrap() {
        shown += &line;
    }
    wait_for(child).await.ok();
    let [posted] = &log.lock().unwrap().clone()[..] else { panic!("not one request") };
    assert_eq!(posted.uri, "/hush-path?token=hush-query");
    for (name, value) in [
        ("authorization", "Basic YWRhOmh1c2gtcGFzc3dvcmQ="),
        ("x-file", "Bearer hush-file"),
        ("x-variable", "hush-variable"),
        ("rsc-key", "a%0D%0AX:%20%FF"),
        ("rsc-record-id", &id),
        ("rsc-attempt", "1"),
        ("traceparent", TRACEPARENT),
    ] {
        assert_eq!(posted.header(name), value);
    }
    let redacted = r#"HTTP 404 Not Found: no route ***?*** for ["***", "***", "***"]"#;
    assert_eq!(letters(&world).await, [redacted.to_owned()].into());
    assert!(shown.contains(redacted) && !shown.contains("hush"), "{shown}");

    for (options, cause) in [
        ("--post hush://", "begins with http://"),
        ("--post http://hush:hush@", "empty host"),
        ("--post http://127.0.0.1:1 -H hush", "--header number 1: expected `Name: value`"),
        ("--post http://127.0.0.1:1 -H Rsc-Key:hush", "sets rsc-key itself"),
        ("--post http://127.0.0.1:1 -H @missing", "cannot read missing"),
    ] {
        let ended = feed(world.command(&format!("{CONSUME} {options}")), "").await.fails_with(cause);
        assert!(!ended.err.contains("hush"), "{ended:?}");
    }
    world
        .run(&format!("{CONSUME} --post http://hush --exec true"))
        .await
        .exits_with(USAGE, "cannot be used with");
}
