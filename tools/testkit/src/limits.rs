//! Every bound and timing of the test kit.

use std::ops::Range;
use std::time::Duration;

/// How long a condition may take to come true. Generous, because test machines are busy.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between two looks at a condition.
pub(crate) const POLL: Duration = Duration::from_millis(20);
/// How long one node may take to answer a probe.
pub(crate) const PROBE: Duration = Duration::from_secs(2);
/// How long a sign-in may take, with its password hash.
pub(crate) const SIGN_IN: Duration = Duration::from_secs(20);

/// Below the ephemeral range, so no outgoing connection takes a port while its server restarts.
pub(crate) const PORTS: Range<u16> = 20_000..32_000;
/// How many ports are tried before giving up.
pub(crate) const PORT_ATTEMPTS: usize = 1_000;

/// How much of a log is shown with a failure.
pub(crate) const LOG_TAIL_LINES: usize = 30;
/// How much of a log's end is searched for those lines.
pub(crate) const LOG_TAIL_BYTES: u64 = 16 * 1024;

/// Redis Cluster's `cluster-node-timeout`: quick failovers, but none from a busy machine alone.
pub(crate) const NODE_TIMEOUT_MS: u32 = 3_000;
/// How long a primary is silent before a Sentinel replaces it, and how long one attempt at that may take.
pub(crate) const SENTINEL_DOWN_MS: u32 = 2_000;
pub(crate) const SENTINEL_FAILOVER_MS: u32 = 5_000;
/// How many keys one `MIGRATE` moves.
pub(crate) const MIGRATE_KEYS: usize = 100;

/// How much the proxy reads at once.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;
/// How much the proxy keeps behind a held request before it stops reading.
pub(crate) const HELD_BYTES: usize = 16 * 1024 * 1024;
/// How long a request may keep passing once a reply is dropped: that reply may be an earlier request's.
pub(crate) const DROP_GRACE: Duration = Duration::from_millis(50);

/// A small disk is filled by this much at a time.
pub(crate) const PAGE_BYTES: usize = 4096;

/// The mutations that a fuzz test tries, unless `RSC_FUZZ_ROUNDS` says otherwise.
pub(crate) const FUZZ_ROUNDS: u64 = 3000;
