//! Every bound and timing of this crate.

use std::time::Duration;

use crate::rate::Rate;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

// Requests

/// How long a request may take. Version 1 clients give up at 5 s.
pub(crate) const REQUEST_TIMEOUT: Duration = ms(4500);
/// The least that a client may ask for instead. With less, a healthy cluster could pass for one without quorum.
pub(crate) const MIN_REQUEST_TIMEOUT: Duration = ms(750);
/// How long a held request may take after its hold: enough for one election.
pub(crate) const TIMEOUT_AFTER_HOLD: Duration = ms(2000);
/// A forwarded request that is dropped this long after its hold has timed out. No member of the SDK gives up sooner.
pub(crate) const OVERDUE_AFTER_HOLD: Duration = ms(500);
/// Each step of a request ends this long before its caller, so that the most exact error gets through.
pub(crate) const MARGIN: Duration = ms(150);
/// The backoff after a failed try at the leader. A new leader cuts it short.
pub(crate) const MIN_BACKOFF: Duration = ms(10);
pub(crate) const MAX_BACKOFF: Duration = ms(320);
pub(crate) const FORWARD_CONNECT_TIMEOUT: Duration = ms(1500);
pub(crate) const FORWARD_IDLE_TIMEOUT: Duration = ms(30_000);
/// How long a health check waits for the leader.
pub(crate) const HEALTH_TIMEOUT: Duration = ms(1500);
/// How long `rsc-coordinator health` waits for the node.
pub(crate) const HEALTH_COMMAND_TIMEOUT: Duration = ms(5000);
pub(crate) const BODY_BYTES: usize = 64 << 10;
/// A member of 4,096 shards with the longest names sends about 3 MiB.
pub(crate) const HEARTBEAT_BYTES: usize = 4 << 20;
pub(crate) const MESSAGE_CHARS: usize = 1000;

// Memory

/// What users' members, requests and replies may take in all, unless configured.
pub(crate) const REQUEST_MEMORY: usize = 256 << 20;
/// The same for the requests of those who have not signed in.
pub(crate) const ANONYMOUS_MEMORY: usize = 64 << 20;
/// A head, body or reply up to this size is part of [`CONNECTION_BYTES`], so it is never refused for its size.
pub(crate) const UNCOUNTED_BYTES: usize = 4 << 10;
/// What a request reserves while it reads records, which Redis's reply and the decoded page both hold.
pub(crate) const RECORD_WORK_BYTES: usize = 3 * rsc_protocol::limits::RECORD_BYTES;
/// What it reserves while it asks Redis about each shard of a stream.
pub(crate) const INSPECTION_WORK_BYTES: usize = 4 << 20;
/// What the leader keeps for a member apart from its names, and how many copies it keeps of those.
pub(crate) const MEMBER_BYTES: usize = 1024;
pub(crate) const MEMBER_NAME_COPIES: usize = 6;
/// A connection with a held request, with room to spare for TLS.
pub(crate) const CONNECTION_BYTES: u64 = 48 << 10;
/// What an open request on a multiplexed connection takes beside its frame: a heartbeat, and any other.
pub(crate) const HELD_HEARTBEAT_BYTES: usize = 4 << 10;
pub(crate) const OPEN_REQUEST_BYTES: usize = 16 << 10;
/// For members' heartbeats that find no room to be held, and are answered at once. It is part of [`BASE_MEMORY`].
pub(crate) const RENEWAL_MEMORY: u64 = 16 << 20;
/// What a node needs apart from its connections and [`REQUEST_MEMORY`].
pub(crate) const BASE_MEMORY: u64 = 128 << 20;
/// The least that a limit on memory lowers the connections to.
pub(crate) const MIN_CONNECTIONS: usize = 2048;
/// A configuration file. Parsing TOML can take 300 times its size.
pub(crate) const CONFIG_BYTES: u64 = 64 << 10;
/// A file of certificates or a secret.
pub(crate) const TEXT_FILE_BYTES: u64 = 4 << 20;

// Users

pub(crate) const TOKEN_LIFE: Duration = ms(7 * 24 * 3_600_000);
pub(crate) const MAX_TOKEN_LIFE: Duration = ms(366 * 24 * 3_600_000);
pub(crate) const USERS: usize = 10_000;
/// The roles of one user.
pub(crate) const ROLE_BINDINGS: usize = 256;
pub(crate) const PASSWORD_BYTES: usize = 1024;
/// A hash takes 19 MiB and a core.
pub(crate) const HASHES_AT_ONCE: usize = 1;
/// New wrong passwords in one login queue.
pub(crate) const WRONG_PASSWORD_RATE: Rate = Rate { every: ms(500), burst: 10 };
pub(crate) const LOGIN_QUEUES: usize = 4096;
/// Also the most hashes that one address can put in front of another's.
pub(crate) const LOGIN_QUEUES_PER_ADDRESS: u64 = 8;
pub(crate) const WRONG_PASSWORDS: usize = 1024;
/// The least time between two syncs of the users with the leader. Every refused request waits for one.
pub(crate) const USER_SYNC_GAP: Duration = ms(20);
/// One user's changes in a second, unless configured.
pub(crate) const CHANGE_RATE: u32 = 100;
/// A user may make this many seconds' worth of changes at once.
pub(crate) const CHANGE_BURST_SECONDS: u32 = 30;
/// Audit lines of each kind that is not a change.
pub(crate) const AUDIT_LINES: Rate = Rate { every: ms(1000), burst: 100 };
pub(crate) const AUDIT_CHARS: usize = 1000;

