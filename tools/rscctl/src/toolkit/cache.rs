//! `rscctl cache`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Namespace, json};
use crate::connection::Connection;
use crate::terminal::{Format, properties};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a cache's entry for a key, or an indexed cache's for an id, without renewing it
    Show {
        name: String,
        #[arg(allow_negative_numbers = true)]
        key: String,
        /// Read KEY as JSON, for a key that is not a string
        #[arg(long)]
        json_key: bool,
        #[command(flatten)]
        namespace: Namespace,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown {
    /// Left out if the cache remembers that there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    expires_in_ms: u64,
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let Command::Show { name, key, json_key, namespace } = command;
    let parsed = serde_json::from_str::<Value>(&key);
    let hint = if !json_key && parsed.is_ok() { "; if its keys are not strings, add --json-key" } else { "" };
    let key = if json_key { parsed.context("the key is not JSON")? } else { key.into() };
    let entry = namespace.open(connection)?.peek_cache(&name, &key).await?;
    let missing = || {
        format!("no cache {name:?} in the namespace {:?} has an entry for {key}{hint}", namespace.namespace)
    };
    let entry = entry.with_context(missing)?;
    let value = entry.value.map(|value| json(value.get().as_bytes()));
    let shown = Shown { value, expires_in_ms: entry.expires_in.as_millis().try_into()? };
    format.show(&shown, || {
        let value = shown.value.as_ref().map_or("none; its absence is cached".into(), ToString::to_string);
        let left = humantime::format_duration(Duration::from_millis(shown.expires_in_ms));
        properties([("Value", value), ("Expires in", left.to_string())])
    })
}
