//! Entering from Java and going back. Every error and every panic becomes an exception.

use bytes::Bytes;
use jni::errors::{Error as JniError, ErrorPolicy};
use jni::objects::{JByteArray, JThrowable};
use jni::{Env, jni_sig, jni_str};
use rsc_bindings::{Error, Kind};

/// Declares static methods of `rsc.Native`. Each names its `Env`, and its body gives a [`Result`].
macro_rules! natives {
    ($(fn $name:ident($env:pat_param $(, $argument:ident: $type:ty)*) $(-> $output:ty)? $body:block)*) => {$(
        #[jni::jni_mangle("rsc.Native")]
        #[allow(unreachable_pub, reason = "the JVM finds it by its symbol")]
        pub fn $name<'a>(
            mut env: jni::EnvUnowned<'a>,
            _: jni::objects::JClass<'a>,
            $($argument: $type),*
        ) $(-> $output)? {
            env.with_env(|$env| -> crate::boundary::Result<_> { $body }).resolve::<crate::boundary::Throw>()
        }
    )*};
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) enum Failure {
    Sdk(Box<Error>),
    Jni(Box<JniError>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Sdk(error.into())
    }
}

impl From<JniError> for Failure {
    fn from(error: JniError) -> Self {
        Self::Jni(error.into())
    }
}

pub(crate) struct Throw;

impl<T: Default> ErrorPolicy<T, Failure> for Throw {
    type Captures<'env: 'method, 'method> = ();

    fn on_error<'env: 'method, 'method>(
        env: &mut Env<'env>,
        (): &mut (),
        failure: Failure,
    ) -> jni::errors::Result<T> {
        // The JVM may have thrown already, such as for lack of memory.
        if !env.exception_check() {
            let error = match failure {
                Failure::Sdk(error) => *error,
                Failure::Jni(error) => Error::new(Kind::Internal, error),
            };
            let (json, signature) =
                (env.byte_array_from_slice(&json(&error))?, jni_sig!("([B)Lrsc/RscException;"));
            let made = env.call_static_method(
                jni_str!("rsc/Failures"),
                jni_str!("of"),
                signature,
                &[(&json).into()],
            )?;
            let exception = env.cast_local::<JThrowable>(made.l()?)?;
            // A throw that succeeds is an `Err`.
            let _ = env.throw(exception);
        }
        Ok(T::default())
    }

    fn on_panic<'env: 'method, 'method>(
        env: &mut Env<'env>,
        (): &mut (),
        _: Box<dyn std::any::Any + Send>,
    ) -> jni::errors::Result<T> {
        Self::on_error(env, &mut (), Error::panicked().into())
    }
}

pub(crate) fn json(error: &Error) -> Vec<u8> {
    serde_json::to_vec(error).expect("an error is plain data")
}

pub(crate) fn text(env: &Env<'_>, array: &JByteArray<'_>) -> Result<String> {
    Ok(String::from_utf8_lossy(&env.convert_byte_array(array)?).into_owned())
}

pub(crate) fn optional_text(env: &Env<'_>, array: &JByteArray<'_>) -> Result<Option<String>> {
    (!array.is_null()).then(|| text(env, array)).transpose()
}

/// The bytes, or null.
pub(crate) fn array<'a>(env: &mut Env<'a>, bytes: Option<&[u8]>) -> Result<JByteArray<'a>> {
    Ok(bytes.map(|bytes| env.byte_array_from_slice(bytes)).transpose()?.unwrap_or_default())
}

pub(crate) fn record(env: &Env<'_>, frame: &JByteArray<'_>) -> Result<rsc::Record> {
    Ok(crate::frame::record(Bytes::from(env.convert_byte_array(frame)?)))
}