// Connections

/// The most connections of users, unless configured.
pub(crate) const CONNECTIONS: usize = 65_536;
/// The room for connections that have not authenticated yet. A whole group may be in its handshakes at once.
pub(crate) const MIN_ANONYMOUS_CONNECTIONS: usize = 64;
pub(crate) const MAX_ANONYMOUS_CONNECTIONS: usize = 12_288;
/// The time for the TLS handshake and the head of the first request.
pub(crate) const FIRST_REQUEST_TIMEOUT: Duration = ms(10_000);
/// The time for each later head. It is above the time for which clients and proxies keep an idle connection.
pub(crate) const IDLE_TIMEOUT: Duration = ms(120_000);
pub(crate) const HEAD_BYTES: usize = 32 << 10;
/// How far a client may fall behind reading its reply at [`SLOWEST_READER`] bytes a second.
pub(crate) const WRITE_TIMEOUT: Duration = ms(10_000);
pub(crate) const SLOWEST_READER: u32 = 64 << 10;
/// The bytes of a reply that the kernel takes before it can send them. By default it takes megabytes.
pub(crate) const UNSENT_BYTES: u32 = 32 << 10;
/// A connection is closed after a larger head, or after a larger reply to a follower. Either makes a read buffer
/// grow, which then stays that size.
pub(crate) const KEEP_ALIVE_HEAD_BYTES: usize = 8 << 10;
pub(crate) const KEEP_ALIVE_FORWARDED_BYTES: usize = 64 << 10;
/// The frames that a multiplexed connection takes in before the others have their turn.
pub(crate) const FRAMES_AT_ONCE: usize = 64;
/// Disconnects that a node reports to the leader at once. One closed connection can bring thousands.
pub(crate) const DISCONNECT_REPORTS: usize = 32;
/// Those and the ones that wait their turn. A member whose disconnect is not reported lasts until its lease ends.
pub(crate) const PENDING_DISCONNECT_REPORTS: usize = 32_768;
pub(crate) const CERTIFICATE_CHECK_EVERY: Duration = ms(2000);

// Redis

/// The longest that one call to Redis takes: short enough to tell a waiting client why it failed.
pub(crate) const REDIS_TIMEOUT: Duration = ms(3000);
pub(crate) const REDIS_PROBE_EVERY: Duration = ms(2000);
/// How long a change that needs Redis's topology keeps asking for it: enough to replace a dead connection.
pub(crate) const TOPOLOGY_TIMEOUT: Duration = ms(1000);
/// How long a request for lag waits for Redis before it answers with nulls.
pub(crate) const INSPECTION_TIMEOUT: Duration = ms(2500);
pub(crate) const INSPECTIONS_AT_ONCE: usize = 64;
/// How long the leader's inspection of a shard may count entries, when Redis does not know a lag.
pub(crate) const LAG_COUNT_TIMEOUT: Duration = ms(50);
/// Dead letters in a page, unless the request says otherwise.
pub(crate) const LETTERS_LISTED: usize = 100;
/// The same for held keys.
pub(crate) const HELD_KEYS_LISTED: usize = 100;
/// Dead letters that one request redrives or purges at once.
pub(crate) const LETTER_WORKERS: usize = 16;
/// How long a redrive may look up its letters' keys and sizes. Those that it has not found go one at a time.
pub(crate) const LETTER_LOOKUP_TIMEOUT: Duration = ms(250);
/// How often a request that waits for held keys to be moved looks again.
pub(crate) const MOVE_CHECK_EVERY: Duration = ms(25);

// The leader

/// Writes, checks and wake-ups that one heartbeat may take before it starts over.
pub(crate) const HEARTBEAT_ROUNDS: usize = 64;
pub(crate) const SWEEP_EVERY: Duration = ms(10_000);
/// Failing streams that a health reply lists.
pub(crate) const LISTED_PROBLEMS: usize = 100;
/// The pause between two searches for other programs' groups on packed streams.
pub(crate) const FOREIGN_READERS_EVERY: Duration = ms(5000);
/// The pause between two streams in such a search.
pub(crate) const FOREIGN_READERS_PACE: Duration = ms(100);
/// The time between two audits of a category that no client asks to have audited.
pub(crate) const CATEGORY_AUDIT_EVERY: Duration = ms(2000);
/// The least time between any two such audits, which stretches that interval when there are many categories.
pub(crate) const CATEGORY_AUDIT_PACE: Duration = ms(250);
/// The least time between two audits of a category, however many clients ask.
pub(crate) const CATEGORY_AUDIT_GAP: Duration = ms(20);
/// How long an audit waits for one bucket. It is below what clients wait for an audit.
pub(crate) const BUCKET_AUDIT_TIMEOUT: Duration = ms(1500);
/// The least time between two Raft entries with a category's last commits.
pub(crate) const CATEGORY_CHECKPOINT_EVERY: Duration = ms(5000);
/// The time until a new leader's first scan for old tombstones, and between later scans.
pub(crate) const FIRST_TOMBSTONE_SCAN: Duration = ms(60_000);
pub(crate) const TOMBSTONE_SCAN_EVERY: Duration = ms(3_600_000);

