//! Helpers for locking and blocking.
//!
//! A poisoned lock panics. The panic reaches the leader's tasks and stops the node, which therefore never serves
//! from half-changed memory.

use std::sync::{Mutex, MutexGuard};

use tokio::runtime::{Handle, RuntimeFlavor};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it holds a lock")
}

/// Tokio's `block_in_place`, but without its panic on a runtime of one thread, such as a test's.
pub(crate) fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}
