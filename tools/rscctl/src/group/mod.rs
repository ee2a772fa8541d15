//! `rscctl group`: consumer groups, their members and their lag.

mod admin;

use anyhow::Result;
use rsc::api::{Create, Group, GroupShards};
use rsc::{Admin, GroupName, StreamName};
use serde_json::json;

use crate::args::{Confirmation, Start, milliseconds};
use crate::connection::{Connection, change};
use crate::display::{duration, lag, order_warning, owner, reshard_summary};
use crate::terminal::{self, Format, count, or_dash, word};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a group
    Create(CreateArgs),
    /// List the groups of one stream, or of all
    List { stream: Option<StreamName> },
    /// Show a group's members, each shard's owner, position and lag, and why it is not moving
    Describe { stream: StreamName, group: GroupName },
    #[command(flatten)]
    Admin(admin::Command),
    /// Delete a group with its positions and dead letters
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
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let admin = connection.admin().await?;
    match command {
        Command::Create(args) => create(&admin, args, format).await,
        Command::Admin(command) => admin::run(command, &admin, format).await,
        Command::List { stream } => list(&admin, stream, format).await,
        Command::Describe { stream, group } => {
            let view = admin.group_shards(stream.as_str(), group.as_str()).await?;
            let mut result = serde_json::to_value(&view.group)?;
            result["shards"] = json!(view.shards);
            result["totalLag"] = json!(view.total_lag);
            result["members"] = json!(view.members);
            result["obstacles"] = json!(view.obstacles);
            result["unguardedMembers"] = json!(view.unguarded_members);
            format.show(&result, || describe(&view))
        }
        Command::Delete { stream, group, confirmation } => {
            admin.group(stream.as_str(), group.as_str()).await?;
            let change = confirmation.confirm(&format!(
                "delete group `{group}` of stream `{stream}` with its positions and dead letters"
            ))?;
            let deleted = admin.delete_group(stream.as_str(), group.as_str(), change).await?;
            format.show(&deleted, || format!("Deleted group {group} of stream {stream}."))
        }
    }
}

async fn create(admin: &Admin, args: CreateArgs, format: Format) -> Result<()> {
    let CreateArgs { stream, group, start_from, member_lease } = args;
    let stream_is_new = match admin.stream(stream.as_str()).await {
        Err(rsc::Error::UnknownStream(_)) => true,
        known => known.map(|_| false)?,
    };
    let options = Create {
        requested_by: change().requested_by,
        start_from: Some(start_from.into()),
        member_lease_ms: member_lease,
        ..Create::default()
    };
    let created = admin.create_group(stream.as_str(), group.as_str(), options).await?;
    if stream_is_new {
        let shards = count(created.shard_count, "shard");
        terminal::note(format!("note: stream {stream} did not exist, and was created with {shards}"));
    }
    format.show(&created, || format!("Created group {group} of stream {stream}."))
}

async fn list(admin: &Admin, stream: Option<StreamName>, format: Format) -> Result<()> {
    let mut groups = Vec::new();
    match stream {
        Some(stream) => groups = admin.groups(stream.as_str()).await?,
        None => {
            for stream in admin.streams().await?.iter().filter(|stream| !stream.consumer_groups.is_empty()) {
                match admin.groups(stream.stream_prefix.as_str()).await {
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
                state(group),
                group.current_assignment_summary.len().to_string(),
                group.shard_count.to_string(),
                or_dash(group.active_migration.as_ref().map(reshard_summary)),
            ]
        });
        terminal::table(["STREAM", "GROUP", "STATE", "MEMBERS", "SHARDS", "RESHARD"], rows)
    })
}

fn describe(view: &GroupShards) -> String {
    let group = &view.group;
    let mut text = terminal::properties([
        ("Group", group.consumer_group.to_string()),
        ("Stream", group.stream_prefix.to_string()),
        ("State", state(group)),
        ("Generation", group.generation.to_string()),
        ("Reshard", or_dash(group.active_migration.as_ref().map(reshard_summary))),
        ("Member lease", duration(group.member_lease_ms)),
        ("Lag", lag(view.total_lag)),
        ("Dead letters", lag(view.shards.iter().map(|shard| shard.dead_letters).sum())),
    ]);
    let warning = order_warning(&view.unguarded_members, view.unguarded_members.len());
    text.extend(warning.map(|warning| format!("\n\nWarning: {warning}.")));
    if !view.obstacles.is_empty() {
        text += "\n\nHeld up by:";
        text.extend(view.obstacles.iter().map(|obstacle| format!("\n- {}", obstacle.message)));
    }
    if !group.current_assignment_summary.is_empty() {
        let members = view.members.iter().map(|member| {
            [
                member.member_id.to_string(),
                or_dash(group.current_assignment_summary.get(&member.member_id)),
                or_dash(group.target_assignment_summary.get(&member.member_id)),
                if member.static_member { "yes" } else { "no" }.into(),
                or_dash(member.last_heard_ms_ago.map(|ms| format!("{}s ago", ms / 1000))),
            ]
        });
        text +=
            &format!("\n\n{}", terminal::table(["MEMBER", "SHARDS", "TARGET", "STATIC", "HEARD"], members));
    }
    let shards = view.shards.iter().map(|shard| {
        [
            shard.shard_index.to_string(),
            owner(shard),
            or_dash(shard.position),
            lag(shard.lag),
            or_dash(shard.length),
        ]
    });
    format!("{text}\n\n{}", terminal::table(["SHARD", "OWNER", "POSITION", "LAG", "LENGTH"], shards))
}

fn state(group: &Group) -> String {
    word(group.state) + if group.paused { ", paused" } else { "" }
}
