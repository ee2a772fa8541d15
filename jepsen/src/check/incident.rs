//! Which records a deliberate loss of data excuses from which promises.
//!
//! An incident excuses single records, never a whole run: only those in the shards that it hit, and none that was sent
//! after its repair. An acknowledged record may go missing only if the incident erased its shard. A record that a group had
//! not finished at a reshard may have moved with its held key, so for that group it counts as being in every shard.

use super::index::Index;
use super::model::{Delivery, Group, GroupId, Incident, Record};
use crate::history::{RecordId, Time};

impl Incident {
    pub(super) fn end(&self) -> Time {
        self.repaired.map_or(Time::MAX, |repaired| repaired.at)
    }

    /// Whether the record was still on its way when the incident came.
    fn caught(&self, record: &Record) -> bool {
        let outcome = record.stored.map(|(when, _)| when).or(record.refused);
        let handled_before = record.deliveries.iter().any(|it| it.began.at < self.scope.since);
        outcome.map_or(!handled_before, |outcome| outcome.at >= self.scope.since)
    }
}

impl Index {
    /// The incidents that hit a shard of the record, and were not yet repaired when it was sent.
    fn incidents_of(&self, id: RecordId) -> impl Iterator<Item = (&Incident, &Record)> {
        self.incidents.iter().filter_map(move |incident| {
            let (record, stream) = (self.records.get(&id)?, self.stream_of(id)?);
            let hit = record.sightings().any(|(_, place)| incident.scope.may_reach((stream, place.0)));
            let hit =
                hit || self.groups_of(stream).any(|group| self.may_have_moved_into(incident, record, group));
            (hit && record.send()?.at < incident.end()).then_some((incident, record))
        })
    }

    /// Whether the group may have held the record at a reshard between the catching up and the repair, with a shard hit.
    fn may_have_moved_into(&self, incident: &Incident, record: &Record, group: GroupId) -> bool {
        let Group { stream, by_key, entered, .. } = &self.groups[group];
        let crossed = |&at: &Time| {
            (incident.scope.since..incident.end()).contains(&at)
                && !record.sent_after(at)
                && record.first_done(group).is_none_or(|done| done.at > at)
        };
        let mut shards = incident.scope.shards.iter().chain(&incident.scope.new_shards);
        *by_key && entered.values().skip(1).any(crossed) && shards.any(|shard| shard.0 == *stream)
    }

    fn erasures_of(&self, id: RecordId) -> impl Iterator<Item = (&Incident, &Record)> {
        self.incidents_of(id).filter(|(it, record)| {
            it.scope.erases && record.found.is_empty() && (!it.scope.is_old_dump() || it.caught(record))
        })
    }

    /// Whether an incident excuses the record from stored-once, key-order and one-owner.
    pub(crate) fn was_exposed(&self, id: RecordId) -> bool {
        self.incidents_of(id).any(|(incident, record)| incident.caught(record))
    }

    /// Whether the record may be missing from Redis.
    pub(super) fn was_erased(&self, id: RecordId) -> bool {
        self.erasures_of(id).next().is_some()
    }

    /// Whether the record may have gone before the group could read it.
    pub(super) fn was_erased_for(&self, id: RecordId, group: GroupId) -> bool {
        self.erasures_of(id)
            .any(|(it, record)| it.caught(record) || self.groups[group].created > it.scope.since)
            || self
                .incidents_of(id)
                .any(|(it, record)| it.scope.erases && self.may_have_moved_into(it, record, group))
    }

