//! A relay that makes a node answer as one of release 0.1.0 does.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Passes requests on to `node`, but misspells the route that upgrades and the field `format`.
pub(crate) async fn old_node(listener: TcpListener, node: SocketAddr) {
    let mut relays = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        relays.spawn(async move {
            let ((mut requests, mut to_client), (mut replies, mut to_node)) =
                (client.into_split(), TcpStream::connect(node).await?.into_split());
            let pass_requests = async {
                let mut buffer = [0; 4096];
                while let length @ 1.. = requests.read(&mut buffer).await? {
                    let text = String::from_utf8_lossy(&buffer[..length]);
                    let text = text.replace("/multiplex", "/unknown").replace(r#""format""#, r#""unused""#);
                    to_node.write_all(text.as_bytes()).await?;
                }
                to_node.shutdown().await
            };
            tokio::try_join!(pass_requests, tokio::io::copy(&mut replies, &mut to_client))
        });
    }
}
