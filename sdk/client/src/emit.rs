//! What a stage's handler emits. Each delivery collects its own outputs, so those of a failed attempt go with it.

use std::sync::{Mutex, PoisonError};

use rsc_logic::consumer::Output;
use rsc_protocol::limits::{EMITTED_BYTES, OUTPUT_OVERHEAD};
use rsc_protocol::{EncodedRecord, Record, Routable, StreamName};

/// The outputs of one delivery, which a batch's messages share.
#[derive(Debug, Default)]
pub(crate) struct Emitted(Mutex<Collected>);

#[derive(Debug, Default)]
struct Collected {
    /// Each with its stream's place among the stage's outputs.
    records: Vec<(usize, EncodedRecord)>,
    bytes: usize,
    is_over: bool,
}

impl Emitted {
    /// Adds a record for the output at `place`, or says why not.
    pub(crate) fn push(&self, place: usize, record: &Record) -> Result<(), String> {
        let record = EncodedRecord::new(record, usize::MAX).map_err(|invalid| invalid.to_string())?;
        let mut collected = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = collected.bytes + record.size() + OUTPUT_OVERHEAD;
        if collected.is_over {
            return Err("the message's delivery is over; emit before the handler returns".into());
        } else if bytes > EMITTED_BYTES {
            return Err(format!("one call of a handler can emit at most {EMITTED_BYTES} bytes"));
        }
        collected.bytes = bytes;
        collected.records.push((place, record));
        Ok(())
    }

    /// Ends the delivery, and returns its outputs.
    pub(crate) fn take<'a>(&self, streams: &'a [StreamName]) -> impl Iterator<Item = Output<'a>> + use<'a> {
        let mut collected = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        collected.is_over = true;
        std::mem::take(&mut collected.records).into_iter().map(|(at, record)| (&streams[at], record))
    }
}
