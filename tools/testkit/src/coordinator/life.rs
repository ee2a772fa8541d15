//! Starts further nodes, and restores one, with the command line of a node that exists.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;
use std::process::Output;

use anyhow::{Result, bail};

use super::{Coordinator, Coordinators};
use crate::{Host, Port};

fn set(args: &mut [OsString], flag: &str, value: impl Into<OsString>) {
    if let Some(at) = args.iter().position(|arg| arg == flag) {
        args[at + 1] = value.into();
    }
}

impl Coordinators {
    /// Starts a node with `--join`, a new port on node 1's host and an empty directory, and waits until it
    /// listens. It is not one of [`nodes`](Self::nodes), and the caller adds it to the cluster.
    pub async fn join(&self, id: u64) -> Result<Coordinator> {
        let model = &self.nodes[0];
        let IpAddr::V4(ip) = model.address().ip() else { bail!("a host has an IPv4 address") };
        let port = Port::reserve_on(&Host { ip, ..Host::default() })?;
        let name = format!("coordinator-{id}-at-{}", port.address().port());
        let data_dir = model.data_dir.with_file_name(&name);
        let command = model.command_like(|args| {
            set(args, "--node-id", id.to_string());
            set(args, "--listen", port.address().to_string());
            set(args, "--data-dir", &data_dir);
            if let Some(at) = args.iter().position(|arg| arg == "--peers") {
                args.splice(at..at + 2, ["--join".into()]);
            }
        });
        let process = model.sandbox().spawn(&name, command)?;
        let node = Coordinator {
            id,
            scheme: model.scheme,
            process,
            proxy: None,
            port,
            data_dir,
            http: model.http.clone(),
        };
        node.until_listening().await?;
        Ok(node)
    }
}

impl Coordinator {
    /// Fails unless `/readyz` succeeds, for which the node must have its vote.
    pub async fn ensure_ready(&self) -> Result<()> {
        self.http.get(format!("{}/readyz", self.direct_url())).send().await?.error_for_status()?;
        Ok(())
    }

    /// Runs `rsc-coordinator restore` to its end, with this node's settings and `options`.
    pub async fn restore(&self, backup: &Path, options: &[&str]) -> Result<Output> {
        let command = self.command_like(|args| {
            if let Some(at) = args.iter().position(|arg| arg == "serve") {
                args.splice(at..=at, ["restore".into(), backup.into()]);
            }
            args.extend(options.iter().map(Into::into));
        });
        Ok(tokio::process::Command::from(command).kill_on_drop(true).output().await?)
    }
}
