//! Locking. A poisoned lock passes its panic on to the leader's duties, which ends the process: the node
//! stops, and never serves from half-changed memory.

use std::sync::{Mutex, MutexGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it holds a lock")
}
