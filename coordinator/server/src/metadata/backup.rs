//! Makes and opens backups. A checksum ensures that one that opens is exactly what was made.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use rsc_consensus::Machine;
use serde::Deserialize;

use super::replica::{Observer, Replica};
use super::stored::released::BackupFile;

const FORMAT: u32 = 1;

fn checksum(BackupFile { backup_format, cluster_id, taken_at, state, checksum: _ }: &BackupFile) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(format!("{backup_format}\n{cluster_id}\n{}\n", taken_at.as_nanosecond()).as_bytes());
    context.update(state.as_bytes());
    BASE64.encode(context.finish())
}

/// A backup of what `replica` holds now. It blocks.
pub(crate) fn take(cluster_id: &str, replica: &Replica<impl Observer>) -> Result<BackupFile> {
    let mut backup = BackupFile {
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
pub(crate) fn open(file: &[u8]) -> Result<(BackupFile, Replica)> {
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
    let backup: BackupFile = serde_json::from_slice(file).map_err(unreadable)?;
    ensure!(backup.checksum == checksum(&backup), "it is damaged: its checksum is wrong");
    let replica = Replica::default();
    let state = BASE64.decode(&backup.state).context("its state is not Base64")?;
    replica.restore(&state).map_err(anyhow::Error::from_boxed).context("this release cannot load it")?;
    Ok((backup, replica))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_still_opens_after_a_client_has_read_and_written_it() {
        let sent = serde_json::to_vec(&take("cluster", &<Replica>::default()).unwrap()).unwrap();
        let read: rsc_protocol::http::Backup = serde_json::from_slice(&sent).unwrap();
        assert_eq!(open(&serde_json::to_vec(&read).unwrap()).unwrap().0.cluster_id, "cluster");
    }
}
