//! Turns a file or standard input into records: lines, JSON or CSV.
//!
//! It holds one record at a time, and never much more of it than a record may be. A record is passed on as soon
//! as it has arrived.

mod csv;
mod json;
mod key;
mod place;
mod source;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rsc::Record;

use self::csv::Csv;
use self::json::Json;
pub(crate) use self::json::Values;
use self::key::key_of;
pub(crate) use self::place::{BadInput, Place, Unit};
use self::source::{Next, Source, UTF8_BOM, check_length};
use crate::limits::LINE_BYTES;
use crate::stdio;

/// How the user says what an input is.
#[derive(clap::Args, Default)]
pub(crate) struct Syntax {
    /// Read CSV with a header line. Each row becomes a JSON object of strings
    #[arg(long)]
    pub(crate) csv: bool,
    /// What separates the columns: a character, or `tab` [default: the one of , ; | and tab that the header has]
    #[arg(long, value_name = "CHAR", requires = "csv", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Read a JSON array, and take each element as a record
    #[arg(long, conflicts_with = "csv")]
    array: bool,
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        word if word == br"\t" || word.eq_ignore_ascii_case(b"tab") => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => anyhow::bail!("give one ASCII character that is not a quote, or `tab`"),
    }
}

#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) place: Place,
    pub(crate) record: Record,
}

/// Opens a file, or standard input for none or `-`, and gives its size if it has one.
pub(crate) fn open(path: Option<&Path>) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    let Some(path) = path.filter(|path| *path != "-") else { return Ok((Box::new(stdio::stdin()), None)) };
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "{path:?} is a directory; name a file of records");
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}

#[derive(Clone)]
enum Parser {
    Lines,
    Json(Json),
    Csv(Csv),
}

impl Parser {
    fn next(&mut self, source: &mut Source, limit: usize) -> Result<Option<(Place, Vec<u8>)>, BadInput> {
        let mut place = Place::line(source.line());
        let text = match self {
            Self::Lines => next_line(source, &mut place, limit),
            Self::Json(json) => json.next(source, &mut place, limit),
            Self::Csv(csv) => csv.next(source, &mut place, limit),
        };
        Ok(text.map_err(|error| BadInput { place, cause: format!("{error:#}") })?.map(|text| (place, text)))
    }
}

fn next_line(source: &mut Source, place: &mut Place, limit: usize) -> Next {
    loop {
        *place = Place::line(source.line());
        if source.peek()?.is_none() {
            return Ok(None);
        }
        let mut line = Vec::new();
        source.rest_of_line(&mut line, limit)?;
        if place.first == 1 && line.starts_with(UTF8_BOM) {
            line.drain(..UTF8_BOM.len());
        }
        check_length(&line, limit)?;
        if !line.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
    }
}

pub(crate) struct Input {
    source: Source,
    parser: Parser,
    key_field: Option<String>,
    /// The input should be JSON and has had no record yet, so it may be of another kind altogether.
    may_be_csv: bool,
}

impl Input {
    /// Reads what `syntax` names. If it names nothing: JSON `values`, or without those plain lines.
    pub(crate) fn new(reader: impl Read + Send + 'static, syntax: &Syntax, values: Option<Values>) -> Self {
        let parser = match values {
            _ if syntax.csv => Parser::Csv(Csv::new(syntax.delimiter)),
            None | Some(Values::Any) if syntax.array => Parser::Json(Json::new(Values::Elements)),
            Some(values) => Parser::Json(Json::new(values)),
            None => Parser::Lines,
        };
        let may_be_csv = matches!(parser, Parser::Json(_));
        Self { source: Source::new(Box::new(reader), syntax.csv), parser, key_field: None, may_be_csv }
    }

    /// Records whose key is their field `key_field`, if one is named.
    pub(crate) fn keyed(
        reader: impl Read + Send + 'static,
        syntax: &Syntax,
        key_field: Option<String>,
    ) -> Self {
        let values = key_field.as_ref().map(|_| Values::Objects);
        Self { key_field, ..Self::new(reader, syntax, values) }
    }

    /// The text of the next record, for input that is not bound by a record's size.
    pub(crate) fn next_text(&mut self, limit: usize) -> Result<Option<(Place, Vec<u8>)>, BadInput> {
        self.parser.next(&mut self.source, limit)
    }

    /// Waits for one record, and adds those that need no more waiting. `batch` stays empty only at the end of
    /// the input. On an error it still has the records before the bad one.
    pub(crate) fn read_batch(&mut self, batch: &mut Vec<Item>) -> Result<(), BadInput> {
        let may_be_csv = std::mem::take(&mut self.may_be_csv);
        let mut next = self.next_text(LINE_BYTES).map_err(|mut bad| {
            if may_be_csv && bad.cause.contains("JSON") {
                bad.cause += "; if the input is CSV with a header line, add --csv";
            }
            bad
        })?;
        if let (Parser::Csv(csv), Some(field)) = (&self.parser, &mut self.key_field)
            && let Some(column) = csv.column_like(field)
        {
            *field = column;
        }
        // CSV repeats its header in each record, so a little input can make a great deal.
        let mut room = LINE_BYTES;
        while let Some((place, text)) = next {
            room = room.saturating_sub(text.len());
            let record =
                self.record(text).map_err(|error| BadInput { place, cause: format!("{error:#}") })?;
            batch.push(Item { place, record });
            let mut parser = self.parser.clone();
            let arrived = (room > 0).then(|| self.source.without_waiting(|it| parser.next(it, LINE_BYTES)));
            let Some(arrived) = arrived.flatten() else { break };
            (self.parser, next) = (parser, arrived?);
        }
        Ok(())
    }

    fn record(&self, text: Vec<u8>) -> Result<Record> {
        let key = self.key_field.as_deref().map(|field| key_of(&text, field)).transpose()?;
        let record = Record { key, ..Record::new(text.into_boxed_slice()) };
        record.validate()?;
        Ok(record)
    }
}
