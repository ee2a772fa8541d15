//! Reads a stream without a group, in batches.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::stream::Peekable;
use futures_util::{FutureExt, StreamExt};
use rsc::PeekedRecord;
use tokio::sync::Mutex;

use crate::call::Call;
use crate::limits::PEEK_RECORDS;
use crate::process::{Local, Process};

/// See [`rsc::Peek`].
pub struct Peek(Local<Arc<Mutex<Peekable<rsc::Peek>>>>);

impl Peek {
    pub(crate) fn new(process: &'static Process, records: rsc::Peek) -> Self {
        Self(Local::new(process, Arc::new(Mutex::new(records.peekable()))))
    }

    /// The next record and those that were read with it, or none at the end. After [`Kind::DataLoss`](crate::Kind::DataLoss) it
    /// can go on. Dropping the call loses nothing.
    pub fn next(&self) -> Call<Vec<PeekedRecord>> {
        let records = self.0.get().cloned();
        Call::inline(self.0.process(), async {
            let mut records = records?.lock_owned().await;
            let mut batch = Vec::from_iter(records.next().await.transpose()?);
            while batch.len() < PEEK_RECORDS
                && let Some(Some(Ok(record))) = Pin::new(&mut *records).next_if(Result::is_ok).now_or_never()
            {
                batch.push(record);
            }
            Ok(batch)
        })
    }
}
