//! A cheaper way across the boundary, for the methods that run for every record.
//!
//! Making an `Env`, and its check for an exception around each JNI call, would cost as much as the SDK's own work for a record.
//! The three calls here are sound without those: the JVM checks each array's bounds, and no other call follows one that can throw.

#![expect(unsafe_code, reason = "it calls JNI's functions directly")]

use jni::EnvUnowned;
use jni::objects::JByteArray;

/// As `natives!`, but the body gets the `EnvUnowned`, for this module's functions.
macro_rules! direct_natives {
    ($(fn $name:ident($env:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block)*) => {$(
        #[jni::jni_mangle("rsc.Native")]
        #[allow(unreachable_pub, reason = "the JVM finds it by its symbol")]
        pub fn $name<'a>(
            mut $env: jni::EnvUnowned<'a>,
            _: jni::objects::JClass<'a>,
            $($argument: $type),*
        ) -> $output {
            let work = std::panic::AssertUnwindSafe(|| -> crate::boundary::Result<$output> { $body });
            std::panic::catch_unwind(work)
                .unwrap_or_else(|_| Err(rsc_bindings::Error::panicked().into()))
                .unwrap_or_else(|failure| $env.with_env(|_| Err(failure)).resolve::<crate::boundary::Throw>())
        }
    )*};
}

pub(crate) fn read(env: &EnvUnowned<'_>, array: &JByteArray<'_>) -> Vec<u8> {
    assert!(!array.is_null());
    let (env, array) = (env.as_raw(), array.as_raw());
    // SAFETY: Both are arguments of the running native method. The region is the whole array, and fills `length` bytes.
    unsafe {
        let length = ((**env).v1_1.GetArrayLength)(env, array);
        let mut bytes = Vec::<u8>::with_capacity(length as usize);
        ((**env).v1_1.GetByteArrayRegion)(env, array, 0, length, bytes.as_mut_ptr().cast());
        bytes.set_len(length as usize);
        bytes
    }
}

/// Copies `bytes` to the start of `array`, which throws if that is too short. Return to Java right after it.
pub(crate) fn write(env: &EnvUnowned<'_>, array: &JByteArray<'_>, bytes: &[u8]) {
    assert!(!array.is_null());
    let (env, length) = (env.as_raw(), i32::try_from(bytes.len()).expect("it fits an array"));
    // SAFETY: Both are arguments of the running native method, and it reads `length` bytes.
    unsafe { ((**env).v1_1.SetByteArrayRegion)(env, array.as_raw(), 0, length, bytes.as_ptr().cast()) }
}
