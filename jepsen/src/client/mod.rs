//! The client processes: ordinary users of the SDK that record what they do.
//!
//! Each leaves gracefully on SIGTERM. Any other exit is a crash, so none gives up on an error that may pass.

mod consumer;
pub(crate) mod event_store;
pub(crate) mod metadata;
pub(crate) mod payload;
mod peer;
mod producer;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::bounds::{POLL, PULSE};
use crate::history::{Journal, ProcessId, Role, Time, What, now};
use crate::input::Input;

/// What the harness tells a client. Addresses and the token come in the usual variables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) process: ProcessId,
    pub(crate) role: Role,
    pub(crate) seed: u64,
    pub(crate) rate: u32,
    /// For the toolkit, in place of its default.
    pub(crate) min_replicas: Option<u32>,
    /// What a producer sends in place of made-up records, and how many lines its earlier lives sent.
    pub(crate) input: Option<(Input, usize)>,
    pub(crate) journal: PathBuf,
    /// `on_revoked` waits while this file exists.
    pub(crate) gate: PathBuf,
    /// When the run began.
    pub(crate) began: Time,
    /// [`clock_skew`] under the true wall clock.
    pub(crate) true_skew: i64,
}

/// What every role works with.
struct Actor {
    orders: Orders,
    journal: Journal,
    leave: CancellationToken,
}

const MEMBER_PREFIX: &str = "process-";

/// The process behind a member id.
pub(crate) fn process_of(member: &str) -> Option<ProcessId> {
    member.strip_prefix(MEMBER_PREFIX)?.parse().ok()
}

/// How many milliseconds the wall clock is ahead of the monotonic one.
pub(crate) fn clock_skew() -> i64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    wall - (now() / 1000).cast_signed()
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(orders: &str) -> Result<()> {
    let orders: Orders = serde_json::from_str(orders)?;
    let filter = std::env::var("RSC_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr).init();
    fastrand::seed(orders.seed);
    let journal = Journal::open(&orders.journal, orders.process)?;
    let actor = Actor { orders, journal, leave: CancellationToken::new() };

    let (mut terminate, leave) = (signal(SignalKind::terminate())?, actor.leave.clone());
    tokio::spawn(async move {
        terminate.recv().await;
        leave.cancel();
    });
    let work = async {
        match &actor.orders.role {
            Role::Producer { stream, timeout_ms } => {
                producer::run(&actor, stream, Duration::from_millis(*timeout_ms)).await
            }
            Role::Consumer { stream, group, style } => consumer::run(&actor, stream, group, *style).await,
            Role::EventStore { reshards } => event_store::run(&actor, *reshards).await,
            Role::Metadata => metadata::run(&actor).await,
            Role::Peer { seat } => peer::run(&actor, *seat).await,
        }
    };
    tokio::select! {
        result = work => result,
        never = actor.watch_clock() => match never {},
    }
}

impl Actor {
    /// Repeats `attempt` while its error may pass. `None` if the client is told to leave first.
    async fn persist<T>(&self, attempt: impl AsyncFn() -> rsc::Result<T>) -> Result<Option<T>> {
        while !self.leave.is_cancelled() {
            match attempt().await {
                Ok(value) => return Ok(Some(value)),
                Err(error) if error.is_retryable() => sleep(POLL).await,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    async fn connect(&self) -> Result<Option<rsc::Client>> {
        self.persist(rsc::Client::from_env).await
    }

    async fn watch_clock(&self) -> Infallible {
        let mut known = 0;
        loop {
            let seconds = ((clock_skew() - self.orders.true_skew) as f64 / 1000.0).round() as i64;
            if std::mem::replace(&mut known, seconds) != seconds {
                self.journal.record(What::ClockJumped { seconds });
            }
            sleep(PULSE).await;
        }
    }
}
