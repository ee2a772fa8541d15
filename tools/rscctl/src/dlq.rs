//! `rscctl dlq`: a group's dead letters.

use anyhow::{Result, bail, ensure};
use rsc::Admin;
use rsc::api::{DeadLetter, FailedLetter, LetterId, OpenedLetter};
use rsc::limits::LETTERS_AT_ONCE;
use serde_json::json;

use crate::args::GroupPath;
use crate::connection::Connection;
use crate::limits::{SHOWN_ERROR_CHARS, SHOWN_PROBLEMS};
use crate::record_json::{Fields, Text};
use crate::terminal::{self, Format, count, or_dash, word};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a group's dead letters, by shard and oldest first
    List {
        #[command(flatten)]
        target: GroupPath,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        /// Go on after this letter
        #[arg(long, value_name = "LETTER")]
        after: Option<LetterId>,
    },
    /// Show one dead letter with its record
    Show {
        #[command(flatten)]
        target: GroupPath,
        letter: LetterId,
    },
    /// Send dead letters to their group again, behind the records that exist now
    Redrive(Selection),
    /// Delete dead letters for good
    Purge(Selection),
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    #[command(flatten)]
    target: GroupPath,
    /// Their ids, as `dlq list` shows them
    #[arg(value_name = "LETTER", required_unless_present = "all")]
    letters: Vec<LetterId>,
    /// All that the group has now
    #[arg(long, conflicts_with = "letters")]
    all: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let admin = connection.admin().await?;
    match command {
        Command::List { target, limit, after } => {
            let (letters, next) =
                list_letters(&admin, &target, after, limit as usize, |letter| letter).await?;
            format.show(&json!({ "letters": letters, "next": next }), || table(&letters))?;
            if let Some(next) = next.filter(|_| format == Format::Text) {
                terminal::note(format!("note: there may be more; go on with --after {next}"));
            }
            Ok(())
        }
        Command::Show { target, letter } => {
            show(admin.dead_letter(target.stream.as_str(), target.group.as_str(), letter).await?, format)
        }
        Command::Redrive(selection) => redrive_or_purge(&admin, selection, true, format).await,
        Command::Purge(selection) => redrive_or_purge(&admin, selection, false, format).await,
    }
}

async fn list_letters<T>(
    admin: &Admin,
    GroupPath { stream, group }: &GroupPath,
    mut after: Option<LetterId>,
    most: usize,
    keep: fn(DeadLetter) -> T,
) -> Result<(Vec<T>, Option<LetterId>)> {
    let mut kept = Vec::new();
    loop {
        let limit = LETTERS_AT_ONCE.min(most - kept.len());
        let page = admin.dead_letters(stream.as_str(), group.as_str(), after, limit).await?;
        kept.extend(page.letters.into_iter().map(keep));
        after = page.next;
        if after.is_none() || kept.len() >= most {
            return Ok((kept, after));
        }
    }
}

fn table(letters: &[DeadLetter]) -> String {
    let rows = letters.iter().map(|letter| {
        [
            letter.id.to_string(),
            format!("{:.0}", letter.stored_at),
            letter.record_id.to_string(),
            or_dash(letter.key.as_ref()),
            word(letter.cause),
            letter.attempts.to_string(),
            letter.error.chars().take(SHOWN_ERROR_CHARS).collect(),
        ]
    });
    terminal::table(["LETTER", "STORED", "RECORD", "KEY", "CAUSE", "ATTEMPTS", "ERROR"], rows)
}

fn show(OpenedLetter { letter, key, fields }: OpenedLetter, format: Format) -> Result<()> {
    let fields = Vec::from_iter(fields.into_iter().map(|field| (field.name.0, field.value.0)));
    let mut result = serde_json::to_value(&letter)?;
    result["key"] = json!(key.as_ref().map(|key| Text::of(&key.0)));
    result["fields"] = json!(Fields(&fields));
    format.show(&result, || {
        terminal::properties([
            ("Letter", letter.id.to_string()),
            ("Stored", letter.stored_at.to_string()),
            ("Origin", format!("record {} of shard {}", letter.record_id, letter.id.shard)),
            ("Cause", word(letter.cause)),
            ("Attempts", letter.attempts.to_string()),
            ("Error", letter.error.clone()),
            ("Key", result["key"].to_string()),
        ]) + &format!("\n\n{:#}", result["fields"])
    })
}

async fn redrive_or_purge(admin: &Admin, selection: Selection, redrives: bool, format: Format) -> Result<()> {
    let Selection { target, mut letters, all, yes } = selection;
    if all {
        // Listed first, so that a letter that fails again at once is not taken twice.
        letters = list_letters(admin, &target, None, usize::MAX, |letter| letter.id).await?.0;
        // A reshard can spread one key's letters over several shards.
        letters.sort_by_key(|letter| letter.entry);
    }
    let (stream, group, chosen) =
        (target.stream.as_str(), target.group.as_str(), count(letters.len(), "dead letter"));
    if !yes && !letters.is_empty() {
        terminal::confirm(&if redrives {
            format!("send {chosen} to group `{group}` again")
        } else {
            format!("delete {chosen} of group `{group}` for good")
        })?;
    }
    let (result, verb) = if redrives {
        (admin.redrive(stream, group, &letters).await?, ("redrive", "Redrove"))
    } else {
        (admin.purge(stream, group, &letters).await?, ("purge", "Purged"))
    };
    format.show(&result, || format!("{} {}.", verb.1, count(result.done, "dead letter")))?;
    if !result.failed.is_empty() {
        let mut text = format!("could not {} {}:", verb.0, count(result.failed.len(), "dead letter"));
        for FailedLetter { id, cause } in result.failed.iter().take(SHOWN_PROBLEMS) {
            text += &format!("\n  {id}: {cause}");
        }
        if result.failed.len() > SHOWN_PROBLEMS {
            text += &format!("\n  and {} more, which --json lists", result.failed.len() - SHOWN_PROBLEMS);
        }
        bail!(text);
    }
    ensure!(all || result.missing == 0, "the group does not have {} of those ids", result.missing);
    Ok(())
}
