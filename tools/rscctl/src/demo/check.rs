//! Checks a finished demo against its input. It sees only plain records, and trusts no part of the product.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::records::Row;
use crate::terminal::count;

/// One claim, and whether it held.
#[derive(Debug, Serialize)]
pub(super) struct CheckResult {
    pub(super) name: &'static str,
    pub(super) held: bool,
    pub(super) detail: String,
}

impl CheckResult {
    fn of(name: &'static str, mut violations: impl Iterator<Item = String>, success: String) -> Self {
        match (violations.next(), violations.count()) {
            (None, _) => Self { name, held: true, detail: success },
            (Some(first), 0) => Self { name, held: false, detail: first },
            (Some(first), more) => Self { name, held: false, detail: format!("{first}, and {more} more") },
        }
    }
}

/// `sent` is in input order, `handled` in the order of handling, and `stored` in any.
pub(super) fn promises(sent: &[Row], stored: &[Row], handled: &[Row]) -> [CheckResult; 4] {
    [no_loss(sent, handled), stored_once(sent, stored), key_order(handled), intact(sent, stored, handled)]
}

fn no_loss(sent: &[Row], handled: &[Row]) -> CheckResult {
    let seen: HashSet<_> = handled.iter().map(|row| row.line).collect();
    let lost = sent.iter().filter(|row| !seen.contains(&row.line));
    let repeats = count(handled.len() - seen.len(), "repeat");
    let success = format!(
        "{} of {} handled, with {repeats}",
        indicatif::HumanCount(seen.len() as u64),
        count(sent.len(), "record")
    );
    CheckResult::of("no-loss", lost.map(|row| format!("line {} was never handled", row.line)), success)
}

fn stored_once(sent: &[Row], stored: &[Row]) -> CheckResult {
    let mut copies = HashMap::<u64, usize>::new();
    for row in stored {
        *copies.entry(row.line).or_default() += 1;
    }
    let wrong = sent.iter().filter_map(|row| match copies.get(&row.line) {
        Some(1) => None,
        Some(copies) => Some(format!("line {} is in Redis {copies} times", row.line)),
        None => Some(format!("line {} is not in Redis", row.line)),
    });
    CheckResult::of("stored-once", wrong, format!("Redis holds {}, each once", count(stored.len(), "record")))
}

/// Delivery is at least once, so only a record's first handling has a place in the order.
fn key_order(handled: &[Row]) -> CheckResult {
    let (mut seen, mut latest, mut late) = (HashSet::new(), HashMap::new(), Vec::new());
    for row in handled.iter().filter(|row| seen.insert(row.line)) {
        let latest = latest.entry(&row.key).or_insert(row.line);
        if row.line < *latest {
            late.push((row.line, *latest));
        }
        *latest = row.line.max(*latest);
    }
    let late = late
        .iter()
        .map(|(line, after)| format!("line {line} was first handled after line {after} of its key"));
    CheckResult::of(
        "key-order",
        late,
        format!("{}, each handled in the order sent", count(latest.len(), "key")),
    )
}

fn intact(sent: &[Row], stored: &[Row], handled: &[Row]) -> CheckResult {
    let originals: HashMap<_, _> = sent.iter().map(|row| (row.line, row)).collect();
    let rows = stored.iter().map(|row| ("stored", row)).chain(handled.iter().map(|row| ("handled", row)));
    let altered = rows.filter(|(_, row)| originals.get(&row.line) != Some(row));
    let altered = altered.map(|(how, row)| format!("what was {how} as line {} is not that line", row.line));
    CheckResult::of("intact", altered, "every key and payload is as it was sent".into())
}

/// What the demo saw of one fault.
pub(super) struct Fault {
    pub(super) name: &'static str,
    /// What it did, or why it seems not to have happened.
    pub(super) effect: Result<String, String>,
    /// How many records its phase had.
    pub(super) records: usize,
    /// How many of them were handled before it began, and how many sent after.
    pub(super) handled_before: usize,
    pub(super) sent_after: usize,
}

