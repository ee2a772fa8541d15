//! Counts the faults that took hold and the paths that were taken. A check that never ran proves nothing.

use std::fmt;

macro_rules! probes {
    ($($name:ident = $label:literal,)*) => {
        #[derive(Debug, Clone, Copy)]
        pub(crate) enum Probe { $($name),* }

        const LABELS: &[&str] = &[$($label),*];
    };
}

probes! {
    Dropped = "message dropped",
    Repeated = "message repeated",
    Delayed = "message delayed and overtaken",
    RanLate = "request ran after its sender gave up",
    SplitFetch = "fetch split between its entries and its proof",
    AbridgedFetch = "fetch cut short for its size",
    Partitioned = "process cut off",
    ProxyRestart = "proxy restarted",
    Crash = "client crashed",
    Freeze = "process frozen",
    DuplicateMember = "second process with one member id",
    Election = "leader changed",
    Snapshot = "state restored from a snapshot",
    StaleReply = "deposed leader answered a heartbeat",
    LateStep = "deposed leader's step ran",
    LateProposal = "deposed leader's proposal committed",
    StaleStep = "guard refused an old step",
    Independent = "data flowed through a coordinator outage",
    ShardDown = "shard unreachable",
    ClockJump = "Redis's clock jumped",
    RolledBack = "Redis rolled back",
    Flushed = "Redis flushed",
    ClockRolledBack = "Redis's clock went back with its data",
    ReusedId = "lost record's id given to another",
    Blackout = "all went down, and Redis came back from an old dump",
    LossSeenByLeader = "loss that only a checkpoint could show",
    LossSeenByClient = "loss that a client noticed",
    LossOfLiveProducer = "loss of an acknowledged record whose producer lives",
    Repaired = "guards repaired",
    LossReported = "leader reported a loss",
    ProducerLoss = "producer reported a loss",
    ReaderLoss = "reader reported a loss",
    CheckedAfterRepair = "record checked after a repair",
    SentinelFailover = "failover ordered from a Sentinel",
    ForcedFailover = "failover forced in a Cluster",
    PartlyConfirmed = "write acknowledged beside a frozen replica",
    WitnessRefused = "confirmed write refused on a witness's word",
    Stored = "send stored",
    NotStored = "send not stored",
    Unknown = "send of unknown outcome",
    RepeatedAppend = "append answered as a repeat",
    Voided = "batch voided",
    Sealed = "append refused by a seal",
    StaleGeneration = "append refused for its generation",
    Full = "append pushed back",
    Handled = "record handled",
    NotifiedRecords = "records taken from a notification",
    HandlerFailed = "handler failed",
    DeadLetter = "record dead-lettered by its owner",
    RepeatedLetter = "dead letter answered as a repeat",
    Skipped = "record skipped by an operator",
    Trial = "suspect tried alone after a crash",
    Redelivered = "record delivered again",
    Released = "grant released",
    Lost = "grant lost",
    AckedAhead = "acknowledgements beyond the prefix inherited",
    FencedCommit = "commit fenced",
    FencedFetch = "fetch fenced",
    Left = "member left",
    Expired = "member expired",
    Overran = "member overran a revocation",
    Evicted = "member evicted",
    Superseded = "member superseded",
    Paused = "group paused",
    Published = "generation published",
    ReshardDone = "reshard deprecated",
    ReshardRolledBack = "reshard rolled back",
    ScaledToZero = "stream scaled to zero",
    SealGivenUp = "seal given up",
    Trimmed = "records trimmed",
    DroppedOldest = "unread records dropped",
    ShardRetired = "removed shard deleted",
    Seek = "seek confirmed",
    LateGroup = "group created on a stream with records",
    GroupDeleted = "group deleted",
    StreamDeleted = "stream deleted",
    RepeatedChange = "change answered as a repeat",
    PythonBatch = "version 1 batch handled, Python style",
    JvmBatch = "version 1 batch handled, JVM style",
    JvmDraining = "version 1 member listed a shard as draining",
    Orphans = "pending entries taken over",
    DroppedBatch = "version 1 batch taken from a lost shard and dropped",
    V1Write = "version 1 write",
    Straggler = "version 1 write to a removed shard",
    Batch = "packed batch stored",
    PackedAsPlain = "batch stored plain, as its guard was not packed",
    ToPacked = "format changed to packed",
    ToPlain = "format changed to plain",
    PackingRefused = "change to packed refused for a version 1 member",
    ClaimInsideBatch = "grant began inside a batch",
    CommitInsideBatch = "commit inside a batch",
    LetterInsideBatch = "dead letter from inside a batch",
    ReshardWithBatches = "generation published over batches",
    ElectionWithBatches = "leader changed over batches",
    BatchesLost = "shard with batches lost data",
    V1Refused = "version 1 member refused or fenced for the format",
    V1Readmitted = "version 1 member admitted to a stream that was packed",
    Split = "shard split into more slices",
    Merge = "slices merged",
    MergedAhead = "slice claimed with a part that is ahead",
    SliceInsideBatch = "part of a shard claimed inside a batch",
    UnevenLag = "lag checked with slices at different positions",
    SlicesLost = "shard with slices lost data",
    Shared = "backlog shared by every member",
    SetAside = "record set aside",
    HungSetAside = "record set aside while its handler hung",
    HeldFull = "record not set aside, at the limit",
    HeldInherited = "held keys inherited with a grant",
    HeldTrimmed = "held record trimmed from its shard",
    HeldLetter = "held record dead-lettered by its owner",
    HeldLost = "shard with held keys lost data",
    StaleUpdate = "update of held keys denied as unclaimed",
    Delay = "delay asked for by a handler",
    DelayInherited = "delay kept through a handover",
    KeyUrged = "held key retried by an operator",
    KeySkipped = "held record given up by an operator",
    Redriven = "record redriven to its group alone",
    RedrivenByShard = "record redriven to a group ordered by shard",
    StaleRedrive = "redrive refused as stale",
    HeldMoved = "page of held records moved",
    MovedAgain = "held record moved a second time",
    MoveRepeated = "page of a move copied again",
    MoveBroken = "move cut short between its steps",
    MoveFenced = "late step of a move denied",
    SeekOverHeld = "seek dropped held keys",
    Isolated = "group converged around a key that fails for good",
    Autoscaled = "autoscaler started a reshard",
    AutoShrunk = "autoscaler shrank a calm stream",
    BalancedShards = "group ordered by shard balanced, and steady over a leader change",
    BalancedKeys = "group ordered by key balanced, and steady over a leader change",
    LightLoad = "uneven but light load left alone",
    UnreportedLoad = "uneven load left alone for a member that reports none",
    EvenLoad = "busy group with even work left alone",
    HotKey = "autoscaler named a hot key",
    AutoscaleHeld = "autoscaler held back for a barrier",
    Output = "output committed with its record",
    HeldOutput = "output committed with an update of held keys",
    OutputsRefused = "request with outputs denied",
    OutboxRead = "outbox read, to relay another's outputs",
    RelayOverlap = "relayed records found stored",
    RelayFenced = "named producer fenced by a newer run",
    MarksCarried = "marks carried into the next generation",
    LineSkipped = "line skipped as stored by an earlier run",
    OutputsMayRepeat = "stage reported a rollback of its outbox",
    ToKeyOrder = "order changed to key",
    ToShardOrder = "order changed to shard",
    HeldByShard = "held keys inherited by a grant ordered by shard",
    Drained = "group drained after a change of order",
    KeyOrderRefused = "change of order refused for an old member",
    OldRefused = "old SDK refused for the group's order",
    OldReadmitted = "old SDK admitted to a group that had slices",
}

/// How often each fault and path occurred.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Coverage([u64; LABELS.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; LABELS.len()])
    }
}

impl Coverage {
    pub(crate) fn count(&mut self, probe: Probe) {
        self.0[probe as usize] += 1;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    /// What never occurred.
    pub fn gaps(&self) -> Vec<&'static str> {
        LABELS.iter().zip(self.0).filter(|(_, count)| *count == 0).map(|(label, _)| *label).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        LABELS.iter().zip(self.0).try_for_each(|(label, count)| writeln!(f, "{count:>12}  {label}"))
    }
}
