//! The `rscctl group` commands for held keys: list them, retry one now, and give up its records.

use anyhow::{Context, Result};
use rsc::api::{HeldKey, HeldKeyRequest, HeldKeys, HeldState};
use rsc::limits::HELD_KEYS_AT_ONCE;
use rsc::{Admin, KeyHash};

use crate::args::GroupPath;
use crate::display::age;
use crate::limits::SHOWN_ERROR_CHARS;
use crate::terminal::{self, Format, count, or_dash, word};

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    #[command(flatten)]
    target: GroupPath,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on where an earlier list ended
    #[arg(long, value_name = "NEXT")]
    after: Option<String>,
}

#[derive(clap::Args)]
#[group(id = "held", multiple = false)]
pub(crate) struct Key {
    /// A held key
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Its hash, as `group held` shows it: for a key that is not text, and for the records without a key
    #[arg(long, value_name = "HASH")]
    key_hash: Option<KeyHash>,
}

impl Key {
    /// Its hash, and its name for people. `None` if neither flag was given.
    pub(super) fn resolve(self) -> Option<(KeyHash, String)> {
        let by_text = self.key.map(|key| (KeyHash::of(Some(key.as_bytes())), format!("key {key:?}")));
        by_text.or(self.key_hash.map(|hash| (hash, format!("key with the hash {hash}"))))
    }
}

pub(super) async fn list(args: ListArgs, admin: &Admin, format: Format) -> Result<()> {
    let ListArgs { target: GroupPath { stream, group }, limit, after } = args;
    let page = read(admin, stream.as_str(), group.as_str(), after, limit as usize).await?;
    format.show(&page, || table(&page.keys))?;
    if let Some(next) = page.next.filter(|_| format == Format::Text) {
        terminal::note(format!("note: there may be more; go on with --after {next}"));
    }
    Ok(())
}

/// Up to `most` held keys, from as many pages as that takes.
pub(crate) async fn read(
    admin: &Admin,
    stream: &str,
    group: &str,
    after: Option<String>,
    most: usize,
) -> rsc::Result<HeldKeys> {
    let mut all = HeldKeys { keys: Vec::new(), next: after };
    loop {
        let limit = HELD_KEYS_AT_ONCE.min(most - all.keys.len());
        let page = admin.held_keys(stream, group, all.next.as_deref(), limit).await?;
        all.keys.extend(page.keys);
        all.next = page.next;
        if all.next.is_none() || all.keys.len() >= most {
            return Ok(all);
        }
    }
}

pub(super) fn table(keys: &[HeldKey]) -> String {
    let rows = keys.iter().map(|held| {
        [
            held.shard_index.to_string(),
            or_dash(held.key.as_ref()),
            held.key_hash.to_string(),
            word(held.state),
            held.attempts.to_string(),
            age(Some(held.for_ms)),
            if held.retry_in_ms == 0 { "now".into() } else { age(Some(held.retry_in_ms)) },
            held.records.to_string(),
            held.error.iter().flat_map(|error| error.chars().take(SHOWN_ERROR_CHARS)).collect(),
        ]
    });
    terminal::table(["SHARD", "KEY", "HASH", "STATE", "ATTEMPTS", "AGE", "NEXT", "RECORDS", "ERROR"], rows)
}

/// One held key in a sentence.
pub(crate) fn summary(held: &HeldKey) -> String {
    let key = held.key.as_ref().map_or_else(|| "the missing key".into(), |key| format!("key {key:?}"));
    let (records, since) = (count(held.records, "record"), age(Some(held.for_ms)));
    let state = match held.state {
        HeldState::Failing => format!("it fails, at attempt {}", held.attempts),
        HeldState::Delayed => {
            format!("its handler asked for a delay, of which {} is left", age(Some(held.retry_in_ms)))
        }
        HeldState::Pending => "its first record is in progress, or next".into(),
    };
    let error =
        held.error.as_ref().map(|error| format!(". Its last error was {error:?}")).unwrap_or_default();
    format!("{key} has been held for {since} with {records}: {state}{error}")
}

pub(super) async fn retry(target: GroupPath, key: Key, admin: &Admin, format: Format) -> Result<()> {
    let (hash, name) = key.resolve().context("name the key with --key or --key-hash")?;
    let request = HeldKeyRequest { key_hash: Some(hash), ..HeldKeyRequest::default() };
    let done = admin.retry_held_key(target.stream.as_str(), target.group.as_str(), &request).await;
    let done = done.with_context(|| format!("cannot retry the {name}"))?;
    format.show(&done, || format!("The next attempt of the {name} is due now."))
}

/// What to give up of a held key.
pub(super) struct Skip {
    pub(super) hash: KeyHash,
    pub(super) name: String,
    pub(super) all: bool,
    pub(super) reason: Option<String>,
    pub(super) yes: bool,
}

pub(super) async fn skip(target: GroupPath, skip: Skip, admin: &Admin, format: Format) -> Result<()> {
    let (stream, group) = (target.stream.as_str(), target.group.as_str());
    let Skip { hash, name, all, reason, yes } = skip;
    let held = find(admin, stream, group, hash).await?.with_context(|| {
        format!(
            "group `{group}` holds no {name}; `rscctl group held {stream} {group}` lists those that it does"
        )
    })?;
    let records = if all { count(held.records, "record") } else { format!("record {}", held.record_id) };
    terminal::confirm_unless(yes, &format!("give up {records} of the {name}, for group `{group}`"))?;

    // With the record's id, a key that has recovered meanwhile loses no other record.
    let record_id = (!all).then_some(held.record_id);
    let request =
        HeldKeyRequest { key_hash: Some(hash), all, record_id, reason, ..HeldKeyRequest::default() };
    let done = admin.skip_held_key(stream, group, &request).await?;
    format.show(&done, || {
        let left = count(done.remaining, "record");
        match (done.skipped, done.letter) {
            (1, Some(letter)) => format!(
                "Skipped 1 record of the {name}. It is dead letter {letter}, and the key has {left} left."
            ),
            (0, _) => format!("The group had already acknowledged or given up {records}."),
            (skipped, _) => format!(
                "Skipped {} of the {name}. They are dead letters, and the key has {left} left.",
                count(skipped, "record")
            ),
        }
    })
}

async fn find(admin: &Admin, stream: &str, group: &str, hash: KeyHash) -> rsc::Result<Option<HeldKey>> {
    let mut after = None;
    loop {
        let page = admin.held_keys(stream, group, after.as_deref(), HELD_KEYS_AT_ONCE).await?;
        let found = page.keys.into_iter().find(|held| held.key_hash == hash);
        if found.is_some() || page.next.is_none() {
            return Ok(found);
        }
        after = page.next;
    }
}
