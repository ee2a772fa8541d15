//! `rscctl stream`: streams and their reshards.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rsc::api::{Change, Create, Migration, MigrationState, Stream, Update};
use rsc::{Admin, KeyLayout, StreamName};
use serde_json::json;

use crate::adopt;
use crate::connection::{Connection, change};
use crate::limits::POLL;
use crate::settings::{self, Settings, UpdateArgs};
use crate::storage;
use crate::terminal::{self, Format, count, list, or_dash, word};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a stream
    Create(CreateArgs),
    /// Take over shard keys that another coordinator made, with their groups, positions and pending entries
    Adopt(adopt::Args),
    /// List the streams
    List,
    /// Show a stream's settings and reshards, and its shards, records and memory on each Redis primary
    Describe { stream: StreamName },
    /// Change a stream's settings, while producers and consumers run
    Update(UpdateArgs),
    /// Change the number of shards, while producers and consumers run
    Scale {
        stream: StreamName,
        /// The new count; 0 stops producers and lets the groups drain the stream
        #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = shard_count(0))]
        shards: u32,
        /// Return once producers use the new shards, and every group with members has finished the old ones
        #[arg(long)]
        wait: bool,
    },
    /// Bring back the shard count from before the latest reshard
    Rollback {
        stream: StreamName,
        /// Return once producers use the old count again
        #[arg(long)]
        wait: bool,
    },
    /// Delete a stream with its groups and records
    Delete {
        stream: StreamName,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(crate) struct CreateArgs {
    stream: StreamName,
    /// How many shards, which is how many consumers of a group can work at once
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = shard_count(1))]
    shards: u32,
    #[command(flatten)]
    shape: Shape,
}

/// What a new stream is given besides its shards.
#[derive(clap::Args)]
pub(crate) struct Shape {
    #[command(flatten)]
    settings: Settings,
    /// How shards are named in Redis [default: balanced on a Redis Cluster, else plain]
    #[arg(long, value_name = "LAYOUT", ignore_case = true)]
    key_layout: Option<Layout>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Layout {
    /// `orders:3`, which version 1 consumers can read
    Plain,
    /// Spread evenly over a Redis Cluster's primaries
    Balanced,
}

impl From<Layout> for KeyLayout {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Plain => Self::Plain,
            Layout::Balanced => Self::Balanced,
        }
    }
}

/// What a destructive command needs to go ahead.
#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Go ahead although consumers are running
    #[arg(long)]
    force: bool,
}

impl Consent {
    pub(crate) fn to(&self, action: &str) -> Result<Change> {
        if !self.yes {
            terminal::confirm(action)?;
        }
        Ok(Change { force: Some(self.force), ..change() })
    }
}

pub(crate) fn shard_count(least: i64) -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(least..=i64::from(rsc::limits::SHARDS))
}

pub(crate) fn milliseconds(text: &str) -> Result<u64> {
    u64::try_from(humantime::parse_duration(text)?.as_millis()).context("it is too long")
}

pub(crate) fn duration(milliseconds: u64) -> String {
    humantime::format_duration(Duration::from_millis(milliseconds)).to_string()
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let admin = connection.admin().await?;
    match command {
        Command::Create(args) => create(&admin, args, format).await,
        Command::Adopt(args) => adopt::run(&admin, args, format).await,
        Command::Update(args) => settings::update(&admin, args, format).await,
        Command::List => show_all(&admin.streams().await?, format),
        Command::Describe { stream } => describe(&admin, stream.as_str(), format).await,
        Command::Scale { stream, shards, wait } => {
            let mut scaled = admin.scale(stream.as_str(), shards, change()).await?;
            if wait && let Some(reshard) = scaled.migrations.last_mut() {
                *reshard = see_through(&admin, stream.as_str(), &reshard.resharding_id).await?;
            }
            format.show(&scaled, || match scaled.migrations.last() {
                Some(reshard) => outcome(stream.as_str(), reshard),
                None => format!("Stream {stream} already has {}.", count(shards, "shard")),
            })
        }
        Command::Rollback { stream, wait } => {
            let latest = admin.migrations(stream.as_str()).await?.migrations.pop();
            let latest = latest.with_context(|| format!("stream `{stream}` has no reshard to roll back"))?;
            let mut reshard = admin.rollback(stream.as_str(), &latest.resharding_id, change()).await?;
            if wait {
                reshard = follow(&admin, stream.as_str(), &reshard.resharding_id).await?;
            }
            format.show(&reshard, || outcome(stream.as_str(), &reshard))
        }
        Command::Delete { stream, consent } => {
            let groups = count(admin.stream(stream.as_str()).await?.consumer_groups.len(), "group");
            let change =
                consent.to(&format!("delete stream `{stream}`, its {groups} and all its records"))?;
            let deleted = admin.delete_stream(stream.as_str(), change).await?;
            format.show(&deleted, || format!("Deleted stream {stream}."))
        }
    }
}

impl Shape {
    pub(crate) fn with(self, shards: Option<u32>) -> Create {
        let Update { keep, retention_ms, max_len, overflow, min_replicas, .. } = self.settings.given();
        Create {
            initial_shard_count: shards,
            requested_by: change().requested_by,
            key_layout: self.key_layout.map(Into::into),
            keep,
            retention_ms,
            max_len,
            overflow,
            min_replicas,
            ..Create::default()
        }
    }
}

