//! Limits a reply of stream entries by bytes, where Redis limits it only by count, and makes it cheap to decode.
//!
//! The `redis` crate buffers a whole reply, and spends longer on decoding an entry's seven values than Redis does on
//! reading them. This reader sits below it and follows the RESP3 framing. It wraps each entry in one bulk string,
//! which holds the entry as Redis sent it without the final CRLF. Once a reply has passed its limit, each further
//! entry is discarded as it arrives and replaced by a null. The first entry is always kept, and other replies are not
//! changed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, BufReader, ReadBuf};

use crate::limits::READ_BUFFER;

/// In the reply to an `XREAD`, an entry lies in the list of a stream, which lies in the map of streams.
const XREAD_DEPTH: usize = 2;
/// The deepest nesting that is tracked. The `redis` crate has a lower limit, at which it closes the connection.
const MAX_DEPTH: usize = 128;

/// Reads from a connection on which every map of one pair is the reply to an `XREAD`, and every list that
/// begins with a list is one of entries, as from `XRANGE`.
pub(crate) struct ReplyLimiter<R> {
    source: BufReader<R>,
    parser: Parser,
    output: Vec<u8>,
    /// How much of `output` has been read.
    read: usize,
}

impl<R: AsyncRead> ReplyLimiter<R> {
    pub(crate) fn new(source: R, limit: usize) -> Self {
        let parser = Parser { limit, ..Parser::default() };
        Self { source: BufReader::with_capacity(READ_BUFFER, source), parser, output: Vec::new(), read: 0 }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for ReplyLimiter<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { source, parser, output, read } = self.get_mut();
        while *read == output.len() {
            *read = 0;
            clear_and_shrink(output);
            let arrived = ready!(Pin::new(&mut *source).poll_fill_buf(context))?;
            let length = arrived.len();
            if length == 0 {
                break;
            }
            parser.feed(arrived, output);
            Pin::new(&mut *source).consume(length);
        }
        let length = out.remaining().min(output.len() - *read);
        out.put_slice(&output[*read..][..length]);
        *read += length;
        Poll::Ready(Ok(()))
    }
}

/// Also frees the capacity that a large entry took.
fn clear_and_shrink(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(4 * READ_BUFFER);
}

fn push_digits(number: usize, out: &mut Vec<u8>) {
    if number >= 10 {
        push_digits(number / 10, out);
    }
    out.push(b'0' + (number % 10) as u8);
}

/// What to do with the bytes that arrive.
#[derive(Default, Clone, Copy)]
enum Action {
    #[default]
    Pass,
    Wrap,
    Discard,
}

#[derive(Default)]
struct Parser {
    limit: usize,
    /// The bytes of the current reply so far.
    seen: usize,
    /// How deep the current reply has its entries, if it has any.
    entry_depth: Option<usize>,
    /// The next value is the first item of a reply that is a list.
    begins_list: bool,
    /// For each aggregate that is open, the items still to come.
    open: Vec<u64>,
    /// Within a value's first line: its type, and the number so far. A negative one is `None`.
    line: Option<(u8, Option<u64>)>,
    /// Within a string: its bytes still to come, the line end included.
    string: u64,
    action: Action,
    /// The entry that is being wrapped.
    entry: Vec<u8>,
}

