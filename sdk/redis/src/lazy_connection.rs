//! A connection that is opened on first use, and opened again once it has closed. Concurrent callers share one
//! attempt.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

use crate::channels::Channels;
use crate::config::{Address, Dialer};
use crate::connection::Connection;
use crate::error::Error;
use crate::limits;
use crate::singleflight::SingleFlight;

pub(crate) struct LazyConnection {
    pub address: Address,
    pub dialer: Dialer,
    channels: Option<Arc<Channels>>,
    current: SingleFlight<Arc<Connection>>,
}

impl LazyConnection {
    pub(crate) fn new(address: &Address, dialer: &Dialer) -> Self {
        Self {
            address: address.clone(),
            dialer: dialer.clone(),
            channels: None,
            current: SingleFlight::default(),
        }
    }

    /// A connection that passes the messages of its subscriptions to `channels`.
    pub(crate) fn subscriber(address: &Address, dialer: &Dialer, channels: &Arc<Channels>) -> Self {
        Self { channels: Some(channels.clone()), ..Self::new(address, dialer) }
    }

    pub(crate) async fn get(&self) -> Result<Arc<Connection>, Error> {
        let open = || Connection::open(self.address.clone(), self.dialer.clone(), self.channels.clone());
        self.current
            .join(|last, age| last.as_ref().map_or(age < limits::DEBOUNCE, |s| s.is_open()), open)
            .await
    }

    /// Runs one command, with no redirects. An error reply is an error.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        self.get().await?.query(command).await
    }

    /// Like [`Self::query`], but returns the default value if the server or its ACL does not allow the command.
    pub(crate) async fn query_if_allowed<T: FromRedisValue + Default>(
        &self,
        command: &Cmd,
    ) -> Result<T, Error> {
        match self.get().await?.query(command).await {
            Err(error) if !error.is_retryable() => Ok(T::default()),
            reply => reply,
        }
    }

    pub(crate) fn close(&self) {
        if let Some(connection) = self.current.last() {
            connection.close();
        }
    }
}
