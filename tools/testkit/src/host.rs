//! Where a server runs: on loopback, or somewhere that the caller has made, such as a network namespace.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::process::Command;

/// An address, and the way to start a program that can listen on it. The default is loopback.
#[derive(Debug, Clone)]
pub struct Host {
    /// The address. The caller must be able to reach it.
    pub ip: Ipv4Addr,
    /// The command line that comes before the program. It must `exec` it, so that signals reach it.
    pub launcher: Vec<OsString>,
}

impl Default for Host {
    fn default() -> Self {
        Self { ip: Ipv4Addr::LOCALHOST, launcher: Vec::new() }
    }
}

impl Host {
    /// A command that runs `program` on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some((first, rest)) = self.launcher.split_first() else { return Command::new(program) };
        let mut command = Command::new(first);
        command.args(rest).arg(program);
        command
    }
}
