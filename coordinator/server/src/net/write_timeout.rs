//! Ends a connection whose client does not read its reply, or reads it too slowly.
//!
//! Time in which a write is blocked counts against the client, and each byte that it takes pays some of that back.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::limits;

pub(super) struct WriteTimeout {
    socket: TcpStream,
    /// How long the next write may stay blocked.
    time_left: Duration,
    /// Set while a write is blocked.
    timer: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self { socket, time_left: limits::WRITE_TIMEOUT, timer: None }
    }

    pub(super) fn get_ref(&self) -> &TcpStream {
        &self.socket
    }
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, time_left, timer } = self.get_mut();
        let Poll::Ready(written) = Pin::new(&mut *socket).poll_write_vectored(cx, bufs)? else {
            ready!(timer.get_or_insert_with(|| Box::pin(sleep(*time_left))).as_mut().poll(cx));
            // A reset frees the kernel's copy too. A plain close would go on trying to deliver it.
            socket.set_zero_linger()?;
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "it did not read its reply")));
        };
        let left = timer.take().map_or(*time_left, |timer| timer.deadline() - Instant::now());
        let earned = Duration::from_secs(written as u64) / limits::SLOWEST_READER;
        *time_left = limits::WRITE_TIMEOUT.min(left + earned);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
