//! The connections that a client shares with its producers and consumers.

use std::sync::Arc;

use rsc_shard::Shards;

use super::coordinators::Coordinators;
use crate::error::{Error, Result};
use crate::traces::Tracer;

#[derive(Clone)]
pub(crate) struct Connections {
    pub(crate) coordinators: Arc<Coordinators>,
    /// `None` if the client was given no Redis URL. It connects on first use.
    pub(crate) shards: Option<Shards>,
    /// `None` unless traces are on.
    pub(crate) tracer: Option<Tracer>,
}

impl Connections {
    pub(crate) fn shards(&self) -> Result<&Shards> {
        let missing = "producing and consuming need Redis; set RSC_REDIS or call `ClientBuilder::redis`";
        self.shards.as_ref().ok_or_else(|| Error::Config(missing.into()))
    }
}
