//! The node's one port: accepts connections, secures them, and bounds how long each may stall.
//!
//! It speaks HTTP/1.1 alone, so a connection carries one request at a time, and a bound on connections is
//! one on held requests too.

mod cgroup;
mod roll;
mod tls;
mod write_timeout;

use std::io;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::cgroup::memory_limit;
use self::roll::Roll;
pub(crate) use self::roll::{Connection, CountedHop, Crowded, Limits};
pub(crate) use self::tls::{Identity, TlsFiles, Trust};
use self::write_timeout::WriteTimeout;
use crate::bounds;

pub(crate) struct Port {
    pub(crate) routes: Router,
    pub(crate) identity: Option<Arc<Identity>>,
    /// Closes the port, and each connection once its request is answered.
    pub(crate) closing: CancellationToken,
}

impl Port {
    /// Ends once the port and all its connections are closed. Dropping it aborts them.
    pub(crate) async fn serve(self, listener: TcpListener, limits: Limits) {
        let (port, roll, mut open) = (Arc::new(self), Roll::new(limits), JoinSet::new());
        while let Some(accepted) = port.closing.run_until_cancelled(listener.accept()).await {
            while open.try_join_next().is_some() {}
            match accepted {
                Ok((socket, from)) => {
                    let (port, connection) = (port.clone(), roll.enter(from.ip()));
                    open.spawn(async move { port.attend(socket, connection).await });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    roll.evict();
                    sleep(bounds::FIRST_RETRY).await;
                }
            }
        }
        drop(listener);
        while open.join_next().await.is_some() {}
    }

    async fn attend(&self, socket: TcpStream, connection: Arc<Connection>) {
        let asked = CancellationToken::new();
        let talk = async {
            // Without this a small reply can wait 40 ms for an acknowledgement.
            socket.set_nodelay(true)?;
            // Some sandboxes' kernels lack this option. The write timeout holds without it.
            #[cfg(target_os = "linux")]
            drop(socket2::SockRef::from(&socket).set_tcp_notsent_lowat(bounds::UNSENT_BYTES));
            let socket = WriteTimeout::new(socket);
            let Some(identity) = &self.identity else { return self.talk(socket, &connection, &asked).await };
            // On the heap, so that a plain connection does not pay for the room.
            Box::pin(async {
                match self.closing.run_until_cancelled(identity.accept(socket)).await {
                    Some(socket) => self.talk(socket?, &connection, &asked).await,
                    None => Ok(()),
                }
            })
            .await
        };
        let silent = async {
            if asked.run_until_cancelled(sleep(bounds::FIRST_REQUEST)).await.is_none() {
                std::future::pending::<()>().await;
            }
        };
        let ended = tokio::select! {
            biased;
            ended = talk => ended,
            () = silent => Err(io::Error::other("it sent no request in time")),
            () = connection.evicted() => Err(io::Error::other("too many connections have not signed in")),
        };
        if let Err(error) = ended {
            tracing::debug!(from = %connection.address, %error, "a connection ended");
        }
    }

    async fn talk(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<Connection>,
        asked: &CancellationToken,
    ) -> io::Result<()> {
        let (routes, connection, asked) =
            (TowerToHyperService::new(self.routes.clone()), connection.clone(), asked.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            asked.cancel();
            copy_head(&mut request);
            request.extensions_mut().insert(connection.clone());
            routes.call(request)
        });
        let http = http1::Builder::new()
            .timer(TokioTimer::new())
            // This runs from the end of the last reply, so it is also the limit on idling.
            .header_read_timeout(bounds::NEXT_REQUEST)
            .max_header_size(bounds::HEAD_BYTES)
            // After a large body, the read buffer would otherwise stay at 400 KiB.
            .max_buf_size(bounds::HEAD_BYTES)
            // A reply is then kept as it is, and not copied, so its charge lasts until it is written.
            .writev(true)
            .serve_connection(TokioIo::new(socket), service);
        let mut http = pin!(http);
        tokio::select! {
            biased;
            ended = http.as_mut() => return ended.map_err(io::Error::other),
            () = self.closing.cancelled() => http.as_mut().graceful_shutdown(),
        }
        http.await.map_err(io::Error::other)
    }
}

/// A head's parts are slices of an 8 KiB read buffer. A held request would keep that, beside the connection's next.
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
