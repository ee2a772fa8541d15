//! The client processes: ordinary users of the SDK that record what they do.
//!
//! Each leaves gracefully on SIGTERM. Any other exit is a crash, so none gives up on a transient error.

mod consumer;
mod context;
mod driven;
mod driver;
pub(crate) mod event_store;
mod handler;
mod import;
mod keys;
pub(crate) mod metadata;
pub(crate) mod payload;
mod peer;
mod producer;
mod stage;
mod trouble;

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::context::ClientContext;
pub(crate) use self::context::{ClientConfig, clock_skew, process_of};
pub(crate) use self::keys::key_name;
pub(crate) use self::trouble::Trouble;
use crate::history::{Journal, Role};

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(config: &str) -> Result<()> {
    let config: ClientConfig = serde_json::from_str(config)?;
    let filter = std::env::var("RSC_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr).init();
    fastrand::seed(config.seed);
    let journal = Journal::open(&config.journal, config.process)?;
    let ctx = ClientContext { config, journal, leave: CancellationToken::new() };

    let (mut terminate, leave) = (signal(SignalKind::terminate())?, ctx.leave.clone());
    tokio::spawn(async move {
        terminate.recv().await;
        leave.cancel();
    });
    let work = async {
        match &ctx.config.role {
            Role::Producer { stream, timeout_ms } => {
                producer::run(&ctx, stream, Duration::from_millis(*timeout_ms)).await
            }
            Role::Backlog { stream, keys } => producer::backlog(&ctx, stream, keys).await,
            Role::Consumer { stream, group, style, troubled, output } => {
                consumer::run(&ctx, stream, group, *style, *troubled, output.as_deref()).await
            }
            Role::EventStore { reshards } => event_store::run(&ctx, *reshards).await,
            Role::Import { stream } => import::run(&ctx, stream).await,
            Role::Metadata => metadata::run(&ctx).await,
            Role::Peer { peer_id } => peer::run(&ctx, *peer_id).await,
        }
    };
    tokio::select! {
        result = work => result,
        never = ctx.watch_clock() => match never {},
    }
}
