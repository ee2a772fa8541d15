//! A run leaves nothing behind, however it ends. Its namespaces have no names, so they end with its processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rsc_testkit::eventually;
use tempfile::TempDir;

use crate::harness::PROGRAM;

fn status_of(pid: &str) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{pid}/status")).ok()
}

fn children_of(parent: u32) -> Vec<String> {
    let pids =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    pids.filter(|pid| status_of(pid).is_some_and(|status| status.contains(&format!("PPid:\t{parent}\n"))))
        .collect()
}

fn is_alive(pid: &str) -> bool {
    status_of(pid).is_some_and(|status| !status.contains("State:\tZ"))
}

/// Signals a run while a process is frozen, and waits until its processes and temporary files are gone.
async fn leaves_nothing_after(signal: Signal) -> Output {
    let (out, temporary) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut command = Command::new(PROGRAM);
    command.args("run --seed 5 --time 2m --workloads metadata --faults freeze-leader --out".split(' '));
    command.arg(out.path()).env("TMPDIR", temporary.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let mut progress = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(progress.any(|line| line.contains("freeze-leader:")), "the run ended before its first fault");

    let children = children_of(run.id());
    kill(Pid::from_raw(run.id().cast_signed()), signal).unwrap();
    let output = run.wait_with_output().unwrap();
    assert!(children.len() >= 10, "six Redis nodes, three coordinators and a client: {children:?}");
    eventually("every process to end", async || !children.iter().any(|pid| is_alive(pid))).await;
    eventually("every file to go", async || temporary.path().read_dir().unwrap().count() == 0).await;
    output
}

#[tokio::test]
async fn ctrl_c_removes_everything_and_reports_what_there_was() {
    let output = leaves_nothing_after(Signal::SIGINT).await;
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(2), "{text}");
    assert!(text.contains("it was interrupted") && text.contains("report: "), "{text}");
}

#[tokio::test]
async fn sigkill_leaves_nothing_either() {
    assert_eq!(leaves_nothing_after(Signal::SIGKILL).await.status.code(), None);
}
