//! The client, a peek, and what concerns the whole process.

use std::sync::Arc;

use jni::objects::JByteArray;
use rsc_bindings::options::parse;
use rsc_bindings::{Client, Peek, Process, block_on};

use crate::boundary::{array, text};
use crate::producer::Producer;
use crate::{call, frame, handles};

natives! {
    fn version(env) -> JByteArray<'a> {
        array(env, Some(env!("CARGO_PKG_VERSION").as_bytes()))
    }

    fn connect(env, options: JByteArray<'a>) -> i64 {
        Ok(call::opening(Client::connect(parse(&text(env, &options)?)?)))
    }

    fn open_producer(env, client: i64, options: JByteArray<'a>) -> i64 {
        let (options, completions) = (parse(&text(env, &options)?)?, Arc::default());
        let producer = handles::get::<Client>(client)?.producer_into(options, Arc::clone(&completions));
        Ok(call::opening(producer.map(|sdk| Producer { sdk, completions })))
    }

    fn open_named_producer(env, client: i64, options: JByteArray<'a>) -> i64 {
        Ok(call::opening(handles::get::<Client>(client)?.named_producer(parse(&text(env, &options)?)?)))
    }

    fn open_consumer(env, client: i64, options: JByteArray<'a>) -> i64 {
        Ok(call::opening(handles::get::<Client>(client)?.consumer(parse(&text(env, &options)?)?)))
    }

    fn open_peek(env, client: i64, options: JByteArray<'a>) -> i64 {
        Ok(call::opening(handles::get::<Client>(client)?.peek(parse(&text(env, &options)?)?)))
    }

    fn admin(env, client: i64, method: JByteArray<'a>, arguments: JByteArray<'a>) -> i64 {
        let reply = handles::get::<Client>(client)?.admin(&text(env, &method)?, &text(env, &arguments)?);
        Ok(call::start(reply, String::into_bytes))
    }

    fn close_client(_, client: i64) -> i64 {
        Ok(call::done(handles::get::<Client>(client)?.close()))
    }

    fn peek_next(_, peek: i64) -> i64 {
        Ok(call::start(handles::get::<Peek>(peek)?.next(), |records| {
            let mut bytes = Vec::new();
            for peeked in records {
                frame::put_place(&mut bytes, peeked.shard, peeked.id);
                frame::put_record(&mut bytes, &peeked.record);
            }
            bytes
        }))
    }

    fn await_logs(_, nanos: i64) {
        let _ = block_on(call::duration(nanos), |waker| Process::current().logs().poll(waker));
        Ok(())
    }

    fn take_logs(env, level: i32) -> JByteArray<'a> {
        let logs = Process::current().logs();
        logs.set_level(level as u8);
        array(env, Some(&serde_json::to_vec(&logs.take()).expect("log records are plain data")))
    }

    fn metrics(env) -> JByteArray<'a> {
        array(env, Some(&serde_json::to_vec(&Process::current().metrics()).expect("samples are plain data")))
    }
}
