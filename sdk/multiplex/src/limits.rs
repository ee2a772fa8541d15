//! Every bound and timing of this crate.

use std::time::Duration;

/// Bytes in a request's frame. A larger request takes a connection of its own, where it delays no other.
pub const REQUEST_BYTES: usize = 32 << 10;
/// Bytes in a reply's frame.
pub const REPLY_BYTES: usize = 1 << 30;
/// Headers in a frame.
pub const HEADERS: usize = 16;
/// The room that a buffer of frames keeps between two writes.
pub const BUFFER_BYTES: usize = 16 << 10;

/// A channel closes itself after between one and two of these without a request, which is before the node would.
pub(crate) const IDLE_CHECK: Duration = Duration::from_secs(45);
/// A channel that has brought nothing for this long, when a request on it times out, takes no more.
pub(crate) const SILENCE: Duration = Duration::from_millis(900);
/// How long requests go singly after a node or a proxy has declined the upgrade.
pub(crate) const DECLINED: Duration = Duration::from_secs(30);
/// The same if it may only have been a proxy whose node is down.
pub(crate) const MAYBE_DECLINED: Duration = Duration::from_secs(1);
