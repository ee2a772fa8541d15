//! Signing in again. A real token lasts a week, so here a small stand-in issues them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::try_join_all;
use rsc::{Client, Error};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Numbers its tokens from 1, and accepts those above `expired`.
#[derive(Default)]
struct Issuer {
    issued: AtomicUsize,
    expired: AtomicUsize,
}

impl Issuer {
    async fn answer(&self, socket: TcpStream) -> std::io::Result<()> {
        let (mut socket, mut head) = (BufReader::new(socket), String::new());
        while socket.read_line(&mut head).await? > 2 {}
        let number_after =
            |name| head.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok());
        socket.read_exact(&mut vec![0; number_after("content-length: ").unwrap_or(0)]).await?;
        let (status, body) = if head.starts_with("POST /coord/v1/auth/login") {
            let token = (self.issued.fetch_add(1, SeqCst) + 1).to_string();
            let (at, roles) = ("2100-01-01T00:00:00Z", ["READ"]);
            (
                200,
                json!({"accessToken": token, "tokenType": "Bearer", "expiresAt": at, "expiresInSeconds": 1, "roles": roles}),
            )
        } else if number_after("authorization: Bearer ") > Some(self.expired.load(SeqCst)) {
            (200, json!({"nodeId": 1, "term": 1, "commitIndex": 1, "nodes": []}))
        } else {
            (401, json!({"status": 401, "errorCode": "UNAUTHORIZED", "message": "the token has expired"}))
        };
        socket.write_all(format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}").as_bytes()).await
    }
}

#[tokio::test]
async fn many_calls_share_one_new_sign_in_when_the_token_expires() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = Client::builder(format!("http://{}", listener.local_addr().unwrap()));
    let issuer = Arc::new(Issuer::default());
    let serving = issuer.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let issuer = serving.clone();
            tokio::spawn(async move { issuer.answer(socket).await });
        }
    });

    let with_password = builder.clone().credentials("app", "secret").connect().await.unwrap().admin();
    let with_token = builder.token("1").connect().await.unwrap().admin();
    issuer.expired.store(1, SeqCst);
    try_join_all((0..10).map(|_| with_password.cluster())).await.unwrap();
    assert_eq!(issuer.issued.load(SeqCst), 2);
    assert_eq!(with_token.cluster().await, Err(Error::Unauthorized("the token has expired".into())));
}
