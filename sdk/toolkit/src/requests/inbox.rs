//! The one log on which a process gets all its replies, and the calls that wait for them.
//!
//! A call is in the table exactly as long as its future lives. A reply to any other is dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::wire::Reply;
use crate::limits;
use crate::lock;
use crate::log::{Log, Reader, Spec, Step};
use crate::{Origin, Result, Toolkit};

/// A channel holds at most one reply from each responder.
type Calls = Mutex<HashMap<u64, mpsc::UnboundedSender<(Origin, Reply)>>>;

pub(crate) struct Inbox {
    calls: Arc<Calls>,
    _sorting: AbortOnDropHandle<()>,
}

/// The log of replies to `caller`. No user's name is empty, so it is no user's key.
pub(super) fn log_of(toolkit: &Toolkit, caller: Origin) -> Log {
    let (history, idle) = (limits::REPLY_HISTORY_BYTES, Some(limits::INBOX_IDLE));
    let spec = Spec { history, idle, readers_renew: true, reader_trims: true, ..Spec::new("replies") };
    Log::new(toolkit, "", Some(&caller.to_string()), spec)
}

impl Inbox {
    /// The toolkit's inbox, which lasts as long as any handle has it.
    pub(super) async fn of(toolkit: &Toolkit) -> Result<Arc<Self>> {
        let mut known = toolkit.0.inbox.lock().await;
        if let Some(inbox) = known.upgrade() {
            return Ok(inbox);
        }
        let log = log_of(toolkit, toolkit.origin());
        log.open().await?;
        let (reader, calls) = (log.reader().await?.without_repeats(), Arc::<Calls>::default());
        let _sorting = AbortOnDropHandle::new(tokio::spawn(sort(reader, calls.clone())));
        let inbox = Arc::new(Self { calls, _sorting });
        *known = Arc::downgrade(&inbox);
        Ok(inbox)
    }

    pub(super) fn expect(&self, call: u64) -> Replies<'_> {
        let (sender, replies) = mpsc::unbounded_channel();
        lock(&self.calls).insert(call, sender);
        Replies { calls: &self.calls, call, replies }
    }

    pub(super) fn waiting(&self) -> usize {
        lock(&self.calls).len()
    }
}

async fn sort(mut reader: Reader, calls: Arc<Calls>) {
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
            Step::Reset | Step::Current(_) | Step::Failed(_) => {}
        }
    }
}

/// The replies to one call.
pub(super) struct Replies<'a> {
    calls: &'a Calls,
    call: u64,
    replies: mpsc::UnboundedReceiver<(Origin, Reply)>,
}

impl Replies<'_> {
    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> (Origin, Reply) {
        self.replies.recv().await.expect("the sender stays in the table until this is dropped")
    }
}

impl Drop for Replies<'_> {
    fn drop(&mut self) {
        lock(self.calls).remove(&self.call);
    }
}
