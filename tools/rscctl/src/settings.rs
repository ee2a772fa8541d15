//! The settings that `rscctl stream create` and `rscctl stream update` share.

use anyhow::{Result, ensure};
use rsc::api::{Stream, Update};
use rsc::{Admin, MinReplicas, Overflow, StreamName, StreamSettings};
use rsc_core::tuning::MAX_SETTING;

use crate::connection::change;
use crate::stream::{duration, milliseconds};
use crate::terminal::{self, Format, count, word};

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// Records that each shard keeps after every group has read them [at first: 100000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    keep: Option<u64>,
    /// How long records are kept after every group has read them [at first: 24h]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    retention: Option<u64>,
    /// Unread records at which a shard is full [at first: 1000000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_len: Option<u64>,
    /// What a full shard does [at first: push-back]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    overflow: Option<Policy>,
    /// Redis replicas that must have a record before its send succeeds [at first: auto, one once Redis has had one]
    #[arg(long, value_name = "auto|N", allow_negative_numbers = true)]
    min_replicas: Option<MinReplicas>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Policy {
    /// Producers wait until the slowest group catches up
    PushBack,
    /// The oldest records are dropped, read or not
    DropOldest,
}

impl From<Policy> for Overflow {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::PushBack => Self::PushBack,
            Policy::DropOldest => Self::DropOldest,
        }
    }
}

impl Settings {
    pub(crate) fn given(&self) -> Update {
        Update {
            keep: self.keep,
            retention_ms: self.retention,
            max_len: self.max_len,
            overflow: self.overflow.map(Into::into),
            ..Update::default()
        }
        .with_replicas(self.min_replicas)
    }
}

#[derive(clap::Args)]
pub(crate) struct UpdateArgs {
    stream: StreamName,
    #[command(flatten)]
    settings: Settings,
    /// Do not ask before a change that can drop unread records
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn update(admin: &Admin, args: UpdateArgs, format: Format) -> Result<()> {
    let (name, given) = (args.stream.as_str(), args.settings.given());
    ensure!(
        given != Update::default(),
        "name a setting to change: --keep, --retention, --max-len, --overflow or --min-replicas"
    );
    if let Some(max_len) = drops_more(&admin.stream(name).await?.settings, &given)
        && !args.yes
    {
        let kept = count(max_len, "record");
        terminal::confirm(&format!(
            "let each shard of `{name}` drop all but its newest {kept}, read or not"
        ))?;
    }
    let stream: Stream =
        admin.update_stream(name, Update { requested_by: change().requested_by, ..given }).await?;
    format
        .show(&stream, || format!("Updated stream {name}.\n{}", terminal::properties(rows(&stream.settings))))
}

/// If `given` lets a shard drop unread records that it would keep now: the length beyond which it does.
pub(crate) fn drops_more(old: &StreamSettings, given: &Update) -> Option<u64> {
    let max_len = given.max_len.unwrap_or(old.max_len);
    let drops = given.overflow.unwrap_or(old.overflow) == Overflow::DropOldest;
    (drops && (old.overflow != Overflow::DropOldest || max_len < old.max_len)).then_some(max_len)
}

/// Repeats what health says against a new stream's `minReplicas`. A create may come before the replicas do,
/// so it is not refused.
pub(crate) async fn warn_of_missing_replicas(admin: &Admin, stream: &StreamName) {
    let problems = admin.health().await.ok().and_then(|health| health.problems).unwrap_or_default();
    let subject = format!("stream `{stream}`:");
    for problem in problems.iter().filter(|problem| problem.starts_with(&subject)) {
        terminal::note(format!("warning: {problem}"));
    }
}

pub(crate) fn rows(settings: &StreamSettings) -> [(&'static str, String); 4] {
    let full =
        format!("{} a shard, then {}", count(settings.max_len, "unread record"), word(settings.overflow));
    let replicas = match settings.replicas() {
        MinReplicas { count, auto: true } => format!("auto, now {count}"),
        fixed => fixed.to_string(),
    };
    let or_unlimited = |value, text| if value < MAX_SETTING { text } else { "no limit".to_owned() };
    [
        ("Keep", or_unlimited(settings.keep, format!("{} a shard", count(settings.keep, "read record")))),
        ("Retention", or_unlimited(settings.retention_ms, duration(settings.retention_ms))),
        ("Max length", full),
        ("Min replicas", replicas),
    ]
}