// Monitoring

/// How long a sample is reused while the metadata stays the same, and the least pause between two if it does not.
pub(crate) const SAMPLE_LIFE: Duration = ms(1000);
pub(crate) const SAMPLE_GAP: Duration = ms(200);
/// How long a sample waits for Redis.
pub(crate) const SAMPLE_TIMEOUT: Duration = ms(1000);
/// How long the slot map is cached, and the size of a shard that has changed.
pub(crate) const SIZE_LIFE: Duration = ms(10_000);
/// Held keys of one group and shard among which a sample looks for the oldest.
pub(crate) const HELD_KEYS_SAMPLED: usize = 256;
/// How long a shard's reading stays valid after the next one was due.
pub(crate) const READING_LIFE: Duration = ms(10_000);
/// A little under two inspections of a shard, which come slightly late or early.
pub(crate) const RATE_WINDOW: Duration = ms(3500);
pub(crate) const MIN_RATE_SPAN: Duration = ms(1000);
pub(crate) const HISTORY_STEP: Duration = ms(5000);
pub(crate) const HISTORY_POINTS: usize = 120;
/// How much older than the others a last shard's newest record must be for an adoption to doubt that it is in use.
pub(crate) const LEFT_BEHIND_MS: u64 = 3_600_000;
/// Obstacles of one kind that an overview shows for a group.
pub(crate) const BRIEF_OBSTACLES: usize = 3;
/// Rows in one reply.
pub(crate) const ROWS: usize = 100_000;
/// Records in a page unless the request says otherwise, and at most.
pub(crate) const RECORDS_LISTED: usize = 25;
pub(crate) const PAGE_RECORDS: usize = 500;
/// Bytes in a page's records, unless it has only one.
pub(crate) const PAGE_BYTES: u64 = 1 << 20;
/// The largest record whose fields are shown: any of the SDK's, with the fields that the SDK adds.
pub(crate) const SHOWN_RECORD_BYTES: u64 = rsc_protocol::limits::RECORD_BYTES as u64 + 1024;
/// Bytes of entries in one read of a shard for a page, and in the reads made at once. A larger entry is read alone.
pub(crate) const PAGE_READ_BYTES: usize = 128 << 10;
pub(crate) const PAGE_ROUND_BYTES: usize = INSPECTIONS_AT_ONCE * PAGE_READ_BYTES;
/// A request for a page stops early once it has examined this many records, or unpacked this many bytes...
pub(crate) const SEARCH_RECORDS: usize = 100_000;
pub(crate) const SEARCH_BYTES: usize = 64 << 20;
/// ...or has searched for a key for this long.
pub(crate) const SEARCH_TIME: Duration = ms(1000);
/// In seconds.
pub(crate) const REQUEST_BUCKETS: [f64; 11] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];
pub(crate) const REBALANCE_BUCKETS: [f64; 8] = [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 30.0, 60.0];

// The process

/// Beyond this, an election would take most of a request's [`REQUEST_TIMEOUT`].
pub(crate) const MAX_RAFT_HEARTBEAT: Duration = ms(300);
/// Where a node listens, unless configured.
pub(crate) const LISTEN: &str = "127.0.0.1:8080";
pub(crate) const MAX_WORKER_THREADS: usize = 4;
/// Connections that wait to be accepted. After an election a whole group connects at once.
pub(crate) const BACKLOG: u32 = 4096;
/// How long SIGTERM waits for open requests.
pub(crate) const DRAIN_TIMEOUT: Duration = ms(5000);
/// How long an exit waits for threads that are still at work.
pub(crate) const EXIT_TIMEOUT: Duration = ms(1000);
/// How long a node that handed leadership over waits to learn who took it.
pub(crate) const SUCCESSOR_TIMEOUT: Duration = ms(1000);
/// How often a leader asks whether every node can apply its latest format, until they all can.
pub(crate) const FORMAT_CHECK_EVERY: Duration = ms(500);
/// One line of code logs at most [`LOG_LINES`] times in this long.
pub(crate) const LOG_WINDOW: Duration = ms(60_000);
pub(crate) const LOG_LINES: u32 = 30;

/// Bytes of entries that the leader reads to look for a hot key in a shard.
pub(crate) const KEY_SAMPLE_BYTES: usize = 1 << 20;
/// It opens no further batch of those once it has unpacked this many.
pub(crate) const KEY_SAMPLE_UNPACKED_BYTES: usize = 4 << 20;
