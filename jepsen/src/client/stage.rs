//! What a stage's handler emits. No two attempts emit the same, so each stored output shows which attempt it came from.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rsc::Message;
use rsc_protocol::KeyHash;

use super::keys::key_name;
use super::payload;
use crate::history::{Journal, Kind, PipelineOp, ProcessId, RecordId};
use crate::limits::{OUTPUTS, OUTPUTS_PER_SEND};
use crate::load::Load;

#[derive(Clone)]
pub(super) struct Stage {
    output: Arc<str>,
    process: ProcessId,
    load: Load,
    emitted: Arc<AtomicU64>,
}

/// What one attempt has emitted for one record.
pub(super) struct Emitted {
    input: RecordId,
    key: KeyHash,
    outputs: Vec<u64>,
}

impl Stage {
    pub(super) fn new(output: &str, process: ProcessId, load: Load) -> Self {
        Self { output: output.into(), process, load, emitted: Arc::default() }
    }

    /// Emits a few outputs or none, mostly under the record's own key.
    pub(super) fn emit(&self, message: &Message) -> rsc::Result<Emitted> {
        let own_key = message.key().map(|key| key.to_vec());
        let mut outputs = Vec::new();
        for _ in 0..fastrand::choice(OUTPUTS).unwrap_or(1) {
            let number = self.emitted.fetch_add(1, Ordering::Relaxed);
            let key = own_key.clone().filter(|_| fastrand::u8(..4) > 0);
            let key =
                key.unwrap_or_else(|| key_name(fastrand::u32(..self.load.keys(&self.output))).into_bytes());
            let share = self.load.large_share() / OUTPUTS_PER_SEND;
            let text = payload::padding(&mut fastrand::Rng::new(), share) + payload::PIPELINE;
            message.emit(&self.output, key, payload::write(RecordId(self.process, number), &text))?;
            outputs.push(number);
        }
        let input = payload::read(message.payload()).unwrap_or(payload::NOBODYS);
        Ok(Emitted { input, key: KeyHash::of(own_key.as_deref()), outputs })
    }
}

impl Emitted {
    /// Call it before the SDK learns the outcome.
    pub(super) fn record(self, journal: &Journal, succeeds: bool) {
        let Self { input, key, outputs } = self;
        journal.record(Kind::Pipeline(PipelineOp::Attempt { input, key, outputs, succeeds }));
    }
}
