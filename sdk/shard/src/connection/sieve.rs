//! Bounds the reply to an `XREAD` by bytes, which Redis bounds only by count.
//!
//! The client library keeps a reply in memory until it is whole. This sits under it, follows the framing of RESP3,
//! and once a reply has passed its limit turns each further entry into a null as the bytes arrive. So a reply holds
//! a prefix of its entries, at least one, and then nulls. No byte of any other reply is changed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

const NULL: &[u8] = b"_\r\n";
/// An entry lies in the list of a stream, which lies in the map of streams.
const ENTRY_DEPTH: usize = 2;
/// Nesting that is followed. The client library refuses less, and closes the connection.
const MAX_DEPTH: usize = 128;

/// Reads from a connection whose only large maps are replies to `XREAD`.
pub(super) struct Sieve<R> {
    source: R,
    framing: Framing,
}

impl<R> Sieve<R> {
    pub(super) fn new(source: R, limit: usize) -> Self {
        Self { source, framing: Framing { limit, ..Framing::default() } }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Sieve<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        ready!(Pin::new(&mut self.source).poll_read(context, out))?;
        let arrived = &mut out.filled_mut()[start..];
        let (ended, kept) = (arrived.is_empty(), self.framing.sift(arrived));
        out.set_filled(start + kept);
        if kept == 0 && !ended {
            // No bytes would mean the end of the connection.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

#[derive(Default)]
struct Framing {
    limit: usize,
    /// The bytes of the current reply so far.
    seen: usize,
    is_map: bool,
    /// For each aggregate that is open, the items still to come.
    open: Vec<u64>,
    /// Within a value's first line: its type, and the number so far. A sign makes that 0 for good.
    line: Option<(u8, Option<u64>)>,
    /// Within a string: its bytes still to come, the line end included.
    string: u64,
    /// Within an entry that is dropped: what is still to be written in its place.
    stand_in: Option<&'static [u8]>,
}

impl Framing {
    /// Moves the bytes to keep to the front of `bytes`, and returns their number.
    fn sift(&mut self, bytes: &mut [u8]) -> usize {
        let (mut at, mut kept) = (0, 0);
        while at < bytes.len() {
            let (length, ends_value) = self.step(&bytes[at..]);
            match &mut self.stand_in {
                None => {
                    if kept < at {
                        bytes.copy_within(at..at + length, kept);
                    }
                    kept += length;
                }
                // The entry's own first line is longer than the null, so there is room.
                Some(rest) => {
                    let part;
                    (part, *rest) = rest.split_at(rest.len().min(length));
                    bytes[kept..kept + part.len()].copy_from_slice(part);
                    kept += part.len();
                }
            }
            at += length;
            self.seen = self.seen.saturating_add(length);
            if ends_value {
                self.end_value();
            }
        }
        kept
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
        if self.open.is_empty() {
            (self.seen, self.is_map) = (0, kind == b'%');
        } else if self.is_map && self.open.len() == ENTRY_DEPTH && kind == b'*' && self.seen > self.limit {
            self.stand_in = Some(NULL);
        }
        (kind, Some(0))
    }

    /// Tells whether the line was the whole value.
    fn end_line(&mut self, kind: u8, number: Option<u64>) -> bool {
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
        if self.open.len() <= ENTRY_DEPTH {
            self.stand_in = None;
        }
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

    fn sifted(input: &[u8], limit: usize, mut piece: impl FnMut() -> usize) -> Vec<u8> {
        let (mut framing, mut rest, mut output) =
            (Framing { limit, ..Framing::default() }, input, Vec::new());
        while !rest.is_empty() {
            let mut bytes = rest.split_off(..piece().min(rest.len())).unwrap().to_vec();
            let kept = framing.sift(&mut bytes);
            output.extend(&bytes[..kept]);
        }
        output
    }

    #[test]
    fn entries_past_the_limit_become_nulls_and_nothing_else_changes_however_the_bytes_arrive() {
        let (small, large, null) = (entry(3), entry(300), || "_\r\n".to_owned());
        let others = format!(
            ":-12\r\n-ERR 3 things\r\n$-1\r\n*-1\r\n*0\r\n_\r\n,1.5\r\n=5\r\ntxt:\n\r\n|1\r\n+a\r\n+b\r\n#t\r\n*1\r\n*3\r\n{}",
            large.repeat(3)
        );
        let input = reply(&[small.clone(), large.clone(), small.clone(), large.clone()])
            + &others
            + &reply(&[large.clone(), large.clone()])
            + &reply(&[small.clone(), small.clone()]);
        let expected = reply(&[small.clone(), large.clone(), null(), null()])
            + &others
            + &reply(&[large, null()])
            + &reply(&[small.clone(), small]);
        let mut random = fastrand::Rng::with_seed(1);
        for longest in [1, 2, 3, 5, 8, 50, 5000].repeat(20) {
            let output = sifted(input.as_bytes(), 200, || random.usize(1..=longest));
            assert_eq!(String::from_utf8_lossy(&output), expected);
        }
    }

    #[test]
    fn fuzz_any_bytes_under_the_limit_pass_unchanged_and_none_past_it_cause_a_panic() {
        rsc_testkit::fuzz(&[reply(&[entry(3), entry(30), entry(3)])], |bytes| {
            assert_eq!(sifted(bytes, bytes.len(), || 7), bytes);
            assert!(sifted(bytes, 0, || 7).len() <= bytes.len());
        });
    }
}
