//! What managed services do: certificates that name only the endpoint, and rotated secrets.

use std::sync::atomic::{AtomicUsize, Ordering};

use rsc_protocol::MinReplicas;
use rsc_redis::{ConnectionKind, Credentials, CredentialsProvider, ErrorKind, Options, Redis, cmd};
use rsc_testkit::{Authority, Port, RedisCluster, Sandbox, Sentinel, eventually, eventually_ok};

use crate::world::{TIMEOUT, connect, numbers, write};

fn tls_parameters(Authority { ca, cert, key, .. }: &Authority) -> String {
    format!("ca={ca}&cert={cert}&key={key}")
}

async fn serve_tls(server: &rsc_testkit::Redis, authority: &Authority, port: &Port) {
    let settings = authority.redis_args(port.number());
    let settings = settings.iter().map(|word| word.trim_start_matches("--"));
    server.call::<()>(&Vec::from_iter(["CONFIG", "SET"].into_iter().chain(settings))).await.unwrap();
}

#[tokio::test]
async fn a_tls_cluster_announces_addresses_and_its_certificate_names_the_host() {
    let (authority, port) = (Authority::naming("DNS:localhost").unwrap(), Port::reserve().unwrap());
    let cluster = RedisCluster::start(1, 0).await.unwrap();
    let (node, number) = (&cluster.nodes()[0], port.number().to_string());
    serve_tls(node, &authority, &port).await;
    for [name, value] in
        [["tls-cluster", "yes"], ["cluster-announce-ip", "127.0.0.1"], ["cluster-announce-tls-port", &number]]
    {
        node.call::<()>(&["CONFIG", "SET", name, value]).await.unwrap();
    }
    let url = |host: &str| format!("rediss://{host}:{number}?{}", tls_parameters(&authority));

    let redis = connect(&url("localhost"), TIMEOUT).await;
    write(&redis, 1, MinReplicas::fixed(0)).await.unwrap();
    assert_eq!(numbers(node).await, [1].into());
    assert_eq!(redis.slot_owners().await.unwrap()[0].address, port.address().to_string());
    assert_eq!(Redis::connect(&url("127.0.0.1")).await.unwrap_err().kind(), ErrorKind::Tls);
}

#[tokio::test]
async fn a_tls_sentinel_announces_an_address_and_the_certificate_names_the_host() {
    let (authority, port) = (Authority::naming("DNS:localhost").unwrap(), Port::reserve().unwrap());
    let server = rsc_testkit::Redis::start().await.unwrap();
    serve_tls(&server, &authority, &port).await;
    let sentinel = Sentinel::start_tls(port.address(), &authority).await.unwrap();
    let url = sentinel.url().replacen("redis", "rediss", 1).replace("127.0.0.1", "localhost");
    let redis = connect(&format!("{url}&{}", tls_parameters(&authority)), TIMEOUT).await;
    write(&redis, 1, MinReplicas::fixed(0)).await.unwrap();
    assert_eq!(numbers(&server).await, [1].into());
}

#[tokio::test]
async fn renewed_certificates_are_read_again() {
    let (old, new, port) = (Authority::new().unwrap(), Authority::new().unwrap(), Port::reserve().unwrap());
    let server = rsc_testkit::Redis::start().await.unwrap();
    serve_tls(&server, &old, &port).await;
    let redis =
        Redis::connect(&format!("rediss://{}?{}", port.address(), tls_parameters(&old))).await.unwrap();

    serve_tls(&server, &new, &port).await;
    server.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await.unwrap();
    eventually("the refusal", async || redis.ping().await.is_err_and(|it| it.kind() == ErrorKind::Tls)).await;
    for (from, to) in [(&new.ca, &old.ca), (&new.cert, &old.cert), (&new.key, &old.key)] {
        std::fs::copy(from, to).unwrap();
    }
    eventually_ok("a connection", async || redis.ping().await).await;
}

#[tokio::test]
async fn a_password_file_is_read_as_people_save_it_or_refused_with_the_cause() {
    let (server, files) = (rsc_testkit::Redis::start().await.unwrap(), Sandbox::new().unwrap());
    server.call::<()>(&["ACL", "SETUSER", "app", "on", "> hunter2,é", "~*", "+@all"]).await.unwrap();
    let file = files.path().join("password");
    let connect = async |content: &[u8]| {
        std::fs::write(&file, content).unwrap();
        Redis::connect(&format!("redis://app@{}?password_file={}", server.address(), file.display())).await
    };
    for saved in [" hunter2,é", " hunter2,é\n", "\u{feff} hunter2,é\r\n\r\n"] {
        connect(saved.as_bytes()).await.unwrap();
    }
    for (saved, cause) in [
        (&b"\r\n"[..], "is empty"),
        (b"app\nhunter2\n", "more than one line"),
        (b"\xff\xfeh\0", "not UTF-8"),
        (&[b'x'; 65_537], "over 65536 bytes"),
        (b"hunter2", "refused the user or password: from the password file"),
    ] {
        let error = connect(saved).await.unwrap_err();
        let said = error.to_string();
        assert!(said.contains(cause) && !said.contains("hunter2") && !error.is_retryable(), "{said}");
    }
}

#[tokio::test]
async fn a_provider_is_asked_again_after_a_refusal_and_when_a_connection_is_signed_out() {
    let server = rsc_testkit::Redis::builder().proxied().start().await.unwrap();
    server.call::<()>(&["ACL", "SETUSER", "app", "on", ">token-1", ">token-2", "~*", "+@all"]).await.unwrap();
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let mut options = Options::default();
    options.credentials = Some(CredentialsProvider::new(async || {
        Ok::<_, String>(Credentials::new("app", format!("token-{}", ASKED.fetch_add(1, Ordering::Relaxed))))
    }));
    let redis = Redis::connect_with(&server.url(), options).await.unwrap();
    assert_eq!(ASKED.load(Ordering::Relaxed), 2);

    server.proxy().replace_in_replies("+PONG", "-NOAUTH Authentication required.");
    assert!(redis.ping().await.unwrap_err().is_retryable());
    let echo = cmd("ECHO").arg("back").take();
    redis.command(ConnectionKind::Control, "", &echo).await.unwrap();
    assert_eq!(ASKED.load(Ordering::Relaxed), 3);
}