impl Parser {
    fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) {
        // Consecutive bytes with the same action are copied in one go.
        let mut pending = bytes;
        while !bytes.is_empty() {
            let (length, ends_value) = self.step(bytes);
            bytes = &bytes[length..];
            self.seen = self.seen.saturating_add(length);
            if ends_value {
                self.end_value();
            }
            let depth = self.entry_depth.unwrap_or(XREAD_DEPTH);
            let ends_item = self.open.len() <= depth && self.string == 0 && self.line.is_none();
            if !ends_item && !bytes.is_empty() {
                continue;
            }
            let taken = &pending[..pending.len() - bytes.len()];
            pending = bytes;
            match self.action {
                Action::Pass => out.extend_from_slice(taken),
                Action::Wrap => self.entry.extend_from_slice(taken),
                Action::Discard => {}
            }
            if ends_item {
                self.end_item(out);
            }
        }
    }

    fn end_item(&mut self, out: &mut Vec<u8>) {
        match std::mem::take(&mut self.action) {
            Action::Pass => {}
            Action::Wrap => {
                // The entry's last line end serves as the string's.
                out.push(b'$');
                push_digits(self.entry.len().saturating_sub(2), out);
                out.extend_from_slice(b"\r\n");
                out.extend_from_slice(&self.entry);
                clear_and_shrink(&mut self.entry);
            }
            Action::Discard => out.extend_from_slice(b"_\r\n"),
        }
    }

    /// Takes what `bytes` has of one line or string. Returns its length, and whether a value ends with it.
    fn step(&mut self, bytes: &[u8]) -> (usize, bool) {
        if self.string > 0 {
            let length = self.string.min(bytes.len() as u64);
            self.string -= length;
            return (length as usize, self.string == 0);
        }
        let (kind, mut number) = self.line.take().unwrap_or_else(|| self.begin_value(bytes[0]));
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    number = number.map(|it| it.saturating_mul(10).saturating_add(u64::from(byte - b'0')))
                }
                b'-' => number = None,
                b'\n' => return (index + 1, self.end_line(kind, number)),
                _ => {}
            }
        }
        self.line = Some((kind, number));
        (bytes.len(), false)
    }

    fn begin_value(&mut self, kind: u8) -> (u8, Option<u64>) {
        if std::mem::take(&mut self.begins_list) && kind == b'*' {
            self.entry_depth = Some(1);
        }
        if self.open.is_empty() {
            (self.seen, self.entry_depth, self.begins_list) = (0, None, kind == b'*');
        } else if self.entry_depth == Some(self.open.len()) && kind == b'*' {
            self.action = if self.seen > self.limit { Action::Discard } else { Action::Wrap };
        }
        (kind, Some(0))
    }

    /// Returns whether the line was the whole value.
    fn end_line(&mut self, kind: u8, number: Option<u64>) -> bool {
        if self.open.is_empty() && (kind, number) == (b'%', Some(1)) {
            self.entry_depth = Some(XREAD_DEPTH);
        }
        let items = match (kind, number) {
            (b'$' | b'!' | b'=', Some(length)) => {
                self.string = length.saturating_add(2);
                return false;
            }
            (b'*' | b'~' | b'>', Some(items)) => items,
            (b'%', Some(pairs)) => pairs.saturating_mul(2),
            (b'|', Some(pairs)) => pairs.saturating_mul(2).saturating_add(1),
            _ => 0,
        };
        if items > 0 && self.open.len() < MAX_DEPTH {
            self.open.push(items);
        }
        items == 0
    }

    fn end_value(&mut self) {
        while self
            .open
            .pop_if(|left| {
                *left -= 1;
                *left == 0
            })
            .is_some()
        {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn string(text: &str) -> String {
        format!("${}\r\n{text}\r\n", text.len())
    }

    /// Its payload looks like framing.
    fn entry(size: usize) -> String {
        format!("*2\r\n{}*2\r\n{}{}", string("5-1"), string(""), string(&"*2\r\n%1\r\n".repeat(size)[..size]))
    }

    fn reply(entries: &[String]) -> String {
        format!("%1\r\n{}*{}\r\n{}", string("shard"), entries.len(), entries.concat())
    }

    fn limited(input: &[u8], limit: usize, mut piece: impl FnMut() -> usize) -> Vec<u8> {
        let (mut parser, mut rest, mut output) = (Parser { limit, ..Parser::default() }, input, Vec::new());
        while !rest.is_empty() {
            parser.feed(rest.split_off(..piece().min(rest.len())).unwrap(), &mut output);
        }
        output
    }

    #[test]
    fn entries_become_strings_or_past_the_limit_nulls_and_nothing_else_changes_however_the_bytes_arrive() {
        let (small, large, null) = (entry(3), entry(300), || "_\r\n".to_owned());
        let wrapped = |entry: &str| string(&entry[..entry.len() - 2]);
        let others = format!(
            ":-12\r\n-ERR 3 things\r\n$-1\r\n*-1\r\n*0\r\n_\r\n,1.5\r\n=5\r\ntxt:\n\r\n|1\r\n+a\r\n+b\r\n#t\r\n%2\r\n:1\r\n:2\r\n:3\r\n*3\r\n{}",
            large.repeat(3)
        );
        let input = reply(&[small.clone(), large.clone(), small.clone(), large.clone()])
            + &others
            + &reply(&[large.clone(), large.clone()])
            + &format!("*3\r\n{small}{large}{small}*2\r\n+ok\r\n*1\r\n{large}")
            + &reply(&[small.clone(), small.clone()]);
        let expected = reply(&[wrapped(&small), wrapped(&large), null(), null()])
            + &others
            + &reply(&[wrapped(&large), null()])
            + &format!("*3\r\n{}{}{}*2\r\n+ok\r\n*1\r\n{large}", wrapped(&small), wrapped(&large), null())
            + &reply(&[wrapped(&small), wrapped(&small)]);
        let mut random = fastrand::Rng::with_seed(1);
        for longest in [1, 2, 3, 5, 8, 50, 5000].repeat(20) {
            let output = limited(input.as_bytes(), 200, || random.usize(1..=longest));
            assert_eq!(String::from_utf8_lossy(&output), expected);
        }
    }

    #[test]
    fn fuzz_any_bytes_come_out_the_same_in_pieces_as_whole() {
        rsc_testkit::fuzz(&[reply(&[entry(3), entry(30), entry(3)])], |bytes| {
            assert_eq!(limited(bytes, 60, || 7), limited(bytes, 60, || usize::MAX));
        });
    }
}
