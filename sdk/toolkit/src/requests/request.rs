//! A request as an item of a log.

use bytes::Bytes;

use crate::codec::{pack, parse, unpack};

/// A request. The entry that holds it names the caller.
#[derive(Debug)]
pub(super) struct Request {
    /// Unique for the caller.
    pub call: u64,
    /// Whether only one responder may take it.
    pub exclusive: bool,
    /// When the caller gives up, in microseconds by the clock of the log's primary.
    pub deadline: u64,
    /// The microseconds that were left when it was sent. They cap the deadline if the clock has changed, as after a
    /// failover.
    pub remaining: u64,
    pub json: Bytes,
}

impl Request {
    pub(super) fn pack(&self) -> Vec<u8> {
        let mode = if self.exclusive { "one" } else { "all" };
        let header = format!("{} {mode} {} {}", self.call, self.deadline, self.remaining);
        pack(&[header.as_bytes(), &self.json])
    }

    pub(super) fn unpack(item: Bytes) -> Option<Self> {
        let [header, json] = unpack(item)?;
        let mut words = header.split(|&byte| byte == b' ');
        let (call, exclusive) = (parse(words.next()?)?, words.next()? == b"one");
        Some(Self {
            call,
            exclusive,
            deadline: parse(words.next()?)?,
            remaining: parse(words.next()?)?,
            json,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_what_running_programs_send_and_expect() {
        let stored = b"\0\0\0\x0f7 one 9000 5000\0\0\0\x02{}";
        assert_eq!(Request::unpack(Bytes::from_static(stored)).unwrap().pack(), stored);
        let request =
            Request { call: 7, exclusive: true, deadline: 9000, remaining: 5000, json: "{}".into() };
        assert_eq!(request.pack(), stored);
    }
}
