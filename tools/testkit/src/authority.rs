//! A private certificate authority, made with the `openssl` program.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Sandbox;

/// A new authority, and one certificate from it that serves any server or client on 127.0.0.1.
pub struct Authority {
    /// The PEM file of the authority's own certificate.
    pub ca: String,
    /// The PEM file of the certificate that it signed.
    pub cert: String,
    /// The PEM file of that certificate's key.
    pub key: String,
    _files: Sandbox,
}

impl Authority {
    /// Makes the files. They are removed when this is dropped.
    pub fn new() -> Result<Self> {
        Self::naming("IP:127.0.0.1")
    }

    /// The same with a certificate for another name only, such as `DNS:localhost`.
    pub fn naming(host: &str) -> Result<Self> {
        let signed = format!(
            "-CA ca.pem -CAkey ca.key -addext subjectAltName={host} -addext basicConstraints=CA:FALSE"
        );
        let files = Sandbox::new()?;
        for (name, extra) in [("ca", ""), ("node", &signed)] {
            let args = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {extra}"
            );
            let made =
                Command::new("openssl").args(args.split_whitespace()).current_dir(files.path()).output();
            let made = made.context("certificates need the program `openssl`, version 3")?;
            ensure!(made.status.success(), "openssl failed: {}", String::from_utf8_lossy(&made.stderr));
        }
        let file = |name: &str| files.path().join(name).display().to_string();
        Ok(Self { ca: file("ca.pem"), cert: file("node.pem"), key: file("node.key"), _files: files })
    }

    /// The `redis-server` arguments that serve TLS on `port`, to clients with a certificate from here.
    pub fn redis_args(&self, port: u16) -> Vec<String> {
        let Self { ca, cert, key, .. } = self;
        let port = &port.to_string();
        let args =
            ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", ca];
        args.map(String::from).into()
    }
}
