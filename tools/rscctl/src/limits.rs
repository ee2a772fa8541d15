//! Every limit and timeout of rscctl.

use std::ops::RangeInclusive;
use std::time::Duration;

use rsc_logic::Backoff;

/// The longest input line, without its line end. A record's key and field name count toward its own limit too.
pub(crate) const LINE_BYTES: usize = rsc::limits::RECORD_BYTES;
/// The most columns of CSV, which is what a spreadsheet can have.
pub(crate) const CSV_COLUMNS: usize = 16_384;
/// How much input is read at once.
pub(crate) const READ_BYTES: usize = 64 * 1024;
/// The least and the most that `produce` waits for the coordinators. Between them it is its `--timeout`.
pub(crate) const PRODUCE_START: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(15));
/// Lines that `produce` may have sent without knowing their outcome. It also bounds the ranges in a report.
pub(crate) const PENDING_LINES: usize = 250_000;
/// How long `produce` waits for one shard before it reads on, and the most that it then keeps for such shards.
pub(crate) const BACKLOG_AFTER: Duration = Duration::from_millis(100);
pub(crate) const BACKLOG_BYTES: usize = 64 << 20;
/// How long an interrupted `produce` waits for those outcomes.
pub(crate) const DRAIN_AFTER_SIGNAL: Duration = Duration::from_secs(5);
/// For how long the same signal again is taken for a copy of the first.
pub(crate) const SIGNAL_REPEAT: Duration = Duration::from_millis(500);
/// Ranges of one outcome in an error message. A longer list goes to a file.
pub(crate) const SHOWN_RANGES: usize = 20;
/// Field names, and characters of each, in an error message.
pub(crate) const SHOWN_FIELDS: usize = 10;
pub(crate) const SHOWN_CHARS: usize = 40;

/// Held keys that `group describe` and `top` show.
pub(crate) const SHOWN_HELD_KEYS: usize = 10;
/// Members that a warning names.
pub(crate) const SHOWN_MEMBERS: usize = 3;

/// The shares of `maxmemory` at which `doctor` warns, and at which it sees a problem.
pub(crate) const MEMORY_HIGH_PERCENT: u64 = 80;
pub(crate) const MEMORY_FULL_PERCENT: u64 = 95;

/// Records that `consume` reads and writes at once.
pub(crate) const CONSUME_BATCH: usize = 1000;
/// Bytes of lines after which `stream peek` writes them.
pub(crate) const PEEK_WRITE_BYTES: usize = 256 << 10;
/// The most that the kernel writes to a pipe without mixing in another writer's bytes.
pub(crate) const PIPE_ATOMIC_BYTES: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
/// The most that one write to a file carries, unless a single line is longer.
pub(crate) const FILE_WRITE_BYTES: usize = 256 * 1024;
/// The longest key that `--exec` puts into the environment, where Linux allows 128 KiB for a variable.
pub(crate) const ENV_KEY_BYTES: usize = 64 * 1024;
/// How much of the end of a command's standard error, or of the start of an endpoint's answer, is kept as its error.
pub(crate) const ERROR_TAIL_BYTES: usize = 900;
/// The most that a pipe can hold, unless root has raised Linux's `pipe-max-size`.
pub(crate) const PIPE_BYTES: usize = 1 << 20;
/// The open files that `--exec` leaves for connections, or half of the limit if that is less.
pub(crate) const OWN_FILES: u64 = 256;
/// A running command takes two pipes and a process handle, and leaves room for one lingering pipe.
pub(crate) const FILES_PER_COMMAND: u64 = 4;
/// Pipes that are still read because a command's background process holds them. Past this, the oldest is closed.
pub(crate) const LINGERING_PIPES: usize = 1024;
/// The pause before a command is started again that the machine had no process or file for.
pub(crate) const SPAWN_PAUSE_MS: RangeInclusive<u64> = 100..=900;
/// How often in a row that may happen while no other command runs.
pub(crate) const SPAWN_TRIES: u32 = 5;
/// The time between SIGTERM and SIGKILL for a command that is cancelled.
pub(crate) const KILL_AFTER: Duration = Duration::from_millis(500);
/// How long after a command has died of a signal the same signal may still reach rscctl.
pub(crate) const SHARED_SIGNAL_WAIT: Duration = Duration::from_secs(1);
/// The longest trace context or content type that a handler is given.
pub(crate) const PLAIN_FIELD_BYTES: usize = 1024;
/// The longest key that `--post` puts into a header. Escaped, it may be three times as long, and servers allow 8 KiB in all.
pub(crate) const POST_KEY_BYTES: usize = 1024;
/// The user's own headers together.
pub(crate) const POST_HEADER_BYTES: usize = 64 * 1024;
/// Requests at once.
pub(crate) const POST_REQUESTS: u64 = 1024;
/// How long an answer may take unless `--timeout` is set, and the most of that for connecting.
pub(crate) const POST_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const POST_CONNECT: Duration = Duration::from_secs(5);
/// How long an unused connection is kept. Some servers close theirs after 5 s.
pub(crate) const POST_IDLE: Duration = Duration::from_secs(4);
/// How much of an answer's body is read, and for how long.
pub(crate) const POST_ANSWER_BYTES: usize = 64 * 1024;
pub(crate) const POST_ANSWER_WAIT: Duration = Duration::from_secs(1);
/// The pauses while the endpoint cannot be reached.
pub(crate) const POST_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// The shortest `Retry-After`.
pub(crate) const POST_LEAST_DELAY: Duration = Duration::from_millis(100);
/// The most warnings of `--post` in a period.
pub(crate) const POST_WARNINGS: (u32, Duration) = (10, Duration::from_secs(5));
/// The shortest path, query or header that is removed from an answer, and the shortest part of one.
pub(crate) const SECRET_BYTES: usize = 4;
pub(crate) const SECRET_WORD_BYTES: usize = 8;
/// Characters of a dead letter's or a held key's error in a list.
pub(crate) const SHOWN_ERROR_CHARS: usize = 80;
/// How long `consume` may take to leave its group.
pub(crate) const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of that goes to a write that has begun.
pub(crate) const LAST_WRITE: Duration = Duration::from_secs(4);
/// How long `--idle-exit` waits for Redis or a coordinator to confirm that nothing is waiting.
pub(crate) const IDLE_PROBE: Duration = Duration::from_secs(3);

