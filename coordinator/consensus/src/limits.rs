//! Every bound and timing of this crate that is not a setting.

use std::time::Duration;

use rsc_logic::Backoff;
use rsc_raft_store::codec;

/// The largest command that can be proposed.
pub const MAX_COMMAND_BYTES: usize = 4 << 20;

/// The most nodes in a cluster.
pub(crate) const MAX_NODES: usize = 15;

/// The longest URL of a node.
pub(crate) const MAX_URL_BYTES: usize = 512;

/// The largest request from a peer, which is a snapshot.
pub(crate) const MAX_REQUEST_BYTES: usize = codec::MAX_BYTES + 1;

/// A request above this size can only be a snapshot, and one of those is read at a time.
pub(crate) const LARGE_REQUEST_BYTES: usize = 2 * (rsc_raft_store::BATCH_BYTES + MAX_COMMAND_BYTES);

/// The largest reply from a peer.
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 10;

/// The time for a call to a peer, unless elections are slower still. It also gets time for its bytes.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The slowest link between nodes that is allowed for.
pub(crate) const MIN_BYTES_PER_SECOND: u32 = 512 << 10;

/// The extra time for a peer to restore and save a snapshot.
pub(crate) const INSTALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The pauses between attempts to replicate to a failing peer, in openraft's notation.
pub(crate) const REPLICATION_BACKOFF: &str = "25ms 50ms ...200ms";

/// The least pause between two polls of the peers or the membership, while bootstrapping and while leading.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How often a follower asks a silent leader whether it still leads. By then the election timers have taken over.
pub(crate) const LEADER_PROBES: u32 = 7;

/// The pauses between those questions, and between those to other followers about a leader that is gone.
pub(crate) const LEADER_PROBE_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(4), Duration::from_secs(1));

/// A node that no leader called for this long asks whether it is still a member.
pub(crate) const REMOVAL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A node is out of touch after this long without hearing from a leader or, as the leader, from a quorum.
pub(crate) const OUT_OF_TOUCH: Duration = Duration::from_secs(2);

/// The time for one change of membership to commit.
pub(crate) const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// A learner may vote once it is within this many entries of the leader.
pub(crate) const CAUGHT_UP_ENTRIES: u64 = 256;

/// The longest that a leader waits for a successor before it shuts down anyway.
pub(crate) const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

/// The longest that a shutdown waits for Raft to finish what it is doing.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Calls that may wait for Raft before a caller is held back.
pub(crate) const QUEUED_CALLS: usize = 4096;

/// The most commands that Raft is given and has not answered. Later ones wait in a queue, and can be cancelled.
pub(crate) const OPEN_COMMANDS: usize = 4096;

/// The longest that one round of replication delays the next. So on a slow disk or network, rounds overlap.
pub(crate) const BATCH_WAIT: Duration = Duration::from_millis(5);

/// The longest that news of a commit waits to go with the next entries, while commands come in batches.
pub(crate) const COMMIT_WAIT: Duration = Duration::from_millis(5);

/// A lasting fault is logged this often.
pub(crate) const WARNING_INTERVAL: Duration = Duration::from_secs(60);
