//! Collects everything that keeps a file from being applied, so that one run reports it all.

use std::fmt::Display;

use anyhow::{Result, bail};

use crate::terminal::indented;

#[derive(Default)]
pub(super) struct Problems(Vec<(Option<usize>, String)>);

impl Problems {
    pub(super) fn add(&mut self, line: impl Into<Option<usize>>, problem: impl Display) {
        self.0.push((line.into(), problem.to_string()));
    }

    pub(super) fn refuse(mut self, file: &str) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.sort_by_key(|(line, _)| line.unwrap_or(usize::MAX));
        let lines = Vec::from_iter(self.0.iter().map(|(line, problem)| place(file, *line) + problem));
        bail!("nothing was changed{}", indented(&lines, "more problem"))
    }
}

/// The start of a message, in the form that editors and CI logs link.
pub(super) fn place(file: &str, line: Option<usize>) -> String {
    line.map(|line| format!("{file}:{line}: ")).unwrap_or_default()
}
