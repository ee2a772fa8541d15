//! The limits that users can meet. Each is enforced where the input enters, with an error that names it.

/// Bytes in the name of a stream or a group.
pub const NAME_BYTES: usize = 200;
/// Bytes in a member id or a member name.
pub const MEMBER_ID_BYTES: usize = 255;
/// Bytes in a free text of a request, such as `reason`.
pub const TEXT_BYTES: usize = 1024;
/// Streams in a cluster.
pub const STREAMS: usize = 10_000;
/// Shards in a stream.
pub const SHARDS: u32 = 4096;
/// Groups on a stream.
pub const GROUPS: usize = 2000;
/// A stream's shards times its groups. Each pair is a Redis group, and takes memory in Redis and in the leader.
pub const GROUP_SHARDS: usize = 262_144;
/// Members in a group.
pub const MEMBERS: usize = 20_000;
/// Generations of a stream that still hold records or that a group has not passed.
pub const GENERATIONS: usize = 4096;
/// Bytes in a record: its key and the names and values of its fields.
pub const RECORD_BYTES: usize = 8 << 20;
/// Fields in a record. Lua's `unpack` fails at 8,000 items, and a field is two.
pub const RECORD_FIELDS: usize = 1024;
/// Records in one packed batch.
pub const PACKED_RECORDS: usize = 1024;
/// Bytes in the records of one packed batch, before compression.
pub const PACKED_BYTES: usize = 2 << 20;
/// Fields in the records of one packed batch.
pub const PACKED_FIELDS: usize = 65_536;
/// Records in an append that comes with its notification.
pub const NOTIFIED_RECORDS: usize = 8;
/// Bytes in the records of such an append.
pub const NOTIFIED_BYTES: usize = 2 << 10;
/// Bytes of entries that one fetch returns, whatever its count. The entry that crosses this is still returned.
pub const FETCH_BYTES: usize = 4 << 20;
/// Bytes of entries that one fetch can make Redis hold in a reply, if none is above [`RECORD_BYTES`].
pub const FETCH_CEILING_BYTES: usize = 16 << 20;
/// Shards that one routing request can report as missing from Redis.
pub const MISSING_SHARDS: usize = 512;
/// The shortest lease that a group may give its protocol 2 members.
pub const MIN_LEASE_MS: u64 = 2000;
/// The longest lease that a group may give its members.
pub const MAX_LEASE_MS: u64 = 3_600_000;
/// The longest that the coordinator holds a heartbeat or a routing request.
pub const MAX_HOLD_MS: u64 = 30_000;
/// The longest that a producer may keep retrying one record.
pub const MAX_SEND_TIMEOUT_MS: u64 = 30 * 60_000;
/// How long a shard remembers a producer's last batch. A retry after that could be stored twice, so
/// this is far above [`MAX_SEND_TIMEOUT_MS`].
pub const PRODUCER_MEMORY_MS: u64 = 4 * 3_600_000;
/// Dead letters that one group keeps from one shard. A further one waits in its shard.
pub const DEAD_LETTERS: u64 = 10_000;
/// The same in bytes. The letter that crosses this is still stored.
pub const DEAD_LETTER_BYTES: u64 = 64 << 20;
/// Slices of one shard in one group. Each slice's owner reads the whole shard, so this bounds Redis's work.
pub const SLICES: usize = 128;
/// Keys that one group holds in one shard. A further one that fails holds up its slice. A reshard may bring more together.
pub const HELD_KEYS: u64 = 20_000;
/// The same in bytes of their records. The record that crosses this is still held.
pub const HELD_BYTES: u64 = 64 << 20;
/// What a held record counts toward that, beyond its own size.
pub const HELD_RECORD_OVERHEAD: u64 = 128;
/// Held records of one key that a reader takes from Redis at a time.
pub const HELD_READ_RECORDS: usize = 256;
/// Bytes of held records that one call adds or returns. The record that crosses this is still included.
pub const HELD_CALL_BYTES: usize = 1 << 20;
/// The id of a redriven record that is held, and so in no shard, has a sequence of at least this.
pub const REDRIVE_SEQUENCE: u64 = 1 << 40;
/// Held keys in one page of a list.
pub const HELD_KEYS_AT_ONCE: usize = 1000;
/// The longest delay that a handler can ask for: 30 days.
pub const MAX_DELAY_MS: u64 = 30 * 24 * 3_600_000;
/// Dead letters in one page of a list, and in one request to redrive or purge.
pub const LETTERS_AT_ONCE: usize = 1000;
/// Bytes of a key that a status or a list shows.
pub const SHOWN_KEY_BYTES: usize = 128;
/// Stuck records that the coordinator takes from one heartbeat.
pub const STUCK_RECORDS: usize = 64;
/// Buckets in a category of the event store.
pub const BUCKETS: u32 = 128;
/// Small values of one packed batch share allocations of this size, which is all that one of them can keep in memory.
/// So do small records that wait to be appended.
pub const SHARED_VALUE_BYTES: usize = 1000;
/// Named producers of one stream.
pub const PRODUCER_NAMES: u64 = 10_000;
/// How long a named producer that did not close, or an output that waits, can go on with no risk of a repeat: 30 days.
pub const SOURCE_MEMORY_MS: u64 = 30 * 24 * 3_600_000;
/// How long a shard keeps a source's mark. The further day allows for Redis's clocks to differ.
pub const MARK_MEMORY_MS: u64 = SOURCE_MEMORY_MS + 24 * 3_600_000;
/// Streams that one stage emits to.
pub const OUTPUT_STREAMS: usize = 64;
/// Bytes that one call of a handler emits. Each record counts [`OUTPUT_OVERHEAD`] more.
pub const EMITTED_BYTES: usize = 64 << 20;
/// See [`EMITTED_BYTES`].
pub const OUTPUT_OVERHEAD: usize = 48;
/// A stage handles no more records of a shard while its outbox for a stream has this many bytes there.
pub const OUTBOX_BYTES: u64 = 4 << 20;
/// What a batch counts toward that, beyond its records.
pub const OUTBOX_BATCH_OVERHEAD: u64 = 256;
/// Bytes of an outbox that one request reads.
pub const OUTBOX_READ_BYTES: u64 = 1 << 20;