pub(super) fn fault(fault: Fault) -> CheckResult {
    let Fault { name, effect, records, handled_before, sent_after } = fault;
    let (held, detail) = match effect {
        Err(doubt) => (false, doubt),
        Ok(effect) if records < 2 => (true, format!("{effect} (too few records to have any flowing)")),
        Ok(effect) if handled_before == 0 || sent_after == 0 => {
            (false, format!("{effect}, but no records were flowing"))
        }
        Ok(effect) => (true, effect),
    };
    CheckResult { name, held, detail }
}

/// What the demo saw while members joined to drain one shard.
pub(super) struct Drain {
    pub(super) members: usize,
    /// Those that handled a record.
    pub(super) sharing: usize,
    /// The most records that were in handlers at one time.
    pub(super) at_once: usize,
    /// Records a second, before and after the joins.
    pub(super) alone: f64,
    pub(super) together: f64,
}

/// The rates are only shown. What is checked is the cause of the gain, which does not depend on the machine's load.
pub(super) fn elastic_drain(drain: &Drain, sent: &[Row], handled: &[Row]) -> CheckResult {
    let &Drain { members, sharing, at_once, alone, together } = drain;
    let violations = [
        (sharing < members)
            .then(|| format!("only {sharing} of {members} members got a share of the backlog")),
        (at_once < 2).then(|| "the members took turns".into()),
    ];
    let success =
        format!("{members} members shared 1 shard: {together:.0} records a second, where 1 did {alone:.0}");
    CheckResult::of("elastic-drain", violations.into_iter().flatten().chain(disorder(sent, handled)), success)
}

/// What the demo saw while one key failed.
pub(super) struct Isolation {
    pub(super) key: &'static str,
    /// The held keys that the coordinator listed after the reshard.
    pub(super) listed: Vec<String>,
    /// How many handlings there had been when the failure ended.
    pub(super) repaired_at: usize,
}

/// `sent` has the records from the start of the failure on.
pub(super) fn key_isolation(isolation: &Isolation, sent: &[Row], handled: &[Row]) -> CheckResult {
    let Isolation { key, listed, repaired_at } = isolation;
    let early: HashSet<_> = handled[..*repaired_at].iter().map(|row| row.line).collect();
    let (failing, others): (Vec<_>, Vec<_>) = sent.iter().partition(|row| row.key == key);
    let violations = [
        others
            .iter()
            .find(|row| !early.contains(&row.line))
            .map(|row| format!("line {} waited for {key}", row.line)),
        failing
            .iter()
            .find(|row| early.contains(&row.line))
            .map(|row| format!("line {} never failed", row.line)),
        (listed != &[*key]).then(|| format!("the held keys were {listed:?}")),
    ];
    let (others, failing) = (count(others.len(), "record"), failing.len());
    let success = format!("{others} went past {key} through a reshard; then its {failing} came in order");
    CheckResult::of("key-isolation", violations.into_iter().flatten().chain(disorder(sent, handled)), success)
}

