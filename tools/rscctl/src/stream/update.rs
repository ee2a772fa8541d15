//! `rscctl stream update`: changes a stream's settings.

use anyhow::{Result, ensure};
use rsc::{Admin, StreamName};

use crate::settings::{Settings, drops_more, rows};
use crate::terminal::{self, Format, count};

#[derive(clap::Args)]
pub(crate) struct Args {
    stream: StreamName,
    #[command(flatten)]
    settings: Settings,
    /// Do not ask before a change that can drop unread records
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(admin: &Admin, args: Args, format: Format) -> Result<()> {
    let (name, given) = (args.stream.as_str(), args.settings);
    let (mut flags, values): (Vec<_>, Vec<_>) = given.spelled().into_iter().unzip();
    let last = flags.pop().unwrap_or_default();
    ensure!(
        values.iter().any(Option::is_some),
        "name a setting to change: --{} or --{last}",
        flags.join(", --")
    );
    if let Some(max_len) = drops_more(&admin.stream(name).await?.settings, &given)
        && !args.yes
    {
        let kept = count(max_len, "record");
        terminal::confirm(&format!(
            "let each shard of `{name}` drop all but its newest {kept}, read or not"
        ))?;
    }
    let stream = admin.update_stream(name, given.request()).await?;
    format
        .show(&stream, || format!("Updated stream {name}.\n{}", terminal::properties(rows(&stream.settings))))
}
