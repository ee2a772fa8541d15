//! What a shard's answer, or the lack of one, means for a batch.
//!
//! A batch leaves its queue only when no copy of it can be stored any more.

use std::time::Duration;

use rsc_protocol::shard::{Appended, CheckWrite, Refusal};
use rsc_protocol::{Routable, ShardIndex};

use super::action::{Action, AppendId, CallError};
use super::outcome::{Cause, Receipt, SendError};
use super::shard_queue::Batch;
use super::state::Producer;

impl<T, R: Routable> Producer<T, R> {
    /// Takes the result of an [`Action::Append`]. A second result for one call is ignored.
    pub fn on_answer(&mut self, now: Duration, call: AppendId, answer: Result<Appended, CallError>) {
        let index = call.queue;
        let Some(queue) = self.queues.get_mut(index) else { return };
        let Some(mut batch) = queue.batch.take_if(|batch| batch.call == Some(call.number)) else { return };
        batch.call = None;
        self.open_batches -= 1;
        let shard = ShardIndex(index as u32);
        // Every shard of a replaced generation is sealed, so no guard will ever take this batch again.
        let superseded = self.next_generation.is_some() || self.deleted;

        let blocker = match answer {
            Ok(Appended::Stored { first }) => {
                let (producer, sequence, last) =
                    (queue.producer, queue.sequence, first.plus(batch.records.len() as u64 - 1));
                self.checks.note_stored(
                    now,
                    index,
                    CheckWrite { shard: queue.shard.clone(), producer, sequence, last },
                );
                queue.advance(Some(first));
                queue.unblock();
                for (offset, state) in (batch.timed_out() as u64..).zip(batch.states) {
                    let receipt = Receipt { shard, id: first.plus(offset), generation: self.generation };
                    self.finish(state.context, Ok(receipt));
                }
                None
            }
            Ok(Appended::Refused(refusal)) => {
                queue.advance(None);
                queue.requeue(batch);
                self.cause_of(refusal, shard)
            }
            Ok(Appended::Gap) => {
                // The shard may have lost data, or only have expired an idle producer id. A check tells
                // which.
                let waits = self.checks.note_gap((index, queue.producer));
                queue.renew_producer_id(&mut self.rng);
                queue.requeue(batch);
                if waits {
                    queue.scheduled = true;
                    return self.fail_waiting_if_halted(index);
                }
                None
            }
            Ok(Appended::Late) => {
                queue.renew_producer_id(&mut self.rng);
                let cause = Cause::RedisUnavailable("another producer drew this producer's id".into());
                self.fail_batch(batch, &SendError::Unknown(cause.clone()));
                Some(cause)
            }
            Ok(Appended::NoGuard) if !superseded => {
                // A copy of the request may still arrive after the repair.
                self.keep_undecided(index, Batch { in_doubt: true, ..batch });
                self.actions.push_back(Action::FetchRouting);
                Some(Cause::AwaitingRepair(shard))
            }
            Ok(Appended::NoGuard | Appended::Gone) => {
                // A shard that a reshard removed looks like a deleted stream. Only the coordinator can tell
                // them apart.
                let cause = match self.next_generation {
                    Some(_) if !self.deleted => Cause::Resharding,
                    _ => Cause::StreamDeleted(self.stream.clone()),
                };
                queue.renew_producer_id(&mut self.rng);
                if batch.in_doubt {
                    self.fail_batch(batch, &SendError::Unknown(cause.clone()));
                } else {
                    queue.requeue(batch);
                }
                self.actions.push_back(Action::FetchRouting);
                Some(cause)
            }
            Err(error @ CallError { may_have_run, transient, .. }) => {
                let cause = Cause::from(error);
                if may_have_run || batch.in_doubt {
                    self.keep_undecided(index, Batch { in_doubt: true, ..batch });
                } else if transient {
                    queue.requeue(batch);
                } else {
                    self.fail_batch(batch, &SendError::NotStored(cause.clone()));
                }
                Some(cause)
            }
        };

        let queue = &mut self.queues[index];
        queue.scheduled = true;
        match blocker {
            Some(cause) => {
                if queue.blocked_by.is_none() {
                    queue.blocked_since = now;
                }
                self.paused.insert((now + queue.back_off(cause, &mut self.rng), index));
            }
            None => self.ready.push_back(index),
        }
        self.fail_waiting_if_halted(index);
    }

    fn cause_of(&mut self, refusal: Refusal, shard: ShardIndex) -> Option<Cause> {
        let cause = Cause::of_refusal(refusal, &self.stream, shard);
        // Retry as well as fetching routing, because a reshard can be cancelled, which reopens the shard.
        if cause == Some(Cause::Resharding) {
            self.actions.push_back(Action::FetchRouting);
        }
        cause
    }

    /// Leaves the sequence undecided, to be repeated or voided.
    fn keep_undecided(&mut self, index: usize, batch: Batch<T, R>) {
        self.queues[index].batch = Some(batch);
        self.open_batches += 1;
    }

    fn fail_batch(&mut self, batch: Batch<T, R>, error: &SendError) {
        for state in batch.states {
            self.finish(state.context, Err(error.clone()));
        }
    }
}
