//! The application's handler: it takes a while, and may fail, ask for a delay, hang or give a record up.
//!
//! A key's fault belongs to the group, so it follows the key from one member to the next.

use std::time::Duration;

use rsc_logic::consumer::{AckHandle, Reader};
use rsc_protocol::shard::{Grant, RecordId};
use rsc_protocol::{EncodedRecord, GroupOrder, KeyHash};

use super::with_reader;
use crate::clients::{KeyFault, KeyFaultKind, ReaderId};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::{Pid, Serial};
use crate::limits::{DRAIN_RECORD_TIME, LONG_DELAY, TICK};
use crate::world::World;

/// How a consumer runs its handler.
#[derive(Clone, Copy)]
pub(super) struct Handler {
    /// The most records that it takes at once.
    pub(super) batch: usize,
    pub(super) parallelism: usize,
    pub(super) has_attempt_limit: bool,
    pub(super) is_old: bool,
}

impl Handler {
    /// Whether other keys can go on while one hangs. They cannot if they share its batch, or wait for its trial.
    fn can_hang(self) -> bool {
        self.parallelism > 1 && self.batch == 1 && !self.has_attempt_limit
    }
}

/// One call of the handler.
struct Call {
    pid: Pid,
    reader: ReaderId,
    grant: Grant,
    handler: Handler,
    records: Vec<(RecordId, Serial)>,
    handle: AckHandle,
}

/// Gives the application the next records, if the reader hands any out.
pub(super) fn handle(
    world: &mut World,
    pid: Pid,
    id: ReaderId,
    grant: &Grant,
    reader: &mut Reader,
    handler: Handler,
) -> bool {
    let is_drain = world.oracle.drain.is_some() && grant.order == GroupOrder::Key;
    let (most, mut taken) = (if is_drain { 1 } else { handler.batch }, Vec::new());
    let Some(handle) =
        reader.take(world.now, most, |entry, _| taken.push((entry.id, Serial::of(&entry.record))))
    else {
        return false;
    };
    let serials = Vec::from_iter(taken.iter().map(|(_, serial)| *serial));
    trace!(world, "{pid} starts {serials:?} of {} for {} epoch {}", grant.slice, grant.group, grant.epoch);
    world.check_delivery(pid, grant, &serials);
    for (&serial, sequence) in serials.iter().zip(reader.sequences(&handle)) {
        world.check_sequence(grant, serial, sequence);
    }
    begin_fault(world, grant, serials[0]);
    let takes =
        if is_drain { DRAIN_RECORD_TIME * handler.parallelism as u32 } else { time_taken(world, grant) };
    let records =
        taken.into_iter().map(|(id, serial)| (RecordId { shard: handle.shard(), id }, serial)).collect();
    let call = Call { pid, reader: id, grant: grant.clone(), handler, records, handle };
    world.on(pid, takes, |world| finish(world, call));
    true
}

fn time_taken(world: &mut World, grant: &Grant) -> Duration {
    let is_slow = world.desired.groups.iter().any(|it| it.name == grant.group && world.now < it.slow_until);
    let takes = match world.injects(Feature::SlowHandlers, 20) {
        true => world.long_delay() / 2,
        false => world.span(if is_slow { 50..200 } else { 0..25 }),
    };
    // While the flow of records is measured, handlers must be able to keep up.
    if world.now < world.faults_paused_until { takes / 8 } else { takes }
}

/// Now and then, a record's key begins to fail. It does so for good only where that would not stop the run.
fn begin_fault(world: &mut World, grant: &Grant, serial: Serial) {
    let (kind, lasts) = match () {
        () if world.injects(Feature::FailingKeys, 30) => (KeyFaultKind::Fails, 20..4000),
        () if world.injects(Feature::DelayedKeys, 40) => (KeyFaultKind::Delays, 20..4000),
        () if world.injects(Feature::HungKeys, 80) => (KeyFaultKind::Hangs, 4000..9000),
        () => return,
    };
    let (key, now) = (world.key_of(serial), world.now);
    let is_for_good = grant.order == GroupOrder::Key && world.one_in(3);
    let until = (!is_for_good).then(|| world.fault_until(lasts));
    let Some(group) = world.desired.groups.iter_mut().find(|it| it.name == grant.group) else { return };
    // Each key that hangs takes a unit of parallelism.
    let is_in_the_way = |(&other, fault): (&KeyHash, &KeyFault)| {
        fault.is_active(now) && (other == key || fault.kind == kind && kind == KeyFaultKind::Hangs)
    };
    if !group.faults.iter().any(is_in_the_way) {
        group.faults.insert(key, KeyFault { kind, until });
        trace!(world, "key {key} {kind:?} for {} until {until:?}", grant.group);
    }
}

