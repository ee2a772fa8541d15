//! `rscctl produce --name`: numbers each record by its place in the input, so that a further run stores only what is missing.
//!
//! The producer tells only how far all records are stored. So after a failure, those that were sent beyond that are unknown.

use std::collections::VecDeque;

use anyhow::Result;
use rsc::{NamedError, NamedProducer, PAYLOAD_FIELD, Record};
use serde::Serialize;
use tokio::time::timeout;

use super::backlog::Batches;
use super::report::{Outcome, Report};
use super::{INTERRUPTED, fail};
use crate::input::{BadInput, Item, Place};
use crate::limits::DRAIN_AFTER_SIGNAL;
use crate::signals::Signals;
use crate::terminal::{Format, count};

/// One run under a name.
pub(super) struct Import {
    producer: NamedProducer,
    is_csv: bool,
    /// The records that the producer has taken, and that are not in the report yet.
    open: VecDeque<Place>,
    report: Report,
}

/// What kept a run from its end.
#[derive(Default)]
pub(super) struct Ended {
    /// The input was not read to its end.
    unread: Option<Unread>,
    error: Option<NamedError>,
}

enum Unread {
    Bad(BadInput),
    Interrupted,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    #[serde(flatten)]
    report: &'a Report,
    /// The records of this input that earlier runs had stored.
    stored_before: u64,
}

impl Import {
    pub(super) fn new(producer: NamedProducer, is_csv: bool) -> Self {
        Self { producer, is_csv, open: VecDeque::new(), report: Report::default() }
    }

    /// Whatever ends the input, the producer is closed. That sends no record which might belong to another input.
    pub(super) async fn send(&mut self, batches: Batches, signals: &mut Signals) -> Ended {
        let mut ended = tokio::select! {
            biased;
            () = signals.next() => Ended { unread: Some(Unread::Interrupted), error: None },
            ended = self.enqueue(batches) => ended.unwrap_or_else(|error| Ended { unread: None, error: Some(error) }),
        };
        let is_interrupted = matches!(ended.unread, Some(Unread::Interrupted));
        let give_up = async {
            if !is_interrupted {
                signals.next().await;
            }
            let _ = timeout(DRAIN_AFTER_SIGNAL, signals.next()).await;
        };
        tokio::select! {
            closed = self.producer.close() => ended.error = closed.err(),
            () = give_up => ended.unread = ended.unread.or(Some(Unread::Interrupted)),
        }
        ended
    }

    /// Cancel-safe: a record is noted as soon as the producer has it.
    async fn enqueue(&mut self, mut batches: Batches) -> Result<Ended, NamedError> {
        loop {
            let batch = tokio::select! {
                biased;
                batch = batches.recv() => batch,
                error = self.producer.failed() => return Err(error),
            };
            let items = match batch {
                Some(Ok(items)) => items,
                Some(Err(bad)) => return Ok(Ended { unread: Some(Unread::Bad(bad)), error: None }),
                None => return Ok(Ended::default()),
            };
            for Item { place, record } in items {
                self.report.count_in(place.unit);
                match self.is_csv.then(|| without_carriage_returns(&record)).flatten() {
                    Some(compared) => {
                        self.producer.enqueue_compared_as(place.first, record, &compared).await?
                    }
                    None => self.producer.enqueue(place.first, record).await?,
                }
                self.open.push_back(place);
            }
            self.note_stored();
        }
    }

    fn note_stored(&mut self) {
        let through = self.producer.stored_through();
        let stored = self.open.partition_point(|place| place.first <= through);
        self.open.drain(..stored).for_each(|place| self.report.add(place, Outcome::Stored));
    }

    pub(super) fn report(mut self, ended: Ended, format: Format) -> Result<()> {
        let stored_before = self.producer.skipped();
        if ended.unread.is_none() && ended.error.is_none() {
            self.open.drain(..).for_each(|place| self.report.add(place, Outcome::Stored));
            return format.show(&Summary { report: &self.report, stored_before }, || {
                let new = count(self.report.stored() - stored_before, "record");
                let stream = self.producer.stream();
                match stored_before {
                    0 => format!("Stored {new} in {stream}."),
                    _ => format!(
                        "Stored {new} in {stream}, and skipped {} stored before.",
                        count(stored_before, "record")
                    ),
                }
            });
        }
        let message = self.explain(ended);
        fail(&Summary { report: &self.report, stored_before }, message, format)
    }

    /// Closes the report, and returns the cause with the next step.
    fn explain(&mut self, Ended { unread, error }: Ended) -> String {
        self.note_stored();
        let waiting = self.open.front().copied().unwrap_or_else(|| self.report.next_place());
        self.open.drain(..).for_each(|place| self.report.add(place, Outcome::Unknown));
        let (stream, name, end) = (self.producer.stream(), self.producer.name(), self.report.next_place());
        let at = |number| Place { first: number, last: number, ..end };
        let again = "Run the same command again: it stores only what is missing.";
        let other = format!(
            "To resume, give the same input and options as before. To store this input whole, give it another --name, or \
             first run `rscctl stream forget-producer {stream} {name}`."
        );
        let unread = unread.map(|unread| match unread {
            Unread::Bad(bad) => (
                bad,
                "Correct the input there, and run the same command again: it stores only what is missing.",
            ),
            Unread::Interrupted => (BadInput { place: end, cause: INTERRUPTED.into() }, again),
        });
        let bad = |place, cause: &str| BadInput { place, cause: cause.into() };
        // What was stored under the name says nothing of an input that is not known to be the same.
        let (failure, is_same_input, advice) = match (error, unread) {
            (Some(NamedError::DifferentInput { number }), _) => {
                let cause =
                    format!("here or before, the input differs from what `{name}` has stored in `{stream}`");
                (bad(at(number), &cause), false, other)
            }
            (Some(NamedError::ShorterInput { stored, .. }), Some((failure, _))) => {
                let advice = format!(
                    "Earlier runs under this name came as far as {}. To resume, give the same input again.",
                    at(stored)
                );
                (failure, false, advice)
            }
            (Some(NamedError::ShorterInput { last, stored }), None) => {
                let ends = if last == 0 { "has no record" } else { "ends before this" };
                let cause = format!("the input {ends}, and `{name}` has stored {} in `{stream}`", at(stored));
                (bad(end, &cause), false, other)
            }
            (Some(NamedError::Superseded), _) => {
                let cause = format!("another run has taken the name `{name}`, or the name was forgotten");
                let advice =
                    format!("Let that run finish; `rscctl stream producers {stream}` shows how far it is.");
                (bad(waiting, &cause), true, advice)
            }
            (Some(NamedError::LostWrites(lost)), _) => {
                let advice = "A further run cannot tell what was lost. Send the input to a new stream to be sure of it.";
                (bad(waiting, &lost.to_string()), false, advice.into())
            }
            (Some(error), _) => (bad(waiting, &error.to_string()), true, again.into()),
            (None, unread) => {
                let (failure, advice) = unread.expect("a run without an error fails only by its input");
                (failure, true, advice.into())
            }
        };
        if !is_same_input {
            self.report.mark_stored_unknown();
        }
        let (cause, accounted) = (failure.to_string(), self.report.fail(failure, None));
        format!("{}\n{advice}", if is_same_input { accounted } else { cause })
    }
}

/// What is compared of a row of CSV with a line end inside a value, which changes when the file is saved with CRLF.
fn without_carriage_returns(row: &Record) -> Option<Record> {
    let object = str::from_utf8(row.field(PAYLOAD_FIELD)?).ok().filter(|object| object.contains(r"\r"))?;
    Some(Record::new(object.replace(r"\r", "")))
}
