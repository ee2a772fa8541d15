//! Runs the program in a directory of its own.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_rsc-jepsen");

/// Whether runs get network namespaces. Says so if not, which in CI is a failure.
pub(crate) fn has_root() -> bool {
    let root = Command::new("unshare").args(["--net", "true"]).output().is_ok_and(|it| it.status.success());
    if !root {
        assert!(std::env::var_os("CI").is_none(), "in CI this test must run, and it needs root");
        // Past the test runner's capture, which would hide it.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: network faults need root\n");
    }
    root
}

pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    directory: Option<TempDir>,
}

pub(crate) fn jepsen(words: &str) -> Ended {
    end_of(Command::new(PROGRAM).args(words.split(' ')))
}

pub(crate) fn end_of(command: &mut Command) -> Ended {
    let directory = TempDir::new().unwrap();
    let output = command.current_dir(&directory).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { code: output.status.code(), stdout, stderr, directory: Some(directory) }
}

impl Ended {
    /// Asserts the exit code. If it is another, the run's files are kept.
    pub(crate) fn exits(mut self, code: i32) -> Self {
        if self.code != Some(code) {
            let kept = self.directory.take().map(TempDir::keep);
            panic!("exit code {:?}; files are in {kept:?}\n{}{}", self.code, self.stderr, self.stdout);
        }
        self
    }

    pub(crate) fn last_line(&self) -> &str {
        self.stdout.lines().last().unwrap()
    }

    pub(crate) fn status_of(&self, promise: &str) -> &str {
        let line = self.stdout.lines().find_map(|line| line.strip_prefix(promise)).unwrap();
        line.split_whitespace().next().unwrap()
    }

    pub(crate) fn reports(&self) -> Vec<PathBuf> {
        let named = self.stdout.lines().filter_map(|line| line.strip_prefix("report: "));
        named.map(|path| self.directory.as_ref().unwrap().path().join(path)).collect()
    }
}
