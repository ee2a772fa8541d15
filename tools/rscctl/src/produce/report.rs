//! What became of each record. Neighbours with one outcome share a range, so a run that goes well keeps one.

use std::io::Write;

use serde::Serialize;

use crate::input::{BadInput, Place, Unit};
use crate::limits::SHOWN_RANGES;
use crate::terminal::count;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Stored,
    Unknown,
    NotStored,
}

#[derive(Default, Serialize)]
struct Lines {
    records: u64,
    /// Each range's first and last line. Blank lines within it hold no record.
    lines: Vec<[u64; 2]>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    /// What the numbers count. The fields are named for lines either way.
    unit: Unit,
    stored: Lines,
    unknown: Lines,
    not_stored: Lines,
    /// After a failure: no line from this one on was sent.
    unsent_from_line: Option<u64>,
    error: Option<Failure>,
    #[serde(skip)]
    last: Option<(u64, Outcome)>,
}

#[derive(Serialize)]
struct Failure {
    line: u64,
    cause: String,
}

impl Report {
    /// Records must come in order.
    pub(super) fn add(&mut self, Place { unit, first, last }: Place, outcome: Outcome) {
        let lines = match outcome {
            Outcome::Stored => &mut self.stored,
            Outcome::Unknown => &mut self.unknown,
            Outcome::NotStored => &mut self.not_stored,
        };
        lines.records += 1;
        match lines.lines.last_mut() {
            Some([_, end]) if self.last == Some((*end, outcome)) => *end = last,
            _ => lines.lines.push([first, last]),
        }
        (self.unit, self.last) = (unit, Some((last, outcome)));
    }

    /// Marks every stored record as unknown. Redis has lost writes, and there is no telling how far back.
    pub(super) fn mark_stored_unknown(&mut self) {
        let stored = std::mem::take(&mut self.stored);
        self.unknown.records += stored.records;
        self.unknown.lines.extend(stored.lines);
        self.unknown.lines.sort_unstable();
    }

    /// Sets what the numbers count, before any record has an outcome.
    pub(super) fn count_in(&mut self, unit: Unit) {
        self.unit = unit;
    }

    pub(super) fn stored(&self) -> u64 {
        self.stored.records
    }

    /// The first place in the input with no recorded outcome.
    pub(super) fn next_place(&self) -> Place {
        Place { unit: self.unit, ..Place::line(self.last.map_or(1, |(line, _)| line + 1)) }
    }

    /// Closes the report with the failure that ended the run, and returns the message for it. `if_unknown` is said of
    /// records whose outcome is unknown.
    pub(super) fn fail(&mut self, bad: BadInput, if_unknown: Option<&str>) -> String {
        let (mut text, unit) = (bad.to_string(), bad.place.unit);
        self.unit = unit;
        self.unsent_from_line = Some(self.next_place().first);
        self.error = Some(Failure { line: bad.place.first, cause: bad.cause });

        text +=
            &format!("\n  stored:     {}\n  unknown:    {}", self.stored.show(unit), self.unknown.show(unit));
        text += "\n  not stored: ";
        if self.not_stored.records > 0 {
            text += &format!("{}, and ", self.not_stored.show(unit));
        }
        text += &format!("everything from {} on", self.next_place());
        text.extend(if_unknown.filter(|_| self.unknown.records > 0).map(|warning| format!("\n{warning}")));
        if [&self.stored, &self.unknown, &self.not_stored]
            .iter()
            .any(|lines| lines.lines.len() > SHOWN_RANGES)
        {
            text += &match self.save() {
                Ok(path) => format!("\nEvery range is listed in {}.", path.display()),
                Err(error) => format!("\nThe full list of ranges could not be saved: {error}."),
            };
        }
        text
    }

    fn save(&self) -> anyhow::Result<std::path::PathBuf> {
        let mut file = tempfile::Builder::new().prefix("rscctl-produce-").suffix(".json").tempfile()?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file.keep()?.1)
    }
}

impl Lines {
    fn show(&self, unit: Unit) -> String {
        let range = |&[first, last]: &[u64; 2]| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let shown = self.lines.iter().take(SHOWN_RANGES).map(range).collect::<Vec<_>>().join(", ");
        let records = count(self.records, "record");
        match (self.records, self.lines.len().saturating_sub(SHOWN_RANGES)) {
            (0, _) => "none".into(),
            (1, _) if !shown.contains('-') => format!("{unit} {shown}"),
            (_, 0) => format!("{unit}s {shown} ({records})"),
            (_, more) => format!("{unit}s {shown} and {} ({records})", count(more, "more range")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    fn failed(outcomes: impl IntoIterator<Item = (u64, Outcome)>) -> String {
        let mut report = Report::default();
        outcomes.into_iter().for_each(|(line, outcome)| report.add(Place::line(line), outcome));
        report.fail(BadInput { place: Place::line(5), cause: "it broke".into() }, None)
    }

    #[test]
    fn ranges_span_blank_lines_but_no_other_outcome() {
        let text =
            failed([(1, Stored), (4, Stored), (5, Unknown), (6, Stored), (7, NotStored), (8, NotStored)]);
        assert_eq!(
            text.lines().take(4).collect::<Vec<_>>(),
            [
                "line 5: it broke",
                "  stored:     lines 1-4, 6 (3 records)",
                "  unknown:    line 5",
                "  not stored: lines 7-8 (2 records), and everything from line 9 on",
            ]
        );
    }

    #[test]
    fn a_long_list_is_cut_short_and_saved_whole() {
        let text = failed((1..=2000).map(|line| (line, if line % 2 == 0 { Stored } else { Unknown })));
        assert!(text.len() < 1000, "{text}");
        let path = text.split_once("listed in ").unwrap().1.trim_end_matches('.');
        let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        std::fs::remove_file(path).unwrap();
        assert_eq!(saved["unknown"]["lines"].as_array().unwrap().len(), 1000);
        assert_eq!(saved["stored"]["lines"][999], serde_json::json!([2000, 2000]));
    }
}