/// What is lost or out of order.
fn disorder(sent: &[Row], handled: &[Row]) -> impl Iterator<Item = String> {
    [no_loss(sent, handled), key_order(handled)].into_iter().filter(|it| !it.held).map(|it| it.detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Odd lines share one key and even lines another. All payloads are equal, which is legitimate.
    fn rows(lines: &[u64]) -> Vec<Row> {
        lines
            .iter()
            .map(|&line| Row { line, key: (line % 2).to_string().into(), payload: "same".into() })
            .collect()
    }

    fn broken(stored: &[Row], handled: &[Row]) -> Vec<String> {
        let results = promises(&rows(&[1, 2, 3, 4]), stored, handled).into_iter();
        results
            .filter(|result| !result.held)
            .map(|result| format!("{}: {}", result.name, result.detail))
            .collect()
    }

    #[test]
    fn repeats_equal_lines_and_any_order_between_keys_are_fine() {
        assert_eq!(broken(&rows(&[4, 3, 2, 1]), &rows(&[2, 4, 1, 3, 1, 2])), [""; 0]);
    }

    #[test]
    fn a_repeat_does_not_make_up_for_a_lost_record() {
        assert_eq!(broken(&rows(&[1, 2, 3, 4]), &rows(&[1, 2, 2, 4])), ["no-loss: line 3 was never handled"]);
    }

    #[test]
    fn a_second_copy_in_redis_is_caught() {
        let found = broken(&rows(&[1, 2, 2, 3, 4]), &rows(&[1, 2, 3, 4]));
        assert_eq!(found, ["stored-once: line 2 is in Redis 2 times"]);
    }

    #[test]
    fn an_empty_redis_proves_nothing() {
        assert_eq!(broken(&[], &rows(&[1, 2, 3, 4])), ["stored-once: line 1 is not in Redis, and 3 more"]);
    }

    #[test]
    fn a_later_replay_in_order_does_not_hide_an_overtaking() {
        let found = broken(&rows(&[1, 2, 3, 4]), &rows(&[3, 1, 3, 2, 4]));
        assert_eq!(found, ["key-order: line 1 was first handled after line 3 of its key"]);
    }

    #[test]
    fn altered_and_invented_records_are_caught() {
        let mut handled = rows(&[1, 2, 3, 4]);
        handled[1].payload = "other".into();
        assert_eq!(
            broken(&rows(&[1, 2, 3, 4]), &handled),
            ["intact: what was handled as line 2 is not that line"]
        );
        let found = broken(&rows(&[1, 2, 3, 4, 9]), &rows(&[1, 2, 3, 4]));
        assert_eq!(found, ["intact: what was stored as line 9 is not that line"]);
    }

    #[test]
    fn a_backlog_must_be_shared_by_all_at_once_and_in_order() {
        let held = |sharing, at_once, handled| {
            let drain = Drain { members: 3, sharing, at_once, alone: 1.0, together: 3.0 };
            elastic_drain(&drain, &rows(&[1, 2, 3]), &rows(handled)).held
        };
        assert!(held(3, 3, &[2, 1, 3]));
        assert!(!held(2, 2, &[2, 1, 3]) && !held(3, 1, &[2, 1, 3]) && !held(3, 3, &[3, 1, 2]));
    }

    #[test]
    fn a_failing_key_must_wait_alone_and_recover_in_order() {
        let detail = |listed: &str, repaired_at, handled| {
            let isolation = Isolation { key: "1", listed: vec![listed.into()], repaired_at };
            key_isolation(&isolation, &rows(&[1, 2, 3, 4]), &rows(handled)).detail
        };
        assert!(detail("1", 2, &[2, 4, 1, 3]).starts_with("2 records went past"));
        assert_eq!(detail("1", 1, &[2, 1, 3, 4]), "line 4 waited for 1");
        assert_eq!(detail("1", 3, &[2, 4, 1, 3]), "line 1 never failed");
        assert_eq!(detail("0", 2, &[2, 4, 1, 3]), r#"the held keys were ["0"]"#);
        assert_eq!(detail("1", 2, &[2, 4, 3, 1]), "line 1 was first handled after line 3 of its key");
        assert_eq!(detail("1", 2, &[2, 4, 1]), "line 3 was never handled");
    }

    #[test]
    fn a_fault_counts_only_if_it_took_hold_among_flowing_records() {
        let held = |effect, records, handled_before, sent_after| {
            fault(Fault { name: "fault", effect, records, handled_before, sent_after }).held
        };
        assert!(held(Ok("done".into()), 10, 3, 5));
        assert!(held(Ok("done".into()), 1, 0, 1));
        assert!(!held(Err("no effect".into()), 10, 3, 5));
        assert!(!held(Ok("done".into()), 10, 0, 5));
        assert!(!held(Ok("done".into()), 10, 10, 0));
    }
}
