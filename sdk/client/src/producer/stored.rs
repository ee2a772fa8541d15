//! Records that are stored, and wait for a sender to drop them.
//!
//! The system's allocator is slow to free memory that another thread is allocating from, since both take one lock. A
//! sender that drops one old record for each new one gets that memory straight back from its thread's own cache.

use rsc_protocol::Record;

use crate::limits::{STORED_RECORD_OVERHEAD, STORED_SHARE};

/// Some records, and the bytes that they counted for when they were added.
type Batch = (Vec<Record>, usize);

pub(super) struct StoredRecords {
    batches: Vec<Batch>,
    bytes: usize,
    limit: usize,
}

impl StoredRecords {
    pub(super) fn for_buffer(capacity: usize) -> Self {
        Self { batches: Vec::new(), bytes: 0, limit: capacity / STORED_SHARE }
    }

    /// Returns the records if there is no room for them.
    pub(super) fn add(&mut self, records: Vec<Record>, bytes: usize) -> Option<Vec<Record>> {
        let bytes = bytes + records.len() * STORED_RECORD_OVERHEAD;
        if self.bytes + bytes > self.limit {
            return Some(records);
        }
        self.bytes += bytes;
        self.batches.push((records, bytes));
        None
    }

    pub(super) fn pop(&mut self) -> Option<Record> {
        let record = self.batches.last_mut()?.0.pop();
        if let Some((_, bytes)) = self.batches.pop_if(|(records, _)| records.is_empty()) {
            self.bytes -= bytes;
        }
        record
    }

    pub(super) fn take_all(&mut self) -> Vec<Batch> {
        self.bytes = 0;
        std::mem::take(&mut self.batches)
    }
}
