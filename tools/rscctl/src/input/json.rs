//! Splits JSON into records: values that follow each other, or the elements of an array.
//!
//! A value on one line is that line, byte for byte. Any other loses the white space between its tokens, and
//! nothing else, so a number keeps every digit.

use std::io::{self, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::place::{Place, Unit};
use super::source::{Next, Source, UTF8_BOM, check_length};

/// What a record may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Values {
    /// An object. An input that begins with an array can only be a list of them.
    Objects,
    /// Any value, an array too.
    Any,
    /// Any element of an array.
    Elements,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    BetweenValues,
    BetweenArrays,
    AfterElement,
}

#[derive(Clone, Copy)]
pub(super) struct Json {
    values: Values,
    state: State,
    elements: u64,
}

impl Json {
    pub(super) fn new(values: Values) -> Self {
        Self { values, state: State::Start, elements: 0 }
    }

    pub(super) fn next(&mut self, source: &mut Source, place: &mut Place, limit: usize) -> Next {
        if matches!(self.state, State::BetweenArrays | State::AfterElement) {
            return self.next_element(source, place, limit);
        }
        let indent = skip_blank_lines(source, limit);
        *place = Place::line(source.line());
        let (indent, Some(first)) = (indent?, source.peek()?) else { return Ok(None) };
        if self.values == Values::Elements {
            ensure!(first == b'[', "it is not a JSON array");
        }
        if first == b'[' && self.state == State::Start && self.values != Values::Any {
            self.state = State::BetweenArrays;
            return self.next_element(source, place, limit);
        }
        self.state = State::BetweenValues;
        self.value(source, indent, place, limit).map(Some)
    }

    fn value(
        &self,
        source: &mut Source,
        mut line: Vec<u8>,
        place: &mut Place,
        limit: usize,
    ) -> Result<Vec<u8>> {
        source.rest_of_line(&mut line, limit)?;
        check_length(&line, limit)?;
        let first = line.trim_ascii_start().first().copied().unwrap_or_default();
        if self.values == Values::Objects && first != b'{' {
            check_text(&line)?;
            bail!("it is not a JSON object");
        }
        match serde_json::from_slice::<IgnoredAny>(&line) {
            Ok(_) => return check_text(&line).map(|()| line),
            Err(error) if error.is_eof() && first == b'{' => {}
            Err(error) if error.is_eof() && first == b'[' => bail!(
                "an array over several lines may be one record or many; \
                 add --array to send each element, or put it on one line to send it whole"
            ),
            Err(error) => {
                check_text(&line)?;
                let joined = line.windows(3).any(|it| it == b"}\r{");
                let advice = if joined { "; lines must end in LF or CRLF, not in CR alone" } else { "" };
                bail!("it is not valid JSON ({} at column {}){advice}", cause(&error), error.column());
            }
        }
        line.push(b'\n');
        let text = parse(&line, source, limit)?;
        place.last = source.line();
        let mut rest = Vec::new();
        source.rest_of_line(&mut rest, limit)?;
        ensure!(
            rest.trim_ascii().is_empty(),
            "it is not valid JSON (trailing characters on line {})",
            place.last
        );
        Ok(text)
    }

    /// Arrays may follow each other, as in files joined by `cat`.
    fn next_element(&mut self, source: &mut Source, place: &mut Place, limit: usize) -> Next {
        let number = self.elements + 1;
        *place = Place { unit: Unit::Element, first: number, last: number };
        loop {
            skip_blank_lines(source, limit)?;
            match (self.state, source.next()?) {
                (State::BetweenArrays, None) => return Ok(None),
                (State::BetweenArrays, Some(b'[')) => {
                    skip_space(source)?;
                    if source.next_if(|byte| byte == b']')?.is_none() {
                        break;
                    }
                }
                (State::BetweenArrays, Some(_)) => bail!("text follows the array, on line {}", source.line()),
                (_, Some(b',')) => break,
                (_, Some(b']')) => self.state = State::BetweenArrays,
                (_, Some(_)) => bail!("it is not valid JSON (expected `,` or `]` on line {})", source.line()),
                (_, None) => bail!("the input is cut short: its array has no closing `]`"),
            }
        }
        skip_space(source)?;
        let (line, text) = (source.line(), parse(&[], source, limit)?);
        ensure!(
            self.values != Values::Objects || text.starts_with(b"{"),
            "it is not a JSON object, on line {line}"
        );
        (self.state, self.elements) = (State::AfterElement, number);
        Ok(Some(text))
    }
}

fn skip_space(source: &mut Source) -> io::Result<()> {
    while source.next_if(|byte| byte.is_ascii_whitespace())?.is_some() {}
    Ok(())
}

/// Goes to the next token, and returns the white space before it on its line. Files joined by `cat` have a byte
/// order mark further on too, and in JSON it is surely not data.
fn skip_blank_lines(source: &mut Source, limit: usize) -> Result<Vec<u8>> {
    let mut indent = Vec::new();
    while let Some(byte) = source.next_if(|byte| byte.is_ascii_whitespace() || UTF8_BOM.contains(&byte))? {
        indent.push(byte);
        if byte == b'\n' || indent == UTF8_BOM {
            indent.clear();
        }
        check_length(&indent, limit)?;
    }
    ensure!(indent.is_ascii(), "it is not valid JSON");
    Ok(indent)
}

/// Reads one value, of which `start` is already read, and nothing after it.
fn parse(start: &[u8], source: &mut Source, limit: usize) -> Result<Vec<u8>> {
    let mut copy = Compact { start, source, text: Vec::new(), limit, in_string: false, escaped: false };
    let parsed = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(&mut copy));
    check_length(&copy.text, limit)?;
    parsed.map_err(|error| match error {
        error if error.is_io() => io::Error::from(error).into(),
        error if error.is_eof() => anyhow!("the input is cut short: it ends within a JSON value"),
        error => anyhow!("it is not valid JSON ({} on line {})", cause(&error), copy.source.line()),
    })?;
    check_text(&copy.text).map(|()| copy.text)
}

/// The parser counts lines from where it began, which would only mislead.
fn cause(error: &serde_json::Error) -> String {
    error.to_string().split(" at line ").next().unwrap_or_default().to_owned()
}

fn check_text(text: &[u8]) -> Result<()> {
    ensure!(!text.contains(&0), "it holds a NUL byte; if the input is UTF-16, save it as UTF-8");
    str::from_utf8(text)
        .map_err(|error| anyhow!("byte {} is not UTF-8; save the input as UTF-8", error.valid_up_to() + 1))?;
    Ok(())
}

/// Gives a parser one byte at a time, and keeps all but the white space between tokens.
struct Compact<'a> {
    start: &'a [u8],
    source: &'a mut Source,
    text: Vec<u8>,
    limit: usize,
    in_string: bool,
    escaped: bool,
}

impl Read for Compact<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(place) = buffer.first_mut().filter(|_| self.text.len() <= self.limit) else { return Ok(0) };
        // Only a bare number shows its end by the byte after it, which must stay unread.
        let is_number = matches!(self.text.first(), Some(b'-' | b'0'..=b'9'));
        let next = match self.start.split_off_first() {
            Some(&byte) => Some(byte),
            None => self.source.next_if(|byte| !is_number || b"0123456789+-.eE".contains(&byte))?,
        };
        let Some(byte) = next else { return Ok(0) };
        if self.in_string || !byte.is_ascii_whitespace() {
            self.text.push(byte);
        }
        self.in_string ^= byte == b'"' && !self.escaped;
        self.escaped = byte == b'\\' && !self.escaped;
        *place = byte;
        Ok(1)
    }
}
