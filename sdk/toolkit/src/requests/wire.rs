//! Requests and replies as items of a log.

use bytes::Bytes;

use crate::codec::{pack, parse, unpack};

/// A request. The entry that holds it names the caller.
#[derive(Debug)]
pub(super) struct Ask {
    /// Unique for the caller.
    pub call: u64,
    /// Whether only one responder may take it.
    pub exclusive: bool,
    /// When the caller gives up, in microseconds by the clock of the log's primary.
    pub deadline: u64,
    /// The microseconds that were left when it was sent. They bound a deadline from a clock that has changed.
    pub patience: u64,
    pub json: Bytes,
}

impl Ask {
    pub(super) fn pack(&self) -> Vec<u8> {
        let mode = if self.exclusive { "one" } else { "all" };
        let header = format!("{} {mode} {} {}", self.call, self.deadline, self.patience);
        pack(&[header.as_bytes(), &self.json])
    }

    pub(super) fn unpack(item: Bytes) -> Option<Self> {
        let [header, json] = unpack(item)?;
        let mut words = header.split(|&byte| byte == b' ');
        let (call, exclusive) = (parse(words.next()?)?, words.next()? == b"one");
        Some(Self { call, exclusive, deadline: parse(words.next()?)?, patience: parse(words.next()?)?, json })
    }
}

/// What the body of a reply is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// The answer, as JSON.
    Answered,
    /// Why the responder failed.
    Failed,
    /// Why the responder could not decode the request.
    Undecodable,
}

/// A reply. The entry that holds it names the responder.
#[derive(Debug)]
pub(super) struct Reply {
    pub call: u64,
    pub status: Status,
    pub body: Bytes,
}

impl Reply {
    pub(super) fn pack(call: u64, status: Status, body: &[u8]) -> Vec<u8> {
        let status: &[u8] = match status {
            Status::Answered => b"ok",
            Status::Failed => b"failed",
            Status::Undecodable => b"undecodable",
        };
        pack(&[call.to_string().as_bytes(), status, body])
    }

    pub(super) fn unpack(item: Bytes) -> Option<Self> {
        let [call, status, body] = unpack(item)?;
        let status = match &*status {
            b"ok" => Status::Answered,
            b"undecodable" => Status::Undecodable,
            _ => Status::Failed,
        };
        Some(Self { call: parse(&call)?, status, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_what_running_programs_send_and_expect() {
        let stored = b"\0\0\0\x0f7 one 9000 5000\0\0\0\x02{}";
        assert_eq!(Ask::unpack(Bytes::from_static(stored)).unwrap().pack(), stored);
        let ask = Ask { call: 7, exclusive: true, deadline: 9000, patience: 5000, json: "{}".into() };
        assert_eq!(ask.pack(), stored);

        let stored = b"\0\0\0\x017\0\0\0\x02ok\0\0\0\x011";
        let Reply { call, status, body } = Reply::unpack(Bytes::from_static(stored)).unwrap();
        assert_eq!((call, status, &*body), (7, Status::Answered, &b"1"[..]));
        assert_eq!(Reply::pack(call, status, &body), stored);
    }
}
