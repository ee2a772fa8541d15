//! Which keys fail, wait or are slow for a troubled consumer, and which other consumer is slow.
//!
//! That depends only on the key and the machine's monotonic clock, or on what the harness has ordered. So a key that is down
//! for one consumer is down for its next owner too.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::KeyHash;
use serde::{Deserialize, Serialize};

use super::context::ClientConfig;
use super::payload;
use crate::history::{ProcessId, Time, now};
use crate::limits::{BACKLOG, DELAY_MS, DOWN, SLOW_KEYS, TROUBLE_CYCLE};

/// What the harness orders in place of the cycles of trouble.
#[derive(Serialize, Deserialize)]
pub(crate) enum Trouble {
    Calm,
    /// The records of a backlog are slow.
    SlowBacklog,
    /// These keys fail, or ask for a delay.
    Down(Vec<KeyHash>),
    /// This consumer, troubled or not, is so slow that one producer's records would keep one handler busy.
    SlowMember(ProcessId),
}

/// What becomes of one attempt.
pub(super) enum Fate {
    /// It takes at least this long.
    Takes(Duration),
    Fails,
    Waits(Duration),
}

#[derive(Clone)]
pub(super) struct Troubles {
    file: Arc<Path>,
    began: Time,
    is_troubled: bool,
    /// Its process, and what a record takes if that is slow.
    slow: (ProcessId, Duration),
}

impl Troubles {
    pub(super) fn new(config: &ClientConfig, is_troubled: bool) -> Self {
        let slow = (config.process, Duration::from_secs(1) / config.load.rate);
        Self { file: config.trouble_file.as_path().into(), began: config.began, is_troubled, slow }
    }

    pub(super) fn fate(&self, key: Option<&[u8]>, payload: &[u8]) -> Fate {
        let key = KeyHash::of(key);
        let ordered = std::fs::read(&self.file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (elapsed, length) = (now() - self.began, TROUBLE_CYCLE.as_micros() as Time);
        let (cycle, into) = (elapsed / length, Duration::from_micros(elapsed % length));
        let is_down = match &ordered {
            Some(Trouble::Down(keys)) => keys.contains(&key),
            Some(_) => false,
            None => into < DOWN.0 && (key.0 >> 1) % DOWN.1 == cycle % DOWN.1,
        };
        let is_slow = cycle % 2 == 1 && into < SLOW_KEYS.0 && key.0 >> 62 == cycle / 2 % 4;
        match ordered {
            Some(Trouble::SlowMember(process)) if process == self.slow.0 => Fate::Takes(self.slow.1),
            _ if !self.is_troubled => Fate::Takes(Duration::ZERO),
            _ if is_down && key.0.is_multiple_of(2) => Fate::Fails,
            _ if is_down => Fate::Waits(Duration::from_millis(fastrand::u64(DELAY_MS))),
            Some(Trouble::SlowBacklog) if payload.ends_with(payload::BACKLOG.as_bytes()) => {
                Fate::Takes(BACKLOG.1)
            }
            None if is_slow => Fate::Takes(SLOW_KEYS.1),
            _ => Fate::Takes(Duration::ZERO),
        }
    }
}
