//! Makes and opens backups. One that opens is, bit for bit, what was made.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use rsc_consensus::Machine;
use rsc_protocol::http::Backup;
use serde::Deserialize;

use crate::replica::Replica;

const FORMAT: u32 = 1;

fn checksum(Backup { backup_format, cluster_id, taken_at, state, checksum: _ }: &Backup) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(format!("{backup_format}\n{cluster_id}\n{}\n", taken_at.as_nanosecond()).as_bytes());
    context.update(state.as_bytes());
    BASE64.encode(context.finish())
}

/// A backup of what `replica` holds now. It blocks.
pub(crate) fn take(cluster_id: &str, replica: &Replica) -> Result<Backup> {
    let mut backup = Backup {
        backup_format: FORMAT,
        cluster_id: cluster_id.into(),
        taken_at: Timestamp::now(),
        checksum: String::new(),
        state: BASE64.encode(replica.snapshot().map_err(anyhow::Error::from_boxed)?),
    };
    backup.checksum = checksum(&backup);
    Ok(backup)
}

/// Checks a backup file, and loads its state. No error quotes the file, which holds secrets.
pub(crate) fn open(file: &[u8]) -> Result<(Backup, Replica)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head {
        backup_format: u32,
    }
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let unreadable = |error: serde_json::Error| match error.is_eof() {
        true => anyhow::anyhow!("it is cut short"),
        false => anyhow::anyhow!("it is damaged, or not a file that `rscctl cluster backup` wrote"),
    };
    let Head { backup_format } = serde_json::from_slice(file).map_err(unreadable)?;
    ensure!(
        backup_format == FORMAT,
        "it has backup format {backup_format}, and this release reads format {FORMAT}; use the release that made it"
    );
    let backup: Backup = serde_json::from_slice(file).map_err(unreadable)?;
    ensure!(backup.checksum == checksum(&backup), "it is damaged: its checksum is wrong");
    let replica = Replica::default();
    let state = BASE64.decode(&backup.state).context("its state is not Base64")?;
    replica.restore(&state).map_err(anyhow::Error::from_boxed).context("this release cannot load it")?;
    Ok((backup, replica))
}
