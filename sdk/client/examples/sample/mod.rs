//! What the two sample services share: their stream, and the pages that show what they have done.
//!
//! The pages ask for no sign-in, so they are served on loopback unless `SAMPLE_LISTEN` says otherwise.

use std::collections::{BTreeMap, VecDeque};
use std::env;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use rsc::{EntryId, Generation, ShardIndex};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use utoipa::{OpenApi, ToSchema};
use utoipa_swagger_ui::{Config, SwaggerUi};

pub(crate) const STREAM: &str = "sample-orders";
const EVENTS_KEPT: usize = 100;

/// What this service has done since it started.
#[derive(Clone, Default, Serialize, ToSchema)]
pub(crate) struct Status {
    /// Records stored by a publisher, or handled by a consumer.
    records: u64,
    /// The generation of the latest record. Each reshard raises it.
    generation: Option<u64>,
    /// The shards that a consumer owns now, each with its fencing token.
    pub(crate) shards: BTreeMap<u32, u64>,
    /// Sends that failed, or shards that were lost without a handover.
    pub(crate) failures: u64,
}

/// One record.
#[derive(Clone, Serialize, ToSchema)]
struct Event {
    shard: u32,
    id: String,
    key: String,
    payload: String,
}

#[derive(Default)]
pub(crate) struct Board {
    status: Mutex<Status>,
    events: Mutex<VecDeque<Event>>,
}

impl Board {
    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("no holder panics")
    }

    pub(crate) fn note(&self, place: (Generation, ShardIndex, EntryId), key: &[u8], payload: &[u8]) {
        let (generation, shard, id) = place;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut events = self.events.lock().expect("no holder panics");
        events.truncate(EVENTS_KEPT - 1);
        events.push_front(Event {
            shard: shard.0,
            id: id.to_string(),
            key: text(key),
            payload: text(payload),
        });
        let mut status = self.status();
        status.records += 1;
        status.generation = Some(generation.0);
    }
}

/// Counts, and the shards that are held
#[utoipa::path(get, path = "/sample/status", tag = "sample", responses((status = OK, body = Status)))]
async fn status(State(board): State<Arc<Board>>) -> Json<Status> {
    Json(board.status().clone())
}

/// The latest 100 records, newest first
#[utoipa::path(get, path = "/sample/events", tag = "sample", responses((status = OK, body = [Event])))]
async fn events(State(board): State<Arc<Board>>) -> Json<VecDeque<Event>> {
    Json(board.events.lock().expect("no holder panics").clone())
}

#[derive(OpenApi)]
#[openapi(info(title = "Sample service", description = "What this process has done"), paths(status, events))]
struct Api;

/// Serves the pages until the program ends.
pub(crate) async fn serve() -> Result<Arc<Board>> {
    let address = env::var("SAMPLE_LISTEN").unwrap_or_else(|_| "127.0.0.1:0".into());
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    println!("serving http://{}/swagger-ui/", listener.local_addr()?);

    // Left alone, the page would send its address to a public validator.
    let swagger = SwaggerUi::new("/swagger-ui")
        .url("/v3/api-docs", Api::openapi())
        .config(Config::default().validator_url("none"));
    let board = Arc::new(Board::default());
    let routes = Router::new()
        .route("/", get(async || Redirect::temporary("/swagger-ui/")))
        .route("/sample/status", get(status))
        .route("/sample/events", get(events))
        .merge(swagger)
        .with_state(board.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(board)
}

/// Ends at SIGTERM or Ctrl-C.
pub(crate) fn stop() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
