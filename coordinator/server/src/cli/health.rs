//! `rsc-coordinator health`: asks the node of the same settings how it is, so that an image needs no curl.
//!
//! It reads no secret and sends none. Of a file it reads two keys, and leaves the rest for `serve` to judge.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use crate::config::read_config;
use crate::limits;

/// The arguments of `rsc-coordinator health`.
#[derive(Clone, clap::Args)]
pub struct Health {
    /// Also require that the node votes and reaches a leader with a quorum
    #[arg(long)]
    ready: bool,
    /// The node's TOML file
    #[arg(long, env = "RSC_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Endpoint,
}

#[derive(Clone, Default, clap::Args, serde::Deserialize)]
struct Endpoint {
    /// Where the node listens [default: 127.0.0.1:8080]
    #[arg(long, env = "RSC_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The node's certificate, if it serves TLS
    #[arg(long, env = "RSC_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    tls_cert: Option<PathBuf>,
}

impl Health {
    pub(crate) fn run(self) -> Result<()> {
        let filed: Endpoint = match &self.config {
            // The whole error would quote the line, which may hold a Redis password.
            Some(path) => toml::from_str(&read_config(path)?)
                .map_err(|error| anyhow!("{}: {}", path.display(), error.message()))?,
            None => Endpoint::default(),
        };
        let listen = self.given.listen.or(filed.listen).unwrap_or_else(|| limits::LISTEN.into());
        let scheme = if self.given.tls_cert.or(filed.tls_cert).is_some() { "https" } else { "http" };
        let route = if self.ready { "readyz" } else { "healthz" };
        let url = format!("{scheme}://{}/{route}", reachable(listen));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask(&url))
    }
}

/// A node that listens on every address is asked on loopback.
fn reachable(listen: String) -> String {
    match listen.parse() {
        Ok(SocketAddr::V4(it)) if it.ip().is_unspecified() => {
            format!("{}:{}", Ipv4Addr::LOCALHOST, it.port())
        }
        Ok(SocketAddr::V6(it)) if it.ip().is_unspecified() => {
            format!("[{}]:{}", Ipv6Addr::LOCALHOST, it.port())
        }
        _ => listen,
    }
}

async fn ask(url: &str) -> Result<()> {
    // The certificate names the host as others know it, which this machine's own address need not be.
    let client = reqwest::Client::builder().tls_danger_accept_invalid_certs(true).no_proxy().build()?;
    let reply = client.get(url).timeout(limits::HEALTH_COMMAND_TIMEOUT).send().await?;
    let status = reply.status();
    let said: serde_json::Value = reply.json().await.unwrap_or_default();
    ensure!(status.is_success(), "{url} answered {status}: {}", said["message"]);
    Ok(())
}
