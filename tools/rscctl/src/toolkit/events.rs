//! `rscctl events`.

use anyhow::{Context, Result, anyhow};
use rsc_toolkit::{Error, Events};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::block_in_place;

use super::Namespace;
use crate::connection::Connection;
use crate::input::{BadInput, Input, Item, Syntax, Values};
use crate::stdio;
use crate::terminal::{Format, count, note, one_line};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Publish an event, or one for each JSON value on standard input
    Publish {
        topic: String,
        /// The name of the event's type, such as order.placed
        #[arg(value_name = "TYPE")]
        name: String,
        /// The event [default: each value on standard input]
        #[arg(value_name = "JSON", allow_negative_numbers = true, conflicts_with_all = ["csv", "array"])]
        event: Option<String>,
        #[command(flatten)]
        syntax: Syntax,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Print events as they are published
    Tail {
        topic: String,
        /// Only events of this type
        #[arg(long = "type", value_name = "TYPE")]
        name: Option<String>,
        /// Exit after so many events
        #[arg(long, value_name = "N")]
        max: Option<u64>,
        #[command(flatten)]
        namespace: Namespace,
    },
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    match command {
        Command::Publish { topic, name, event, syntax, namespace } => {
            let topic = namespace.open(connection)?.events(&topic).await?;
            let published = match event {
                Some(event) => {
                    topic.enqueue_json(&name, event.as_bytes()).await?;
                    topic.flush().await.map(|()| 1)?
                }
                None => publish_input(&topic, &name, &syntax).await?,
            };
            format.show(&json!({ "published": published }), || {
                format!("Published {}.", count(published, "event"))
            })
        }
        Command::Tail { topic, name, max, namespace } => {
            tail(&namespace.open(connection)?.events(&topic).await?, name.as_deref(), max, format).await
        }
    }
}

/// Stops at the first bad record, once those before it are published.
async fn publish_input(topic: &Events, name: &str, syntax: &Syntax) -> Result<u64> {
    let (mut input, mut published) = (Input::new(stdio::stdin(), syntax, Some(Values::Any)), 0);
    loop {
        let mut items = Vec::new();
        let mut bad = block_in_place(|| input.read_batch(&mut items)).err();
        let before = published;
        for Item { place, record } in &items {
            if let Err(error) = topic.enqueue_json(name, &record.fields[0].1).await {
                bad = Some(BadInput { place: *place, cause: error.to_string() });
                break;
            }
            published += 1;
        }
        let unsure = || {
            format!(
                "after {}, some of the next {} were not confirmed",
                count(before, "event"),
                published - before
            )
        };
        topic.flush().await.with_context(unsure)?;
        match bad {
            Some(bad) => {
                return Err(anyhow!("{bad}; published {} before it", count(published, "event")));
            }
            None if items.is_empty() => return Ok(published),
            None => {}
        }
    }
}

#[derive(Serialize)]
struct Shown<'a> {
    sequence: u64,
    time: jiff::Timestamp,
    origin: String,
    #[serde(rename = "type")]
    name: &'a str,
    event: Box<RawValue>,
}

async fn tail(topic: &Events, only: Option<&str>, max: Option<u64>, format: Format) -> Result<()> {
    let (mut events, mut printed) = (topic.subscribe_all().await?, 0);
    note("Waiting for events.");
    while max.is_none_or(|max| printed < max) {
        let event = match events.recv().await {
            Ok(event) if only.is_some_and(|only| only != event.name()) => continue,
            Ok(event) => event,
            Err(gap @ (Error::Lagged(_) | Error::Reset)) => {
                note(format!("warning: {gap}"));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let (sequence, time, origin) = (event.sequence, event.time.try_into()?, event.origin.to_string());
        let shown = Shown { sequence, time, origin, name: event.name(), event: super::json(event.json()) };
        let text = || format!("{time:.3}  {}  {}  {}", &shown.origin[..8], one_line(shown.name), shown.event);
        block_in_place(|| format.show(&shown, text))?;
        printed += 1;
    }
    Ok(())
}
