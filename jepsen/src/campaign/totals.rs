//! What a mixed campaign did in all, and with each value of each setting.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use super::mix::Settings;
use crate::check::{Counts, Status};

#[derive(Default)]
struct Tally {
    runs: usize,
    held: usize,
    counts: Counts,
}

pub(super) struct Totals {
    began: Instant,
    all: Tally,
    /// By the setting's position, its name and its value.
    each: BTreeMap<(usize, &'static str, String), Tally>,
    /// The runs that did not hold, each with what was printed of it.
    others: Vec<(Status, String)>,
}

impl Tally {
    fn add(&mut self, status: Status, counts: Counts) {
        self.runs += 1;
        self.held += usize::from(status == Status::Held);
        self.counts += counts;
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { runs, held, counts: Counts { records, faults, violations } } = self;
        write!(f, "{runs:>5} {held:>5} {records:>10} {faults:>7} {violations:>11}")
    }
}

impl Totals {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), all: Tally::default(), each: BTreeMap::new(), others: Vec::new() }
    }

    pub(super) fn add(&mut self, settings: &Settings, status: Status, counts: Counts, text: String) {
        self.all.add(status, counts);
        for (position, (setting, value)) in settings.iter().enumerate() {
            self.each.entry((position, setting, value.clone())).or_default().add(status, counts);
        }
        if status != Status::Held {
            self.others.push((status, text));
        }
    }

    pub(super) fn worst(&self) -> Status {
        self.others.iter().map(|(status, _)| *status).fold(Status::Held, Status::max)
    }
}

impl Display for Totals {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, " runs  held    records  faults  violations")?;
        for ((_, setting, value), tally) in &self.each {
            writeln!(f, "{tally}  {setting}: {value}")?;
        }
        let time = humantime::format_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        writeln!(f, "{}  in all, in {time}", self.all)?;
        self.others.iter().try_for_each(|(_, text)| writeln!(f, "{text}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_has_its_row_and_a_violation_outlasts_later_runs() {
        let mut totals = Totals::new();
        for (size, status, violations) in
            [("wide", Status::Violated, 3), ("fast", Status::Inconclusive, 0), ("wide", Status::Held, 0)]
        {
            let counts = Counts { records: 100, faults: 10, violations };
            totals.add(&vec![("size", size.into())], status, counts, format!("{size} {}", status.word()));
        }
        let text = totals.to_string();
        let lines = Vec::from_iter(text.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
        assert_eq!(lines[1..3], ["1 0 100 10 0 size: fast", "2 1 200 20 3 size: wide"]);
        assert!(lines[3].starts_with("3 1 300 30 3 in all"));
        assert_eq!(lines[4..], ["wide violated", "fast inconclusive"]);
        assert_eq!(totals.worst(), Status::Violated);
    }
}