/// The longest line of events: the largest snapshot, with each byte spelt as an escape.
pub(crate) const EXPORT_LINE_BYTES: usize = 6 * rsc_event_store::limits::SNAPSHOT_BYTES + READ_BYTES;
/// The lines, and their bytes, that an import reads before it stores them side by side.
pub(crate) const IMPORT_CHUNK: (u64, usize) = (1000, 8 << 20);
/// Snapshots that an export reads at once.
pub(crate) const SNAPSHOTS_AT_ONCE: usize = 16;
/// How long a command that has appended waits for its commits to reach the feed.
pub(crate) const RELAY_WAIT: Duration = Duration::from_secs(5);

/// The longest password on standard input.
pub(crate) const PASSWORD_BYTES: u64 = 4096;
/// Clusters whose tokens are kept.
pub(crate) const LOGINS: usize = 32;
/// How long `cluster status` waits for one node.
pub(crate) const NODE_PROBE: Duration = Duration::from_secs(2);
/// The polling interval.
pub(crate) const POLL: Duration = Duration::from_millis(200);
/// Groups that nobody reads, and that a wait for a reshard asks about in case they pass it by themselves. Each such
/// question has Redis look at every shard.
pub(crate) const IDLE_GROUPS_ASKED: usize = 3;
/// How often a progress bar is drawn.
pub(crate) const REDRAW: Duration = Duration::from_millis(100);

/// The largest file for `apply`.
pub(crate) const APPLY_BYTES: u64 = 8 << 20;
/// The most of it for one stream with its groups, in bytes and in tables and values.
pub(crate) const APPLY_STREAM_BYTES: usize = 1 << 20;
pub(crate) const APPLY_STREAM_ITEMS: usize = 32_000;
/// Streams that a command reads or changes at once.
pub(crate) const STREAMS_AT_ONCE: usize = 16;
/// How long `apply` waits for an earlier reshard to be published, and for Redis to take one change.
pub(crate) const APPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Problems of a file in one message, causes for one group, and groups that a reshard warns of.
pub(crate) const SHOWN_PROBLEMS: usize = 20;

/// The range of `top --interval`.
pub(crate) const TOP_INTERVAL: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(3600);
/// How long a refresh may take before `top` marks its figures as stale.
pub(crate) const TOP_OVERDUE: Duration = Duration::from_secs(2);
/// Points in a trend, 5 s apart.
pub(crate) const TOP_POINTS: usize = 12;

/// `doctor` warns of a named producer that did not close and has been silent for this long, and of a stream with this
/// many names.
pub(crate) const ABANDONED_PRODUCER_MS: u64 = 24 * 3_600_000;
pub(crate) const MANY_PRODUCER_NAMES: u64 = rsc::limits::PRODUCER_NAMES * 9 / 10;

/// The demo keeps its input in memory, to check against it.
pub(crate) const DEMO_RECORDS: usize = 1_000_000;
pub(crate) const DEMO_BYTES: usize = 128 << 20;
/// How many records the demo makes when it is given none.
pub(crate) const DEMO_SAMPLE_RECORDS: u64 = 20_000;
/// How long one phase's records are spread over, and the longest gap between two of them.
pub(crate) const DEMO_PHASE: Duration = Duration::from_secs(3);
pub(crate) const DEMO_GAP: Duration = Duration::from_millis(30);
/// How long the demo waits for a step while nothing more is handled.
pub(crate) const DEMO_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the demo checks its progress.
pub(crate) const DEMO_POLL: Duration = Duration::from_millis(50);
/// How often the demo prints its state to a log, if no shard has moved.
pub(crate) const DEMO_LOG_EVERY: Duration = Duration::from_secs(1);
/// The lease of the demo's consumers.
pub(crate) const DEMO_LEASE_MS: u64 = 6000;
/// The demo's group that is ordered by key: its backlog, its keys, its members, and their time for a record.
pub(crate) const DEMO_BACKLOG: usize = 2400;
pub(crate) const DEMO_KEYS: usize = 200;
pub(crate) const DEMO_MEMBERS: usize = 8;
pub(crate) const DEMO_HANDLER: Duration = Duration::from_millis(10);
/// Entries in one read of the demo's Redis.
pub(crate) const DEMO_PAGE: usize = 1000;

/// How long a command for the toolkit keeps trying while Redis is out of reach.
pub(crate) const TOOLKIT_TIMEOUT: Duration = Duration::from_secs(10);
