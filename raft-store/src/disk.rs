//! The lock, checksums and syncs, shared by every file of a data directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec;
use crate::types::FORMAT;

/// An exclusive lock on the data directory, held until it is dropped.
pub(crate) struct Lock(pub(crate) File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// An error that says stored bytes are wrong, as opposed to unreadable for now.
pub(crate) fn damage(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Encodes `value` and appends a CRC-32.
pub(crate) fn encode_checksummed(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = codec::encode(FORMAT, value).map_err(io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// The reverse of [`encode_checksummed`].
///
/// The checksum is checked first, so that a flipped bit is never taken for a newer format.
pub(crate) fn decode_checksummed<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes.split_last_chunk() {
        Some((body, sum)) if crc32fast::hash(body).to_le_bytes() == *sum => codec::decode(FORMAT, body)
            .map_err(|error| match error {
                codec::CodecError::Version { .. } => io::Error::new(io::ErrorKind::Unsupported, error),
                _ => damage(error),
            }),
        _ => Err(damage("its checksum is wrong")),
    }
}

/// Writes a whole file and syncs it, but not its name.
pub(crate) fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Syncs a file, or the names in a directory.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Syncs a directory and all that is in it.
pub(crate) fn sync_tree(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { sync_tree(&entry.path())? } else { sync(&entry.path())? }
    }
    sync(dir)
}

/// Copies a directory and all that is in it.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// Removes a directory, if it is there.
pub(crate) fn remove_tree(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
