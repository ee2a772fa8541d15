//! A structure's contents in this process, and the listeners to them. No I/O.
//!
//! For every listener, the changes that it has taken, those that wait for it, and the difference from its `base` if
//! it has one, always add up to the contents. So one that falls behind costs bounded memory and still converges.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use rsc_redis::sync::lock;

use super::change::Change;
use crate::error::Result;
use crate::limits;
use crate::log::Entry;
use crate::origin::Origin;

/// A change, or why its key cannot be decoded, with the size of that key.
pub(super) type SizedChange<M> = (Result<Change<<M as Contents>::Key, <M as Contents>::Value>>, usize);

/// The contents of one kind of structure. Cloning shares the values.
pub(super) trait Contents: Clone + Default + Send + Sync + 'static {
    type Key: Clone + Send + Sync + 'static;
    type Value: Send + Sync + 'static;

    /// From what `load.lua` gave.
    fn load(stored: Vec<Bytes>) -> Self;

    /// Applies an effect other than a clear. `None` if it does not fit these contents.
    fn apply(&mut self, effect: Bytes, emit: &mut dyn FnMut(SizedChange<Self>)) -> Option<()>;

    /// Emits the changes that lead from these contents to `new`.
    fn difference(&self, new: &Self, emit: &mut dyn FnMut(SizedChange<Self>));
}

pub(super) struct Mailbox<M: Contents> {
    waiting: VecDeque<SizedChange<M>>,
    bytes: usize,
    /// Set while the listener is too far behind to queue changes for: the contents after the last of `waiting`.
    base: Option<M>,
    waker: Option<Waker>,
}

impl<M: Contents> Mailbox<M> {
    fn push(&mut self, sized: SizedChange<M>) {
        self.bytes += cost::<M>(&sized);
        self.waiting.push_back(sized);
    }

    fn pop(&mut self) -> Option<SizedChange<M>> {
        self.waiting.pop_front().inspect(|sized| self.bytes -= cost::<M>(sized))
    }
}

fn cost<M: Contents>((change, key_bytes): &SizedChange<M>) -> usize {
    let values = change.iter().flat_map(|change| change.old.iter().chain(&change.new));
    limits::ELEMENT_OVERHEAD + key_bytes + values.map(|item| item.stored.len()).sum::<usize>()
}

/// Locks are taken in the order of the fields, and a mailbox's last.
#[derive(Default)]
pub(super) struct LocalCopy<M: Contents> {
    contents: RwLock<M>,
    mailboxes: Mutex<Vec<Weak<Mutex<Mailbox<M>>>>>,
}

impl<M: Contents> LocalCopy<M> {
    pub(super) fn read(&self) -> RwLockReadGuard<'_, M> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Applies an entry of the log. `None` if it does not fit, so that the contents must be loaded again.
    pub(super) fn apply(&self, entry: Entry, local: Origin) -> Option<()> {
        self.change(limits::LISTENER_BYTES, |contents, emit| {
            let emit: &mut dyn FnMut(SizedChange<M>) = &mut |(change, bytes)| {
                let made =
                    |change| Change { origin: Some(entry.origin), is_own: entry.origin == local, ..change };
                emit((change.map(made), bytes));
            };
            for effect in entry.items {
                if effect.is_empty() {
                    std::mem::take(contents).difference(contents, emit);
                } else {
                    contents.apply(effect, emit)?;
                }
            }
            Some(())
        })
    }

    /// Takes contents that were loaded. Listeners work out the difference when they come to it.
    pub(super) fn replace(&self, new: M) {
        drop(self.change(0, |contents, _| std::mem::replace(contents, new)));
    }

    /// Listeners with `room` or more bytes waiting get a `base` instead of the changes.
    fn change<T>(&self, room: usize, change: impl FnOnce(&mut M, &mut dyn FnMut(SizedChange<M>)) -> T) -> T {
        let mut contents = self.contents.write().unwrap_or_else(PoisonError::into_inner);
        let mailboxes: Vec<_> = lock(&self.mailboxes).iter().filter_map(Weak::upgrade).collect();
        let mut mailboxes: Vec<_> = mailboxes.iter().map(|mailbox| lock(mailbox)).collect();
        for mailbox in mailboxes.iter_mut().filter(|mailbox| mailbox.bytes >= room) {
            mailbox.base.get_or_insert_with(|| contents.clone());
        }
        let outcome = change(&mut contents, &mut |sized| {
            mailboxes
                .iter_mut()
                .filter(|mailbox| mailbox.base.is_none())
                .for_each(|mailbox| mailbox.push(sized.clone()));
        });
        let wakers: Vec<_> = mailboxes.into_iter().filter_map(|mut mailbox| mailbox.waker.take()).collect();
        drop(contents);
        wakers.into_iter().for_each(Waker::wake);
        outcome
    }

    /// A new listener, which first gets the difference from `base`, if there is one.
    pub(super) fn listen(&self, base: Option<M>) -> Arc<Mutex<Mailbox<M>>> {
        let mailbox = Arc::new(Mutex::new(Mailbox { waiting: VecDeque::new(), bytes: 0, base, waker: None }));
        let mut mailboxes = lock(&self.mailboxes);
        mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        mailboxes.push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub(super) fn poll(
        &self,
        mailbox: &Mutex<Mailbox<M>>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Change<M::Key, M::Value>>> {
        let contents = self.read();
        let mut mailbox = lock(mailbox);
        if mailbox.waiting.is_empty()
            && let Some(base) = mailbox.base.take()
        {
            base.difference(&contents, &mut |sized| mailbox.push(sized));
        }
        match mailbox.pop() {
            Some((change, _)) => Poll::Ready(change),
            None => {
                mailbox.waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}
