//! Ctrl-C, SIGTERM and a hang-up, as events. From [`Signals::catch`] on, none ends the process by itself.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::limits::SIGNAL_REPEAT;

pub(crate) struct Signals {
    caught: Vec<Signal>,
    last: LastSignal,
}

impl Signals {
    pub(crate) fn catch() -> Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|&kind| is_ignored(kind) == Some(false));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let caught = kinds.map(signal).collect::<Result<_, _>>().context("cannot catch signals")?;
        Ok(Self { caught, last: LastSignal::default() })
    }

    /// Waits for the next of them. Cancel-safe.
    pub(crate) async fn next(&mut self) {
        loop {
            let (_, kind, _) = select_all(self.caught.iter_mut().map(|it| Box::pin(it.recv()))).await;
            if self.last.is_new(kind, Instant::now()) {
                return;
            }
        }
    }
}

/// `timeout` signals its command and then the command's process group. That copy must not count as a second signal,
/// which would cut a clean stop short.
#[derive(Default)]
struct LastSignal(Option<(usize, Instant)>);

impl LastSignal {
    fn is_new(&mut self, kind: usize, now: Instant) -> bool {
        let is_new = self.0.is_none_or(|(last, at)| kind != last || now >= at + SIGNAL_REPEAT);
        if is_new {
            self.0 = Some((kind, now));
        }
        is_new
    }
}

/// Whether our parent chose to ignore a signal, as `nohup` does. Only Linux tells that to safe code.
fn is_ignored(kind: SignalKind) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (kind.as_raw_value() - 1) & 1 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_signal_soon_after_is_a_copy() {
        let (mut last, start) = (LastSignal::default(), Instant::now());
        assert!(last.is_new(0, start));
        assert!(!last.is_new(0, start + SIGNAL_REPEAT / 2));
        // A copy does not prolong the wait, so a held Ctrl-C gets through.
        assert!(last.is_new(0, start + SIGNAL_REPEAT));
        assert!(last.is_new(1, start + SIGNAL_REPEAT));
    }
}
