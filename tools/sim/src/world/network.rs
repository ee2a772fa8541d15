//! The network loses, delays and duplicates messages. Each is independent, so any can overtake another.

use std::time::Duration;

use super::{Peer, World};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Pid;
use crate::limits::{LATENCY_US, LONGEST_DELAY_MS};

impl World {
    pub(crate) fn latency(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(LATENCY_US))
    }

    /// Spread over every scale, from a hiccup to beyond the timeouts.
    pub(crate) fn long_delay(&mut self) -> Duration {
        let longest = LONGEST_DELAY_MS >> self.rng.u8(..9);
        self.fault_until(1..longest) - self.now
    }

    /// How long a message between the two takes, either way, or none if it is lost.
    pub(super) fn transit(&mut self, pid: Pid, peer: Peer) -> Option<Duration> {
        if self.processes[pid.0].partitioned_until[peer as usize] > self.now {
            None
        } else if self.injects(Feature::Drop, self.plan.odds) {
            self.hit(Probe::Dropped);
            None
        } else if self.injects(Feature::Delay, self.plan.odds) {
            self.hit(Probe::Delayed);
            Some(self.long_delay())
        } else {
            Some(self.latency())
        }
    }

    /// Now and then, delivers a copy of a request.
    pub(super) fn repeat(&mut self, arrive: &(impl FnOnce(&mut Self) + Clone + 'static)) {
        if self.injects(Feature::Repeat, self.plan.odds) {
            self.hit(Probe::Repeated);
            let delay = self.long_delay();
            self.after(delay, arrive.clone());
        }
    }

    /// Sends an HTTP request.
    pub(crate) fn request(&mut self, from: Pid, arrive: impl FnOnce(&mut Self) + Clone + 'static) {
        if let Some(delay) = self.transit(from, Peer::Coordinator) {
            self.repeat(&arrive);
            self.after(delay, arrive);
        }
    }

    /// Sends an HTTP reply.
    pub(crate) fn reply(&mut self, to: Pid, arrive: impl FnOnce(&mut Self) + 'static) {
        if let Some(delay) = self.transit(to, Peer::Coordinator) {
            self.on(to, delay, arrive);
        }
    }
}
