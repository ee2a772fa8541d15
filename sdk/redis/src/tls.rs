//! The TLS settings of a deployment. Its files are read again for each connection, so they can be renewed.
//!
//! A certificate must be valid for the node's own host, or for a host in the user's URLs. Managed Clusters and
//! Sentinels announce bare addresses, while every node's certificate names the endpoint that users are given.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::error::{Error, invalid};
use crate::sync::lock;

/// A PEM file, and what errors call it.
pub(crate) struct PemFile {
    pub path: PathBuf,
    pub name: String,
}

/// The CA, the client's certificate and its key.
pub(crate) type Files = [Option<PemFile>; 3];
type Contents = [Option<Vec<u8>>; 3];

pub(crate) struct Tls {
    files: Files,
    given_hosts: Vec<ServerName<'static>>,
    latest: Mutex<(Contents, TlsConnector)>,
}

impl Tls {
    pub(crate) fn new<'a>(files: Files, hosts: impl Iterator<Item = &'a str>) -> Result<Self, Error> {
        let given_hosts = Vec::from_iter(hosts.filter_map(|host| ServerName::try_from(host.to_owned()).ok()));
        let contents = read(&files)?;
        let connector = build(&contents, &given_hosts)?;
        Ok(Self { files, given_hosts, latest: Mutex::new((contents, connector)) })
    }

    /// Files that cannot be used, as when only one of a pair has been replaced yet, leave the last ones in force.
    pub(crate) fn connector(&self) -> TlsConnector {
        let contents = read(&self.files);
        let (known, connector) = &mut *lock(&self.latest);
        if let Some(contents) = contents.ok().filter(|contents| contents != known) {
            match build(&contents, &self.given_hosts) {
                Ok(renewed) => *connector = renewed,
                Err(error) => {
                    crate::warning!(%error, "the TLS files for Redis have changed, and cannot be used")
                }
            }
            *known = contents;
        }
        connector.clone()
    }
}

fn read(files: &Files) -> Result<Contents, Error> {
    let [ca, cert, key] = files.each_ref().map(|file| {
        let Some(PemFile { path, name }) = file else { return Ok(None) };
        let bytes =
            std::fs::read(path).map_err(|error| invalid(format_args!("cannot read {name}: {error}")))?;
        Ok::<_, Error>(Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()))
    });
    Ok([ca?, cert?, key?])
}

fn build([ca, cert, key]: &Contents, given_hosts: &[ServerName<'static>]) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    match ca {
        Some(pem) => {
            let added = certificates(pem, "the CA file")?.into_iter().try_for_each(|it| roots.add(it));
            added.map_err(|error| invalid(format_args!("the CA file: {error}")))?;
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    // A program that has chosen a provider of its own keeps it.
    let provider =
        CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let standard = standard.map_err(|_| invalid("the system trusts no certificate; name a CA file"))?;
    let verifier = Arc::new(Verifier { standard, given_hosts: given_hosts.to_vec() });

    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(invalid)?.dangerous().with_custom_certificate_verifier(verifier);
    let config = match (cert, key) {
        (Some(cert), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(key)
                .map_err(|_| invalid("the URL's `key` file holds no PEM private key"))?;
            let config = config.with_client_auth_cert(certificates(cert, "the URL's `cert` file")?, key);
            config.map_err(|error| invalid(format_args!("the URL's `cert` and `key`: {error}")))?
        }
        (None, None) => config.with_no_client_auth(),
        _ => return Err(invalid("the URL needs both `cert` and `key`, or neither")),
    };
    Ok(Arc::new(config).into())
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| invalid(format_args!("{what} holds no PEM certificate, or a damaged one")))
}

/// The standard verification in full, for the node's host and then for each that the user gave.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    given_hosts: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verify = |host: &ServerName<'_>| {
            self.standard.verify_server_cert(certificate, intermediates, host, ocsp, now)
        };
        verify(host).or_else(|error| self.given_hosts.iter().find_map(|host| verify(host).ok()).ok_or(error))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
