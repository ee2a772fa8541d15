//! Who leads, and what this node does while it is the one.
//!
//! A [`Term`] begins with fresh leases for every member, and once it has ended it can touch nothing.

mod categories;
mod consult;
mod desk;
mod duties;
mod format;
mod replicas;
mod requests;
mod tombstones;

use std::sync::Arc;

use rsc_consensus::Status;
use rsc_core::{Command, Op, Outcome, Rejection, State};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::Instant;

pub(crate) use self::desk::Desk;
pub(crate) use self::requests::{Beat, Report};
use crate::access::AccessCommand;
use crate::app::App;
use crate::http::ApiError;
use crate::monitor::Monitor;
use crate::replica::Metadata;
use crate::stored::{self, Entry};

/// Where requests go.
#[derive(Clone)]
pub(crate) enum Seat {
    Vacant,
    Here(Arc<Term>),
    There { node_id: u64, url: Arc<str> },
}

/// An unbroken stretch of this node's leadership.
pub(crate) struct Term {
    app: Arc<App>,
    alarm: Arc<Notify>,
    tried_switch: OnceCell<()>,
    audits: categories::Audits,
    pub(crate) monitor: Monitor,
}

/// Keeps the seat in step with Raft, and does the leader's duties while it is here.
pub(crate) async fn follow(app: Arc<App>) -> anyhow::Result<()> {
    let mut statuses = app.raft.watch();
    loop {
        let status = statuses.borrow_and_update().clone();
        let cluster_id = status.cluster_id.map(|id| app.cluster_id.get_or_init(|| id.to_string().into()));
        let changed = until_change(&mut statuses, &status);
        match (cluster_id, &status.leader) {
            (Some(cluster_id), _) if status.leading.is_some() => {
                tokio::select! {
                    failed = lead(&app, cluster_id) => failed?,
                    () = changed => {}
                }
                app.replica.metadata().desk = None;
            }
            (Some(_), Some(leader)) if leader.node_id != app.node_id => {
                app.seat
                    .send_replace(Seat::There { node_id: leader.node_id, url: leader.url.as_str().into() });
                changed.await;
            }
            _ => {
                app.seat
                    .send_if_modified(|seat| !matches!(std::mem::replace(seat, Seat::Vacant), Seat::Vacant));
                changed.await;
            }
        }
    }
}

async fn until_change(statuses: &mut watch::Receiver<Status>, from: &Status) {
    let differs = |to: &Status| {
        (to.cluster_id, &to.leader, to.term, to.leading)
            != (from.cluster_id, &from.leader, from.term, from.leading)
    };
    if statuses.wait_for(differs).await.is_err() {
        // Raft has stopped, and the process is about to.
        std::future::pending().await
    }
}

/// Returns only if a duty panicked.
async fn lead(app: &Arc<App>, cluster_id: &Arc<str>) -> anyhow::Result<()> {
    loop {
        let term = Arc::new(Term {
            app: app.clone(),
            alarm: Arc::default(),
            tried_switch: OnceCell::new(),
            audits: Default::default(),
            monitor: Monitor::new(),
        });
        {
            let Metadata { state, desk } = &mut *app.replica.metadata();
            *desk = Some(Desk::new(cluster_id.clone(), state, term.alarm.clone()));
        }
        app.seat.send_replace(Seat::Here(term.clone()));
        tokio::select! {
            ended = term.run_duties() => ended?,
            _ = term.switch_when_all_can() => {}
            _ = term.follow_replicas() => {}
            _ = term.keep_auditing_categories() => {}
            _ = term.keep_expiring_tombstones() => {}
        }
    }
}

impl Term {
    fn with<T>(&self, work: impl FnOnce(&State, &mut Desk) -> T) -> Result<T, ApiError> {
        let Metadata { state, desk } = &mut *self.app.replica.metadata();
        let desk = desk.as_mut().filter(|desk| Arc::ptr_eq(&desk.alarm, &self.alarm));
        let desk = desk.ok_or_else(ApiError::no_quorum)?;
        let value = work(state, desk);
        desk.ring_if_due();
        Ok(value)
    }

    /// After this, the state holds every change that was acknowledged before it.
    pub(crate) async fn confirm(&self, deadline: Instant) -> Result<(), ApiError> {
        // Calls to Raft go on the heap, so that a held heartbeat does not keep the room for them.
        Ok(Box::pin(self.app.raft.confirm_leadership(deadline)).await?)
    }

    /// The same as far as clocks can be trusted, and usually without a round trip.
    pub(crate) async fn leased(&self, deadline: Instant) -> Result<(), ApiError> {
        if self.app.raft.has_lease() { Ok(()) } else { self.confirm(deadline).await }
    }

    async fn propose<T: DeserializeOwned>(&self, entry: Entry, deadline: Instant) -> Result<T, ApiError> {
        Box::pin(self.reach_format(entry.format(), deadline)).await?;
        let format = self.with(|state, _| state.format())?;
        let entry = entry.encode(format).map_err(ApiError::internal)?;
        let answer = Box::pin(self.app.raft.propose(entry, deadline)).await?;
        stored::decode_answer(&answer).map_err(ApiError::internal)
    }

    async fn write(
        &self,
        op: Op,
        request_id: Option<String>,
        deadline: Instant,
    ) -> Result<Result<Outcome, Rejection>, ApiError> {
        let command = Command { at_ms: jiff::Timestamp::now().as_millisecond(), request_id, op };
        self.propose(Entry::Metadata(command), deadline).await
    }

    pub(crate) async fn change_access(
        &self,
        command: AccessCommand,
        deadline: Instant,
    ) -> Result<bool, ApiError> {
        self.propose(Entry::Access(command), deadline).await
    }
}
