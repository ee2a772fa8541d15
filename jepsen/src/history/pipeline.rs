//! What the clients of a pipeline record. It is part of the stored format.

use std::fmt::{self, Display, Formatter};

use rsc_protocol::KeyHash;
use serde::{Deserialize, Serialize};

use super::ids::{HARNESS, Place, RecordId};

/// A line is the same record in every run of the import, so its id names no process.
pub(crate) fn line_id(number: u64) -> RecordId {
    RecordId(HARNESS, number)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum PipelineOp {
    /// A run of the import has taken the name.
    Run,
    /// The import is about to send a line that it does not know to be stored.
    Line { number: u64 },
    /// The import is told that every line through this number is stored.
    Imported { through: u64 },
    /// A run stopped with an error that only a loss of data explains.
    Refused { cause: String },
    /// A stage's handler is about to return. It has emitted outputs with these numbers, which its process uses once.
    Attempt { input: RecordId, key: KeyHash, outputs: Vec<u64>, succeeds: bool },
    /// A consumer is handed a line or an output.
    Seen { record: RecordId, key: KeyHash, place: Place, sequence: String },
}

impl Display for PipelineOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run => write!(f, "starts a run of the import"),
            Self::Line { number } => write!(f, "sends {}", line_id(*number)),
            Self::Imported { through } => write!(f, "hears that all through line {through} is stored"),
            Self::Refused { cause } => write!(f, "ends its run: {cause}"),
            Self::Attempt { input, outputs, succeeds, .. } => {
                let end = if *succeeds { "succeeds" } else { "fails" };
                write!(f, "emits {outputs:?} for {input}, and {end}")
            }
            Self::Seen { record, place, .. } => write!(f, "is handed {record} as {place}"),
        }
    }
}
