//! `rscctl category`: the event store's categories and their aggregates.

mod lines;
mod transfer;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rsc::StreamName;
use rsc::api::Create;
use rsc_event_store::{Event, EventStore, Expected, Read, limits};
use serde_json::json;

use self::lines::{EventLine, Source};
use self::transfer::flush_relay;
use crate::args::{Confirmation, shard_count};
use crate::connection::Connection;
use crate::settings::StreamOptions;
use crate::terminal::{self, Format, count, list};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a category, and its feed: a stream of the same name, which `rscctl stream scale` reshards
    Create {
        category: StreamName,
        /// The feed's shards, which is how many members of a projection can work at once [default: 12]
        #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = shard_count(1))]
        shards: Option<u32>,
        /// Go ahead although Redis has replicas and no append-only file, where a quick restart loses events
        #[arg(long)]
        allow_no_aof: bool,
        #[command(flatten, next_help_heading = "The feed's settings")]
        stream_options: StreamOptions,
    },
    /// List the categories
    List,
    /// Show a category's size, and how far each projection is behind
    Describe { category: StreamName },
    /// Append events to an aggregate, all of them or none
    Append(AppendArgs),
    /// Print an aggregate's events as JSON lines
    Read(ReadArgs),
    /// Write every event and snapshot as JSON lines
    Export {
        category: StreamName,
        /// A file that does not exist yet [default: standard output]
        file: Option<PathBuf>,
    },
    /// Store what `export` wrote. After an interruption, run it again
    Import {
        category: StreamName,
        /// [default: standard input]
        file: Option<PathBuf>,
    },
    /// Delete a category with its feed and projections. Its events stay in Redis
    Delete {
        category: StreamName,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub(crate) struct AppendArgs {
    category: StreamName,
    aggregate: String,
    /// Events, like {"type": "Deposited", "json": {"amount": 5}} [default: standard input]
    file: Option<PathBuf>,
    /// The version that the aggregate must be at: a number, `no-stream`, `exists` or `any`
    #[arg(long, value_name = "VERSION", default_value = "any", value_parser = expectation)]
    expect: Expected,
    /// Append one event of this type, and read no input
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "file")]
    event_type: Option<String>,
    /// That event's payload
    #[arg(long, value_name = "TEXT", requires = "event_type", allow_hyphen_values = true)]
    payload: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct ReadArgs {
    category: StreamName,
    aggregate: String,
    /// Begin at this version
    #[arg(long, value_name = "VERSION")]
    from: Option<u64>,
    /// Print the newest first
    #[arg(long)]
    backward: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    max: Option<usize>,
}

fn expectation(text: &str) -> Result<Expected> {
    Ok(match text.to_lowercase().as_str() {
        "any" => Expected::Any,
        "no-stream" => Expected::NoStream,
        "exists" => Expected::Exists,
        number => {
            Expected::Exact(number.parse().ok().context("give a version, `no-stream`, `exists` or `any`")?)
        }
    })
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    match command {
        Command::Create { category, shards, allow_no_aof, stream_options } => {
            let options =
                Create { allow_no_aof: allow_no_aof.then_some(true), ..stream_options.request(shards) };
            let created = connection.admin().await?.create_category(category.as_str(), options).await?;
            let feed = count(created.feed.shard_count, "shard");
            format.show(&created, || format!("Created category {category} with a feed of {feed}."))?;
            created.durability.iter().for_each(terminal::note);
            Ok(())
        }
        Command::List => {
            let categories = connection.admin().await?.categories().await?;
            format.show(&json!({ "categories": categories }), || {
                let rows = categories.iter().map(|it| [it.name.to_string(), it.feed.shard_count.to_string()]);
                terminal::table(["CATEGORY", "FEED SHARDS"], rows)
            })
        }
        Command::Describe { category } => describe(connection, &category, format).await,
        Command::Append(args) => append(connection, args, format).await,
        Command::Read(args) => read(&open(connection, &args.category).await?, &args).await,
        Command::Export { category, file } => {
            transfer::export(&open(connection, &category).await?, file, format).await
        }
        Command::Import { category, file } => {
            let source = Source::open(file.as_deref())?;
            transfer::import(&open(connection, &category).await?, source, format).await
        }
        Command::Delete { category, confirmation } => {
            let admin = connection.admin().await?;
            let change = confirmation
                .confirm(&format!("delete category `{category}` with its feed and its projections"))?;
            let feed = admin.delete_category(category.as_str(), change).await?;
            format.show(&feed, || {
                format!(
                    "Deleted category {category}. Its events stay in Redis, for a new category of that name."
                )
            })
        }
    }
}

