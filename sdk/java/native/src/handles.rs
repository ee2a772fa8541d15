//! The objects that Java holds, each under a number that is never used again.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rsc_bindings::{Error, Kind, Result, lock};

type Object = dyn Any + Send + Sync;

static OBJECTS: Mutex<BTreeMap<i64, Arc<Object>>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// A thread that sends or handles records uses one object again and again, and so takes no shared lock.
    static LAST: RefCell<Option<(i64, Weak<Object>)>> = const { RefCell::new(None) };
}

/// The number is never 0.
pub(crate) fn insert(object: impl Any + Send + Sync) -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1);
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&OBJECTS).insert(handle, Arc::new(object));
    handle
}

pub(crate) fn find<T: Any + Send + Sync>(handle: i64) -> Option<Arc<T>> {
    let object = LAST.with_borrow_mut(|last| match last {
        Some((known, object)) if *known == handle => object.upgrade(),
        _ => lock(&OBJECTS).get(&handle).cloned().inspect(|it| *last = Some((handle, Arc::downgrade(it)))),
    });
    object?.downcast().ok()
}

pub(crate) fn get<T: Any + Send + Sync>(handle: i64) -> Result<Arc<T>> {
    find(handle).ok_or_else(|| Error::new(Kind::Closed, "it is closed, or its client is"))
}

natives! {
    fn release(_, handle: i64) {
        // It is dropped once the lock is free.
        let _object = lock(&OBJECTS).remove(&handle);
        Ok(())
    }
}
