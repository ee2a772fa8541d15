//! Backups, and log entries and users in formats 1 and 2, as release 0.1.0 wrote them. Never change these.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rsc_core::stored::released::Command;
use serde::{Deserialize, Serialize};

/// A backup file in backup format 1. The API describes it as [`rsc_protocol::http::Backup`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BackupFile {
    pub(crate) backup_format: u32,
    pub(crate) cluster_id: String,
    pub(crate) taken_at: Timestamp,
    pub(crate) checksum: String,
    /// A snapshot, in Base64. It states its own format.
    pub(crate) state: String,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Metadata(Command),
    Access(AccessCommand),
    SwitchToFormat2,
}

#[derive(Serialize, Deserialize)]
pub(super) enum AccessCommand {
    SetAdmin { at_revision: u64, password: PasswordHash, token_key: [u8; 32] },
    SetUser { at_revision: u64, name: String, account: Option<Account> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    password: PasswordHash,
    grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Access {
    revision: u64,
    token_key: Option<[u8; 32]>,
    users: BTreeMap<String, User>,
}

#[derive(Serialize, Deserialize)]
struct User {
    name: String,
    password: PasswordHash,
    grants: Vec<Grant>,
    password_revision: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PasswordHash {
    memory_kib: u32,
    passes: u32,
    salt: [u8; 16],
    hash: [u8; 32],
}

#[derive(Serialize, Deserialize)]
enum Grant {
    Admin,
    Write,
    Read,
    Member,
    Named(Role, String),
    Prefixed(Role, String),
}

#[derive(Serialize, Deserialize)]
enum Role {
    Admin,
    Write,
    Read,
    Member,
}
