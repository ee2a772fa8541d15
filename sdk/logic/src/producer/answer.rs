//! What a shard's answer, or the lack of one, means for a lane's batch.
//!
//! A batch leaves its lane only when no copy of it can be stored any more.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::ShardIndex;
use rsc_protocol::shard::{Appended, CheckWrite, Refusal};

use super::lane::Batch;
use super::{Action, Call, Cause, Producer, Receipt, SendError};

/// A call to Redis that gave no answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// False only if this call stored nothing and never will.
    pub may_have_run: bool,
    /// Whether the same call can succeed later with nobody changing anything.
    pub transient: bool,
    /// The cause, for people.
    pub detail: Arc<str>,
}

impl<T> Producer<T> {
    /// Takes the result of an [`Action::Append`]. A second result for one call is ignored.
    pub fn on_answer(&mut self, now: Duration, call: Call, answer: Result<Appended, Fault>) {
        let index = call.lane;
        let Some(lane) = self.lanes.get_mut(index) else { return };
        let Some(mut batch) = lane.batch.take_if(|batch| batch.call == Some(call.number)) else { return };
        batch.call = None;
        self.open_batches -= 1;
        let shard = ShardIndex(index as u32);
        // Every shard of a replaced generation is sealed, so no guard will ever take this batch again.
        let superseded = self.successor.is_some() || self.deleted;

        let obstacle = match answer {
            Ok(Appended::Stored { first }) => {
                let (producer, sequence, last) =
                    (lane.producer, lane.sequence, first.plus(batch.records.len() as u64 - 1));
                self.checks.note_stored(
                    now,
                    index,
                    CheckWrite { shard: lane.shard.clone(), producer, sequence, last },
                );
                lane.advance();
                lane.clear_obstacle();
                for (offset, stub) in (batch.given_up() as u64..).zip(batch.stubs) {
                    let receipt = Receipt { shard, id: first.plus(offset), generation: self.generation };
                    self.finish(stub.ticket, Ok(receipt));
                }
                None
            }
            Ok(Appended::Refused(refusal)) => {
                lane.advance();
                lane.requeue(batch);
                self.obstacle_of(refusal, shard)
            }
            Ok(Appended::Gap) => {
                // Only the shard can tell a loss from a producer that it has rightly forgotten.
                let waits = self.checks.note_gap((index, lane.producer));
                lane.renew(&mut self.rng);
                lane.requeue(batch);
                if waits {
                    lane.scheduled = true;
                    return self.fail_queue_if_halted(index);
                }
                None
            }
            Ok(Appended::Late) => {
                lane.renew(&mut self.rng);
                let cause = Cause::RedisUnavailable("another producer drew this producer's id".into());
                self.fail_batch(batch, &SendError::Unknown(cause.clone()));
                Some(cause)
            }
            Ok(Appended::NoGuard) if !superseded => {
                // A copy of the request may still arrive after the repair.
                self.keep(index, Batch { in_doubt: true, ..batch });
                self.actions.push_back(Action::FetchRouting);
                Some(Cause::AwaitingRepair(shard))
            }
            Ok(Appended::NoGuard | Appended::Gone) => {
                // A shard that a reshard removed goes the same way as a deleted stream. Only the
                // coordinator can tell the two apart.
                let cause = match self.successor {
                    Some(_) if !self.deleted => Cause::Resharding,
                    _ => Cause::StreamDeleted(self.stream.clone()),
                };
                lane.renew(&mut self.rng);
                if batch.in_doubt {
                    self.fail_batch(batch, &SendError::Unknown(cause.clone()));
                } else {
                    lane.requeue(batch);
                }
                self.actions.push_back(Action::FetchRouting);
                Some(cause)
            }
            Err(Fault { may_have_run, transient, detail }) => {
                let cause =
                    if transient { Cause::RedisUnavailable(detail) } else { Cause::RedisRefused(detail) };
                if may_have_run || batch.in_doubt {
                    self.keep(index, Batch { in_doubt: true, ..batch });
                } else if transient {
                    lane.requeue(batch);
                } else {
                    self.fail_batch(batch, &SendError::NotStored(cause.clone()));
                }
                Some(cause)
            }
        };

        let lane = &mut self.lanes[index];
        lane.scheduled = true;
        match obstacle {
            Some(obstacle) => {
                if lane.obstacle.is_none() {
                    lane.obstructed_at = now;
                }
                self.paused.insert((now + lane.back_off(obstacle, &mut self.rng), index));
            }
            None => self.ready.push_back(index),
        }
        self.fail_queue_if_halted(index);
    }

    fn obstacle_of(&mut self, refusal: Refusal, shard: ShardIndex) -> Option<Cause> {
        match refusal {
            // The lane tries again as well as asking, because a seal can be given up.
            Refusal::Sealed | Refusal::StaleGeneration => {
                self.actions.push_back(Action::FetchRouting);
                Some(Cause::Resharding)
            }
            Refusal::NotOpen => Some(Cause::AwaitingRepair(shard)),
            Refusal::Full => Some(Cause::ShardFull(self.stream.clone(), shard)),
            Refusal::OutOfMemory => Some(Cause::OutOfMemory),
            Refusal::Voided => None,
        }
    }

    /// Leaves the sequence undecided, to be repeated or voided.
    fn keep(&mut self, index: usize, batch: Batch<T>) {
        self.lanes[index].batch = Some(batch);
        self.open_batches += 1;
    }

    fn fail_batch(&mut self, batch: Batch<T>, error: &SendError) {
        for stub in batch.stubs {
            self.finish(stub.ticket, Err(error.clone()));
        }
    }
}
