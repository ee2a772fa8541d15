//! A connection that is opened on first use, by one caller for all, and replaced once it has closed.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

use super::bell::Bells;
use super::config::{Address, Dialer};
use super::flight::Flight;
use super::socket::Socket;
use crate::{Error, limits};

pub(super) struct Line {
    pub address: Address,
    pub dialer: Dialer,
    bells: Option<Arc<Bells>>,
    socket: Flight<Arc<Socket>>,
}

impl Line {
    pub(super) fn new(address: &Address, dialer: &Dialer) -> Self {
        Self { address: address.clone(), dialer: dialer.clone(), bells: None, socket: Flight::default() }
    }

    /// One that passes the messages of its subscriptions to `bells`.
    pub(super) fn subscriber(address: &Address, dialer: &Dialer, bells: &Arc<Bells>) -> Self {
        Self { bells: Some(bells.clone()), ..Self::new(address, dialer) }
    }

    pub(super) async fn socket(&self) -> Result<Arc<Socket>, Error> {
        let open = || Socket::open(self.address.clone(), self.dialer.clone(), self.bells.clone());
        self.socket.join(|last, age| last.as_ref().map_or(age < limits::SETTLE, |s| s.is_open()), open).await
    }

    /// Runs one command, with no redirects. An error reply is an error.
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        self.socket().await?.query(command).await
    }

    /// [`Self::query`] for a command that the server or its ACL may not allow, which gives the default.
    pub(super) async fn query_if_allowed<T: FromRedisValue + Default>(
        &self,
        command: &Cmd,
    ) -> Result<T, Error> {
        match self.socket().await?.query(command).await {
            Err(error) if !error.is_retryable() => Ok(T::default()),
            reply => reply,
        }
    }

    pub(super) fn close(&self) {
        if let Some(socket) = self.socket.last() {
            socket.close();
        }
    }
}
