//! The results in a Markdown page. A run replaces its own rows, and keeps those of every other.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use crate::output::{self, COMPARISONS, FIGURES};
use crate::report::Report;

const MARKS: (&str, &str) = ("<!-- results -->", "<!-- /results -->");

/// A page's text before its results, the results, and the text after them.
pub(crate) fn read(file: &Path) -> Result<[String; 3]> {
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => format!("{}{}\n", MARKS.0, MARKS.1),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let parts = text.split_once(MARKS.0).and_then(|(head, rest)| Some((head, rest.split_once(MARKS.1)?)));
    let (head, (results, tail)) = parts.with_context(|| {
        format!("{} has no `{}` and `{}` to put the results between", file.display(), MARKS.0, MARKS.1)
    })?;
    Ok([head, results, tail].map(str::to_owned))
}

/// The page's text with `report` as the rows of `run`. Rows stand in the order of `runs`, and those of no run are dropped.
pub(crate) fn with_results(file: &Path, runs: &[String], run: &str, report: &Report) -> Result<String> {
    let [head, old, tail] = read(file)?;
    let table = |header: &[&str], new: Vec<Vec<String>>| {
        let heading = format!("| Scenario | {} |", header.join(" | "));
        let mut text = format!("{heading}\n|{}\n", "---|".repeat(header.len() + 1));
        for name in runs {
            if name == run {
                for (index, cells) in new.iter().enumerate() {
                    let name = if index == 0 { format!("`{name}`") } else { String::new() };
                    text += &format!("| {name} | {} |\n", cells.join(" | "));
                }
            } else {
                text.extend(rows(&old, &heading, name).flat_map(|row| [row, "\n"]));
            }
        }
        text
    };
    let comparisons = table(&COMPARISONS, report.comparisons.iter().map(output::comparison_cells).collect());
    let figures = table(&FIGURES, report.figures.iter().map(output::figure_cells).collect());
    Ok(format!("{head}{}\n\n{comparisons}\n{figures}\n{}{tail}", MARKS.0, MARKS.1))
}

/// The rows of `run` in the table under `heading`. Only the first has its name.
fn rows<'a>(results: &'a str, heading: &'a str, run: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let name = format!("| `{run}` |");
    let table = results.lines().skip_while(move |line| *line != heading).take_while(|line| !line.is_empty());
    let mut rows = table.skip_while(move |row| !row.starts_with(&name));
    rows.next().into_iter().chain(rows.take_while(|row| row.starts_with("|  |")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Measure;

    #[test]
    fn a_run_replaces_its_own_rows_and_no_others() {
        let sandbox = rsc_testkit::Sandbox::new().unwrap();
        let (file, runs) =
            (sandbox.path().join("page.md"), ["a", "a --format packed", "b"].map(String::from));
        let row = |what: &str| Measure::rate(what, "/s", "peer").of([(2.0, 1.0)]).unwrap();
        let write = |run, report: Report| {
            std::fs::write(&file, with_results(&file, &runs, run, &report).unwrap()).unwrap();
        };
        write("b", Report::new(row("b1")).and(row("b2")).figure("b3", 1.0, "B"));
        write("a", Report::new(row("old")).and(row("old")).figure("old", 1.0, "B"));
        write("a --format packed", Report::new(row("p1")).and(row("p2")));
        write("a", Report::new(row("a1")));

        let text = std::fs::read_to_string(&file).unwrap();
        let measures = Vec::from_iter(text.lines().filter_map(|row| row.split(" | ").nth(1)));
        assert_eq!(measures, ["Measure", "a1", "p1", "p2", "b1", "b2", "Figure", "b3"]);
    }
}