async fn create(admin: &Admin, args: CreateArgs, format: Format) -> Result<()> {
    let options = args.shape.with(Some(args.shards));
    let min_replicas = options.min_replicas;
    let stream = admin.create_stream(args.stream.as_str(), options).await?;
    if min_replicas > Some(0) {
        settings::warn_of_missing_replicas(admin, &args.stream).await;
    }
    format.show(&stream, || {
        format!("Created stream {} with {}.", args.stream, count(stream.shard_count, "shard"))
    })
}

fn show_all(streams: &[Stream], format: Format) -> Result<()> {
    format.show(&json!({ "streams": streams }), || {
        let rows = streams.iter().map(|stream| {
            [
                stream.stream_prefix.to_string(),
                stream.shard_count.to_string(),
                word(stream.key_layout),
                stream.consumer_groups.len().to_string(),
                or_dash(stream.active_migration.as_ref().map(reshard_summary)),
            ]
        });
        terminal::table(["STREAM", "SHARDS", "LAYOUT", "GROUPS", "RESHARD"], rows)
    })
}

async fn describe(admin: &Admin, name: &str, format: Format) -> Result<()> {
    let (storage, reshards) = tokio::try_join!(admin.stream_shards(name), admin.migrations(name))?;
    let stream = &storage.stream;
    let mut result = serde_json::to_value(stream)?;
    result["shards"] = json!(storage.shards);
    result["primaries"] = json!(storage.primaries);
    result["migrations"] = json!(reshards.migrations);
    format.show(&result, || {
        let shape = [
            ("Stream", name.to_owned()),
            ("Shards", stream.shard_count.to_string()),
            ("Generation", stream.generation.to_string()),
            ("Key layout", word(stream.key_layout)),
            ("Groups", list(&stream.consumer_groups)),
        ];
        let mut text = terminal::properties(shape.into_iter().chain(settings::rows(&stream.settings)));
        text += &format!("\n\n{}", storage::tables(&storage));
        if !reshards.migrations.is_empty() {
            let rows = reshards.migrations.iter().map(|reshard| {
                [
                    reshard.resharding_id.clone(),
                    reshard_summary(reshard),
                    format!("{:.0}", reshard.created_at),
                    list(&reshard.waiting_for),
                    or_dash(reshard.failure.as_ref()),
                ]
            });
            text += &format!(
                "\n\n{}",
                terminal::table(["RESHARD", "STATE", "STARTED", "WAITING FOR", "FAILURE"], rows)
            );
        }
        text
    })
}

pub(crate) fn reshard_summary(reshard: &Migration) -> String {
    format!("{} -> {} {}", reshard.from_shard_count, reshard.to_shard_count, word(reshard.state))
}

fn is_undone(reshard: &Migration) -> bool {
    matches!(reshard.state, MigrationState::RollingBack | MigrationState::RolledBack)
}

fn outcome(stream: &str, reshard: &Migration) -> String {
    let (old, new) = (count(reshard.from_shard_count, "shard"), count(reshard.to_shard_count, "shard"));
    let watch = format!("Watch it with `rscctl stream describe {stream}`.");
    match reshard.state {
        MigrationState::Preparing | MigrationState::Active => {
            format!("Scaling {stream} from {old} to {new}. {watch}")
        }
        MigrationState::Draining => format!(
            "Stream {stream} has {new}. These groups move to them once they have read the older records: {}.",
            list(&reshard.waiting_for)
        ),
        MigrationState::Deprecated => format!("Stream {stream} has {new}."),
        MigrationState::RollingBack => format!("Rolling {stream} back to {old}. {watch}"),
        MigrationState::RolledBack => format!("Stream {stream} has {old} again."),
    }
}

/// [`follow`] for one who wants the new shard count.
pub(crate) async fn see_through(admin: &Admin, stream: &str, id: &str) -> Result<Migration> {
    let reshard = follow(admin, stream, id).await?;
    ensure!(!is_undone(&reshard), "the reshard was rolled back meanwhile");
    Ok(reshard)
}

/// Waits until a reshard can get no further by itself.
async fn follow(admin: &Admin, stream: &str, id: &str) -> Result<Migration> {
    let bar = terminal::progress("{spinner} {elapsed} {wide_msg}", None);
    let lost =
        || format!("the reshard goes on, but cannot be watched (see `rscctl stream describe {stream}`)");
    loop {
        let reshard = admin.migration(stream, id).await.with_context(lost)?;
        if let Some(failure) = &reshard.failure {
            bail!("the reshard was given up: {failure}");
        }
        let mut status = reshard_summary(&reshard);
        match reshard.state {
            MigrationState::Deprecated | MigrationState::RolledBack => return Ok(reshard),
            MigrationState::Draining => {
                match moving_group(admin, stream, &reshard).await.with_context(lost)? {
                    Some(group) => status += &format!(": {group}"),
                    None => return Ok(reshard),
                }
            }
            _ => {}
        }
        bar.set_message(status);
        tokio::time::sleep(POLL).await;
    }
}

/// Describes a group that will pass the reshard unaided. One with a backlog and no member never would.
async fn moving_group(admin: &Admin, stream: &str, reshard: &Migration) -> Result<Option<String>> {
    for name in &reshard.waiting_for {
        let view = match admin.group_shards(stream, name.as_str()).await {
            Err(rsc::Error::UnknownGroup { .. }) => continue,
            view => view?,
        };
        if !view.group.current_assignment_summary.is_empty() || view.total_lag == Some(0) {
            return Ok(Some(format!(
                "group {name} is finishing the old shards (lag {})",
                or_dash(view.total_lag)
            )));
        }
    }
    Ok(None)
}
