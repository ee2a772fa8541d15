//! Taking records and events.

use std::sync::Mutex;
use std::task::Poll;

use bytes::BufMut;
use jni::Env;
use jni::objects::JByteArray;
use rsc::Message;
use rsc_bindings::{Answer, Consumer, Event, GrantChange, Next, block_on, lock};

use crate::boundary::{Result, array, optional_text};
use crate::{call, direct, frame, handles};

pub(crate) struct Worker {
    sdk: rsc_bindings::Worker,
    /// Counts what it has settled, so that a message which the application kept cannot act on a later one.
    attempt: i64,
    frame: Vec<u8>,
}

/// The most bytes that a worker keeps for its next frame.
const KEPT_FRAME: usize = 256 << 10;

impl Worker {
    pub(crate) fn message(&mut self, attempt: i64, index: usize) -> Option<&Message> {
        self.sdk.records().get(index).filter(|_| attempt == self.attempt)
    }

    /// The records in hand. All those of one turn are of one grant, so only the first frame has the lease.
    fn encode(&mut self, is_first: bool) {
        let messages = self.sdk.records();
        self.frame.clear();
        self.frame.put_i64_le(self.attempt);
        if is_first {
            frame::put_lease(&mut self.frame, messages[0].lease());
        }
        frame::put_messages(&mut self.frame, messages);
    }

    fn hand_over<'a>(&mut self, env: &mut Env<'a>) -> Result<JByteArray<'a>> {
        let array = array(env, Some(&self.frame));
        self.frame.clear();
        self.frame.shrink_to(KEPT_FRAME);
        array
    }
}

direct_natives! {
    fn advance(env, worker: i64, into: JByteArray<'a>, room: i32) -> i32 {
        let worker = handles::get::<Mutex<Worker>>(worker)?;
        let mut worker = lock(&worker);
        worker.attempt += 1;
        if !worker.sdk.advance(Ok(()))? {
            return Ok(0);
        }
        worker.encode(false);
        if worker.frame.len() <= room as usize {
            direct::write(&env, &into, &worker.frame);
        }
        Ok(worker.frame.len() as i32)
    }
}

natives! {
    fn await_unserved(_, consumer: i64) -> bool {
        let Some(consumer) = handles::find::<Consumer>(consumer) else { return Ok(false) };
        Ok(call::wait(|waker| consumer.poll_unserved(waker))?)
    }

    fn next_event(env, consumer: i64) -> JByteArray<'a> {
        let (consumer, mut bytes) = (handles::get::<Consumer>(consumer)?, Vec::new());
        match call::wait(|waker| consumer.poll_event(waker))? {
            None => return array(env, None),
            Some(Event::Grant(change, lease, answer)) => {
                bytes.put_u32_le(match change {
                    GrantChange::Assigned => 0,
                    GrantChange::Revoked => 1,
                    GrantChange::Lost => 2,
                });
                frame::put_lease(&mut bytes, &lease);
                bytes.put_i64_le(handles::insert(Mutex::new(Some(answer))));
            }
            Some(Event::DataLoss(loss)) => {
                bytes.put_u32_le(3);
                frame::put_lease(&mut bytes, &loss.lease);
                frame::put_text(&mut bytes, &loss.to_string());
            }
        }
        array(env, Some(&bytes))
    }

    fn is_awaited(_, event: i64) -> bool {
        let answer = handles::get::<Mutex<Option<Answer>>>(event)?;
        Ok(lock(&answer).as_ref().is_some_and(Answer::is_awaited))
    }

    fn answer(_, event: i64, succeeded: bool) {
        let answer = handles::get::<Mutex<Option<Answer>>>(event)?;
        lock(&answer).take().into_iter().for_each(|answer| answer.send(succeeded));
        Ok(())
    }

    fn stop(_, consumer: i64, abandons: bool) {
        let stop = if abandons { Consumer::abandon } else { Consumer::stop };
        handles::find::<Consumer>(consumer).as_deref().into_iter().for_each(stop);
        Ok(())
    }

    fn is_overdue(_, consumer: i64) -> bool {
        Ok(handles::find::<Consumer>(consumer).is_some_and(|consumer| consumer.is_overdue()))
    }

    fn ended(_, consumer: i64) -> i64 {
        Ok(call::done(handles::get::<Consumer>(consumer)?.ended()))
    }

    fn open_worker(_, consumer: i64) -> i64 {
        let sdk = handles::find::<Consumer>(consumer).map(|consumer| consumer.worker(false)).transpose()?;
        Ok(sdk.map_or(0, |sdk| handles::insert(Mutex::new(Worker { sdk, attempt: 0, frame: Vec::new() }))))
    }

    fn is_lost(_, worker: i64) -> bool {
        Ok(handles::find::<Mutex<Worker>>(worker).is_some_and(|worker| lock(&worker).sdk.is_lost()))
    }

    fn take(env, worker: i64, nanos: i64) -> JByteArray<'a> {
        let worker = handles::get::<Mutex<Worker>>(worker)?;
        match block_on(call::duration(nanos), |waker| lock(&worker).sdk.poll_next(waker))? {
            Poll::Ready(Next::Records) => {
                let mut worker = lock(&worker);
                worker.encode(true);
                worker.hand_over(env)
            }
            _ => array(env, None),
        }
    }

    fn frame(env, worker: i64) -> JByteArray<'a> {
        lock(&*handles::get::<Mutex<Worker>>(worker)?).hand_over(env)
    }

    fn settle(env, worker: i64, error: JByteArray<'a>) {
        let Some(worker) = handles::find::<Mutex<Worker>>(worker) else { return Ok(()) };
        let (error, mut worker) = (optional_text(env, &error)?, lock(&worker));
        worker.attempt += 1;
        Ok(worker.sdk.settle(error.as_deref().map_or(Ok(()), Err))?)
    }

    fn commit(_, worker: i64) -> i64 {
        let Some(worker) = handles::find::<Mutex<Worker>>(worker) else { return Ok(0) };
        let mut worker = lock(&worker);
        worker.attempt += 1;
        Ok(call::done(worker.sdk.commit()?))
    }
}
