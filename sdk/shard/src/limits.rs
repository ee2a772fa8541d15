//! Every bound of this crate.

use rsc_protocol::limits::{
    DEAD_LETTER_BYTES, DEAD_LETTERS, FETCH_BYTES, HELD_BYTES, HELD_CALL_BYTES, HELD_KEYS, HELD_READ_RECORDS,
    HELD_RECORD_OVERHEAD, MARK_MEMORY_MS, OUTBOX_READ_BYTES, PACKED_RECORDS, PRODUCER_MEMORY_MS,
    PRODUCER_NAMES, SHOWN_KEY_BYTES, SOURCE_MEMORY_MS,
};
use rsc_protocol::shard::SizeHint;

/// Lua's numbers are doubles, which hold counters exactly up to here.
pub(crate) const MAX_COUNTER: u64 = 1 << 53;
/// Both parts of a packed batch's ids are below this, so that Lua can reckon with them.
pub(crate) const PACKED_SEQUENCES: u64 = 1 << 50;
/// Keys of one packed batch share allocations of this size. It is below that for values, as applications keep keys more often.
pub(crate) const SHARED_KEY_BYTES: usize = 240;
/// Sources in one relay.
pub(crate) const RELAY_PARTS: usize = 512;
/// Bytes in one append, or in the outputs of one request, well below the 1 GiB at which Redis drops a client.
pub(crate) const BATCH_BYTES: usize = 256 << 20;
/// Shards whose secret a process remembers for its appends. One more makes it forget all, and learn them again.
pub(crate) const KNOWN_SECRETS: usize = 16_384;
/// Script calls for one request that works through a pending list.
pub(crate) const PENDING_ROUNDS: usize = 1000;

/// Bounds on the work of one script call. Each becomes a Lua constant of that name.
pub(crate) const SCRIPT_CONSTANTS: &[(&str, u64)] = &[
    // Arguments of one command, far below the 8,000 at which `unpack` fails.
    ("PAGE", 500),
    // Pending entries looked at.
    ("PENDING_SCAN", 5000),
    // Consumers of one group whose pending entries are looked at.
    ("HOLDERS", 16),
    // Redis counts entries only by returning them. This many are read to set a group's count...
    ("COUNT_ENTRIES", 4096),
    // ...and this many to report a lag, which happens far more often...
    ("LAG_COUNT_ENTRIES", 256),
    // ...in steps of this many, and only while they average this many bytes.
    ("READ_STEP", 2),
    ("ENTRY_BYTES", 1 << 10),
    // Bytes of entries after which a call that walks over them stops.
    ("COUNT_BYTES", 4 << 20),
    // A result that took more than this many bytes of entries to find is memoized in the guard, for this long.
    ("LARGE_BYTES", 8 << 10),
    ("MEMO_MS", 3_600_000),
    ("LEAST_SIZE_CLASS", SizeHint::LEAST_ENTRY_BYTES as u64),
    // Entries trimmed in whole nodes of the stream, and then one by one.
    ("TRIM_ENTRIES", 20_000),
    ("TRIM_EXACT", 128),
    // Ids past its position that a group keeps as acknowledged. Any more are delivered again.
    ("ACKED_IDS", 65_536),
    ("FETCH_BYTES", FETCH_BYTES as u64),
    ("PACKED_RECORDS", PACKED_RECORDS as u64),
    ("PACKED_SEQUENCES", PACKED_SEQUENCES),
    ("DEAD_LETTERS", DEAD_LETTERS),
    ("DEAD_LETTER_BYTES", DEAD_LETTER_BYTES),
    ("SHOWN_KEY_BYTES", SHOWN_KEY_BYTES as u64),
    ("PRODUCER_MEMORY_MS", PRODUCER_MEMORY_MS),
    // A tombstone answers producers' repeats, so it lasts as long as they are remembered.
    ("TOMBSTONE_MS", PRODUCER_MEMORY_MS),
];

/// The same for slices, held keys and sources, which no append needs.
pub(crate) const GROUP_CONSTANTS: &[(&str, u64)] = &[
    // Parts of one slice that are kept as acknowledged further than its position. Any more are delivered again.
    ("AHEAD_PARTS", 1024),
    // Records of one key in one page of a move.
    ("MOVE_RECORDS", 4096),
    // The lowest sequence in the id of a redriven record.
    ("REDRIVE_SEQUENCE", rsc_protocol::limits::REDRIVE_SEQUENCE),
    ("HELD_KEYS", HELD_KEYS),
    ("HELD_BYTES", HELD_BYTES),
    ("HELD_RECORD_OVERHEAD", HELD_RECORD_OVERHEAD),
    ("HELD_READ_RECORDS", HELD_READ_RECORDS as u64),
    ("HELD_CALL_BYTES", HELD_CALL_BYTES as u64),
    ("PRODUCER_NAMES", PRODUCER_NAMES),
    ("SOURCE_MEMORY_MS", SOURCE_MEMORY_MS),
    ("MARK_MEMORY_MS", MARK_MEMORY_MS),
    ("OUTBOX_READ_BYTES", OUTBOX_READ_BYTES),
];

/// Ids of held records in one page.
pub(crate) const HELD_IDS_AT_ONCE: usize = 2000;
/// Fields of a hash of held keys from which Redis estimates its memory.
pub(crate) const HELD_MEMORY_SAMPLES: u32 = 1024;
/// Keys that are read or transferred at once.
pub(crate) const CONCURRENT_KEYS: usize = 64;
/// Blocks of a stream with packed batches from which Redis estimates its memory.
pub(crate) const PACKED_MEMORY_SAMPLES: u32 = 4096;
/// Shard numbers in one page of a search for existing keys. A gap of twice this many hides the keys after it.
pub(crate) const SEARCH_PAGE_KEYS: u32 = 128;
