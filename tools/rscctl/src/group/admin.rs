//! The `rscctl group` commands that act on a running group: seek, skip, retry, pause, resume and evict.

use anyhow::{Context, Result, bail, ensure};
use rsc::api::{GroupShards, ObstacleKind, Seek, SeekEstimate, SeekTarget, SkipRecord};
use rsc::{Admin, EntryId, MemberId, ShardIndex};

use super::held::{self, Key};
use crate::args::GroupPath;
use crate::display::held_counts;
use crate::terminal::{self, Format, count};
use crate::time::{Time, time};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Move a group's position, to replay records or to pass them over
    Seek(SeekArgs),
    /// Make a stuck record, or the records of a held key, dead letters
    Skip(SkipArgs),
    /// Make a held key's next attempt due now
    #[command(mut_group("held", |key| key.required(true)))]
    Retry {
        #[command(flatten)]
        target: GroupPath,
        #[command(flatten)]
        key: Key,
    },
    /// Stop a group's reading; its consumers stay connected
    Pause(GroupPath),
    /// Let a paused group read again
    Resume(GroupPath),
    /// Remove a member without waiting for its lease; a live one joins again
    Evict {
        #[command(flatten)]
        target: GroupPath,
        member: MemberId,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true))]
pub(crate) struct SeekArgs {
    #[command(flatten)]
    target: GroupPath,
    /// To the oldest record that is kept
    #[arg(long, group = "to")]
    earliest: bool,
    /// Past every record that exists now
    #[arg(long, group = "to")]
    latest: bool,
    /// To the first record stored then or later: 2026-01-31T09:00:00Z, or an age such as 2h by Redis's clock
    #[arg(long, group = "to", value_name = "TIME", value_parser = time)]
    time: Option<Time>,
    /// Count what would be replayed and skipped, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub(crate) struct SkipArgs {
    #[command(flatten)]
    target: GroupPath,
    /// The record's shard [default: the only one that is stuck]
    #[arg(long, value_name = "N", conflicts_with = "held")]
    shard: Option<u32>,
    /// The record's id [default: the shard's stuck record, or its next if it has no owner]
    #[arg(long, value_name = "ID", requires = "shard", conflicts_with = "held")]
    id: Option<EntryId>,
    #[command(flatten)]
    key: Key,
    /// Give up all of the key's held records, and not only the first
    #[arg(long, requires = "held", conflicts_with = "shard")]
    all: bool,
    /// Kept with the dead letter
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(command: Command, admin: &Admin, format: Format) -> Result<()> {
    match command {
        Command::Seek(args) => seek(args, admin, format).await,
        Command::Skip(args) => skip(args, admin, format).await,
        Command::Retry { target, key } => held::retry(target, key, admin, format).await,
        Command::Pause(GroupPath { stream, group }) => {
            let paused = admin.pause(stream.as_str(), group.as_str()).await?;
            format.show(&paused, || {
                format!("Paused group {group}. Its members finish the records that they have in hand.")
            })
        }
        Command::Resume(GroupPath { stream, group }) => {
            let resumed = admin.resume(stream.as_str(), group.as_str()).await?;
            format.show(&resumed, || format!("Resumed group {group}."))
        }
        Command::Evict { target: GroupPath { stream, group }, member, yes } => {
            terminal::confirm_unless(
                yes,
                &format!("evict {member:?} from group `{group}`, which repeats its uncommitted records"),
            )?;
            let left = admin.evict(stream.as_str(), group.as_str(), member.as_str()).await?;
            format.show(&left, || format!("Evicted {member} from group {group}."))
        }
    }
}

async fn seek(args: SeekArgs, admin: &Admin, format: Format) -> Result<()> {
    let SeekArgs { target: GroupPath { stream, group }, earliest, time, dry_run, yes, .. } = args;
    let time = match time {
        Some(time) => Some(time.resolve_past(admin, stream.as_str()).await?),
        None => None,
    };
    let (to, place) = match time {
        Some(time) => (SeekTarget::Time, time.to_string()),
        None if earliest => (SeekTarget::Earliest, "the earliest record".into()),
        None => (SeekTarget::Latest, "the end".into()),
    };
    let ask = async |dry_run| admin.seek(stream.as_str(), group.as_str(), Seek { to, time, dry_run }).await;
    if dry_run || !yes {
        let trial = ask(true).await?;
        let action =
            format!("move group `{group}` to {place}, {}", effect(trial.estimate.unwrap_or_default()));
        if dry_run {
            return format.show(&trial, || format!("This would {action}. Nothing was changed."));
        }
        terminal::confirm(&action)?;
    }
    format.show(&ask(false).await?, || format!("Moved group {group} to {place}."))
}

fn effect(SeekEstimate { replayed, skipped, uncounted_shards }: SeekEstimate) -> String {
    let counted =
        format!("replaying {} and skipping {}", count(replayed, "record"), count(skipped, "record"));
    match uncounted_shards {
        0 => counted,
        shards => {
            format!("{counted}, and more in {} that could not be counted in time", count(shards, "shard"))
        }
    }
}

async fn skip(args: SkipArgs, admin: &Admin, format: Format) -> Result<()> {
    let SkipArgs { target, shard, id, key, all, reason, yes } = args;
    if let Some((hash, name)) = key.resolve() {
        return held::skip(target, held::Skip { hash, name, all, reason, yes }, admin, format).await;
    }
    let GroupPath { stream, group } = target;
    let (shard_index, record_id) = match (shard.map(ShardIndex), id) {
        (Some(shard), Some(id)) => (shard, id),
        (shard, _) => record_to_skip(&admin.group_shards(stream.as_str(), group.as_str()).await?, shard)?,
    };
    let record = format!("record {record_id} of shard {shard_index}");
    terminal::confirm_unless(yes, &format!("make {record} a dead letter of group `{group}`"))?;
    let skipped =
        admin.skip(stream.as_str(), group.as_str(), SkipRecord { shard_index, record_id, reason }).await?;
    format.show(&skipped, || match skipped.letter {
        Some(letter) => format!("Skipped {record}. It is dead letter {letter}."),
        None => format!("The group had already acknowledged or given up {record}."),
    })
}

/// The record to skip, if the arguments leave only one candidate.
fn record_to_skip(view: &GroupShards, shard: Option<ShardIndex>) -> Result<(ShardIndex, EntryId)> {
    // A record that waits as its handler asked is not stuck, so its shard has to be named.
    let stuck = view.obstacles.iter().filter(|it| it.kind != ObstacleKind::DelayedRecord || shard.is_some());
    let stuck = stuck.filter_map(|it| Some((*it.shards.first()?, it.record.as_ref()?.record_id)));
    let stuck = Vec::from_iter(stuck.filter(|(index, _)| shard.is_none_or(|shard| shard == *index)));
    match (&stuck[..], shard) {
        ([only], _) => Ok(*only),
        ([], None) if held_counts(view).keys > 0 => bail!(
            "no record is stuck, but the group holds keys; name one with --key, as `rscctl group held {} {}` lists them",
            view.group.stream_prefix,
            view.group.consumer_group
        ),
        ([], None) => bail!(
            "no member reports a stuck record; name one with --shard, and --id if the shard has an owner"
        ),
        (_, None) => {
            bail!("shards {} are stuck; choose one with --shard", terminal::list(stuck.iter().map(|it| it.0)))
        }
        ([_, ..], Some(shard)) => {
            let ids = terminal::list(stuck.iter().map(|it| it.1));
            bail!("records {ids} are stuck in slices of shard {shard}; choose one with --id")
        }
        ([], Some(shard)) => {
            let row = view.shards.iter().find(|row| row.shard_index == shard);
            let row = row.with_context(|| format!("the stream has no shard {shard}"))?;
            ensure!(row.position.is_some(), "Redis did not answer for shard {shard}");
            let next =
                row.next_record_id.with_context(|| format!("the group has read all of shard {shard}"))?;
            ensure!(
                row.owner.is_none(),
                "the owner of shard {shard} reports no stuck record; add --id {next} to skip its next"
            );
            Ok((shard, next))
        }
    }
}