    /// Whether a position that went back with the data explains the delivery.
    pub(super) fn may_repeat(&self, id: RecordId, again: &Delivery) -> bool {
        self.incidents_of(id)
            .any(|(it, record)| it.caught(record) || (it.began.at..it.end()).contains(&again.began.at))
    }
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder};
    use super::super::no_loss::{self, SKIPPED, VANISHED};
    use super::super::{key_order, one_owner, stored_once};
    use super::*;
    use crate::history::{Kind, LossScope};

    fn destroy(s: &mut Builder, since: Time, erases: bool) {
        s.lose_data(LossScope { since, shards: vec![(0, 0)], erases, ..LossScope::default() });
    }

    /// Runs `step` once: before an incident in shard 0, in it, in it but in shard 1, and after its repair.
    fn in_each_phase(
        erases: bool,
        step: impl Fn(&mut Builder),
        checker: super::super::finding::Checker,
    ) -> [String; 4] {
        [0, 1, 2, 3].map(|phase| {
            let mut s = Builder::new();
            s.shard = u32::from(phase == 2);
            let act = |s: &mut Builder, phases: &[i32]| phases.contains(&phase).then(|| step(s));
            act(&mut s, &[0]);
            let since = s.harness(Kind::Tick);
            destroy(&mut s, since, erases);
            act(&mut s, &[1, 2]);
            s.harness(Kind::Repaired);
            act(&mut s, &[3]);
            s.finish();
            s.verdict(checker)
        })
    }

    fn only_in_the_incident(verdicts: [String; 4]) {
        let excused = verdicts.each_ref().map(|it| it == "held" || it == "not exercised");
        assert_eq!(excused, [false, true, false, false], "{verdicts:?}");
    }

    fn lose_unread(s: &mut Builder) {
        s.store(0);
        s.in_redis.clear();
    }

    #[test]
    fn a_flush_excuses_only_unread_records_of_its_own_time_and_shards() {
        let both = format!("{SKIPPED}; {VANISHED}");
        assert_eq!(in_each_phase(true, lose_unread, no_loss::check), [SKIPPED, "held", &both, &both]);
    }

    #[test]
    fn a_failover_excuses_no_acknowledged_record() {
        assert!(in_each_phase(false, lose_unread, no_loss::check).iter().all(|it| it.contains(SKIPPED)));
    }

    #[test]
    fn a_record_that_survived_a_flush_must_arrive() {
        assert_eq!(in_each_phase(true, |s| _ = s.store(0), no_loss::check), [SKIPPED; 4]);
    }

    #[test]
    fn a_second_copy_is_excused_only_in_the_incident() {
        let copy = |s: &mut Builder| {
            let record = s.store(0);
            s.in_redis.push((crate::history::Place(9, s.place(record).1), record));
        };
        only_in_the_incident(in_each_phase(false, copy, stored_once::check));
    }

    #[test]
    fn overtaking_is_excused_only_in_the_incident() {
        let overtake = |s: &mut Builder| {
            let (grant, first, second) = (s.assign(A, s.shard, 1), s.store(0), s.store(0));
            s.handle(A, grant, second);
            s.handle(A, grant, first);
        };
        only_in_the_incident(in_each_phase(false, overtake, key_order::check));
    }

    #[test]
    fn a_deposed_reader_is_excused_only_in_the_incident() {
        let read = |s: &mut Builder| {
            let (old, new, first) = (s.assign(A, s.shard, 1), s.assign(B, s.shard, 2), s.store(0));
            s.handle(B, new, first);
            let second = s.store(0);
            s.begin(A, old, second);
        };
        only_in_the_incident(in_each_phase(true, read, one_owner::check));
    }

    #[test]
    fn a_flush_of_another_shard_excuses_a_record_only_if_its_key_may_have_moved() {
        for (reshards, verdict) in [(true, "held"), (false, SKIPPED)] {
            let mut s = Builder::by_key();
            s.shard = 1;
            let (grant, since) = (s.assign(A, 1, 1), s.harness(Kind::Tick));
            let record = s.store(0);
            s.fail(A, grant, record);
            s.generation += u64::from(reshards);
            s.assign(A, 0, 2);
            destroy(&mut s, since, true);
            s.harness(Kind::Repaired);
            s.finish();
            assert_eq!(s.verdict(no_loss::check), verdict);
        }
    }

    #[test]
    fn an_old_dump_excuses_no_record_that_it_holds() {
        for (in_dump, verdict) in [(true, VANISHED), (false, "held")] {
            let mut s = Builder::new();
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            s.handle(A, grant, record);
            let since = if in_dump { s.harness(Kind::Tick) } else { 1 };
            let scope = LossScope {
                since,
                shards: vec![(0, 0)],
                erases: true,
                lost_since: Some(since),
                ..LossScope::default()
            };
            s.lose_data(scope);
            s.in_redis.clear();
            s.finish();
            assert_eq!(s.verdict(no_loss::check), verdict);
        }
    }
}
