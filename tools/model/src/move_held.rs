//! The steps of `move_held.lua`. A move repeats the three until the first finds nothing.

use std::num::NonZeroU32;

use rsc_protocol::shard::{Denied, Grant, GroupRef, HeldKeyDetail, MoveHeld, ShardRef};
use rsc_protocol::{GrantEpoch, KeyRange, shard_for_key};

use crate::Shard;
use crate::queues::{FirstRecord, Slot};
use crate::read::unfenced_grant;

/// Held records on their way from one shard to another.
#[derive(Debug, Clone)]
pub struct MovePage {
    /// The shard that routes their keys.
    pub target: ShardRef,
    /// Records that the source has lost, and that no reader would hear of there.
    lost: u64,
    parts: Vec<Part>,
}

impl MovePage {
    /// Whether it has no record, and only passes on how many the source has lost.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }
}

/// The first records of one queue.
#[derive(Debug, Clone)]
struct Part {
    key: HeldKeyDetail,
    number: u64,
    records: Vec<Slot>,
}

impl Shard {
    /// Fences every grant up to the move's version. `shard` names this one.
    fn fence_for_move(&mut self, request: &MoveHeld, shard: &ShardRef) -> Result<(), Denied> {
        let (of, epoch) =
            (GroupRef { shard: shard.clone(), ..request.of.clone() }, GrantEpoch(request.version.0));
        let grant = Grant { epoch, ..unfenced_grant(&of) };
        self.check_grant(&grant)?;
        let (guarded, stream) = self.parts(&grant)?;
        if guarded.moved < Some(request.version) {
            guarded.load_position(stream, Some(epoch));
            guarded.raise(KeyRange::ALL, epoch);
            guarded.moved = Some(request.version);
            self.end_claims(&grant, None)?;
        }
        self.save_held(of.incarnation, self.lost_held(of.incarnation));
        Ok(())
    }

    /// The first step, on the source: up to `records` records that go to one shard. Once there are none, the real move
    /// waits for the source's replicas.
    pub fn read_move(
        &mut self,
        now_ms: u64,
        request: &MoveHeld,
        mut records: usize,
    ) -> Result<Option<MovePage>, Denied> {
        let (source, targets) = (&request.of.shard, &request.targets);
        if self.is_removed(source) {
            return Ok(None);
        }
        self.fence_for_move(request, source)?;
        let Some(count) = NonZeroU32::new(targets.len() as u32) else { return Ok(None) };
        let lost = self.lost_held(request.of.incarnation);
        if lost > 0 && !targets.contains(source) {
            return Ok(Some(MovePage { target: targets[0].clone(), lost, parts: Vec::new() }));
        }
        let mut page: Option<MovePage> = None;
        for (&hash, queue) in &self.queues(request.of.incarnation).by_key {
            let Some(key) = &queue.records[0].record.entry.record.key else { continue };
            let target = &targets[shard_for_key(key, count).0 as usize];
            if records == 0 {
                break;
            } else if target != source && page.as_ref().is_none_or(|page| page.target == *target) {
                let first = Vec::from_iter(queue.records.iter().take(records).cloned());
                records -= first.len();
                let part = Part { key: queue.detail(now_ms, hash), number: queue.number, records: first };
                page.get_or_insert_with(|| MovePage { target: target.clone(), lost: 0, parts: Vec::new() })
                    .parts
                    .push(part);
            }
        }
        Ok(page)
    }

    /// The second step, on the page's target. The real one then waits for that shard's replicas.
    pub fn copy_moved(&mut self, now_ms: u64, request: &MoveHeld, page: &MovePage) -> Result<(), Denied> {
        self.fence_for_move(request, &page.target)?;
        let (group, lost) = (request.of.incarnation, self.lost_held(request.of.incarnation));
        let (queues, mut arrivals) = (self.queues(group), 0);
        for Part { key: HeldKeyDetail { held, age, error, .. }, number, records } in &page.parts {
            let remembered =
                queues.moved.remove(&held.key).filter(|(generation, _)| *generation == request.generation);
            let mut sources = remembered.map(|(_, sources)| sources).unwrap_or_default();
            let taken = sources.entry((request.shard, *number)).or_default();
            for slot in records {
                if slot.number > *taken {
                    (*taken, arrivals) = (slot.number, arrivals + 1);
                    let queue = queues.push(now_ms, held.key, slot.record.clone(), false);
                    if queue.records.len() == 1 {
                        queue.first = FirstRecord::new(now_ms, held.retry, error);
                        queue.first.is_urged = held.is_urged;
                        queue.since_ms = now_ms.saturating_sub(age.as_millis() as u64);
                    }
                }
            }
            queues.moved.insert(held.key, (request.generation, sources));
        }
        self.count_arrivals(arrivals);
        self.save_held(group, lost + page.lost);
        Ok(())
    }

    /// The third step, on the source.
    pub fn remove_moved(&mut self, request: &MoveHeld, page: &MovePage) -> Result<(), Denied> {
        self.fence_for_move(request, &request.of.shard)?;
        let (group, lost) = (request.of.incarnation, self.lost_held(request.of.incarnation));
        let queues = self.queues(group);
        for Part { key: HeldKeyDetail { held, .. }, number, records } in &page.parts {
            if queues.by_key.get(&held.key).is_some_and(|queue| queue.number == *number) {
                let last = records[records.len() - 1].number;
                queues.remove(held.key, usize::MAX, |slot| slot.number <= last);
                queues.forget_move(held.key);
            }
        }
        self.save_held(group, if page.lost > 0 { 0 } else { lost });
        Ok(())
    }
}
