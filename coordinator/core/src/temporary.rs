// TEMPORARY: the old names, until their users are renamed.
#![allow(missing_docs, non_upper_case_globals)]

use std::time::Duration;

use rsc_protocol::shard::FoundGuard;
use rsc_protocol::{ShardIndex, StreamName};

pub use crate::{HeartbeatAction as Triage, PendingHeartbeat as Call, limits as tuning};
use crate::{Leader, State};

impl Triage {
    pub const Verify: Self = Self::ConfirmLeadership;
}

impl Leader {
    pub fn triage(&mut self, state: &State, call: &mut Call, now: Duration) -> Triage {
        self.handle_heartbeat(state, call, now)
    }
    pub fn hurry(&mut self, state: &State, stream: &StreamName, shards: &[ShardIndex], now: Duration) {
        self.prioritize(state, stream, shards, now)
    }
    pub fn trouble(&self, stream: &StreamName) -> Option<String> {
        self.stream_error(stream)
    }
    pub fn troubles(&self) -> Vec<(StreamName, String)> {
        self.stream_errors()
    }
}

impl State {
    pub fn unsettled(&self, guards: &[FoundGuard]) -> Vec<FoundGuard> {
        self.mid_reshard_guards(guards)
    }
}