fn finish(world: &mut World, call: Call) {
    let fault_of = |(_, serial): &(RecordId, Serial)| {
        let fault = world.key_fault(&call.grant.group, world.key_of(*serial));
        let fault = fault.filter(|fault| fault.is_active(world.now))?;
        let is_possible = match fault.kind {
            KeyFaultKind::Fails => true,
            KeyFaultKind::Delays => !call.handler.is_old,
            KeyFaultKind::Hangs => fault.until.is_some() || call.handler.can_hang(),
        };
        Some(if is_possible { fault } else { KeyFault { kind: KeyFaultKind::Fails, ..fault } })
    };
    let faults = Vec::from_iter(call.records.iter().map(fault_of));
    let has = |kind| faults.iter().flatten().any(|fault| fault.kind == kind);
    if has(KeyFaultKind::Hangs) {
        return world.on(call.pid, TICK, |world| finish(world, call));
    }
    let Call { pid, reader: id, grant, mut records, handle, .. } = call;
    let serials = Vec::from_iter(records.iter().map(|(_, serial)| *serial));
    with_reader(world, pid, id, |world, reader| {
        if !has(KeyFaultKind::Delays) && world.injects(Feature::DeadLetters, 12) {
            // Only a batch's last, so that the check of key-order holds for the others.
            for (id, serial) in records.split_off(records.len() - 1) {
                trace!(world, "{pid} gives up {serial:?}");
                reader.give_up(id, 1, "odd");
            }
        }
        if has(KeyFaultKind::Fails) || world.injects(Feature::FailingHandlers, 8) {
            trace!(world, "{pid} fails {:?}", records.first().map(|(_, serial)| serial));
            world.hit(Probe::HandlerFailed);
            return reader.fail(world.now, handle);
        }
        let handled = ask_for_delays(world, reader, &grant, records.into_iter().zip(faults.iter().copied()));
        // A stage keeps all of a call or nothing.
        let (is_stage, succeeds) = (world.is_stage(&grant.group), handled.len() == serials.len());
        if succeeds || !is_stage {
            trace!(world, "{pid} handled {handled:?} for {}", grant.group);
            world.note_handled(&grant.group, Some(&grant), &handled);
        }
        let emitting = serials.into_iter().filter(|_| is_stage);
        let outputs = Vec::from_iter(emitting.flat_map(|serial| world.new_outputs(&grant, serial, succeeds)));
        trace!(world, "{pid} emits {:?}", Vec::from_iter(outputs.iter().map(|it| Serial::of(it).0)));
        let encoded = outputs.iter().map(|record| EncodedRecord::new(record, 0).expect("an output is valid"));
        reader.ack_with(world.now, handle, encoded.map(|record| (&world.results, record)));
    });
}

/// Delays the first record of each key that has a fault. Returns those that need not wait behind one.
fn ask_for_delays(
    world: &mut World,
    reader: &mut Reader,
    grant: &Grant,
    records: impl Iterator<Item = ((RecordId, Serial), Option<KeyFault>)>,
) -> Vec<Serial> {
    let (mut handled, mut delayed) = (Vec::new(), Vec::new());
    for ((id, serial), fault) in records {
        let key = world.key_of(serial);
        let delay = match fault.map(|fault| fault.until) {
            _ if delayed.iter().any(|&it| it == key || grant.order == GroupOrder::Shard) => continue,
            None => {
                handled.push(serial);
                continue;
            }
            // An operator can end only the delay of a key that is held.
            Some(None) if grant.order == GroupOrder::Key => LONG_DELAY,
            Some(until) => until.map_or(TICK, |until| until - world.now),
        };
        trace!(world, "{serial:?} is delayed by {delay:?} for {}", grant.group);
        reader.retry_after(id, delay);
        world.note_delay(grant, serial, delay);
        delayed.push(key);
    }
    handled
}
