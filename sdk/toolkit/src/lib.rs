//! Events, requests, replicated structures and caches on Redis.
#![allow(dead_code, unused_imports)]

mod codec;
mod error;
mod keys;
pub mod limits;
mod log;
mod toolkit;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result};
pub use toolkit::{Origin, Toolkit, ToolkitBuilder};

/// No code here can panic halfway through a change, so a poisoned lock is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
