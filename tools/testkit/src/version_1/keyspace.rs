//! Sends a plain command to the Redis server that holds its key.

use std::collections::HashMap;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue};
use reqwest::Url;
use tokio::sync::Mutex;

use crate::limits::TIMEOUT;

pub(super) struct Keyspace {
    seed: String,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The URL that each redirected key was sent on to.
    homes: HashMap<String, String>,
    connections: HashMap<String, MultiplexedConnection>,
}

impl Keyspace {
    pub(super) fn new(seed: &str) -> Self {
        Self { seed: seed.to_owned(), known: Mutex::default() }
    }

    pub(super) async fn run<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T> {
        let first = command.query_async(&mut self.connection(key).await?).await;
        let Some((address, _)) = first.as_ref().err().and_then(|error| error.redirect_node()) else {
            return Ok(first?);
        };
        let seed: Url = self.seed.parse()?;
        let server = seed.authority().rsplit('@').next().unwrap_or_default();
        self.known.lock().await.homes.insert(key.to_owned(), self.seed.replace(server, address));
        Ok(command.query_async(&mut self.connection(key).await?).await?)
    }

    async fn connection(&self, key: &str) -> Result<MultiplexedConnection> {
        let mut known = self.known.lock().await;
        let url = known.homes.get(key).unwrap_or(&self.seed).clone();
        if let Some(connection) = known.connections.get(&url) {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let connection =
            redis::Client::open(url.as_str())?.get_multiplexed_async_connection_with_config(&config).await?;
        known.connections.insert(url, connection.clone());
        Ok(connection)
    }
}
