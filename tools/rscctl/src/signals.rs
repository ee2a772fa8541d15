//! Ctrl-C, SIGTERM and a hang-up, as events. From [`Signals::catch`] on, none ends the process by itself.

use anyhow::{Context, Result};
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Signals(Vec<Signal>);

impl Signals {
    pub(crate) fn catch() -> Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|&kind| is_ignored(kind) == Some(false));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self).context("cannot catch signals")
    }

    /// Waits for the next of them. Cancel-safe.
    pub(crate) async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Whether our parent chose to ignore a signal, as `nohup` does. Only Linux tells that to safe code.
fn is_ignored(kind: SignalKind) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (kind.as_raw_value() - 1) & 1 == 1)
}
