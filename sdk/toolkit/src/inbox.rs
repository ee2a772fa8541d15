//! The one log on which a process gets all its replies, and the table of calls that wait for them.
//!
//! A call is in the table exactly as long as its future lives. A reply to any other is dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rsc_redis::sync::lock;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::codec::{pack, parse, unpack};
use crate::error::Result;
use crate::limits;
use crate::log::{Log, Reader, Spec, Step};
use crate::namespace::Namespace;
use crate::origin::Origin;

/// What the body of a reply is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// The answer, as JSON.
    Answered,
    /// Why the responder failed.
    Failed,
    /// Why the responder could not decode the request.
    Undecodable,
}

/// A reply. The entry that holds it names the responder.
#[derive(Debug)]
pub(crate) struct Reply {
    pub call: u64,
    pub status: Status,
    pub body: Bytes,
}

impl Reply {
    pub(crate) fn pack(call: u64, status: Status, body: &[u8]) -> Vec<u8> {
        let status: &[u8] = match status {
            Status::Answered => b"ok",
            Status::Failed => b"failed",
            Status::Undecodable => b"undecodable",
        };
        pack(&[call.to_string().as_bytes(), status, body])
    }

    pub(crate) fn unpack(item: Bytes) -> Option<Self> {
        let [call, status, body] = unpack(item)?;
        let status = match &*status {
            b"ok" => Status::Answered,
            b"undecodable" => Status::Undecodable,
            _ => Status::Failed,
        };
        Some(Self { call: parse(&call)?, status, body })
    }
}

/// A channel holds at most one reply from each responder.
type Calls = Mutex<HashMap<u64, mpsc::UnboundedSender<(Origin, Reply)>>>;

pub(crate) struct Inbox {
    calls: Arc<Calls>,
    _dispatcher: AbortOnDropHandle<()>,
}

/// The log of replies to `caller`. It uses the empty name, which no user can.
pub(crate) fn log_of(namespace: &Arc<Namespace>, caller: Origin) -> Log {
    let (history, idle) = (limits::REPLY_HISTORY_BYTES, Some(limits::INBOX_IDLE));
    let spec = Spec { history, idle, readers_renew: true, reader_trims: true, ..Spec::new("replies") };
    Log::new(namespace, "", Some(&caller.to_string()), spec)
}

/// A toolkit's inbox, which is opened on first use and lasts as long as any handle has it.
#[derive(Clone, Default)]
pub(crate) struct SharedInbox(Arc<tokio::sync::Mutex<Weak<Inbox>>>);

impl SharedInbox {
    pub(crate) async fn get(&self, namespace: &Arc<Namespace>) -> Result<Arc<Inbox>> {
        let mut known = self.0.lock().await;
        if let Some(inbox) = known.upgrade() {
            return Ok(inbox);
        }
        let log = log_of(namespace, namespace.origin);
        log.open().await?;
        let (reader, calls) = (log.reader().await?.without_repeats(), Arc::<Calls>::default());
        let _dispatcher = AbortOnDropHandle::new(tokio::spawn(dispatch(reader, calls.clone())));
        let inbox = Arc::new(Inbox { calls, _dispatcher });
        *known = Arc::downgrade(&inbox);
        Ok(inbox)
    }
}

impl Inbox {
    pub(crate) fn expect(&self, call: u64) -> Replies<'_> {
        let (sender, replies) = mpsc::unbounded_channel();
        lock(&self.calls).insert(call, sender);
        Replies { calls: &self.calls, call, replies }
    }

    pub(crate) fn waiting(&self) -> usize {
        lock(&self.calls).len()
    }
}

async fn dispatch(mut reader: Reader, calls: Arc<Calls>) {
    loop {
        match reader.next().await {
            Step::Entry(entry) => {
                let calls = lock(&calls);
                for reply in entry.items.filter_map(Reply::unpack) {
                    if let Some(call) = calls.get(&reply.call) {
                        _ = call.send((entry.origin, reply));
                    }
                }
            }
            Step::Lagged(count) => {
                rsc_redis::warning!(count, "replies were trimmed unread, so their calls time out")
            }
            Step::Reset | Step::CaughtUp(_) | Step::Failed(_) => {}
        }
    }
}

/// The replies to one call.
pub(crate) struct Replies<'a> {
    calls: &'a Calls,
    call: u64,
    replies: mpsc::UnboundedReceiver<(Origin, Reply)>,
}

impl Replies<'_> {
    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> (Origin, Reply) {
        self.replies.recv().await.expect("the sender stays in the table until this is dropped")
    }
}

impl Drop for Replies<'_> {
    fn drop(&mut self) {
        lock(self.calls).remove(&self.call);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_of_format_1_is_what_running_programs_send_and_expect() {
        let stored = b"\0\0\0\x017\0\0\0\x02ok\0\0\0\x011";
        let Reply { call, status, body } = Reply::unpack(Bytes::from_static(stored)).unwrap();
        assert_eq!((call, status, &*body), (7, Status::Answered, &b"1"[..]));
        assert_eq!(Reply::pack(call, status, &body), stored);
    }
}
