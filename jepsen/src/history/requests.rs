//! What the callers and responders of the toolkit's requests record. It is part of the stored format.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::ids::{ProcessId, Time};
use super::peer::Tag;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum RequestOp {
    Ask { call: Tag, how: Asking },
    /// A handler has started. The toolkit decided to start it after `since`.
    Run { call: Tag, succeeds: bool, since: Time },
    Return { call: Tag, heard: Heard },
}

/// The method of the toolkit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Asking {
    One,
    First,
    Gather,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Heard {
    Replies { answers: Vec<Answer>, failures: Vec<Answer>, silent: usize },
    /// An error which says that no work was started.
    NotStarted(String),
    Timeout,
    /// A failure that is not in a handler's words.
    Garbled(String),
}

/// What a handler returns, or fails with: the request, and its own process.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer(pub(crate) Tag, pub(crate) ProcessId);

impl Display for RequestOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ask { call, how } => write!(f, "sends request {call} with {how:?}"),
            Self::Run { call, succeeds: true, .. } => write!(f, "starts to answer request {call}"),
            Self::Run { call, succeeds: false, .. } => write!(f, "starts to fail request {call}"),
            Self::Return { call, heard } => write!(f, "ends request {call} with {heard:?}"),
        }
    }
}
