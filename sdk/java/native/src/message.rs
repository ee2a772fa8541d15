//! What a handler does with a message, and messages that are built by hand.
//!
//! Java names a message by its owner, which is a worker or a trial, by the worker's attempt, and by its place in the batch.

use std::sync::Mutex;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::FutureExt;
use jni::objects::JByteArray;
use rsc::testing::Outcome;
use rsc::{Message, Sequence};
use rsc_bindings::options::parse;
use rsc_bindings::testing::{MessageOptions, Trial};
use rsc_bindings::{Error, Kind, lock};

use crate::boundary::{array, optional_text, record, text};
use crate::consumer::Worker;
use crate::{frame, handles};

/// `None` once the attempt is over.
fn with_message<T>(owner: i64, attempt: i64, index: i32, act: impl FnOnce(&Message) -> T) -> Option<T> {
    match handles::find::<Mutex<Worker>>(owner) {
        Some(worker) => lock(&worker).message(attempt, index as usize).map(act),
        None => handles::find::<Trial>(owner).map(|trial| act(trial.message())),
    }
}

natives! {
    fn emit(env, owner: i64, attempt: i64, index: i32, stream: JByteArray<'a>, frame: JByteArray<'a>) {
        let (stream, record) = (text(env, &stream)?, record(env, &frame)?);
        let is_over = || Error::new(Kind::Config, "the message's delivery is over; emit before the handler returns");
        let emitted = with_message(owner, attempt, index, |it| it.emit_record(&stream, record)).ok_or_else(is_over)?;
        Ok(emitted.map_err(Error::from)?)
    }

    fn dead_letter(env, owner: i64, attempt: i64, index: i32, reason: JByteArray<'a>) {
        let reason = text(env, &reason)?;
        with_message(owner, attempt, index, |it| it.dead_letter(reason));
        Ok(())
    }

    fn retry_after(_, owner: i64, attempt: i64, index: i32, millis: i64) {
        with_message(owner, attempt, index, |it| it.retry_after(Duration::from_millis(millis as u64)));
        Ok(())
    }

    fn is_revoked(_, owner: i64, attempt: i64, index: i32) -> bool {
        Ok(with_message(owner, attempt, index, |it| it.revoked().now_or_never().is_some()).unwrap_or(true))
    }

    fn sequence(env, parts: JByteArray<'a>) -> JByteArray<'a> {
        let bytes = env.convert_byte_array(&parts)?;
        let mut bytes = &bytes[..];
        array(env, Some(Sequence::from_parts(std::array::from_fn(|_| bytes.get_u64_le())).to_string().as_bytes()))
    }

    fn open_trial(env, options: JByteArray<'a>, frame: JByteArray<'a>) -> i64 {
        let message = parse::<MessageOptions>(&text(env, &options)?)?.build(record(env, &frame)?)?;
        Ok(handles::insert(Trial::new(message)))
    }

    fn copy_trial(_, trial: i64) -> i64 {
        Ok(handles::insert(Trial::new(handles::get::<Trial>(trial)?.message().clone())))
    }

    fn trial_message(env, trial: i64) -> JByteArray<'a> {
        let (trial, mut bytes) = (handles::get::<Trial>(trial)?, Vec::new());
        frame::put_lease(&mut bytes, trial.message().lease());
        frame::put_messages(&mut bytes, std::slice::from_ref(trial.message()));
        array(env, Some(&bytes))
    }

    fn finish_trial(env, trial: i64, error: JByteArray<'a>) -> JByteArray<'a> {
        let (outcome, outputs) = handles::get::<Trial>(trial)?.finish(optional_text(env, &error)?)?;
        let (kind, error, delay) = match &outcome {
            Outcome::Retry(error) => (1, Some(error), Duration::ZERO),
            Outcome::RetryAfter(delay) => (2, None, *delay),
            Outcome::DeadLetter(reason) => (3, Some(reason), Duration::ZERO),
            _ => (0, None, Duration::ZERO),
        };
        let mut bytes = Vec::new();
        bytes.put_u32_le(kind);
        frame::put_bytes(&mut bytes, error.map(String::as_bytes));
        bytes.put_u64_le(delay.as_millis() as u64);
        for (stream, record) in &outputs {
            frame::put_text(&mut bytes, stream);
            frame::put_record(&mut bytes, record);
        }
        array(env, Some(&bytes))
    }
}
