//! Events in words, for the examples of violations.

use std::fmt::{self, Display, Formatter};

use super::{Call, Drill, Grant, Place, RecordId, Reply, What};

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
        write!(f, "shard {} under token {}", self.shard, self.token)
    }
}

impl Display for Drill {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outage => write!(f, "no coordinator can answer"),
            Self::Membership { stream, group } => write!(f, "a member of {stream}/{group} joins or leaves"),
            Self::Reshard { stream } => write!(f, "{stream} is resharded"),
            Self::Redis => write!(f, "slots move and primaries change"),
            Self::FrozenReplica { shard: (_, shard) } => {
                write!(f, "one of shard {shard}'s two replicas is frozen")
            }
        }
    }
}

impl super::Event {
    /// What its author did or saw.
    pub(crate) fn describe(&self) -> String {
        let own = |seq: &u64| RecordId(self.by, *seq);
        match &self.what {
            What::Stream { name, .. } => format!("creates the stream {name}"),
            What::Group { stream, name } => format!("creates the group {stream}/{name}"),
            What::Started { process, name, .. } => format!("starts {name} as process {process}"),
            What::Stopped { process } => format!("sees process {process} gone"),
            What::Crashed { name, log } => format!("finds that {name} ended by itself:\n{log}"),
            What::Send { seq, key } => format!("sends {} with key {key}", own(seq)),
            What::Stored { seq, place } => format!("hears that {} is stored as {place}", own(seq)),
            What::NotStored { seq, cause } => format!("hears that {} is not stored: {cause}", own(seq)),
            What::MaybeStored { seq, cause } => format!("hears that {} may be stored: {cause}", own(seq)),
            What::Assigned { grant, generation } => format!("gets {grant}, generation {generation}"),
            What::Revoked { grant } => format!("hands over {grant}"),
            What::Lost { grant } => format!("loses {grant}"),
            What::Begin { record, grant, id } => format!("is handed {record} as {id} from {grant}"),
            What::Done { record, grant } => format!("acknowledges {record} from {grant}"),
            What::Failed { record } => format!("fails {record}"),
            What::Committed { record, grant, .. } => format!("hears that {record} from {grant} is committed"),
            What::DataLoss { report, .. } => format!("is told: {report}"),
            What::Erred { cause, .. } => format!("gets the error: {cause}"),
            What::Destroying(harm) if harm.planned => "lets Redis discard unconfirmed writes".into(),
            What::Destroying(harm) => format!("makes Redis lose data of {} shards", harm.shards.len()),
            What::Switching => "orders a switchover".into(),
            What::Repaired => "finds the loss repaired".into(),
            What::ClockJumped { seconds } => format!("finds its clock {seconds:+} s off"),
            What::Call { op, name, call, node } => {
                let node = node.map_or("any node".into(), |node| format!("node {node}"));
                match call {
                    Call::Create(value) => format!("call {op}: asks {node} to create name {name} as {value}"),
                    Call::Delete => format!("call {op}: asks {node} to delete name {name}"),
                    Call::Read => format!("call {op}: asks {node} to read name {name}"),
                }
            }
            What::Return { op, reply } => match reply {
                Reply::Value(value) => format!("call {op}: succeeds with {value}"),
                Reply::Absent => format!("call {op}: hears that it does not exist"),
                Reply::Exists => format!("call {op}: hears that it exists"),
                Reply::Unknown(cause) => format!("call {op}: has no outcome: {cause}"),
            },
            What::Store(what) => what.to_string(),
            What::Peer { site, did } => format!("at site {site}, {did}"),
            What::Struck { fault, .. } => format!("begins {fault}"),
            What::Held { proof, .. } => format!("sees the fault hold: {proof}"),
            What::Missed { why, .. } => format!("sees the fault miss: {why}"),
            What::Healed => "has undone every fault".into(),
            What::Pulse => "finds the machine responsive".into(),
            What::DrillBegan(drill) => format!("begins a drill: {drill}"),
            What::ExpectFlow => "expects new records to get through".into(),
            What::HandoversResume => "lets the handovers finish".into(),
            What::DrillEnded => "ends the drill".into(),
            What::DrillSpoiled => "finds that the drill was disturbed".into(),
            What::Settled { .. } => "takes its last look at the cluster".into(),
            What::Found { place, record: Some(record), .. } => format!("finds {record} in Redis as {place}"),
            What::Found { place, record: None, .. } => format!("finds a foreign entry in Redis as {place}"),
            What::Listed { .. } => "has listed all that Redis holds of the stream".into(),
            What::Aborted { why } => format!("gives up: {why}"),
        }
    }
}
