//! A Raft node over HTTP that replicates any state machine.
//!
//! Commands, replies and snapshots are opaque bytes. The caller implements [`Machine`], starts a [`Node`] and
//! serves its [`Node::router`]. Nodes that were given the same peers then form one cluster by themselves.

mod auth;
mod changes;
mod client;
mod config;
mod engine;
mod error;
mod founding;
mod message;
mod network;
mod node;
mod proposals;
mod routes;
mod seats;
mod seed;
mod standing;
mod status;
mod survey;
mod warnings;

pub use config::{Compaction, Config, MAX_COMMAND_BYTES, Secret, Timings};
pub use error::{CallError, ChangeError, StartError, Stopped};
pub use node::Node;
pub use rsc_raft_store::{Machine, MachineError};
pub use seed::Seed;
pub use status::{Member, Role, Status};
pub use survey::{NodeReport, Program, common_format};
