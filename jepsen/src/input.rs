//! A user's JSON Lines, as the records of one producer.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::index::Index;
use crate::check::model::Record;
use crate::history::RecordId;

/// The name of the client that sends them.
pub(crate) const PRODUCER: &str = "input-producer";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) file: PathBuf,
    pub(crate) key_field: String,
    /// Lines a second.
    pub(crate) rate: u32,
}

#[derive(Debug)]
pub(crate) struct Line {
    /// What the history calls its key.
    pub(crate) key_number: u32,
    pub(crate) key: String,
    pub(crate) text: String,
}

impl Input {
    pub(crate) fn load(&self) -> Result<Vec<Line>> {
        let read = || {
            ensure!(
                std::fs::metadata(&self.file)?.is_file(),
                "it is read more than once, so it must be a regular file"
            );
            parse(&std::fs::read_to_string(&self.file)?, &self.key_field)
        };
        read().with_context(|| format!("cannot use the input {}", self.file.display()))
    }
}

/// The sends of the input so far, in order, over all the restarts of its producer.
pub(crate) fn sends(index: &Index) -> impl Iterator<Item = &Record> {
    let runs = index.processes.iter().filter(|(_, process)| process.name == PRODUCER);
    runs.flat_map(|(&id, _)| index.records.range(RecordId(id, 0)..=RecordId(id, u64::MAX)))
        .map(|(_, record)| record)
}

fn parse(text: &str, field: &str) -> Result<Vec<Line>> {
    let (mut lines, mut numbers) = (Vec::new(), HashMap::new());
    for (number, text) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, it)| !it.trim().is_empty())
    {
        let object: Value =
            serde_json::from_str(text).with_context(|| format!("line {number} is not JSON"))?;
        let key = match object.get(field) {
            Some(Value::String(key)) if !key.is_empty() => key.clone(),
            Some(key @ (Value::Number(_) | Value::Bool(_))) => key.to_string(),
            _ => bail!("line {number} has no text or number in the field {field:?}"),
        };
        let next = u32::try_from(numbers.len())?;
        lines.push(Line { key_number: *numbers.entry(key.clone()).or_insert(next), key, text: text.into() });
    }
    ensure!(!lines.is_empty(), "it has no lines");
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_opens_as_an_editor_saves_it() {
        let lines = parse("\u{feff}{\"k\":\"a\"}\r\n\r\n{\"k\":7}\r\n{\"k\":\"a\"}", "k").unwrap();
        assert_eq!(
            Vec::from_iter(lines.iter().map(|it| (it.key_number, &*it.key))),
            [(0, "a"), (1, "7"), (0, "a")]
        );
        assert_eq!(lines[0].text, r#"{"k":"a"}"#);
    }

    #[test]
    fn a_bad_line_is_refused_by_its_number() {
        for (text, cause) in
            [("\n", "no lines"), ("\n{", "line 2 is not JSON"), ("{\"K\":1}", "line 1 has no")]
        {
            assert!(parse(text, "k").unwrap_err().to_string().contains(cause));
        }
    }
}
