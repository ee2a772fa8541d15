//! A structure's contents in this process, and the listeners to them. No I/O.
//!
//! What a listener has taken, then what waits for it, then the difference from its `base` if it has one, always
//! add up to the contents. So one that falls behind costs bounded memory and still ends up right.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::change::Change;
use crate::limits;
use crate::lock;
use crate::log::Entry;
use crate::{Origin, Result};

/// A change, or why its key cannot be decoded, with the bytes of that key.
pub(super) type Told<M> = (Result<Change<<M as Contents>::Key, <M as Contents>::Value>>, usize);

/// The contents of one kind of structure. Cloning shares the values.
pub(super) trait Contents: Clone + Default + Send + Sync + 'static {
    type Key: Clone + Send + Sync + 'static;
    type Value: Send + Sync + 'static;

    /// From what `load.lua` gave.
    fn load(stored: Vec<Bytes>) -> Self;

    /// Applies an effect other than a clear. `None` if it does not fit these contents.
    fn apply(&mut self, effect: Bytes, tell: &mut dyn FnMut(Told<Self>)) -> Option<()>;

    /// Tells the changes that lead from these contents to `new`.
    fn difference(&self, new: &Self, tell: &mut dyn FnMut(Told<Self>));
}

pub(super) struct Mailbox<M: Contents> {
    waiting: VecDeque<Told<M>>,
    bytes: usize,
    /// The contents after the last of `waiting`, if changes are not being added there.
    base: Option<M>,
    waker: Option<Waker>,
}

impl<M: Contents> Mailbox<M> {
    fn push(&mut self, told: Told<M>) {
        self.bytes += cost::<M>(&told);
        self.waiting.push_back(told);
    }

    fn pop(&mut self) -> Option<Told<M>> {
        self.waiting.pop_front().inspect(|told| self.bytes -= cost::<M>(told))
    }
}

fn cost<M: Contents>((change, key_bytes): &Told<M>) -> usize {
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
    pub(super) fn apply(&self, entry: Entry, own: Origin) -> Option<()> {
        self.change(limits::LISTENER_BYTES, |contents, tell| {
            let tell: &mut dyn FnMut(Told<M>) = &mut |(change, bytes)| {
                let made = |change| Change { origin: Some(entry.origin), own: entry.origin == own, ..change };
                tell((change.map(made), bytes));
            };
            for effect in entry.items {
                if effect.is_empty() {
                    std::mem::take(contents).difference(contents, tell);
                } else {
                    contents.apply(effect, tell)?;
                }
            }
            Some(())
        })
    }

    /// Takes contents that were loaded. Listeners work out the difference when they come to it.
    pub(super) fn replace(&self, new: M) {
        drop(self.change(0, |contents, _| std::mem::replace(contents, new)));
    }

    /// Listeners with `room` or more bytes waiting are not told, and are given a base.
    fn change<T>(&self, room: usize, change: impl FnOnce(&mut M, &mut dyn FnMut(Told<M>)) -> T) -> T {
        let mut contents = self.contents.write().unwrap_or_else(PoisonError::into_inner);
        let mailboxes: Vec<_> = lock(&self.mailboxes).iter().filter_map(Weak::upgrade).collect();
        let mut mailboxes: Vec<_> = mailboxes.iter().map(|mailbox| lock(mailbox)).collect();
        for mailbox in mailboxes.iter_mut().filter(|mailbox| mailbox.bytes >= room) {
            mailbox.base.get_or_insert_with(|| contents.clone());
        }
        let outcome = change(&mut contents, &mut |told| {
            mailboxes
                .iter_mut()
                .filter(|mailbox| mailbox.base.is_none())
                .for_each(|mailbox| mailbox.push(told.clone()));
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
            base.difference(&contents, &mut |told| mailbox.push(told));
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
