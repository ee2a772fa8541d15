//! Opens a toolkit on the connections of an SDK client. This is the crate's only use of `rsc-sdk`.

use crate::error::{Error, Result};
use crate::toolkit::{Toolkit, ToolkitBuilder};

impl Toolkit {
    /// Uses the connections of an SDK client, which must have been given a Redis URL.
    pub fn new(client: &rsc::Client, namespace: impl Into<String>) -> Result<Self> {
        Self::builder(namespace).with_client(client)
    }
}

impl ToolkitBuilder {
    /// Uses the connections of an SDK client, which must have been given a Redis URL.
    pub fn with_client(self, client: &rsc::Client) -> Result<Toolkit> {
        self.with_redis(client.redis()?.clone())
    }
}

impl From<rsc::Error> for Error {
    fn from(error: rsc::Error) -> Self {
        Self::Config(error.to_string())
    }
}
