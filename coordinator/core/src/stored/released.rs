//! The stored types of formats 1 and 2, as release 0.1.0 wrote them. Never change these.
//!
//! They are stored with bincode, by position, and import nothing of ours, so no change elsewhere can alter them.
//! Format 2 only added [`Categories`] and variants at the end of `Op` and `Rejection`.

use std::collections::BTreeMap as Map;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

type Name = String;
type Version = u64;
type Generation = u64;
type ShardIndex = u32;
type EntryId = (u64, u64);

macro_rules! stored {
    ($($item:item)*) => { $(#[derive(Serialize, Deserialize)] $item)* };
}

stored! {
    /// A log entry's [`Command`](crate::Command).
    pub struct Command { at_ms: i64, request_id: Option<String>, op: Op }

    enum Op {
        CreateStream { stream: Name, new: NewStream },
        UpdateStream { stream: Name, settings: SettingsPatch },
        DeleteStream { stream: Name, force: bool },
        Scale { stream: Name, group: Option<Name>, shards: u32, slots: SlotMap },
        Rollback { stream: Name, group: Option<Name>, resharding_id: String },
        CreateGroup { stream: Name, group: Name, new: NewGroup, new_stream: NewStream },
        DeleteGroup { stream: Name, group: Name, force: bool },
        Seek { stream: Name, group: Name, to: SeekTo },
        SetPaused { stream: Name, group: Name, paused: bool },
        Evict { stream: Name, group: Name, member: Name },
        Heartbeat { stream: Name, group: Name, heartbeat: Heartbeat },
        Expire { stream: Name, group: Name, members: Vec<(Name, Version)> },
        RebalanceTimeout { stream: Name, group: Name, member: Name, revoked: Version },
        Found { stream: Name, incarnation: Version, finding: Finding },
        CreateCategory { stream: Name, new: NewStream, buckets: u32 },
        ConfirmCategory { stream: Name, feed: Version },
        DeleteCategory { stream: Name, force: bool },
        AdoptStream { stream: Name, new: NewStream, groups: Vec<Name> },
    }

    struct NewStream { shards: u32, layout: KeyLayout, settings: SettingsPatch, redis: Deployment }
    struct Deployment { slots: SlotMap, replicated: bool }
    struct SlotMap { primaries: Vec<Vec<RangeInclusive<u16>>> }
    struct NewGroup { start_from: StartFrom, lease_ms: u64, rebalance_timeout_ms: u64 }
    enum SeekTo { Earliest, Latest, Time(u64) }

    struct SettingsPatch {
        keep: Option<u64>,
        retention_ms: Option<u64>,
        max_len: Option<u64>,
        overflow: Option<Overflow>,
        min_replicas: Option<u32>,
    }

    struct StreamSettings { keep: u64, retention_ms: u64, max_len: u64, overflow: Overflow, min_replicas: u32 }
    enum KeyLayout { Plain, Balanced }
    enum StartFrom { Latest, Earliest }
    enum Overflow { PushBack, DropOldest }

    struct Heartbeat {
        member: Name,
        intent: Intent,
        process: Process,
        name: Option<String>,
        group_incarnation: Option<Version>,
        seen_version: Version,
        owned: Vec<ShardIndex>,
    }

    enum Intent { Join, Renew { epoch: u64 }, Leave }
    struct Process { kind: MemberKind, instance: Option<String>, is_static: bool }
    enum MemberKind { V1, Unguarded, Guarded }

    enum Finding {
        Synced { spec_version: Version, cuts: Map<ShardIndex, EntryId> },
        Rewound(Map<ShardIndex, Version>),
        Failed { since: Version, occupied: bool, cause: String },
        Read { group: Name, reset: Version, from: Generation, to: Generation, extra_shards: Vec<ShardIndex> },
        Trimmed(Generation),
        Unused { generation: Generation, shards: Vec<ShardIndex> },
        Retired(Map<ShardIndex, (Version, bool)>),
        Purged,
        Loss { number: u64, cause: String },
        Abandoned { group: Name, shard: ShardIndex, epoch: Version },
    }

    /// An [`Outcome`](crate::Outcome), which snapshots keep for repeated requests.
    pub struct Outcome(Effect);

    enum Effect {
        Nothing,
        CreateStream { stream: StreamSummary, concurrent: bool },
        CreateGroup { group: GroupSummary, concurrent: bool },
        Change { stream: Name, group: Option<Name>, spec_version: Version },
        Reshard { stream: Name, incarnation: Version, id: Version, rollback: bool },
        DeleteStream(StreamSummary),
        DeleteGroup(GroupSummary),
    }

    struct StreamSummary {
        name: Name,
        incarnation: Version,
        version: Version,
        generation: Generation,
        shards: u32,
        layout: KeyLayout,
        settings: StreamSettings,
    }

    struct GroupSummary {
        stream: Name,
        name: Name,
        incarnation: Version,
        version: Version,
        generation: Generation,
        epoch: u64,
        shards: u32,
        lease_ms: u64,
    }

    /// A [`Rejection`](crate::Rejection), which snapshots keep likewise.
    #[allow(missing_docs, reason = "documented there")]
    pub enum Rejection {
        Invalid(String),
        UnknownStream(Name),
        UnknownGroup(Name, Name),
        UnknownMember(Name, Name, Name),
        UnknownMigration(Name, String),
        StreamExists(Name),
        KeyTaken(Name, String),
        GroupExists(Name, Name),
        HasMembers(Name, Name, usize),
        Resharding(Name, u32),
        Recreated(Name, Name),
        RollbackNotAllowed(Name, String),
        RedisFailed(Name, String),
        UnknownCategory(Name),
        CategoryExists(Name),
        IsFeed(Name),
    }

    /// A snapshot's [`State`](crate::State), without its categories.
    pub struct State {
        version: Version,
        streams: Map<Name, Stream>,
        tombstones: Map<Version, Tombstone>,
        undone: Map<Version, Rejection>,
        placed: u64,
        losses: Vec<Loss>,
        requests: Requests,
    }

    /// What a snapshot of format 2 stores behind the [`State`].
    pub struct Categories(Map<Name, Category>);

    struct Category { feed: Version, buckets: u32, ready: bool }
    struct Tombstone { name: Name, version: Version, keys: Map<ShardIndex, String> }
    struct Loss { number: u64, at_ms: i64, stream: Name, cause: String }
    struct Requests { by_id: Map<String, Vec<Answered>>, order: Vec<String> }
    struct Answered(Op, Result<Outcome, Rejection>);

    struct Stream {
        name: Name,
        incarnation: Version,
        ready: bool,
        version: Version,
        spec_version: Version,
        synced: Version,
        settings: StreamSettings,
        layout: Layout,
        reshard: Option<Reshard>,
        migrations: Vec<Migration>,
        groups: Map<Name, Group>,
    }

    struct Layout {
        kind: KeyLayout,
        keys: Vec<String>,
        shards: Map<ShardIndex, Shard>,
        oldest: Generation,
        counts: Vec<u32>,
    }

    struct Shard { spec_version: Version, fresh: bool, retiring: Option<Version>, cuts: Vec<(Generation, EntryId)> }
    struct Reshard { to: u32, sealing: bool, since: Version }
    enum Phase { Preparing, Active, Draining, Deprecated, RollingBack, RolledBack }

    struct Migration {
        id: Version,
        from: u32,
        to: u32,
        phase: Phase,
        published: Option<(Generation, Version)>,
        created_ms: i64,
        updated_ms: i64,
        failure: Option<String>,
    }

    struct Group {
        name: Name,
        incarnation: Version,
        ready: bool,
        version: Version,
        epoch: u64,
        lease_ms: u64,
        rebalance_timeout_ms: u64,
        paused: bool,
        reset_at: Version,
        reset: Option<SeekTo>,
        generation: Generation,
        extra_shards: Vec<ShardIndex>,
        members: Map<Name, Member>,
        unguarded: usize,
        past_instances: Vec<(Name, String)>,
        target: Assignor,
        grants: Map<ShardIndex, Grant>,
        outdated: usize,
        epochs: Map<ShardIndex, Version>,
    }

    struct Member {
        process: Process,
        name: Option<String>,
        joined: Version,
        changed: Version,
        epoch: u64,
        held: Vec<ShardIndex>,
        revoking: Map<ShardIndex, Version>,
    }

    struct Grant { holder: Name, epoch: Version, generation: Option<Generation>, confirmed: bool }

    struct Assignor {
        owners: Map<ShardIndex, Option<Name>>,
        shares: Map<Name, Vec<ShardIndex>>,
        by_load: Vec<(usize, Name)>,
    }
}
