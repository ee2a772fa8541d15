//! Why a request changed nothing, in words that name the next step.

use rsc_protocol::http::ErrorCode;
use rsc_protocol::{GroupName, MemberId, StreamName};
use serde::{Deserialize, Serialize};

/// A refused request. It is stored: [`stored`](crate::stored) says how it may change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Rejection {
    #[error("{0}")]
    Invalid(String),
    #[error("stream `{0}` does not exist; create it with `rscctl stream create {0} --shards N`")]
    UnknownStream(StreamName),
    #[error("stream `{0}` has no group `{1}`; create it with `rscctl group create {0} {1}`")]
    UnknownGroup(StreamName, GroupName),
    #[error("group `{1}` has no member {2:?}; list its members with `rscctl group describe {0} {1}`")]
    UnknownMember(StreamName, GroupName, MemberId),
    #[error("stream `{0}` has no recent reshard {1:?}; see `rscctl stream describe {0}`")]
    UnknownMigration(StreamName, String),
    #[error("stream `{0}` already exists; change its shard count with `rscctl stream scale {0} --shards N`")]
    StreamExists(StreamName),
    #[error(
        "stream `{0}` cannot have its keys: {1}; delete that key or choose another name, or take over another \
         coordinator's shards with `rscctl stream adopt {0}`"
    )]
    KeyTaken(StreamName, String),
    #[error("stream `{0}` already has a group `{1}`; see `rscctl group describe {0} {1}`")]
    GroupExists(StreamName, GroupName),
    #[error("group `{1}` of stream `{0}` has {2} live member(s); stop them first, or force the delete")]
    HasMembers(StreamName, GroupName, usize),
    #[error("stream `{0}` is being resharded to {1} shards; try again once that is published")]
    Resharding(StreamName, u32),
    #[error(
        "group `{1}` of stream `{0}` was deleted and created again; restart the consumer to join the new one"
    )]
    Recreated(StreamName, GroupName),
    #[error("the reshard cannot be rolled back: {1}; use `rscctl stream scale {0} --shards N` instead")]
    RollbackNotAllowed(StreamName, String),
    #[error(
        "Redis did not take the change to stream `{0}`, so it was undone: {1}; check Redis and try again"
    )]
    RedisFailed(StreamName, String),
    #[error("category `{0}` does not exist; create it with `rscctl category create {0}`")]
    UnknownCategory(StreamName),
    #[error("category `{0}` already exists; see `rscctl category describe {0}`")]
    CategoryExists(StreamName),
    #[error(
        "stream `{0}` is the feed of a category, and holds only its commits; use `rscctl category append` or \
         `rscctl category delete`"
    )]
    IsFeed(StreamName),
    #[error(
        "stream `{0}` cannot be packed while it has members that read Redis themselves, as they cannot unpack a \
         batch: {1}; stop them, or move them to the SDK's handlers"
    )]
    HasUnguardedMembers(StreamName, String),
    #[error(
        "group `{1}` of stream `{0}` cannot be ordered by key while it has members that do not know slices and held \
         keys: {2}; stop them, or move them to the current SDK's handlers"
    )]
    HasOldMembers(StreamName, GroupName, String),
}

impl Rejection {
    /// The code for the HTTP reply.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::UnknownStream(_) => ErrorCode::StreamNotFound,
            Self::UnknownGroup(..) => ErrorCode::GroupNotFound,
            Self::UnknownMember(..) => ErrorCode::NotFound,
            Self::UnknownMigration(..) => ErrorCode::MigrationNotFound,
            Self::StreamExists(_) | Self::KeyTaken(..) => ErrorCode::StreamPrefixAlreadyExists,
            Self::GroupExists(..) => ErrorCode::GroupAlreadyExists,
            Self::HasMembers(..) | Self::HasOldMembers(..) => ErrorCode::GroupHasActiveMembers,
            Self::Resharding(..) => ErrorCode::ActiveMigrationExists,
            Self::Recreated(..) => ErrorCode::Recreated,
            Self::RollbackNotAllowed(..) => ErrorCode::RollbackNotAllowed,
            Self::RedisFailed(..) => ErrorCode::RedisStreamProvisioningFailed,
            Self::UnknownCategory(_) => ErrorCode::CategoryNotFound,
            Self::CategoryExists(_) => ErrorCode::CategoryAlreadyExists,
            Self::IsFeed(_) => ErrorCode::StreamIsFeed,
            Self::HasUnguardedMembers(..) => ErrorCode::StreamHasUnguardedMembers,
        }
    }
}

/// Lists up to `most` of `total` names, and counts the rest.
pub(crate) fn name_some(names: impl Iterator<Item = String>, total: usize, most: usize) -> String {
    let named = Vec::from_iter(names.take(most)).join(", ");
    if total > most { format!("{named} and {} more", total - most) } else { named }
}

/// Refuses a number outside its range.
pub(crate) fn check_range(field: &str, value: u64, least: u64, most: u64) -> Result<(), Rejection> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    Err(Rejection::Invalid(format!("{field} is {value}; it must be from {least} to {most}")))
}

/// Refuses a text that is too long.
pub(crate) fn check_text(field: &str, text: &str, most: usize) -> Result<(), Rejection> {
    match text.len() {
        bytes if bytes > most => {
            Err(Rejection::Invalid(format!("{field} has {bytes} bytes; the limit is {most}")))
        }
        _ => Ok(()),
    }
}
