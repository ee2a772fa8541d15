//! Writes files that hold secrets.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

/// Replaces `path` atomically and durably with a file that only its owner can read.
pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().context("it is not a file's path")?;
    // A temporary file is created with mode 0600.
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(File::open(directory)?.sync_all()?)
}
