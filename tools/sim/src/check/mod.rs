//! The checks. They see every command, write and delivery, update the oracle, and fail the run if a promise breaks.

mod autoscale;
mod batches;
mod convergence;
mod held;
mod losses;
mod metadata;
mod owners;
mod pipeline;
mod records;
mod recovery;
mod sequences;
mod slices;

use crate::promise::{Promise, Violation};
use crate::world::World;

impl World {
    /// Ends the run after this step.
    pub(crate) fn fail(&mut self, promise: Promise, detail: String) {
        trace!(self, "!! {promise}: {detail}");
        self.oracle.violation.get_or_insert(Violation { promise, at: self.now, detail });
    }
}
