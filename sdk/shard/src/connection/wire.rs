//! Opens the TCP or TLS stream to a node, and starts the client library on it.
//!
//! The library could open it too, but would then leave no place for the [`Sieve`].

use std::io;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisResult};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, join, split};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::task::AbortOnDropHandle;

use super::config::{Address, Dialer};
use super::sieve::Sieve;

/// A connection, and the task that moves its bytes.
pub(super) type Wire = (MultiplexedConnection, AbortOnDropHandle<()>);

impl Dialer {
    pub(super) async fn dial(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Wire> {
        let found = lookup_host((&*address.host, address.port)).await?;
        let attempts = Vec::from_iter(found.map(|it| Box::pin(TcpStream::connect(it))));
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address").into());
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(address.host.to_string())?;
                self.start(tls.connector().connect(name, stream).await?, login, config).await
            }
            None => self.start(stream, login, config).await,
        }
    }

    async fn start(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        login: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Wire> {
        let (reads, writes) = split(stream);
        let reads: Box<dyn AsyncRead + Send + Unpin> = match self.entry_bytes {
            Some(limit) => Box::new(Sieve::new(reads, limit)),
            None => Box::new(reads),
        };
        let (connection, driver) =
            MultiplexedConnection::new_with_config(login, join(reads, writes), config).await?;
        Ok((connection, AbortOnDropHandle::new(tokio::spawn(driver))))
    }
}
