//! What one server or client runs on: an address, a firewall and a wall clock of its own.
//!
//! The clock is libfaketime's, preloaded into the process. It leaves the monotonic clock alone.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rsc_testkit::{Host, Sandbox};

use super::network::{Namespace, Network};

pub(crate) struct Machine {
    pub(crate) name: String,
    pub(super) host: Host,
    namespace: Option<Namespace>,
    /// The file that holds the clock's offset.
    clock: Option<PathBuf>,
    skewed: Cell<bool>,
}

pub(crate) fn find_libfaketime() -> Result<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let places = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    let mut files = places.into_iter().map(|place| Path::new(place).join("faketime/libfaketimeMT.so.1"));
    files.find(|file| file.is_file()).context("clock jumps need libfaketime; `apt-get install faketime`")
}

fn setting(name: &str, value: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()])
}

impl Machine {
    pub(super) async fn new(
        name: String,
        sandbox: &Sandbox,
        network: Option<&Network>,
        libfaketime: Option<&Path>,
    ) -> Result<Self> {
        let namespace = match network {
            Some(network) => Some(network.add_namespace(sandbox).await?),
            None => None,
        };
        let mut host = namespace.as_ref().map(|namespace| namespace.host.clone()).unwrap_or_default();
        let mut clock = None;
        if let Some(library) = libfaketime {
            let file = clock.insert(sandbox.path().join(format!("{name}.clock")));
            std::fs::write(&file, "+0")?;
            let options = [
                "env",
                "FAKETIME_DONT_FAKE_MONOTONIC=1",
                // With this workaround on, timed waits end at once, so Python's and Java's threads spin.
                "FAKETIME_FORCE_MONOTONIC_FIX=0",
                "FAKETIME_CACHE_DURATION=1",
                "NO_FAKE_STAT=1",
            ];
            host.launcher.extend(options.map(OsString::from));
            host.launcher.extend([setting("LD_PRELOAD", library), setting("FAKETIME_TIMESTAMP_FILE", file)]);
        }
        Ok(Self { name, host, namespace, clock, skewed: Cell::new(false) })
    }

    pub(crate) fn ip(&self) -> std::net::Ipv4Addr {
        self.host.ip
    }

    fn namespace(&self) -> Result<&Namespace> {
        self.namespace.as_ref().context("network faults need root")
    }

    /// Applies an nftables verdict to the incoming packets that match an expression, and counts them in `table`.
    pub(crate) async fn filter(&self, table: &str, matching: &str, verdict: &str) -> Result<()> {
        self.namespace()?.filter(table, matching, verdict).await
    }

    pub(crate) async fn dropped(&self, table: &str) -> Result<u64> {
        self.namespace()?.dropped(table).await
    }

    /// Sets the wall clock `seconds` ahead of the true one. The process notices within about a second.
    pub(crate) fn set_clock(&self, seconds: i64) -> Result<()> {
        let file = self.clock.as_ref().context("this machine has the true clock")?;
        // The process may read the file at any moment.
        let draft = file.with_extension("draft");
        std::fs::write(&draft, format!("{seconds:+}"))?;
        self.skewed.set(seconds != 0);
        Ok(std::fs::rename(draft, file)?)
    }

    pub(super) async fn heal(&self) -> Result<()> {
        if self.skewed.get() {
            self.set_clock(0)?;
        }
        match &self.namespace {
            Some(namespace) => namespace.pass_everything().await,
            None => Ok(()),
        }
    }
}
