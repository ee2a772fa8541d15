//! Numbered records for a slow handler, and the check that each is handled once and in its key's order.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rsc::{Message, Producer, Record};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::flow::{Load, Payload};

pub(super) const HANDLER: Duration = Duration::from_millis(10);
/// How long a round may go without progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const NUMBER_FIELD: &str = "n";

/// Records that are made before a round.
pub(super) struct Work {
    pub(super) records: Vec<Record>,
    /// Each record's key, numbered from 0 in the order of first use.
    keys: Vec<usize>,
    /// Each key's records.
    pub(super) by_key: Vec<Vec<usize>>,
}

impl Work {
    pub(super) fn of(records: impl Iterator<Item = Record>) -> Arc<Self> {
        let mut work = Self { records: Vec::new(), keys: Vec::new(), by_key: Vec::new() };
        let mut known = HashMap::<Option<Bytes>, usize>::new();
        for (number, record) in records.enumerate() {
            let key = *known.entry(record.key.clone()).or_insert(work.by_key.len());
            work.by_key.resize_with(known.len(), Vec::new);
            work.by_key[key].push(number);
            work.keys.push(key);
            work.records.push(record.with_field(NUMBER_FIELD, number.to_string()));
        }
        Arc::new(work)
    }

    /// Records of JSON, of which `key_of` gives each number's key.
    pub(super) fn generate(records: usize, mut key_of: impl FnMut(usize) -> usize) -> Arc<Self> {
        let load = Load::new(records, Payload::Json);
        Self::of((0..records).map(|number| load.record(number).with_key(format!("key-{}", key_of(number)))))
    }
}

/// Returns once all are stored.
pub(super) async fn send(producer: &Producer, records: &[Record]) -> Result<()> {
    for record in records {
        drop(producer.enqueue(record.clone()).await?);
    }
    Ok(producer.flush().await?)
}

/// What the members of one group have done with some [`Work`].
pub(super) struct Ledger {
    work: Arc<Work>,
    /// The keys with a lower number fail at every attempt.
    failing: usize,
    /// The records of the other keys.
    expected: usize,
    state: Mutex<State>,
    over: CancellationToken,
}

struct State {
    /// For each key: how many of its records have succeeded, and whether one is in progress.
    keys: Vec<(usize, bool)>,
    done: Vec<(usize, Instant)>,
    fault: Option<String>,
}

impl Ledger {
    pub(super) fn new(work: &Arc<Work>, failing: usize) -> Arc<Self> {
        let state = State { keys: vec![(0, false); work.by_key.len()], done: Vec::new(), fault: None };
        Arc::new(Self {
            work: work.clone(),
            failing,
            expected: work.by_key[failing..].iter().map(Vec::len).sum(),
            state: Mutex::new(state),
            over: CancellationToken::new(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub(super) async fn handle(self: Arc<Self>, message: Message) -> Result<()> {
        let number = message.field(NUMBER_FIELD).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        let number = number.filter(|&number| self.work.records.get(number) == Some(message.record()));
        let number = self.begin(number).inspect_err(|fault| {
            self.state().fault.get_or_insert(fault.to_string());
            self.over.cancel();
        })?;
        sleep(HANDLER).await;
        self.end(number)
    }

    fn begin(&self, number: Option<usize>) -> Result<usize> {
        let number = number.context("a record arrived that was not sent")?;
        let (key, mut state) = (self.work.keys[number], self.state());
        let (done, in_progress) = &mut state.keys[key];
        let is_due = self.work.by_key[key].get(*done) == Some(&number);
        ensure!(is_due && !*in_progress, "record {number} arrived again, or out of its key's order");
        *in_progress = true;
        Ok(number)
    }

    fn end(&self, number: usize) -> Result<()> {
        let (key, mut state) = (self.work.keys[number], self.state());
        state.keys[key].1 = false;
        ensure!(key >= self.failing, "a failure on purpose");
        state.keys[key].0 += 1;
        state.done.push((number, Instant::now()));
        if state.done.len() == self.expected {
            self.over.cancel();
        }
        Ok(())
    }

    /// The keys that fail, and their records.
    pub(super) fn failing(&self) -> (u64, u64) {
        (self.failing as u64, (self.work.records.len() - self.expected) as u64)
    }

    pub(super) fn count(&self) -> usize {
        self.state().done.len()
    }

    /// Waits for every record of the keys that do not fail. Returns the number of each and when it succeeded, in that order.
    pub(super) async fn all(&self) -> Result<Vec<(usize, Instant)>> {
        let mut before = 0;
        while timeout(STALL_TIMEOUT, self.over.cancelled()).await.is_err() {
            let count = self.count();
            ensure!(count > before, "only {count} of {} records were handled", self.expected);
            before = count;
        }
        match &*self.state() {
            State { fault: Some(fault), .. } => bail!("{fault}"),
            State { done, .. } => Ok(done.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_must_wait_until_the_one_before_it_with_its_key_has_succeeded() {
        let ledger = Ledger::new(&Work::generate(6, |number| number % 2), 1);
        let begins = |number| ledger.begin(Some(number)).is_ok();
        assert!(!begins(3) && begins(1) && !begins(1) && !begins(3));
        ledger.end(1).unwrap();
        assert!(!begins(1) && !begins(5) && begins(3));

        assert!(begins(0) && ledger.end(0).is_err());
        assert!(!begins(2) && begins(0));
        assert_eq!((ledger.count(), ledger.failing()), (1, (1, 3)));
    }
}
