//! The node's one port: accepts connections and serves HTTP on them.
//!
//! It speaks HTTP/1.1 alone, so a connection carries one request at a time, and a bound on connections is
//! one on held requests too. A route may [upgrade](Upgrade) a connection, and must then bound what it carries.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::HeaderValue;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection_quotas::{Connection, ConnectionLimits, ConnectionQuotas};
use super::tls::TlsIdentity;
use super::write_timeout::WriteTimeout;
use crate::limits;
use crate::sync::lock;

/// What a connection does once it no longer speaks HTTP.
type Sequel = Arc<Mutex<Option<BoxFuture<'static, io::Result<()>>>>>;

/// Among the extensions of a request that asks for another protocol.
pub(crate) struct Upgrade {
    upgraded: OnUpgrade,
    routes: Router,
    sequel: Sequel,
}

impl Upgrade {
    /// Has the connection's own task run `serve` after the reply, which must be a 101. So the port waits for it when
    /// it closes, and aborts it when it is dropped.
    pub(crate) fn then<F>(&self, serve: impl FnOnce(TokioIo<Upgraded>, Router) -> F + Send + 'static)
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let (upgraded, routes) = (self.upgraded.clone(), self.routes.clone());
        let sequel =
            async move { serve(TokioIo::new(upgraded.await.map_err(io::Error::other)?), routes).await };
        *lock(&self.sequel) = Some(sequel.boxed());
    }
}

pub(crate) struct Listener {
    pub(crate) routes: Router,
    pub(crate) identity: Option<Arc<TlsIdentity>>,
    /// Closes the port, and each connection once its request is answered.
    pub(crate) closing: CancellationToken,
}

impl Listener {
    /// Ends once the port and all its connections are closed. Dropping it aborts them.
    pub(crate) async fn serve(self, socket: TcpListener, limits: ConnectionLimits) {
        let (this, quotas, mut open) = (Arc::new(self), ConnectionQuotas::new(limits), JoinSet::new());
        while let Some(accepted) = this.closing.run_until_cancelled(socket.accept()).await {
            while open.try_join_next().is_some() {}
            match accepted {
                Ok((socket, from)) => {
                    let (this, connection) = (this.clone(), quotas.enter(from.ip()));
                    open.spawn(async move { this.serve_connection(socket, connection).await });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    quotas.evict();
                    sleep(limits::MIN_BACKOFF).await;
                }
            }
        }
        drop(socket);
        while open.join_next().await.is_some() {}
    }

    async fn serve_connection(&self, socket: TcpStream, connection: Arc<Connection>) {
        let first_request = CancellationToken::new();
        let served = async {
            // Without this a small reply can wait 40 ms for an acknowledgement.
            socket.set_nodelay(true)?;
            // Some sandboxes' kernels lack this option. The write timeout holds without it.
            #[cfg(target_os = "linux")]
            drop(socket2::SockRef::from(&socket).set_tcp_notsent_lowat(limits::UNSENT_BYTES));
            let socket = WriteTimeout::new(socket);
            let Some(identity) = &self.identity else {
                return self.serve_http(socket, &connection, &first_request).await;
            };
            // On the heap, so that a plain connection does not pay for the room.
            Box::pin(async {
                match self.closing.run_until_cancelled(identity.accept(socket)).await {
                    Some(socket) => self.serve_http(socket?, &connection, &first_request).await,
                    None => Ok(()),
                }
            })
            .await
        };
        let idle = async {
            if first_request.run_until_cancelled(sleep(limits::FIRST_REQUEST_TIMEOUT)).await.is_none() {
                std::future::pending::<()>().await;
            }
        };
        let ended = tokio::select! {
            biased;
            ended = served => ended,
            () = idle => Err(io::Error::other("it sent no request in time")),
            () = connection.evicted() => Err(io::Error::other("too many connections have not signed in")),
        };
        if let Err(error) = ended {
            tracing::debug!(from = %connection.address, %error, "a connection ended");
        }
    }

    async fn serve_http(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<Connection>,
        first_request: &CancellationToken,
    ) -> io::Result<()> {
        let sequel = Sequel::default();
        self.serve_requests(socket, connection, first_request, sequel.clone()).await?;
        let Some(sequel) = lock(&sequel).take() else { return Ok(()) };
        sequel.await
    }

    async fn serve_requests(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<Connection>,
        first_request: &CancellationToken,
        sequel: Sequel,
    ) -> io::Result<()> {
        let (routes, connection, first_request) =
            (self.routes.clone(), connection.clone(), first_request.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            first_request.cancel();
            copy_head(&mut request);
            request.extensions_mut().insert(connection.clone());
            if let Some(upgraded) = request.extensions_mut().remove() {
                let upgrade = Upgrade { upgraded, routes: routes.clone(), sequel: sequel.clone() };
                request.extensions_mut().insert(Arc::new(upgrade));
            }
            TowerToHyperService::new(routes.clone()).call(request)
        });
        let http = http1::Builder::new()
            .timer(TokioTimer::new())
            // This runs from the end of the last reply, so it is also the limit on idling.
            .header_read_timeout(limits::IDLE_TIMEOUT)
            .max_header_size(limits::HEAD_BYTES)
            // After a large body, the read buffer would otherwise stay at 400 KiB.
            .max_buf_size(limits::HEAD_BYTES)
            // A reply is then kept as it is, and not copied, so its memory stays reserved until it is written.
            .writev(true)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades();
        let mut http = pin!(http);
        tokio::select! {
            biased;
            ended = http.as_mut() => return ended.map_err(io::Error::other),
            () = self.closing.cancelled() => http.as_mut().graceful_shutdown(),
        }
        http.await.map_err(io::Error::other)
    }
}

/// Copies the URI and headers out of the 8 KiB read buffer. A held request would otherwise keep that buffer alive
/// while the connection allocates another.
fn copy_head<B>(request: &mut hyper::Request<B>) {
    if let Ok(uri) = request.uri().to_string().try_into() {
        *request.uri_mut() = uri;
    }
    for value in request.headers_mut().values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}
