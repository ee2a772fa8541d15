//! Faults of a coordinator's disk: damage, no room, and power loss.

mod power;
mod small;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::power::Power;
pub use self::small::SmallDisk;

/// Harm to the data directory of a node that is not running. The node must find all but a torn write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    /// One bit in the middle of the newest log file changes.
    FlipLogBit,
    /// The newest log file loses its second half.
    CutLog,
    /// One bit changes in every 64 bytes of the snapshot, much of which is padding.
    FlipSnapshotBits,
    /// The snapshot's files lose all but their first bytes.
    CutSnapshot,
    /// The log ends in the start of a record that was never finished.
    TornWrite,
}

impl Damage {
    /// Does it. It fails if there is no such file yet.
    pub fn inflict(self, data_dir: &Path) -> Result<()> {
        let in_snapshot = matches!(self, Self::FlipSnapshotBits | Self::CutSnapshot);
        let mut files = files_in(&data_dir.join(if in_snapshot { "snapshots" } else { "log" }))?;
        files.retain(|file| match in_snapshot {
            true => !file.ends_with("conf"),
            false => file.extension().is_some_and(|it| it == "wal"),
        });
        let newest = files.len().checked_sub(1).with_context(|| format!("no file to do {self:?} to"))?;
        for file in &files[if in_snapshot { 0 } else { newest }..] {
            let mut bytes = fs::read(file)?;
            let middle = bytes.len() / 2;
            match self {
                Self::FlipLogBit => *bytes.get_mut(middle).context("the log file is empty")? ^= 1,
                Self::CutLog => bytes.truncate(middle),
                Self::FlipSnapshotBits => bytes.iter_mut().skip(32).step_by(64).for_each(|byte| *byte ^= 1),
                Self::CutSnapshot => bytes.truncate(32),
                Self::TornWrite => bytes.extend_from_within(..bytes.len().min(6)),
            }
            fs::write(file, bytes)?;
        }
        Ok(())
    }
}

/// Every file under `dir`, in order.
fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_in(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}

/// Copies every file under `from` to the same place under `to`.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for file in files_in(from)? {
        let target = to.join(file.strip_prefix(from)?);
        fs::create_dir_all(target.parent().unwrap_or(to))?;
        fs::copy(file, target)?;
    }
    Ok(())
}
