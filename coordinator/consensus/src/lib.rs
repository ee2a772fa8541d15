//! A Raft node over HTTP that replicates any state machine.
//!
//! Commands, replies and snapshots are opaque bytes. The caller implements [`Machine`], starts a [`Node`] and
//! serves its [`Node::router`]. Nodes that were given the same peers then form one cluster by themselves.

mod admin;
mod auth;
mod bootstrap;
mod client;
mod config;
mod early_election;
mod engine;
mod error;
mod learners;
mod limits;
mod membership;
mod message;
mod network;
mod node;
mod proposals;
mod removal_check;
mod report;
mod routes;
mod seed;
mod status;
mod tasks;
mod warnings;

pub use config::{Compaction, Config, Program, Secret, Timings};
pub use error::{CallError, ChangeError, StartError, Stopped};
pub use limits::MAX_COMMAND_BYTES;
pub use node::Node;
pub use report::{NodeReport, common_format};
pub use rsc_raft_store::{Machine, MachineError};
pub use seed::Seed;
pub use status::{Member, Role, Status};
