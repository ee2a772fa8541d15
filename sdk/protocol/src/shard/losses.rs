//! The requests that ask a shard whether Redis has lost what it once held.
//!
//! A client that notices a loss leaves a *report* in the guard, where the leader finds it. So a loss reaches health
//! even if the client has exited by then, or could reach no coordinator.

use super::refs::ShardRef;
use crate::ids::{EntryId, ProducerId};

/// How much a shard held at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watermark {
    /// Entries that the shard had ever been given.
    pub added: u64,
    /// The number of the last report that a client had left.
    pub reports: u64,
    /// Its newest entry, or zero if it was empty.
    pub newest: EntryId,
    /// Held records that moves and redrives had brought to it.
    pub arrivals: u64,
}

/// The leader's check that a shard still has all that it had at a watermark. If it does not, the script makes each
/// group's reader claim again, which tells it of the loss.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verify {
    /// The shard.
    pub shard: ShardRef,
    /// The watermark from the last check.
    pub watermark: Watermark,
    /// Whether the stream's sends wait for replicas. If Redis has any, a failover then discards only records that
    /// were never acknowledged, which is no loss although a reader may have seen them.
    pub waits_for_replicas: bool,
}

/// The answer to a [`Verify`], if the shard and its guard exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verified {
    /// The watermark for the next check.
    pub watermark: Watermark,
    /// What shows a loss since the last one.
    pub loss: Option<Evidence>,
    /// Whether sends wait for replicas and Redis has some.
    pub replicated: bool,
}

/// What shows that a shard lost records. An age is that of the lost record, by the shard's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's text covers the fields")]
pub enum Evidence {
    /// It lacks entries from before the watermark.
    Watermark,
    /// A producer reported that an acknowledged batch is gone.
    Producer { age_ms: u64 },
    /// A reader reported that a record which it had read is gone.
    Reader { age_ms: u64 },
}

/// A producer's check that a shard still remembers a batch that it stored. If it does not, a report is left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckWrite {
    /// The shard.
    pub shard: ShardRef,
    /// Who sent the batch.
    pub producer: ProducerId,
    /// The batch's sequence.
    pub sequence: u64,
    /// The id of its last record.
    pub last: EntryId,
}

/// The answer to a [`CheckWrite`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Checked {
    /// Nothing shows a loss. The shard has the batch, has expired so old a producer id, or was deleted.
    Intact,
    /// The batch is lost, and that is reported.
    Lost,
    /// The shard or its guard is lost. No report can be left until the leader has repaired it.
    NoGuard,
}
