//! Turns lines into records. It holds one line at a time, and never more of it than a record may be.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rsc::Record;

use super::key::key_of;
use crate::limits::{LINE_BYTES, READ_BYTES};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// A record, and where in the input it stood.
#[derive(Debug)]
pub(crate) struct Line {
    /// From 1, counting blank lines too, as an editor does.
    pub(crate) number: u64,
    pub(crate) record: Record,
}

/// The line at which the work stopped, and why.
#[derive(Debug)]
pub(crate) struct BadLine {
    pub(crate) number: u64,
    pub(crate) cause: String,
}

/// Opens a file of lines, and gives its size if it has one.
pub(crate) fn open(path: &Path) -> Result<(File, Option<u64>)> {
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "{path:?} is a directory; name a file with one record on each line");
    Ok((file, metadata.is_file().then_some(metadata.len())))
}

pub(crate) struct Input<R> {
    reader: BufReader<R>,
    key_field: Option<String>,
    number: u64,
    line: Vec<u8>,
}

impl<R: Read> Input<R> {
    pub(crate) fn new(reader: R, key_field: Option<String>) -> Self {
        Self { reader: BufReader::with_capacity(READ_BYTES, reader), key_field, number: 0, line: Vec::new() }
    }

    /// Waits for one record, and adds those that need no more waiting. `batch` stays empty only at the end of
    /// the input. On an error it still has the records before the bad line.
    pub(crate) fn read_batch(&mut self, batch: &mut Vec<Line>) -> Result<(), BadLine> {
        while batch.is_empty() || self.reader.buffer().contains(&b'\n') {
            self.number += 1;
            let number = self.number;
            let bad = |error: anyhow::Error| BadLine { number, cause: format!("{error:#}") };
            if !self.read_line(LINE_BYTES).map_err(bad)? {
                break;
            }
            batch.extend(self.record().map_err(bad)?.map(|record| Line { number, record }));
        }
        Ok(())
    }

    /// The next line that is not blank and its number, for input that must be JSON.
    pub(crate) fn next_json(&mut self, limit: usize) -> Result<Option<(u64, &[u8])>, BadLine> {
        loop {
            self.number += 1;
            let number = self.number;
            let bad = |cause| BadLine { number, cause };
            if !self.read_line(limit).map_err(|error| bad(format!("{error:#}")))? {
                return Ok(None);
            } else if self.content(true).len() > limit {
                return Err(bad(format!("it is longer than the limit of {limit} bytes")));
            } else if !self.content(true).trim_ascii().is_empty() {
                return Ok(Some((number, self.content(true))));
            }
        }
    }

    fn read_line(&mut self, limit: usize) -> Result<bool> {
        if self.number == 1 {
            let start = self.reader.fill_buf().context("cannot read it")?;
            // The end of the input is reported once on a terminal, so it must not be asked for twice.
            if start.is_empty() {
                return Ok(false);
            }
            ensure!(
                !is_wide_text(start),
                "the input is UTF-16 or UTF-32; save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`"
            );
        }
        self.line.clear();
        let most = UTF8_BOM.len() + limit + b"\r\n".len() + 1;
        let read = (&mut self.reader).take(most as u64).read_until(b'\n', &mut self.line);
        Ok(read.context("cannot read it")? > 0)
    }

    fn content(&self, is_json: bool) -> &[u8] {
        let mut line = self.line.as_slice();
        line = line.strip_suffix(b"\n").unwrap_or(line);
        line = line.strip_suffix(b"\r").unwrap_or(line);
        // Files joined by `cat` have a mark further on too. Only in JSON is it surely not data.
        if self.number == 1 || is_json {
            line = line.strip_prefix(UTF8_BOM).unwrap_or(line);
        }
        line
    }

    fn record(&self) -> Result<Option<Record>> {
        let line = self.content(self.key_field.is_some());
        ensure!(line.len() <= LINE_BYTES, "it is longer than a record's limit of {LINE_BYTES} bytes");
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let mut record = Record::new(Bytes::copy_from_slice(line));
        record.key = self.key_field.as_deref().map(|field| key_of(line, field)).transpose()?;
        record.validate()?;
        Ok(Some(record))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl Read, key_field: Option<&str>) -> (Vec<(u64, Bytes)>, Option<BadLine>) {
        let (mut input, mut lines) = (Input::new(bytes, key_field.map(String::from)), Vec::new());
        loop {
            let mut batch = Vec::new();
            let bad = input.read_batch(&mut batch).err();
            lines.extend(batch.iter().map(|line| (line.number, line.record.fields[0].1.clone())));
            if bad.is_some() || batch.is_empty() {
                return (lines, bad);
            }
        }
    }

    #[test]
    fn a_file_from_windows_gives_the_clean_lines() {
        let (lines, bad) = read(&b"\xef\xbb\xbfa\r\n\r\n \t\n b \r\nc"[..], None);
        assert_eq!(lines, [(1, "a".into()), (4, " b ".into()), (5, "c".into())]);
        assert!(bad.is_none());
    }

    #[test]
    fn bytes_that_are_not_text_pass_unchanged() {
        let (lines, bad) = read(&b"\xff\xfe\x00\x80\rx\n\xef\xbb\xbfy\n"[..], None);
        assert_eq!(lines, [(1, b"\xff\xfe\x00\x80\rx"[..].into()), (2, "\u{feff}y".into())]);
        assert!(bad.is_none());
    }

    #[test]
    fn utf16_is_refused_by_name() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = "\u{feff}東京\n".encode_utf16().flat_map(to_bytes).collect();
            let (lines, bad) = read(&bytes[..], None);
            assert!(lines.is_empty());
            assert!(bad.unwrap().cause.contains("UTF-16"));
        }
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let (lines, bad) = read(b"a\n".chain(std::io::repeat(b' ')), None);
        assert_eq!(lines, [(1, "a".into())]);
        let bad = bad.unwrap();
        assert_eq!(bad.number, 2);
        assert!(bad.cause.contains("limit"), "{bad:?}");
    }

    #[test]
    fn a_batch_does_not_wait_for_more_input() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, b"a\nb\n\nunfinished").unwrap();
        let mut batch = Vec::new();
        Input::new(reader, None).read_batch(&mut batch).unwrap();
        assert_eq!(batch.len(), 2);
    }
}
