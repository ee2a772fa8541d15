//! The incidents in which Redis lost data, and the checkpoints by which the next leader can notice one.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::shard::Watermark;
use rsc_protocol::{Incarnation, ShardIndex, StreamName};
use serde::{Deserialize, Serialize};

use super::{State, Stream};
use crate::changes::Tx;
use crate::{Event, tuning};

/// One incident in which Redis lost data, however many shards it hit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// It counts incidents from 1.
    pub number: u64,
    /// When it was noticed, in milliseconds since 1970.
    pub at_ms: i64,
    /// The first stream that showed it.
    pub stream: StreamName,
    /// What showed it.
    pub cause: String,
    /// The other streams that it hit.
    #[serde(default)]
    pub other_streams: BTreeSet<StreamName>,
}

/// What a leader has verified that a shard held. Of two, the greater is the later.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Rises whenever the watermark may go back: after a loss, and when the shard is deleted.
    pub(crate) resets: u64,
    pub(crate) watermark: Watermark,
}

impl Checkpoint {
    /// For a shard that is about to be deleted. The default stays as it is, since format 2 has no other.
    pub(crate) fn reset(&mut self) {
        if *self != Self::default() {
            *self = Self { resets: self.resets + 1, watermark: Watermark::default() };
        }
    }
}

impl State {
    /// The latest incidents of data loss, oldest first.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub(crate) fn loss_count(&self) -> u64 {
        self.losses.last().map_or(0, |loss| loss.number)
    }

    pub(super) fn record_loss(&mut self, number: u64, cause: String, tx: &mut Tx) {
        if number != self.loss_count() + 1 {
            return;
        } else if self.losses.len() >= tuning::LOSS_HISTORY {
            self.losses.remove(0);
        }
        tx.changes.review = true;
        tx.changes.events.push(Event::Loss { cause: cause.clone() });
        let stream = tx.changes.stream.clone();
        self.losses.push(Loss { number, at_ms: tx.at_ms, stream, cause, other_streams: BTreeSet::new() });
    }

    /// Adds the command's stream to an incident. Its routing changes, which makes its producers check their writes.
    pub(super) fn record_lossy_shards(
        &mut self,
        (number, incarnation): (u64, Incarnation),
        shards: &BTreeMap<ShardIndex, Checkpoint>,
        tx: &mut Tx,
    ) {
        let stream = self.streams.get_mut(&tx.changes.stream).filter(|it| it.incarnation == incarnation);
        let Some(stream) = stream.and_then(|stream| stream.raise_checkpoints(shards).then_some(stream))
        else {
            return;
        };
        stream.loss_count += 1;
        tx.changes.routing = true;
        let loss = self.losses.iter_mut().find(|loss| loss.number == number && loss.stream != stream.name);
        loss.into_iter().for_each(|loss| _ = loss.other_streams.insert(stream.name.clone()));
    }

    /// Nobody waits for checkpoints, so they take no version.
    pub(super) fn record_checkpoints(
        &mut self,
        all: &BTreeMap<Incarnation, BTreeMap<ShardIndex, Checkpoint>>,
    ) {
        for stream in self.streams.values_mut() {
            if let Some(shards) = all.get(&stream.incarnation) {
                stream.raise_checkpoints(shards);
            }
        }
    }
}

impl Stream {
    /// Returns whether any rose.
    fn raise_checkpoints(&mut self, checkpoints: &BTreeMap<ShardIndex, Checkpoint>) -> bool {
        let mut rose = false;
        for (index, &checkpoint) in checkpoints {
            let shard = self.layout.shards.get_mut(index);
            if let Some(shard) = shard.filter(|it| it.retiring.is_none() && it.checkpoint < checkpoint) {
                (shard.checkpoint, rose) = (checkpoint, true);
            }
        }
        rose
    }
}
