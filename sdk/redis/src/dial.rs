//! Opens the TCP or TLS stream to a node, and runs the `redis` crate's multiplexed connection over it.
//!
//! That crate could open the stream too, but the [`ReplyLimiter`] has to sit between the two.

use std::io;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisResult};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, join, split};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Address, Dialer};
use crate::reply_limiter::ReplyLimiter;

/// A connection, and the task that moves its bytes.
pub(crate) type Dialed = (MultiplexedConnection, AbortOnDropHandle<()>);

impl Dialer {
    pub(crate) async fn dial(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Dialed> {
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
    ) -> RedisResult<Dialed> {
        let (reads, writes) = split(stream);
        let reads: Box<dyn AsyncRead + Send + Unpin> = match self.entry_bytes {
            Some(limit) => Box::new(ReplyLimiter::new(reads, limit)),
            None => Box::new(reads),
        };
        let (connection, driver) =
            MultiplexedConnection::new_with_config(login, join(reads, writes), config).await?;
        Ok((connection, AbortOnDropHandle::new(tokio::spawn(driver))))
    }
}
