//! The certificate that this node shows, and the authorities that it trusts for its peers'.
//!
//! New certificate files take effect without a restart. Until they make a valid pair, the old one stays.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::write_timeout::WriteTimeout;
use crate::config::{TlsFiles, read_text};
use crate::limits;
use crate::sync::lock;

/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 0x16;
const USE_TLS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"status\":400,\"errorCode\":\"INVALID_REQUEST\",\"message\":\"this port speaks TLS; use https://\"}";

/// The parser's own errors are left out, as they quote the file, which may be a key.
fn certificates(pem: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificate, or a damaged one", path.display());
    Ok(found)
}

impl TlsFiles {
    fn read(&self) -> Result<[String; 2]> {
        Ok([read_text(&self.cert)?, read_text(&self.key)?])
    }

    fn acceptor(&self, [cert, key]: &[String; 2]) -> Result<TlsAcceptor> {
        let chain = certificates(cert, &self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .ok()
            .with_context(|| format!("{} holds no unencrypted PEM private key", self.key.display()))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| format!("{} and {} are no pair", self.cert.display(), self.key.display()))?;
        Ok(Arc::new(config).into())
    }
}

pub(crate) struct TlsIdentity {
    files: TlsFiles,
    /// With the text that it was made from.
    current: Mutex<(TlsAcceptor, [String; 2])>,
}

impl TlsIdentity {
    pub(crate) fn load(files: TlsFiles) -> Result<Arc<Self>> {
        let text = files.read()?;
        Ok(Arc::new(Self { current: Mutex::new((files.acceptor(&text)?, text)), files }))
    }

    /// It blocks. Returns whether the files had changed.
    fn reload(&self) -> Result<bool> {
        let text = self.files.read()?;
        let changed = lock(&self.current).1 != text;
        if changed {
            let acceptor = self.files.acceptor(&text)?;
            *lock(&self.current) = (acceptor, text);
        }
        Ok(changed)
    }

    /// Reloads the files whenever they change. It never returns `Ok`.
    pub(crate) async fn follow_files(self: Arc<Self>) -> Result<()> {
        let mut last_error = None;
        loop {
            tokio::time::sleep(limits::CERTIFICATE_CHECK_EVERY).await;
            let this = self.clone();
            let outcome = tokio::task::spawn_blocking(move || this.reload()).await?;
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(true) => tracing::info!("serving a new certificate"),
                Err(error) if last_error.as_ref() != Some(error) => {
                    tracing::warn!(%error, "keeping the old certificate");
                }
                _ => {}
            }
            last_error = outcome.err();
        }
    }

    pub(super) async fn accept(&self, mut socket: WriteTimeout) -> io::Result<TlsStream<WriteTimeout>> {
        let mut first = [HANDSHAKE];
        socket.get_ref().peek(&mut first).await?;
        if first != [HANDSHAKE] {
            socket.write_all(USE_TLS.as_bytes()).await?;
            socket.shutdown().await?;
            // Closing with the request unread would reset the connection, and lose the reply.
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?;
            return Err(io::Error::other("it does not speak TLS"));
        }
        let acceptor = lock(&self.current).0.clone();
        acceptor.accept(socket).await
    }
}

/// How this node calls its peers.
#[derive(Clone)]
pub(crate) struct PeerTls {
    /// `None` for the system's.
    roots: Option<Vec<reqwest::Certificate>>,
    /// A forwarded request carries a client's credentials, so what came over TLS must not go on without it.
    tls_only: bool,
}

impl PeerTls {
    pub(crate) fn load(ca: Option<&Path>, tls_only: bool) -> Result<Self> {
        let roots = |path| -> Result<Vec<reqwest::Certificate>> {
            let found = certificates(&read_text(path)?, path)?;
            Ok(found.iter().map(|der| reqwest::Certificate::from_der(der)).collect::<Result<_, _>>()?)
        };
        Ok(Self { roots: ca.map(roots).transpose()?, tls_only })
    }

    pub(crate) fn client(&self) -> reqwest::ClientBuilder {
        let client = reqwest::Client::builder().https_only(self.tls_only);
        match self.roots.clone() {
            Some(roots) => client.tls_certs_only(roots),
            None => client,
        }
    }
}
