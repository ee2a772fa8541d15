//! The bytes of an input, with their line numbers.
//!
//! A reader can be told not to wait for more input. It then fails at the end of what has arrived, and its caller
//! goes back to where the record began. So no parser has to be able to stop in the middle of a record.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, ensure};

use crate::limits::READ_BYTES;

pub(super) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// A parser's next record, or `None` at the end. A parser also sets a `place` for it, even if it fails.
pub(super) type Next = Result<Option<Vec<u8>>>;

#[derive(Clone, Copy)]
pub(super) struct Position {
    at: usize,
    line: u64,
    previous: u8,
}

pub(super) struct Source {
    reader: Box<dyn Read + Send>,
    buffer: Box<[u8]>,
    end: usize,
    position: Position,
    /// The end of the input is reported once on a terminal, so it must not be asked for twice.
    ended: bool,
    /// Whether CR without LF ends a line too, as in CSV from some spreadsheets.
    cr_ends_line: bool,
    may_wait: bool,
    starved: bool,
}

impl Source {
    pub(super) fn new(reader: Box<dyn Read + Send>, cr_ends_line: bool) -> Self {
        Self {
            reader,
            buffer: vec![0; READ_BYTES].into(),
            end: 0,
            position: Position { at: 0, line: 1, previous: 0 },
            ended: false,
            cr_ends_line,
            may_wait: true,
            starved: false,
        }
    }

    /// The line of the next byte, from 1, counting blank lines too, as an editor does.
    pub(super) fn line(&self) -> u64 {
        self.position.line
    }

    /// Runs `read` on what has arrived. If that was too little, nothing is consumed, and there is no result.
    pub(super) fn without_waiting<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let start = self.position;
        (self.may_wait, self.starved) = (false, false);
        let result = read(self);
        self.may_wait = true;
        if self.starved {
            self.position = start;
        }
        (!self.starved).then_some(result)
    }

    /// The bytes that have arrived, which are none only at the end of the input.
    fn available(&mut self) -> io::Result<&[u8]> {
        while self.position.at == self.end && !self.ended {
            if !self.may_wait {
                self.starved = true;
                return Err(ErrorKind::WouldBlock.into());
            }
            let read = match self.reader.read(&mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read.map_err(|error| io::Error::other(format!("cannot read it: {error}")))?,
            };
            if self.end == 0 && is_wide_text(&self.buffer[..read]) {
                return Err(io::Error::other(
                    "the input is UTF-16 or UTF-32; save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`",
                ));
            }
            (self.position.at, self.end, self.ended) = (0, read, read == 0);
        }
        Ok(&self.buffer[self.position.at..self.end])
    }

    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.available()?.first().copied())
    }

    pub(super) fn next(&mut self) -> io::Result<Option<u8>> {
        let Some(byte) = self.peek()? else { return Ok(None) };
        let Position { at, line, previous } = self.position;
        let ends_line = match byte {
            b'\r' => self.cr_ends_line,
            b'\n' => !(self.cr_ends_line && previous == b'\r'),
            _ => false,
        };
        self.position = Position { at: at + 1, line: line + u64::from(ends_line), previous: byte };
        Ok(Some(byte))
    }

    /// Consumes the next byte if `wanted` holds for it.
    pub(super) fn next_if(&mut self, wanted: impl FnOnce(u8) -> bool) -> io::Result<Option<u8>> {
        if self.peek()?.is_some_and(wanted) { self.next() } else { Ok(None) }
    }

    /// Adds the rest of the line to `text`, without its LF or CRLF. It stops early once `text` is well over
    /// `limit`, so the caller must check the length.
    pub(super) fn rest_of_line(&mut self, text: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        while text.len() <= UTF8_BOM.len() + limit + b"\r".len() {
            let mut rest = self.available()?;
            let taken = io::BufRead::read_until(&mut rest, b'\n', text)?;
            self.position.at += taken;
            if taken == 0 {
                break;
            } else if text.pop_if(|last| *last == b'\n').is_some() {
                self.position.line += 1;
                break;
            }
        }
        text.pop_if(|last| *last == b'\r');
        Ok(())
    }
}

/// Binary data may begin with the two bytes of a mark, so some ASCII character in its wide form must follow.
fn is_wide_text(start: &[u8]) -> bool {
    let has_ascii = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        rest.as_chunks().0.iter().any(|&pair| matches!(unit(pair), 0x0a | 0x20..0x7f))
    };
    match start {
        [0xff, 0xfe, rest @ ..] => has_ascii(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | [0, 0, 0xfe, 0xff, rest @ ..] => has_ascii(rest, u16::from_be_bytes),
        _ => false,
    }
}

pub(super) fn check_length(text: &[u8], limit: usize) -> Result<()> {
    ensure!(text.len() <= limit, "it is longer than the limit of {limit} bytes");
    Ok(())
}
