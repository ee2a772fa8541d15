//! NATS JetStream: one server, or two that each keep a copy. Its clients are `nats/clients.go`.

use std::process::Command;

use anyhow::Result;
use rsc_testkit::{Port, Sandbox};
use serde_json::json;

use super::peer::{Broker, installed};

pub(crate) fn start(durable: bool) -> Result<Broker> {
    let (programs, sandbox) = (installed("nats", "clients")?, Sandbox::new()?);
    let copies = 1 + usize::from(durable);
    let ports = (0..2 * copies).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
    let routes = Vec::from_iter(ports[copies..].iter().map(|port| format!("nats://{}", port.address())));

    let server = |index: usize| {
        let name = format!("nats-{index}");
        let mut config = json!({
            "server_name": name,
            "listen": ports[index].address(),
            // As often as Redis syncs its append-only file.
            "jetstream": { "store_dir": sandbox.path().join(&name), "sync_interval": "1s" },
        });
        if durable {
            config["cluster"] =
                json!({ "name": "bench", "listen": ports[copies + index].address(), "routes": routes });
        }
        let file = sandbox.path().join(format!("{name}.conf"));
        std::fs::write(&file, format!("{config:#}"))?;
        let mut command = Command::new(programs.join("nats-server"));
        // Collecting garbage less often is faster.
        command.env("GOGC", "400").arg("--config").arg(file);
        sandbox.spawn(&name, command)
    };
    let servers = (0..copies).map(server).collect::<Result<_>>()?;
    let clients = Command::new(programs.join("clients"));
    Ok(Broker { variants: ["asynchronous publishes", "fast batches"], clients, servers, ports, sandbox })
}
