//! Events in words, for the examples of violations.

use std::fmt::{self, Display, Formatter};

use super::event::{Call, Drill, Event, Grant, Kind, Reply};
use super::ids::{Place, RecordId};

impl Display for RecordId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "record {}.{}", self.0, self.1)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} in shard {}", self.1, self.0)
    }
}

impl Display for Grant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_whole() {
            write!(f, "keys {} of ", self.keys)?;
        }
        write!(f, "shard {} under token {}", self.shard, self.token)
    }
}

impl Display for Drill {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outage => write!(f, "no coordinator can answer"),
            Self::Membership { stream, group } => write!(f, "a member of {stream}/{group} joins or leaves"),
            Self::Reshard { stream } => write!(f, "{stream} is resharded"),
            Self::Backlog { .. } => write!(f, "one slice gets a backlog of slow records"),
            Self::FailingKeys { keys, .. } => write!(f, "{} keys fail or wait at every attempt", keys.len()),
            Self::Redis => write!(f, "slots move and primaries change"),
            Self::FrozenReplica { shard: (_, shard), .. } => {
                write!(f, "one of shard {shard}'s two replicas is frozen")
            }
        }
    }
}

impl Event {
    /// What its author did or saw.
    pub(crate) fn describe(&self) -> String {
        let own = |seq: &u64| RecordId(self.by, *seq);
        match &self.kind {
            Kind::Stream { name, .. } => format!("creates the stream {name}"),
            Kind::Group { stream, name } => format!("creates the group {stream}/{name}"),
            Kind::Started { process, name, .. } => format!("starts {name} as process {process}"),
            Kind::Stopped { process } => format!("sees process {process} gone"),
            Kind::Crashed { name, log } => format!("finds that {name} ended by itself:\n{log}"),
            Kind::Send { seq, key, .. } => format!("sends {} with key {key}", own(seq)),
            Kind::Stored { seq, place } => format!("hears that {} is stored as {place}", own(seq)),
            Kind::NotStored { seq, cause } => format!("hears that {} is not stored: {cause}", own(seq)),
            Kind::MaybeStored { seq, cause } => format!("hears that {} may be stored: {cause}", own(seq)),
            Kind::Assigned { grant, generation } => format!("gets {grant}, generation {generation}"),
            Kind::Revoked { grant } => format!("hands over {grant}"),
            Kind::Lost { grant } => format!("loses {grant}"),
            Kind::Begin { record, grant, id, .. } => format!("is handed {record} as {id} from {grant}"),
            Kind::Done { record, grant } => format!("acknowledges {record} from {grant}"),
            Kind::Failed { record } => format!("fails {record}"),
            Kind::Delayed { record } => format!("asks for a delay of {record}"),
            Kind::Ordered { by_key: true, .. } => "asks for the order key".into(),
            Kind::Ordered { by_key: false, .. } => "asks for the order shard".into(),
            Kind::Autoscaled { from, max, to } => {
                format!("finds {to} shards in a busy stream with the range {from}..{max}")
            }
            Kind::Balanced { before, after, .. } => {
                format!("finds a slow member with {after} thousandths of a shard, of its {before}")
            }
            Kind::Probed { record, kept: true } => format!("finds {record} still in its shard"),
            Kind::Probed { record, kept: false } => format!("finds {record} trimmed"),
            Kind::Committed { record, grant, .. } => format!("hears that {record} from {grant} is committed"),
            Kind::DataLoss { report, .. } => format!("is told: {report}"),
            Kind::Erred { cause, .. } => format!("gets the error: {cause}"),
            Kind::LosingData(scope) if scope.planned => "lets Redis discard unconfirmed writes".into(),
            Kind::LosingData(scope) => format!("makes Redis lose data of {} shards", scope.shards.len()),
            Kind::Switching => "orders a switchover".into(),
            Kind::Repaired => "finds the loss repaired".into(),
            Kind::ClockJumped { seconds } => format!("finds its clock {seconds:+} s off"),
            Kind::Call { op, name, call, node } => {
                let node = node.map_or("any node".into(), |node| format!("node {node}"));
                match call {
                    Call::Create(value) => format!("call {op}: asks {node} to create name {name} as {value}"),
                    Call::Delete => format!("call {op}: asks {node} to delete name {name}"),
                    Call::Read => format!("call {op}: asks {node} to read name {name}"),
                }
            }
            Kind::Return { op, reply } => match reply {
                Reply::Value(value) => format!("call {op}: succeeds with {value}"),
                Reply::Absent => format!("call {op}: hears that it does not exist"),
                Reply::Exists => format!("call {op}: hears that it exists"),
                Reply::Unknown(cause) => format!("call {op}: has no outcome: {cause}"),
            },
            Kind::Store(kind) => kind.to_string(),
            Kind::Pipeline(kind) => kind.to_string(),
            Kind::Peer { dataset, did } => format!("at site {dataset}, {did}"),
            Kind::Request(op) => op.to_string(),
            Kind::Cache(cache, op) => format!("in the cache {cache:?}, {op}"),
            Kind::Injected { fault, .. } => format!("begins {fault}"),
            Kind::Held { proof, .. } => format!("sees the fault hold: {proof}"),
            Kind::Missed { why, .. } => format!("sees the fault miss: {why}"),
            Kind::Healed => "has undone every fault".into(),
            Kind::Tick => "finds the machine responsive".into(),
            Kind::DrillBegan(drill) => format!("begins a drill: {drill}"),
            Kind::ExpectFlow => "expects new records to get through".into(),
            Kind::HandoversResume => "lets the handovers finish".into(),
            Kind::DrillEnded => "ends the drill".into(),
            Kind::DrillSpoiled => "finds that the drill was disturbed".into(),
            Kind::Settled { .. } => "takes its last look at the cluster".into(),
            Kind::Found { place, record: Some(record), .. } => format!("finds {record} in Redis as {place}"),
            Kind::Found { place, record: None, .. } => format!("finds a foreign entry in Redis as {place}"),
            Kind::Packed { .. } => "asks for the format packed".into(),
            Kind::Batch { place, records, .. } => {
                format!("finds a batch of {records} records in Redis as {place}")
            }
            Kind::Listed { .. } => "has listed all that Redis holds of the stream".into(),
            Kind::Aborted { why } => format!("gives up: {why}"),
        }
    }
}
