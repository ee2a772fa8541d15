//! What the clients in other languages share: the Rust SDK in a shape that a *host*, such as Python or the JVM, can drive.
//! It is not a stable API.
//!
//! **Rust never calls the host.** The host polls, with a [`Waker`](std::task::Waker) that unparks its thread ([`block_on`]) or
//! wakes its event loop. So no Tokio thread waits for an interpreter's lock, and nothing calls into a host that is exiting.
//!
//! **Only batches cross between threads.** Sending a record, and taking one, is a plain call on the host's thread into a
//! buffer that Tokio's threads empty or fill in batches.
//!
//! | To | Use |
//! |---|---|
//! | Connect, manage, close | [`Client`]; options and admin calls are JSON, as [`options`] and [`admin`] describe |
//! | Wait for a result | [`Call`], or [`Completions`] for many sends |
//! | Send | [`Producer`], or [`NamedProducer`] |
//! | Handle records | [`Consumer`], and a [`Worker`] for each thread or coroutine |
//! | Look at records | [`Peek`] |
//! | Test a handler | [`testing`] |
//! | Raise an exception | [`Error`], and the table in [`Kind`] |
//! | Pass on logs and metrics, and exit | [`Process`] |

pub mod admin;
mod call;
mod client;
mod completions;
mod connection;
mod consumer;
mod error;
mod events;
pub mod limits;
mod logs;
mod meters;
mod named;
pub mod options;
mod peek;
mod process;
mod producer;
mod sync;
pub mod testing;

pub use call::{Call, block_on};
pub use client::{Client, Shutdown};
pub use completions::{Completion, Completions};
pub use consumer::handle::Consumer;
pub use consumer::worker::{Next, Worker};
pub use error::{Error, Kind, Result};
pub use events::{Answer, Event, GrantChange};
pub use logs::{LogRecord, Logs};
pub use meters::{Measure, Sample};
pub use named::NamedProducer;
pub use peek::Peek;
pub use process::{Local, Process};
pub use producer::Producer;
pub use sync::lock;
