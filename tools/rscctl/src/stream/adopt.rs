//! `rscctl stream adopt`: takes over shard keys that exist in Redis.

use anyhow::Result;
use rsc::api::{Adopt, Adoption};
use rsc::{Admin, GroupName, Overflow, StreamFormat, StreamName};

use crate::args::shard_count;
use crate::settings::{self, Settings};
use crate::terminal::{self, Format, count, list, or_dash};

#[derive(clap::Args)]
#[command(
    mut_arg("keep", |arg| arg.help("Records that each shard keeps after every group has read them [default: all]")),
    mut_arg("retention", |arg| arg.help("How long records are kept after every group has read them [default: for ever]"))
)]
pub(crate) struct Args {
    stream: StreamName,
    /// The shard count that producers route by; refused unless it is that of the keys [default: counted]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = shard_count(1))]
    shards: Option<u32>,
    /// Take over this Redis group and leave the others alone; may be repeated [default: every group]
    #[arg(long = "group", value_name = "GROUP")]
    groups: Option<Vec<GroupName>>,
    /// Check and count, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: Settings,
    /// Do not ask before a setting that can drop unread records, or before packing
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(admin: &Admin, args: Args, format: Format) -> Result<()> {
    let settings = args.settings;
    if settings.overflow == Some(Overflow::DropOldest) && !args.yes && !args.dry_run {
        terminal::confirm(&format!("let full shards of `{}` drop records, read or not", args.stream))?;
    }
    if settings.format == Some(StreamFormat::Packed) {
        let effect = settings::packing_effect(format_args!("stream `{}`", args.stream));
        terminal::confirm_or_warn(args.yes || args.dry_run, &effect)?;
    }
    let options = Adopt {
        shard_count: args.shards,
        consumer_groups: args.groups,
        dry_run: Some(args.dry_run),
        ..settings.request().into()
    };
    let adoption = admin.adopt_stream(args.stream.as_str(), options).await?;
    format.show(&adoption, || describe(&adoption, settings.keep.or(settings.retention).is_some()))
}

fn describe(adoption: &Adoption, trims: bool) -> String {
    let Adoption { stream_prefix: stream, consumer_groups: groups, foreign_groups, .. } = adoption;
    let mut parts = vec![
        format!(
            "{} stream {stream} with {}, {} and {}.",
            if adoption.dry_run { "Would adopt" } else { "Adopted" },
            count(adoption.shard_count, "shard"),
            count(adoption.records, "record"),
            count(groups.len(), "group"),
        ),
        terminal::properties(settings::rows(&adoption.settings)),
    ];
    if !groups.is_empty() {
        let rows = groups.iter().map(|group| {
            [group.consumer_group.to_string(), or_dash(group.lag), group.pending_count.to_string()]
        });
        parts.push(terminal::table(["GROUP", "LAG", "PENDING"], rows));
    }
    if !foreign_groups.is_empty() {
        let names = list(foreign_groups.iter().map(|name| format!("{name:?}")));
        parts.push(format!("These Redis groups are left alone, and hold trimming back: {names}."));
    }
    if !trims {
        parts.push(format!(
            "Nothing is trimmed until `rscctl stream update {stream}` sets --keep or --retention."
        ));
    }
    parts.join("\n\n")
}
