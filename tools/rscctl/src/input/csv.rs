//! Reads CSV with a header (RFC 4180). Each row becomes a JSON object of strings, so no value is reinterpreted.
//!
//! It is strict about quotes where CSV libraries are lenient: to them, one stray quote silently makes one record
//! of many rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serializer;

use super::place::Place;
use super::source::{Next, Source, UTF8_BOM, check_length};
use crate::limits::{CSV_COLUMNS, SHOWN_CHARS};
use crate::terminal::count;

/// What the header may have between its names, unless the user names the delimiter.
const DELIMITERS: &[u8] = b",;\t|";

#[derive(Clone)]
pub(super) struct Csv {
    delimiter: Option<u8>,
    header: Option<Arc<[String]>>,
    /// Every delimiter in the header has a space after it, so such a space is not data.
    is_spaced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Bare,
    Quoted,
    Closed,
}

impl Csv {
    pub(super) fn new(delimiter: Option<u8>) -> Self {
        Self { delimiter, header: None, is_spaced: false }
    }

    pub(super) fn next(&mut self, source: &mut Source, place: &mut Place, limit: usize) -> Next {
        loop {
            let given = self.delimiter;
            let Some(row) = self.row(source, place, limit)? else { return Ok(None) };
            let cells = || row.iter().map(|cell| cell.trim());
            match &self.header {
                None if cells().all(str::is_empty) => self.delimiter = given,
                // Excel's way to name the delimiter, which reading the row has found.
                None if cells().eq(["sep=", ""]) => {}
                None => {
                    self.delimiter.get_or_insert(b',');
                    self.header = Some(header(cells())?);
                }
                // Files joined by `cat` repeat the header.
                Some(names) if cells().all(str::is_empty) || cells().eq(names.iter()) => {}
                Some(names) => return object(names, &row).map(Some),
            }
        }
    }

    /// The column that `name` means, if it differs from that in letter case alone and there is no doubt.
    pub(super) fn column_like(&self, name: &str) -> Option<String> {
        let name = name.to_lowercase();
        let mut alike = self.header.as_deref()?.iter().filter(|column| column.to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none()).cloned()
    }

    fn row(&mut self, source: &mut Source, place: &mut Place, limit: usize) -> Result<Option<Vec<String>>> {
        *place = Place::line(source.line());
        while source.next_if(|byte| matches!(byte, b'\r' | b'\n'))?.is_some() {}
        *place = Place::line(source.line());
        if source.peek()?.is_none() {
            return Ok(None);
        }
        let is_open = self.delimiter.is_none();
        let (mut text, mut ends, mut cell) = (Vec::new(), Vec::new(), Cell::Bare);
        let mut spaces = 0;
        loop {
            place.last = source.line();
            let (byte, start) = (source.next()?, ends.last().copied().unwrap_or(0));
            match (cell, byte) {
                (Cell::Quoted, None) => bail!("a quote in it is never closed"),
                (Cell::Quoted, Some(b'"')) => cell = Cell::Closed,
                (Cell::Quoted, Some(byte)) => text.push(byte),
                (_, None | Some(b'\r' | b'\n')) => break,
                (_, Some(byte)) if self.delimiter == Some(byte) || is_open && DELIMITERS.contains(&byte) => {
                    ensure!(
                        *self.delimiter.get_or_insert(byte) == byte,
                        "the header has more than one kind of delimiter; name the right one with --delimiter"
                    );
                    ends.push(text.len());
                    ensure!(ends.len() < CSV_COLUMNS, "it has more than {CSV_COLUMNS} columns");
                    cell = Cell::Bare;
                    if self.header.is_none() || self.is_spaced {
                        spaces += usize::from(source.next_if(|byte| byte == b' ')?.is_some());
                    }
                }
                (Cell::Closed, Some(b'"')) => {
                    text.push(b'"');
                    cell = Cell::Quoted;
                }
                (Cell::Closed, Some(_)) => bail!(
                    "text follows a closing quote on line {}; within quotes, a quote is written twice",
                    place.last
                ),
                (Cell::Bare, Some(b'"')) if text.len() == start => cell = Cell::Quoted,
                (Cell::Bare, Some(byte)) => text.push(byte),
            }
            if ends.is_empty() && text == UTF8_BOM {
                text.clear();
            }
            check_length(&text, limit)?;
            let is_json = self.header.is_none() && ends.is_empty() && matches!(&text[..], b"{" | b"[{");
            ensure!(!is_json, "it is JSON, not the header of CSV; leave out --csv");
        }
        if self.header.is_none() {
            self.is_spaced = spaces > 0 && spaces == ends.len();
        }
        let starts = [0].into_iter().chain(ends.clone());
        let cells =
            starts.zip(ends.into_iter().chain([text.len()])).zip(1..).map(|((start, end), column)| {
                let cell = str::from_utf8(&text[start..end]).map(String::from);
                cell.map_err(|_| anyhow!("column {column} is not UTF-8; save the input as CSV UTF-8"))
            });
        cells.collect::<Result<_>>().map(Some)
    }
}

fn header<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Result<Arc<[String]>> {
    let mut seen = BTreeSet::new();
    for name in names.clone().filter(|name| !name.is_empty()) {
        ensure!(!name.contains('\0'), "it holds a NUL byte; if the input is UTF-16, save it as UTF-8");
        let shown = String::from_iter(name.chars().take(SHOWN_CHARS));
        ensure!(seen.insert(name), "the header has the column {shown:?} twice");
    }
    Ok(names.map(String::from).collect())
}

/// Spreadsheets pad rows with empty columns, which are left out. Only the first column can hold values without
/// a name, as the row numbers of pandas and R do.
fn object(names: &[String], row: &[String]) -> Result<Vec<u8>> {
    let is_named = |column: usize| column == 0 || names.get(column).is_some_and(|name| !name.is_empty());
    let expected = (0..names.len()).rfind(|&column| is_named(column)).map_or(0, |last| last + 1);
    ensure!(row.len() >= expected, "it has {}, and the header has {expected}", count(row.len(), "column"));
    if let Some(stray) = (0..row.len()).find(|&column| !is_named(column) && !row[column].trim().is_empty()) {
        bail!(
            "its column {} has no name in the header, which must be the first line; \
             a value with the delimiter in it needs quotes",
            stray + 1
        );
    }
    let mut text = Vec::new();
    let fields =
        (0..expected).filter(|&column| is_named(column)).map(|column| (&names[column], &row[column]));
    serde_json::Serializer::new(&mut text).collect_map(fields)?;
    Ok(text)
}
