//! `rscctl group`: consumer groups, their members and their lag.

mod admin;
mod describe;
pub(crate) mod held;

use anyhow::Result;
use futures_util::StreamExt;
use rsc::api::{Create, UpdateGroup};
use rsc::{Admin, GroupName, StreamName};
use serde_json::json;

use crate::args::{Confirmation, GroupPath, Order, Start, milliseconds};
use crate::connection::{Connection, change};
use crate::display::{duration, reshard_summary};
use crate::limits::STREAMS_AT_ONCE;
use crate::outputs;
use crate::terminal::{self, Format, count, or_dash, word};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a group
    Create(CreateArgs),
    /// Change a group's order or timings while it runs
    Update(UpdateArgs),
    /// List the groups of one stream, or of all
    List { stream: Option<StreamName> },
    /// Show a group's members, shards, slices and held keys, its lag, and why it is not moving
    Describe(GroupPath),
    /// List the keys that a group has set aside because they fail or wait
    Held(held::ListArgs),
    #[command(flatten)]
    Admin(admin::Command),
    /// Delete a group with its positions, dead letters and waiting outputs
    Delete {
        stream: StreamName,
        group: GroupName,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub(crate) struct CreateArgs {
    stream: StreamName,
    group: GroupName,
    /// Where the group begins
    #[arg(long, value_name = "WHERE", default_value = "earliest", ignore_case = true)]
    start_from: Start,
    /// How long a silent member keeps its shards, from 2s [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    member_lease: Option<u64>,
    /// Which records are handled in order
    #[arg(long, value_name = "ORDER", default_value = "shard", ignore_case = true)]
    order: Order,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct UpdateArgs {
    #[command(flatten)]
    target: GroupPath,
    /// Which records are handled in order
    #[arg(long, group = "change", value_name = "ORDER", ignore_case = true)]
    order: Option<Order>,
    /// How long a silent member keeps its shards, from 2s
    #[arg(long, group = "change", value_name = "DURATION", value_parser = milliseconds)]
    member_lease: Option<u64>,
    /// How long a member may take to give a shard up
    #[arg(long, group = "change", value_name = "DURATION", value_parser = milliseconds)]
    rebalance_timeout: Option<u64>,
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let admin = connection.admin().await?;
    match command {
        Command::Create(args) => create(&admin, args, format).await,
        Command::Admin(command) => admin::run(command, &admin, format).await,
        Command::List { stream } => list(&admin, stream, format).await,
        Command::Update(args) => update(&admin, args, format).await,
        Command::Describe(target) => describe::run(target, &admin, format).await,
        Command::Held(args) => held::list(args, &admin, format).await,
        Command::Delete { stream, group, confirmation } => {
            let loss = outputs::loss(&admin, &stream, Some(&group)).await?;
            let change = confirmation.confirm(&format!(
                "delete group `{group}` of stream `{stream}` with its positions and dead letters{loss}"
            ))?;
            let deleted = admin.delete_group(stream.as_str(), group.as_str(), change).await?;
            format.show(&deleted, || format!("Deleted group {group} of stream {stream}."))
        }
    }
}

async fn create(admin: &Admin, args: CreateArgs, format: Format) -> Result<()> {
    let CreateArgs { stream, group, start_from, member_lease, order } = args;
    let stream_is_new = match admin.stream(stream.as_str()).await {
        Err(rsc::Error::UnknownStream(_)) => true,
        known => known.map(|_| false)?,
    };
    let options = Create {
        requested_by: change().requested_by,
        start_from: Some(start_from.into()),
        member_lease_ms: member_lease,
        order: Some(order.into()),
        ..Create::default()
    };
    let created = admin.create_group(stream.as_str(), group.as_str(), options).await?;
    if stream_is_new {
        let shards = count(created.shard_count, "shard");
        terminal::note(format!("note: stream {stream} did not exist, and was created with {shards}"));
    }
    format.show(&created, || format!("Created group {group} of stream {stream}."))
}

async fn update(admin: &Admin, args: UpdateArgs, format: Format) -> Result<()> {
    let UpdateArgs { target: GroupPath { stream, group }, order, member_lease, rebalance_timeout } = args;
    let update = UpdateGroup {
        order: order.map(Into::into),
        member_lease_ms: member_lease,
        rebalance_timeout_ms: rebalance_timeout,
    };
    let updated = admin.update_group(stream.as_str(), group.as_str(), &update).await?;
    format.show(&updated, || {
        let (order, lease) = (word(updated.order), duration(updated.member_lease_ms));
        format!(
            "Updated group {group} of stream {stream}. It is ordered by {order}, with a lease of {lease}."
        )
    })
}

async fn list(admin: &Admin, stream: Option<StreamName>, format: Format) -> Result<()> {
    let mut groups = Vec::new();
    match stream {
        Some(stream) => groups = admin.groups(stream.as_str()).await?,
        None => {
            let streams = admin.streams().await?.into_iter().filter(|it| !it.consumer_groups.is_empty());
            let mut lists = futures_util::stream::iter(streams)
                .map(async |stream| admin.groups(stream.stream_prefix.as_str()).await)
                .buffered(STREAMS_AT_ONCE);
            while let Some(list) = lists.next().await {
                match list {
                    Err(rsc::Error::UnknownStream(_)) => {}
                    more => groups.extend(more?),
                }
            }
        }
    }
    format.show(&json!({ "groups": groups }), || {
        let rows = groups.iter().map(|group| {
            [
                group.stream_prefix.to_string(),
                group.consumer_group.to_string(),
                describe::state(group),
                word(group.order),
                group.current_assignment_summary.len().to_string(),
                group.shard_count.to_string(),
                or_dash(group.active_migration.as_ref().map(reshard_summary)),
            ]
        });
        terminal::table(["STREAM", "GROUP", "STATE", "ORDER", "MEMBERS", "SHARDS", "RESHARD"], rows)
    })
}
