//! The coordinator node of Redis Stream Coordinator.
//!
//! This crate is a shell. `rsc-core` makes every decision, `rsc-consensus` replicates them and `rsc-shard`
//! carries them out in Redis; here they get a clock, HTTP and users. To make a node your program, parse a [`Cli`]
//! and [`run`] it.
//!
//! Each layer imports only those above it, which `tools/layers` checks:
//!
//! | Layer | Job |
//! |---|---|
//! | `limits`, `error`, `config` and the other small modules | What every layer shares |
//! | `auth` | Users, roles, passwords, tokens and login throttling |
//! | `net` | The listener, TLS and connection quotas |
//! | `metadata` | The replicated state machine, its stored formats and backups |
//! | `leader` | What a node keeps and does while it leads |
//! | `service` | What each request does, with no HTTP in it |
//! | `http` | Middleware, forwarding to the leader, and routes |
//! | `server` | One running node, inside its caller's runtime |
//! | `cli` | The commands, which own the process |
//! | `testing` | A cluster inside a test's process, behind the feature of that name |

// The futures of the routes nest deeper than the compiler lays out by default.
#![recursion_limit = "256"]

mod allocator;
mod auth;
mod budget;
mod cli;
mod config;
mod error;
mod http;
mod leader;
mod limits;
mod metadata;
mod net;
mod rate;
mod server;
mod service;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;

pub use allocator::Allocator;
pub use cli::{Cli, Command, Health, Restore, run};
pub use config::Serve;
