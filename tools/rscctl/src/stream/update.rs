//! `rscctl stream update`: changes a stream's settings.

use anyhow::{Result, ensure};
use rsc::{Admin, StreamName};

use crate::settings::{Settings, draining_note, drops_more, packing_effect, packs, rows};
use crate::terminal::{self, Format, count};

#[derive(clap::Args)]
pub(crate) struct Args {
    stream: StreamName,
    #[command(flatten)]
    settings: Settings,
    /// Do not ask before a change that can drop unread records, or a change to packed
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
    let old = admin.stream(name).await?.settings;
    if let Some(max_len) = drops_more(&old, &given)
        && !args.yes
    {
        let kept = count(max_len, "record");
        terminal::confirm(&format!(
            "let each shard of `{name}` drop all but its newest {kept}, read or not"
        ))?;
    }
    if packs(&old, &given) {
        let mut effect = packing_effect(format_args!("stream `{name}`"));
        if admin.category(name).await.is_ok() {
            effect += ". It is a category's feed, so event store programs of 0.1.0 stop too, also those that only read";
        }
        terminal::confirm_or_warn(args.yes, &effect)?;
    }
    let stream = admin.update_stream(name, given.request()).await?;
    format.show(&stream, || {
        format!("Updated stream {name}.\n{}", terminal::properties(rows(&stream.settings)))
    })?;
    draining_note(&stream).filter(|_| given.format.is_some()).iter().for_each(terminal::note);
    Ok(())
}
