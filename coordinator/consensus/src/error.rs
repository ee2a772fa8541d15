//! Errors, by what the caller can do about them.

use crate::limits::MAX_COMMAND_BYTES;

/// The node did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A setting is wrong.
    #[error("{0}")]
    Config(String),
    /// The data directory is damaged, in use, another node's, or cannot be read or written.
    #[error("{0}")]
    Storage(String),
    /// The system refused a thread or an HTTP client.
    #[error("cannot start the Raft node: {0}")]
    System(String),
}

/// The node has stopped for good.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    /// It was asked to.
    #[error("the node was shut down")]
    Shutdown,
    /// It is no longer a member of the cluster.
    #[error(
        "this node was removed from its cluster, or replaced, and has stopped. To use the machine again, empty \
         the data directory, start the node to join, and add it"
    )]
    Removed,
    /// It could not go on. The text tells the operator why, and what to do.
    #[error("{0}")]
    Failed(String),
}

/// A proposal or a read barrier failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// This node does not lead, is handing over, or has not heard from a quorum lately. The command was not
    /// applied and never will be. Try again shortly, at whichever node the status then names, even this one.
    #[error("this node is not the leader")]
    NotLeader,
    /// No quorum answered by the deadline, or leadership was lost first. The command may yet be applied.
    #[error("no quorum of coordinator nodes answered in time; the outcome is unknown")]
    TimedOut,
    /// The command is over [`MAX_COMMAND_BYTES`], and was not proposed.
    #[error("a command of {0} bytes is over the limit of {MAX_COMMAND_BYTES}")]
    TooLarge(usize),
    /// The node has stopped. The others may yet apply the command.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// A change of the cluster's nodes or leader failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The change is unsafe or makes no sense, and was not made. The text says why.
    #[error("{0}")]
    Refused(String),
    /// The change did not finish. Asking again goes on from where it stopped.
    #[error(transparent)]
    Call(#[from] CallError),
}
