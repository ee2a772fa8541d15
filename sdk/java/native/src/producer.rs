//! Sending. Java numbers its futures, and one of its threads takes their results in batches.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use jni::objects::JByteArray;
use rsc::{Pending, Receipt};
use rsc_bindings::{Call, Completions, NamedProducer, Result, block_on};

use crate::boundary::{array, json, record};
use crate::{call, frame, handles};

pub(crate) struct Producer {
    sdk: rsc_bindings::Producer,
    results: Completions<Awaited>,
}

impl Producer {
    pub(crate) fn new(sdk: rsc_bindings::Producer) -> Self {
        Self { sdk, results: Completions::default() }
    }
}

enum Awaited {
    Send(Pending),
    /// A flush or a close. It comes out after the sends that it waited for. Java knows which of their failures were seen.
    Barrier(Box<Call<()>>),
}

impl Future for Awaited {
    type Output = Result<Option<Receipt>, Box<rsc_bindings::Error>>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Send(pending) => pending.poll_unpin(context).map_ok(Some).map_err(|it| Box::new(it.into())),
            Self::Barrier(call) => call.poll_unpin(context).map(|_| Ok(None)),
        }
    }
}

/// 0 if the buffer had room, or else a call that waits for it.
fn enqueued<T: Send + 'static>(mut room: Call<T>, then: impl FnOnce(T) + Send + 'static) -> Result<i64> {
    match room.poll(Waker::noop()) {
        Poll::Ready(result) => result.map(then).map(|()| 0),
        Poll::Pending => Ok(call::done(room.map(then))),
    }
}

natives! {
    fn send(env, producer: i64, number: i32, frame: JByteArray<'a>) -> i64 {
        let producer: Arc<Producer> = handles::get(producer)?;
        let room = producer.sdk.enqueue(record(env, &frame)?);
        Ok(enqueued(room, move |pending| producer.results.add(number as u64, Awaited::Send(pending)))?)
    }

    fn flush(_, producer: i64, number: i32, closes: bool) {
        let Producer { sdk, results } = &*handles::get(producer)?;
        results.add(number as u64, Awaited::Barrier(Box::new(if closes { sdk.close() } else { sdk.flush() })));
        Ok(())
    }

    fn flush_call(_, producer: i64) -> i64 {
        Ok(call::done(handles::get::<Producer>(producer)?.sdk.flush()))
    }

    fn give_back(_, producer: i64, number: i32) {
        let Producer { sdk, results } = &*handles::get(producer)?;
        results.add(number as u64, Awaited::Barrier(Box::new(Call::inline(sdk.process(), async { Ok(()) }))));
        Ok(())
    }

    fn results(env, producer: i64) -> JByteArray<'a> {
        let (producer, mut results) = (handles::get::<Producer>(producer)?, Vec::new());
        let _ = block_on(Duration::MAX, |waker| producer.results.poll(waker, &mut results));
        let mut bytes = Vec::with_capacity(results.len() * 28);
        bytes.put_u32_le(results.len() as u32);
        results.iter().for_each(|(number, _)| bytes.put_u32_le(*number as u32));
        for (_, result) in results {
            match result {
                Ok(Some(Receipt { shard, id, .. })) => {
                    bytes.put_u32_le(0);
                    frame::put_place(&mut bytes, shard, id);
                }
                Ok(None) => bytes.put_u32_le(1),
                Err(error) => {
                    bytes.put_u32_le(2);
                    frame::put_bytes(&mut bytes, Some(&json(&error)));
                }
            }
        }
        array(env, Some(&bytes))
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

    fn send_numbered(env, producer: i64, number: i64, frame: JByteArray<'a>) -> i64 {
        Ok(enqueued(handles::get::<NamedProducer>(producer)?.enqueue(number as u64, record(env, &frame)?), drop)?)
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
