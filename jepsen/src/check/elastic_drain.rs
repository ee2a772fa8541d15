//! **elastic-drain**: in a group ordered by key, every member gets a share of a backlog.
//!
//! A drill puts a backlog with many keys into one slice, and keeps its records slow until each member has handled one. So a
//! member that gets none was left out, and was not just too late.

use std::collections::HashSet;

use super::finding::Finding;
use super::flow::Flow;
use super::index::Index;
use super::model::{DrillWindow, Record};
use crate::history::{Drill, Event};
use crate::limits::{FLOW_TICKS, MIN_BACKLOG};

const LEFT_OUT: &str = "a member got no share of a backlog";

/// The stored records of the drill's backlog. Its producer is the one that started in the drill.
pub(crate) fn backlog<'a>(index: &'a Index, window: &DrillWindow) -> impl Iterator<Item = &'a Record> {
    let span = window.span();
    let records =
        index.sent_within(span.clone()).filter(move |(id, _)| span.contains(&index.processes[&id.0].started));
    records.map(|(_, record)| record).filter(|record| record.stored.is_some())
}

/// Whether every member has had a share.
pub(crate) fn share(index: &Index, window: &DrillWindow) -> Flow {
    let (&Drill::Backlog { group }, Some(from)) = (&window.drill, window.expect_flow) else {
        return Flow::Pending;
    };
    let end = window.span().end;
    let begun = |record| Record::deliveries_to(record, group).filter(|it| it.began.at < end);
    let sharing = HashSet::<_>::from_iter(backlog(index, window).flat_map(begun).map(|it| it.process));
    let left = backlog(index, window).filter(|record| begun(record).next().is_none()).count();
    let members = index.members_at(group, window.began.at).filter(|&member| index.is_alive(member, end));
    let idle = Vec::from_iter(members.filter(|member| !sharing.contains(member)));
    let text = |member| (format!("{} got none, with {left} records left", index.process_name(member)), None);
    match () {
        () if idle.is_empty() => Flow::Flowed,
        () if left < MIN_BACKLOG || index.ticks_within(from.at..end).len() < FLOW_TICKS => Flow::Pending,
        () => Flow::Stuck(idle.into_iter().map(text).collect()),
    }
}

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let (mut tried, mut shared) = (0, 0);
    for window in index.drills.iter().filter(|it| matches!(it.drill, Drill::Backlog { .. })) {
        tried += 1;
        match share(index, window) {
            _ if window.ended.is_none() => {}
            Flow::Pending => {}
            Flow::Flowed => shared += 1,
            Flow::Stuck(idle) => {
                for (summary, _) in idle {
                    finding.violate(
                        LEFT_OUT,
                        summary,
                        [Some(window.began), window.expect_flow, window.ended],
                    );
                }
            }
        }
    }
    finding.doubt = (tried > 0 && shared == 0).then(|| "no backlog was seen to be shared".into());
    finding.evidence =
        (shared > 0).then(|| format!("{shared} backlogs in one slice, each shared by every member"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, HIGH};
    use super::*;
    use crate::history::{Kind, RecordId, Role};

    /// A has the shard, and handles the first record of the backlog. `during` gets the others.
    fn drill(during: impl FnOnce(&mut Builder, &[RecordId])) -> String {
        let mut s = Builder::by_key();
        let grant = s.assign(A, 0, 1);
        s.harness(Kind::DrillBegan(Box::new(Drill::Backlog { group: 0 })));
        let role = Box::new(Role::Backlog { stream: "s".into(), keys: Vec::new() });
        s.harness(Kind::Started { process: 9, name: "backlog".into(), role });
        let records = Vec::from_iter((0..=MIN_BACKLOG as u64).map(|seq| {
            s.by(9, Kind::Send { seq, key: 0, hash: None });
            s.by(9, Kind::Stored { seq, place: s.place(RecordId(9, seq)) });
            RecordId(9, seq)
        }));
        s.harness(Kind::ExpectFlow);
        s.handle(A, grant, records[0]);
        during(&mut s, &records[1..]);
        s.harness(Kind::DrillEnded);
        s.verdict(check)
    }

    #[test]
    fn each_member_must_get_a_record_of_the_backlog_itself_however_late() {
        for (of_backlog, verdict) in [(true, "held"), (false, LEFT_OUT)] {
            let found = drill(|s, backlog| {
                s.ticks(FLOW_TICKS);
                let (half, other) = (s.assign_slice(B, 0, HIGH, 2), s.store(1));
                s.handle(B, half, if of_backlog { backlog[0] } else { other });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_slow_machine_or_a_backlog_that_ran_out_blames_nobody() {
        assert_eq!(drill(|s, _| s.stall()), "inconclusive");
        let verdict = drill(|s, backlog| {
            let grant = s.assign(A, 0, 2);
            s.handle(A, grant, backlog[0]);
            s.ticks(FLOW_TICKS);
        });
        assert_eq!(verdict, "inconclusive");
        assert_eq!(Builder::by_key().verdict(check), "not exercised");
    }
}
