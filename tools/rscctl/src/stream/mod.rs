//! `rscctl stream`: streams and their reshards.

mod adopt;
mod autoscaling;
mod peek;
mod producers;
pub(crate) mod storage;
mod update;

use anyhow::{Context, Result};
use rsc::api::Stream;
use rsc::{Admin, StreamName};
use serde_json::json;

use crate::args::{Confirmation, shard_count};
use crate::connection::{Connection, change};
use crate::display::{order_warning, reshard_summary};
use crate::outputs;
use crate::reshard::{follow, forecast, outcome, wait_for_completion};
use crate::settings::{self, StreamOptions};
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
    /// Print a stream's records as JSON lines, without a group and without changing anything
    Peek(peek::Args),
    /// List a stream's named producers, and how far each has come
    Producers { stream: StreamName },
    /// Free a named producer's name, so that its next run stores the whole input again
    ForgetProducer(producers::ForgetArgs),
    /// Change a stream's settings, while producers and consumers run
    Update(update::Args),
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
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub(crate) struct CreateArgs {
    stream: StreamName,
    /// How many shards, which is how many consumers of a group can work at once
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = shard_count(1))]
    shards: u32,
    #[command(flatten)]
    stream_options: StreamOptions,
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    if let Command::Peek(args) = command {
        return peek::run(args, connection).await;
    }
    let admin = connection.admin().await?;
    match command {
        Command::Peek(_) => unreachable!("it makes its own connection"),
        Command::Create(args) => create(&admin, args, format).await,
        Command::Adopt(args) => adopt::run(&admin, args, format).await,
        Command::Update(args) => update::run(&admin, args, format).await,
        Command::Producers { stream } => producers::list(&admin, stream.as_str(), format).await,
        Command::ForgetProducer(args) => producers::forget(&admin, args, format).await,
        Command::List => show_all(&admin.streams().await?, format),
        Command::Describe { stream } => describe(&admin, stream.as_str(), format).await,
        Command::Scale { stream, shards, wait } => {
            let delays = forecast(&admin, stream.as_str()).await;
            let settings = admin.stream(stream.as_str()).await?.settings;
            let mut scaled = admin.scale(stream.as_str(), shards, change()).await?;
            if scaled.migrations.iter().any(|it| it.from_shard_count != it.to_shard_count) {
                delays.iter().for_each(terminal::note);
            }
            autoscaling::override_note(&settings, shards).iter().for_each(terminal::note);
            if wait && let Some(reshard) = scaled.migrations.last_mut() {
                *reshard = wait_for_completion(&admin, stream.as_str(), &reshard.resharding_id).await?;
            }
            format.show(&scaled, || match scaled.migrations.last() {
                Some(reshard) => outcome(stream.as_str(), reshard),
                None => format!("Stream {stream} already has {}.", count(shards, "shard")),
            })
        }
        Command::Rollback { stream, wait } => {
            let latest = admin.migrations(stream.as_str()).await?.migrations.pop();
            let latest = latest.with_context(|| format!("stream `{stream}` has no reshard to roll back"))?;
            let delays = forecast(&admin, stream.as_str()).await;
            let mut reshard = admin.rollback(stream.as_str(), &latest.resharding_id, change()).await?;
            delays.iter().for_each(terminal::note);
            if wait {
                reshard = follow(&admin, stream.as_str(), &reshard.resharding_id).await?;
            }
            format.show(&reshard, || outcome(stream.as_str(), &reshard))
        }
        Command::Delete { stream, confirmation } => {
            let groups = count(admin.stream(stream.as_str()).await?.consumer_groups.len(), "group");
            let loss = outputs::loss(&admin, &stream, None).await?;
            let change = confirmation
                .confirm(&format!("delete stream `{stream}`, its {groups} and all its records{loss}"))?;
            let deleted = admin.delete_stream(stream.as_str(), change).await?;
            format.show(&deleted, || format!("Deleted stream {stream}."))
        }
    }
}

async fn create(admin: &Admin, args: CreateArgs, format: Format) -> Result<()> {
    let options = args.stream_options.request(Some(args.shards));
    let min_replicas = options.min_replicas;
    let stream = admin.create_stream(args.stream.as_str(), options).await?;
    if min_replicas != Some(0) {
        settings::warn_of_missing_replicas(admin, &args.stream).await;
    }
    format.show(&stream, || {
        format!("Created stream {} with {}.", args.stream, count(stream.shard_count, "shard"))
    })?;
    stream.durability.iter().for_each(terminal::note);
    Ok(())
}

fn show_all(streams: &[Stream], format: Format) -> Result<()> {
    format.show(&json!({ "streams": streams }), || {
        let rows = streams.iter().map(|stream| {
            [
                stream.stream_prefix.to_string(),
                stream.shard_count.to_string(),
                word(stream.key_layout),
                word(stream.settings.format),
                stream.consumer_groups.len().to_string(),
                or_dash(stream.active_migration.as_ref().map(reshard_summary)),
            ]
        });
        terminal::table(["STREAM", "SHARDS", "LAYOUT", "FORMAT", "GROUPS", "RESHARD"], rows)
    })
}

async fn describe(admin: &Admin, name: &str, format: Format) -> Result<()> {
    let (storage, reshards, detail) =
        tokio::try_join!(admin.stream_shards(name), admin.migrations(name), admin.stream_detail(name, 0))?;
    let unordered = Vec::from_iter(detail.stream.groups.iter().filter_map(|group| {
        let warning = order_warning(&group.unguarded_members, group.unguarded_member_count as usize)?;
        Some((&group.consumer_group, warning))
    }));
    let stream = &storage.stream;
    let mut result = serde_json::to_value(stream)?;
    result["shards"] = json!(storage.shards);
    result["primaries"] = json!(storage.primaries);
    result["migrations"] = json!(reshards.migrations);
    result["namedProducers"] = json!(detail.stream.named_producers);
    result["autoscaling"] = json!(detail.stream.autoscaling);
    result["autoscaleDecisions"] = json!(detail.autoscale_decisions);
    result["unorderedGroups"] = unordered.iter().map(|(group, _)| group.as_str()).collect();
    format.show(&result, || {
        let summary = [
            ("Stream", name.to_owned()),
            ("Shards", stream.shard_count.to_string()),
            ("Generation", stream.generation.to_string()),
            ("Key layout", word(stream.key_layout)),
            ("Groups", list(&stream.consumer_groups)),
        ];
        let names = detail.stream.named_producers.filter(|&names| names > 0);
        let names = names.map(|names| ("Named producers", names.to_string()));
        let mut text =
            terminal::properties(summary.into_iter().chain(names).chain(settings::rows(&stream.settings)));
        text.extend(
            unordered.iter().map(|(group, warning)| format!("\n\nWarning: group {group}: {warning}.")),
        );
        text.extend(settings::draining_note(stream).map(|note| format!("\n\n{note}")));
        text.extend(storage::foreign_readers(&storage).map(|warning| format!("\n\nWarning: {warning}.")));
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
        text.extend(autoscaling::report(&detail).map(|part| format!("\n\n{part}")));
        text
    })
}
