//! What Raft replicates, and how it is stored.

pub(crate) mod backup;
mod replica;
pub(crate) mod stored;

pub(crate) use self::replica::{AUDIT_TARGET, Metadata, Observer, Replica};
pub(crate) use self::stored::released::BackupFile;
