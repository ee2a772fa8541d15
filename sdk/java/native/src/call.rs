//! Work that a Java thread waits for, in slices, so that it notices an interrupt.

use std::any::Any;
use std::sync::Mutex;
use std::task::{Poll, Waker};
use std::time::Duration;

use jni::objects::JByteArray;
use rsc_bindings::{Call, block_on, lock};

use crate::boundary::array;
use crate::handles;

/// The handle of a call whose result is these bytes.
pub(crate) fn start<T: Send + 'static>(
    call: Call<T>,
    bytes: impl FnOnce(T) -> Vec<u8> + Send + 'static,
) -> i64 {
    handles::insert(Mutex::new(call.map(bytes)))
}

/// The same for a call that has no result.
pub(crate) fn done(call: Call<()>) -> i64 {
    start(call, |()| Vec::new())
}

/// The same for a call that makes an object. Its result is that object's handle.
pub(crate) fn opening<T: Any + Send + Sync>(call: Call<T>) -> i64 {
    start(call, |object| handles::insert(object).to_le_bytes().into())
}

/// A negative time is no limit.
pub(crate) fn duration(nanos: i64) -> Duration {
    nanos.try_into().map_or(Duration::MAX, Duration::from_nanos)
}

pub(crate) fn wait<T>(poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let Poll::Ready(result) = block_on(Duration::MAX, poll) else { unreachable!("it waits without a limit") };
    result
}

natives! {
    fn poll(env, call: i64, nanos: i64) -> JByteArray<'a> {
        let call = handles::get::<Mutex<Call<Vec<u8>>>>(call)?;
        let result = lock(&call).wait(duration(nanos));
        match result {
            Poll::Ready(bytes) => array(env, Some(&bytes?)),
            Poll::Pending => array(env, None),
        }
    }
}
