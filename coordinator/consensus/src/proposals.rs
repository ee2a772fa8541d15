//! Hands commands to Raft in batches.
//!
//! A round of replication costs each node much the same for one entry as for fifty. So commands that arrive during
//! a round wait for its end, and share the next. A command that finds no round under way does not wait.

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use openraft::errors::ClientWriteError;
use openraft::raft::WriteOption;
use rsc_raft_store::{Payload, Replica, Types};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::error::CallError;
use crate::limits::{BATCH_WAIT, OPEN_COMMANDS};

type Raft = openraft::Raft<Types, Replica>;

pub(crate) struct Proposal {
    pub(crate) command: Bytes,
    /// It is dropped unanswered only if Raft has stopped.
    pub(crate) reply: oneshot::Sender<Result<Bytes, CallError>>,
}

/// Runs for as long as the node does.
pub(crate) async fn serve(raft: &Raft, mut queue: mpsc::Receiver<Proposal>) {
    let (mut rounds, mut batch, mut overdue) = (FuturesUnordered::new(), Vec::new(), Instant::now());
    let mut room = OPEN_COMMANDS;
    loop {
        let is_free = rounds.is_empty() || Instant::now() >= overdue;
        tokio::select! {
            biased;
            Some(size) = rounds.next() => room += size,
            _ = queue.recv_many(&mut batch, room), if is_free && room > 0 => {
                // Commands whose callers have given up would only delay the rest.
                batch.retain(|proposal| !proposal.reply.is_closed());
                if let size @ 1.. = batch.len() {
                    room -= size;
                    rounds.push(replicate(raft, std::mem::take(&mut batch)).map(move |()| size));
                    overdue = Instant::now() + BATCH_WAIT;
                }
            }
            () = sleep_until(overdue), if !is_free => {}
        }
    }
}

async fn replicate(raft: &Raft, batch: Vec<Proposal>) {
    let (commands, replies): (Vec<_>, Vec<_>) =
        batch.into_iter().map(|proposal| (Payload(proposal.command), proposal.reply)).unzip();
    let Ok(mut results) = raft.client_write_many(commands, WriteOption::default()).await else { return };
    for reply in replies {
        let Some(Ok(result)) = results.next().await else { return };
        drop(reply.send(result.map(|written| written.response.0).map_err(refusal)));
    }
}

pub(crate) fn refusal(error: ClientWriteError<Types>) -> CallError {
    match error {
        // The only error that is raised before the entry is in any log.
        ClientWriteError::ForwardToLeader(_) => CallError::NotLeader,
        _ => CallError::TimedOut,
    }
}
