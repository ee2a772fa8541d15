//! What a process has cost so far, as Linux counts it.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// The processor time of the process, with that of the threads that have ended.
pub(crate) fn cpu(pid: u32) -> Result<Duration> {
    let time = clock_getcpuclockid(Pid::from_raw(pid.try_into()?)).and_then(|clock| clock.now());
    Ok(time.context("the process has ended")?.into())
}

/// The most memory that the process has had resident, in millions of bytes.
pub(crate) fn peak_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmHWM:")
}

/// The memory that it has resident now.
pub(crate) fn resident_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmRSS:")
}

/// Its open files, sockets included.
pub(crate) fn open_files(pid: u32) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd")).context("the process has ended")?.count())
}

fn megabytes(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).context("the process has ended")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

#[cfg(test)]
mod tests {
    use nix::time::ClockId;

    use super::*;

    #[test]
    fn the_time_of_a_thread_that_has_ended_still_counts() {
        let (pid, spin) = (std::process::id(), Duration::from_millis(50));
        let before = cpu(pid).unwrap();
        let own = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        std::thread::spawn(move || while own() < spin {}).join().unwrap();
        assert!(cpu(pid).unwrap() >= before + spin);
    }
}
