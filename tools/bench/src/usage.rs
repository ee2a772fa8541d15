//! What a process has cost so far, as Linux counts it.

use std::time::Duration;

use anyhow::{Context, Result};

/// The processor time of the process's living threads, to the nanosecond.
pub(crate) fn cpu(pid: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task")).context("the process has ended")? {
        // A thread may end while we look.
        let Ok(counts) = std::fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        total += Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}

/// The most memory that the process has had resident, in millions of bytes.
pub(crate) fn peak_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmHWM:")
}

/// The memory that it has resident now.
pub(crate) fn resident_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmRSS:")
}

fn megabytes(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).context("the process has ended")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}
