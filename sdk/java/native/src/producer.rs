//! Sending. Java numbers its futures, and one of its threads takes their results in batches.

use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::BufMut;
use jni::objects::JByteArray;
use rsc::Receipt;
use rsc_bindings::{Call, Completion, Completions, Error, Kind, NamedProducer, Result};

use crate::boundary::{array, json, record};
use crate::{call, direct, frame, handles};

pub(crate) struct Producer {
    pub(crate) sdk: rsc_bindings::Producer,
    pub(crate) completions: Arc<Completions>,
}

/// 0 if the buffer had room, or else a call that waits for it.
fn enqueued(mut room: Call<()>) -> Result<i64> {
    match room.poll(Waker::noop()) {
        Poll::Ready(result) => result.map(|()| 0),
        Poll::Pending => Ok(call::done(room)),
    }
}

direct_natives! {
    fn send(env, producer: i64, number: i32, frame: JByteArray<'a>) -> i64 {
        let record = frame::record(direct::read(&env, &frame).into());
        Ok(enqueued(handles::get::<Producer>(producer)?.sdk.enqueue_with_ticket(record, number as u32))?)
    }

    fn send_numbered(env, producer: i64, number: i64, frame: JByteArray<'a>) -> i64 {
        let record = frame::record(direct::read(&env, &frame).into());
        Ok(enqueued(handles::get::<NamedProducer>(producer)?.enqueue(number as u64, record))?)
    }
}

natives! {
    fn is_valid(env, frame: JByteArray<'a>) -> bool {
        Ok(record(env, &frame)?.validate().is_ok())
    }

    fn flush(_, producer: i64, number: i32, closes: bool) {
        let Producer { sdk, completions } = &*handles::get(producer)?;
        let (flushed, completions) = (if closes { sdk.close() } else { sdk.flush() }, completions.clone());
        sdk.process().runtime()?.spawn(async move {
            // Java has every failure, and knows which of them were seen.
            let _ = flushed.await;
            completions.push(Completion::Flush(number as u32));
        });
        Ok(())
    }

    fn flush_call(_, producer: i64) -> i64 {
        Ok(call::done(handles::get::<Producer>(producer)?.sdk.flush()))
    }

    fn give_back(_, producer: i64, number: i32) {
        handles::get::<Producer>(producer)?.completions.push(Completion::Flush(number as u32));
        Ok(())
    }

    fn results(env, producer: i64) -> JByteArray<'a> {
        let producer = handles::get::<Producer>(producer)?;
        let (mut numbers, mut results) = (Vec::new(), Vec::new());
        for completion in call::wait(|waker| producer.completions.poll(waker)) {
            match completion {
                Completion::Sends(sends) => for (number, outcome) in sends {
                    numbers.put_u32_le(number);
                    results.put_u32_le(if outcome.is_ok() { 0 } else { 2 });
                    match outcome {
                        Ok(Receipt { shard, id, .. }) => frame::put_place(&mut results, shard, id),
                        Err(error) => frame::put_bytes(&mut results, Some(&json(&error.into()))),
                    }
                },
                Completion::Flush(number) => {
                    numbers.put_u32_le(number);
                    results.put_u32_le(1);
                }
                Completion::Abandoned => return Err(Error::new(Kind::Internal, "its task has ended").into()),
            }
        }
        array(env, Some(&[&(numbers.len() as u32 / 4).to_le_bytes()[..], &numbers, &results].concat()))
    }

    fn next_loss(_, producer: i64) -> i64 {
        Ok(call::start(handles::get::<Producer>(producer)?.sdk.next_loss(), |loss| {
            let mut bytes = Vec::new();
            if let Some(loss) = loss {
                bytes.put_u32_le(loss.shard.0);
                frame::put_text(&mut bytes, &loss.to_string());
            }
            bytes
        }))
    }

    fn shard_count(_, producer: i64) -> i32 {
        Ok(handles::get::<Producer>(producer)?.sdk.shard_count()? as i32)
    }

    fn flush_named(_, producer: i64, closes: bool) -> i64 {
        let producer = handles::get::<NamedProducer>(producer)?;
        Ok(call::done(if closes { producer.close() } else { producer.flush() }))
    }

    fn abandon_named(_, producer: i64) {
        handles::get::<NamedProducer>(producer)?.abandon();
        Ok(())
    }

    fn stored_through(_, producer: i64) -> i64 {
        Ok(handles::get::<NamedProducer>(producer)?.stored_through()? as i64)
    }

    fn skipped(_, producer: i64) -> i64 {
        Ok(handles::get::<NamedProducer>(producer)?.skipped()? as i64)
    }
}
