//! Commands for what the toolkit keeps in Redis. They need no coordinator.

pub(crate) mod cache;
pub(crate) mod events;
pub(crate) mod structure;

use anyhow::Result;
use rsc_toolkit::Toolkit;
use serde_json::value::RawValue;

use crate::connection::Connection;
use crate::limits::TOOLKIT_TIMEOUT;

#[derive(clap::Args)]
pub(crate) struct Namespace {
    /// The application's namespace
    #[arg(long, short, env = "RSC_NAMESPACE")]
    namespace: String,
    /// Redis replicas that must have a write before it succeeds. With `auto`, one once Redis has had one
    #[arg(long, value_name = "auto|N", default_value = "auto")]
    min_replicas: rsc::MinReplicas,
}

impl Namespace {
    fn open(&self, connection: &Connection) -> Result<Toolkit> {
        let mut builder = Toolkit::builder(&self.namespace).timeout(TOOLKIT_TIMEOUT);
        if !self.min_replicas.auto {
            builder = builder.min_replicas(self.min_replicas.count);
        }
        Ok(builder.with_redis(connection.direct_redis()?)?)
    }
}

/// Stored JSON on one line, with its numbers as they are. Anything else becomes a string.
fn json(stored: &[u8]) -> Box<RawValue> {
    let text = String::from_utf8_lossy(stored);
    match serde_json::from_str::<&RawValue>(&text) {
        // In JSON, these can only be white space.
        Ok(valid) => RawValue::from_string(valid.get().replace(['\n', '\r', '\t'], " ")),
        Err(_) => serde_json::value::to_raw_value(&text),
    }
    .expect("both are JSON")
}
