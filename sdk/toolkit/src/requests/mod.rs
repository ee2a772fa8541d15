//! Requests and replies. Each call has one outcome, and no responder starts work that has expired.
//!
//! Requests go through the log of their name, and replies through the caller's [inbox](crate::inbox), so a reconnect on
//! either side loses neither.

mod backlog;
mod caller;
mod incoming;
mod request;
mod responder;
mod service;

pub use caller::{Gathered, RequestError, Requests};
pub use incoming::Incoming;
pub use responder::Responder;
pub use service::Service;
