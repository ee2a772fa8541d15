//! A shard's Redis layout and scripts.
//!
//! [`Shards`] runs the requests of [`rsc_protocol::shard`] over the connections of [`rsc_redis`].

mod batch;
mod held_record;
mod keys;
mod limits;
mod notifications;
mod raw_entry;
mod records;
mod reply;
mod requests;
mod scripts;
mod secret;
mod shards;
mod source_format;
mod unpack;

pub use batch::pack;
pub use keys::{SEGMENT, bucket_key, guard_key, held_key, letters_key, segment_key};
pub use notifications::Notifications;
pub use records::{NextRecord, Records, UnreadableBatch};
pub use requests::browse::{GenerationRead, RangeRead, ShardExtent};
pub use requests::buckets::Audited;
pub use requests::existing::{ExistingGroup, ExistingKey};
pub use requests::held::HeldCursor;
pub use requests::manage::Trimmed;
pub use shards::Shards;
