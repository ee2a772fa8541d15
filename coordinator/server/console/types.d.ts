// The parts of the API's replies that the console reads. /v3/api-docs explains each field.

type Figure = number | null;
type Content = string | { base64: string };
type GroupRef = { streamPrefix: string; consumerGroup: string };
type Session = { username: string; roles: string[] };

type Health = {
  status: "UP" | "DEGRADED" | "DOWN";
  problems: string[] | null;
  losses: { number: number; foundAt: string; streamPrefix: string; cause: string }[] | null;
};

type RaftNode = { nodeId: number; url: string; role: string };
type Cluster = { nodeId: number; leaderId: Figure; term: number; commitIndex: number; nodes: RaftNode[] };
type NodeHealth = RaftNode & { problem: string | null; lag: Figure; release: string | null };

type Migration = {
  reshardingId: string;
  fromShardCount: number;
  toShardCount: number;
  state: "PREPARING" | "ACTIVE" | "DRAINING" | "DEPRECATED" | "ROLLING_BACK" | "ROLLED_BACK";
  createdAt: string;
  waitingFor: string[];
  failure: string | null;
};

type StreamSettings = {
  keep: number;
  retentionMs: number;
  maxLen: number;
  overflow: string;
  minReplicas: number;
  minReplicasAuto: boolean;
  format: "plain" | "packed";
  autoscale: string;
  targetRate: number;
  autoscaleDryRun: boolean;
};

type AutoscaleDecision = {
  decidedAt: string | null;
  verdict: string;
  fromShardCount: number;
  toShardCount: number;
  recordsPerSecond: number;
  message: string;
};

type Autoscaling = { autoscale: string; targetRate: number; dryRun: boolean; current: AutoscaleDecision | null };

type Stream = { streamPrefix: string; shardCount: number; consumerGroups: string[]; settings: StreamSettings };

type Order = "shard" | "key";
type Group = GroupRef & { order: Order; mayHaveSlices: boolean; memberLeaseMs: number };

type StuckRecord = {
  recordId: string;
  key: string | null;
  attempts: number;
  forMs: number;
  error: string | null;
  retryInMs?: number;
};

type HeldCounts = { keys: number; records: number; bytes: number };

type HeldKey = {
  shardIndex: number;
  keyHash: string;
  key: string | null;
  state: string;
  recordShardIndex: number;
  recordId: string;
  attempts: number;
  error: string | null;
  retryInMs: number;
  forMs: number;
  records: number;
  bytes: number;
};

type Obstacle = {
  kind: string;
  shards: number[];
  memberId: string | null;
  record: StuckRecord | null;
  message: string;
};

type GroupOverview = {
  consumerGroup: string;
  state: string;
  paused: boolean;
  generation: number;
  memberCount: number;
  usefulMembers: Figure;
  balanceMoves: number;
  ownedShards: number;
  lag: Figure;
  lagMs: Figure;
  consumedPerSecond: Figure;
  deadLetters: Figure;
  order: Order;
  sliceCount: number;
  oldestHeldMs: Figure;
  waitingOutputs: Figure;
  held: HeldCounts | null;
  obstacles: Obstacle[];
  obstacleCount: number;
  unguardedMembers?: string[];
  lagHistory: Figure[];
  consumedHistory: Figure[];
};

type ProducerStatus = { producerName: string; storedThrough: number; runs: number; closed: boolean; idleMs: number };

type StreamOverview = {
  streamPrefix: string;
  shardCount: number;
  generation: number;
  keyLayout: string;
  format: StreamSettings["format"];
  mayHoldBatches: boolean;
  length: Figure;
  memoryBytes: Figure;
  producedPerSecond: Figure;
  namedProducers: Figure;
  activeMigration: Migration | null;
  autoscaling: Autoscaling | null;
  problem: string | null;
  producedHistory: Figure[];
  groups: GroupOverview[];
};

type Overview = { streams: StreamOverview[] };

type Shard = {
  shardIndex: number;
  streamKey: string;
  redisSlot: number;
  removed: boolean;
  primary: string | null;
  length: Figure;
  memoryBytes: Figure;
  producedPerSecond: Figure;
};

type GroupShard = Shard & {
  owner: string | null;
  targetOwner: string | null;
  position: string | null;
  lag: Figure;
  nextRecordId: string | null;
  slices?: GroupSlice[];
  held: HeldCounts | null;
  waitingOutputs: Figure;
};

type GroupSlice = {
  keys: string;
  owner: string | null;
  targetOwner: string | null;
  revoking: boolean;
  position: string | null;
  load: { backlogMs: number; busyPercent: number; readPerSecond: number; isPinned: boolean } | null;
};

type Member = {
  memberId: string;
  memberName: string;
  state: string;
  protocolVersion: number;
  staticMember: boolean;
  currentAssignment: { shardIndex: number }[];
  targetAssignment: { shardIndex: number }[];
  loadPercent: Figure;
  lastHeartbeatAt: string;
};

type StreamDetail = {
  sampledAt: string;
  historyTimes: number[];
  stream: StreamOverview;
  autoscaleDecisions: AutoscaleDecision[];
  shards: Shard[];
  primaries: { address: string }[];
};

type GroupDetail = Omit<StreamDetail, "shards" | "autoscaleDecisions"> & {
  group: GroupOverview;
  shards: GroupShard[];
  members: Member[];
};

type DeadLetter = {
  id: string;
  recordId: string;
  storedAt: string;
  cause: string;
  attempts: number;
  error: string;
  key: string | null;
};

type OpenedLetter = { key: string | null; fields: { name: string; value: string }[] };
type StoredField = { name: Content; value: Content };

type StoredRecord = {
  shardIndex: number;
  streamKey: string;
  recordId: string;
  cursor: string;
  size: number;
  key: Content | null;
  fields: StoredField[];
  damage?: string;
};

type RecordPage = { records: StoredRecord[]; nextCursor: string | null; stoppedEarly: boolean };
type KeyShard = { generation: number; shardCount: number; shardIndex: number; streamKey: string };
type KeyPlace = { shardIndex: Figure; generations: KeyShard[] };

type ScalePreview = {
  fromShardCount: number;
  toShardCount: number;
  movedKeyShare: number;
  groups: { consumerGroup: string; memberCount: number; idleMembers: number; lag: Figure }[];
  primaries: { address: string; fromShardCount: number; toShardCount: number }[];
};

type SeekEstimate = { replayed: number; skipped: number; uncountedShards: number };
