//! The SDK's decisions, without I/O: producing, membership and reading.

mod backoff;
pub mod consumer;
pub mod discovery;
mod limits;
pub mod producer;
pub mod source;
mod throttle;

pub use backoff::Backoff;
pub use throttle::Throttle;
