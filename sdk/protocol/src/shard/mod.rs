//! What can be asked of one shard, and what it answers. Each request runs atomically in Redis.
//!
//! Any request may run twice, or arrive long after its sender gave up. The guard beside each shard makes
//! that harmless: it checks incarnations, sequences, epochs and versions, which only rise.

mod append;
mod dead_letters;
mod grant;
mod held;
mod losses;
mod manage;
mod read;
mod refs;
mod relay;
mod scan;
mod source;
mod view;

pub use append::{Append, Appended, Refusal};
pub use dead_letters::{
    Attempts, DeadLetterOutcome, DeadLetterReason, Letter, Skip, StoreDeadLetter, UpdateAttempts,
};
pub use grant::Grant;
pub use held::{
    HeldAction, HeldKey, HeldKeyDetail, HeldManaged, HeldRecord, HeldTotals, HeldUpdated, KeyUpdate,
    KeyUpdated, ManageHeld, MoveHeld, Place, RecordId, Redrive, Redriven, RetryState, UpdateHeld,
};
pub use losses::{CheckWrite, Checked, Evidence, Verified, Verify, Watermark};
pub use manage::{Delete, Deleted, Delta, GroupSpec, GuardLayout, Reset, ShardSpec, Synced, Trim};
pub use read::{
    Claim, Claimed, Commit, Committed, ConnectionId, DamagedBatch, Denied, Fetch, Fetched, Notification,
    ReadPlan, SizeHint, SliceProgress,
};
pub use refs::{GroupRef, ShardRef};
pub use relay::{Mark, Relay, RelayOutcome, RelayPart, Relayed, SourceId};
pub use scan::{FoundGuard, ShardState};
pub use source::{
    Holder, OutboxBatch, Outboxed, Outputs, ProducerDetail, Route, SourceName, SourceRef, SourceState,
    UpdateSource,
};
pub use view::{Gate, GroupView, Inspect, Inspected, Partial, Selection, ShardView, SliceView};
