//! `rscctl structure`.

use anyhow::{Context, Result};
use bytes::Bytes;
use rsc_toolkit::Stored;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Namespace, json};
use crate::connection::Connection;
use crate::terminal::{Format, or_dash, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a value, list, set or map as Redis has it
    Show {
        name: String,
        #[command(flatten)]
        namespace: Namespace,
    },
}

type Json = Box<RawValue>;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Shown {
    Value {
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<Json>,
    },
    List {
        elements: Vec<Json>,
    },
    Set {
        members: Vec<Json>,
    },
    Map {
        entries: Vec<Entry>,
    },
}

#[derive(Serialize)]
struct Entry {
    key: Json,
    value: Json,
}

pub(crate) async fn run(
    Command::Show { name, namespace }: Command,
    connection: &Connection,
    format: Format,
) -> Result<()> {
    let stored = namespace.open(connection)?.inspect(&name).await?;
    let missing = || format!("the namespace {:?} has no structure {name:?}", namespace.namespace);
    let all = |stored: Vec<Bytes>| stored.iter().map(|item| json(item)).collect();
    let shown = match stored.with_context(missing)? {
        Stored::Value(value) => Shown::Value { value: value.as_deref().map(json) },
        Stored::List(elements) => Shown::List { elements: all(elements) },
        Stored::Set(members) => Shown::Set { members: all(members) },
        Stored::Map(entries) => Shown::Map {
            entries: entries
                .iter()
                .map(|(key, value)| Entry { key: json(key), value: json(value) })
                .collect(),
        },
    };
    format.show(&shown, || match &shown {
        Shown::Value { value } => or_dash(value.as_ref()),
        Shown::List { elements } => table(
            ["INDEX", "ELEMENT"],
            elements.iter().enumerate().map(|(index, it)| [index.to_string(), it.to_string()]),
        ),
        Shown::Set { members } => table(["MEMBER"], members.iter().map(|member| [member.to_string()])),
        Shown::Map { entries } => {
            table(["KEY", "VALUE"], entries.iter().map(|it| [it.key.to_string(), it.value.to_string()]))
        }
    })
}