async fn open(connection: &Connection, category: &StreamName) -> Result<EventStore> {
    match EventStore::open(&connection.client().await?, category.as_str()).await {
        // Unwrap the SDK's error, so that `hint_for` recognises it.
        Err(rsc_event_store::Error::Client(error)) => Err(error.into()),
        opened => Ok(opened?),
    }
}

async fn describe(connection: &Connection, name: &StreamName, format: Format) -> Result<()> {
    let (admin, store) = (connection.admin().await?, open(connection, name).await?);
    let category = admin.audit_category(name.as_str()).await?;
    let found = rsc_event_store::inspect(&connection.direct_redis()?, &category).await?;
    let mut lags = Vec::new();
    for group in admin.groups(name.as_str()).await? {
        let lag = if found.missing.is_empty() {
            Some(store.lag(group.consumer_group.as_str()).await?)
        } else {
            None
        };
        lags.push((group.consumer_group, lag));
    }
    let result = json!({
        "category": category,
        "commits": found.commits,
        "missingBuckets": found.missing,
        "forkedBuckets": found.forked,
        "projections": Vec::from_iter(lags.iter().map(|(name, lag)| json!({ "name": name, "lag": lag }))),
    });
    format.show(&result, || {
        let mut rows = vec![
            ("Category", name.to_string()),
            (
                "History",
                format!("{} in {}", count(found.commits, "commit"), count(category.buckets, "bucket")),
            ),
            (
                "Feed",
                format!("{}; see `rscctl stream describe {name}`", count(category.feed.shard_count, "shard")),
            ),
        ];
        let broken = [("Missing buckets", &found.missing), ("Forked buckets", &found.forked)];
        rows.extend(
            broken.iter().filter(|(_, it)| !it.is_empty()).map(|(what, buckets)| (*what, list(*buckets))),
        );
        let projections = lags.iter().map(|(name, lag)| [name.to_string(), terminal::or_dash(*lag)]);
        format!(
            "{}\n\n{}",
            terminal::properties(rows),
            terminal::table(["PROJECTION", "COMMITS BEHIND"], projections)
        )
    })
}

async fn append(connection: &Connection, args: AppendArgs, format: Format) -> Result<()> {
    let mut events = Vec::new();
    match args.event_type {
        Some(event_type) => events.push(Event::new(event_type, args.payload.unwrap_or_default())),
        None => {
            let (mut source, mut bytes) = (Source::open(args.file.as_deref())?, 0);
            while let Some(line) = source.next::<EventLine>()? {
                let event = line.into_event(false).context(source.place)?;
                bytes += event.payload.len()
                    + event.metadata.iter().map(|(a, b)| a.len() + b.len()).sum::<usize>();
                events.push(event);
                let (most, most_bytes) = (limits::APPEND_EVENTS, limits::APPEND_BYTES);
                ensure!(
                    events.len() <= most && bytes <= most_bytes,
                    "{}: an append has at most {most} events and {most_bytes} bytes; nothing was stored",
                    source.place
                );
            }
        }
    }
    let store = open(connection, &args.category).await?;
    let appended = store.append(&args.aggregate, args.expect, &events).await?;
    flush_relay(&store).await;
    let result = json!({ "firstVersion": appended.first_version, "version": appended.version });
    format.show(&result, || {
        format!(
            "Appended {}. {} is at version {}.",
            count(events.len(), "event"),
            args.aggregate,
            appended.version
        )
    })
}

async fn read(store: &EventStore, args: &ReadArgs) -> Result<()> {
    let way = if args.backward { Read::backward() } else { Read::forward() };
    let (mut next, mut left) =
        (Some(args.from.map_or(way, |from| way.from(from))), args.max.unwrap_or(usize::MAX));
    while let Some(read) = next.filter(|_| left > 0) {
        let page = store.read_stream(&args.aggregate, read.limit(left)).await?;
        ensure!(
            page.version > 0,
            "aggregate {:?} of category `{}` has no event",
            args.aggregate,
            args.category
        );
        (next, left) = (page.next, left - page.events.len());
        for recorded in page.events {
            let mut line = EventLine::from(recorded.event);
            line.version = Some(recorded.version);
            terminal::print(serde_json::to_string(&line)?)?;
        }
    }
    Ok(())
}
