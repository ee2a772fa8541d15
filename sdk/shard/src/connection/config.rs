//! From URLs to the settings of a connection.
//!
//! A URL may hold a password anywhere if it is malformed, so no error quotes any part of one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::{Error, ErrorKind, limits};

const PARAMETERS: [&str; 5] = ["ca", "cert", "key", "sentinel_username", "sentinel_password"];

/// Settings that a URL does not carry.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The longest that one call takes, connecting and redirects included.
    pub timeout: Duration,
    /// A file of PEM certificates to trust in place of the system's. A URL's `?ca=FILE` overrides it.
    pub ca_file: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: limits::CALL_TIMEOUT, ca_file: None }
    }
}

/// Where a node listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// A node that this one names. An empty host means this one's own.
    pub(super) fn peer(&self, host: &str, port: u16) -> Self {
        Self { host: if matches!(host, "" | "?") { self.host.clone() } else { host.into() }, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// How to connect to any node of one kind: TLS, the user and the database.
#[derive(Clone)]
pub(super) struct Dialer {
    pub tls: Option<TlsConnector>,
    pub login: RedisConnectionInfo,
    pub timeout: Duration,
    /// Where replies to `XREAD` are cut short.
    pub entry_bytes: Option<usize>,
    /// Whether a replica outside a Cluster will do.
    pub accepts_replica: bool,
}

/// The Sentinels' name for the primary, and how to connect to them.
pub(super) struct Sentinel {
    pub service: String,
    pub dialer: Dialer,
}

pub(super) struct Config {
    /// Never empty. They are Sentinels if `sentinel` is set.
    pub seeds: Vec<Address>,
    pub dialer: Dialer,
    pub sentinel: Option<Sentinel>,
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, problem)
}

fn read_pem(path: &Path, what: impl fmt::Display) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(path).map_err(|error| invalid(format_args!("cannot read {what}: {error}")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

impl Config {
    pub(super) fn parse(urls: &str, options: Options) -> Result<Self, Error> {
        let texts =
            urls.trim_start_matches('\u{feff}').split(',').map(str::trim).filter(|url| !url.is_empty());
        let parsed = texts.enumerate().map(|(index, text)| {
            Seed::parse(text).map_err(|problem| invalid(format_args!("URL {}: {problem}", index + 1)))
        });
        let seeds = parsed.collect::<Result<Vec<_>, _>>()?;
        let first =
            seeds.first().ok_or_else(|| invalid("no URL was given, such as redis://127.0.0.1:6379"))?;
        if let Some(index) = seeds.iter().position(|seed| !seed.agrees_with(first)) {
            let problem = "differs from the first in more than host and port";
            return Err(invalid(format_args!("URL {} {problem}", index + 1)));
        }
        if options.timeout.is_zero() {
            return Err(invalid("the timeout is zero"));
        }

        let timeout = options.timeout;
        let tls = first.tls(options.ca_file.as_deref())?;
        let dialer = |login: RedisConnectionInfo| {
            let login = login.set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
            Dialer { tls: tls.clone(), login, timeout, entry_bytes: None, accepts_replica: false }
        };
        let sentinel = first.service.clone().map(|service| {
            let mut login = RedisConnectionInfo::default();
            if let Some(username) = first.parameters.get("sentinel_username") {
                login = login.set_username(username);
            }
            if let Some(password) = first.parameters.get("sentinel_password") {
                login = login.set_password(password);
            }
            Sentinel { service, dialer: dialer(login) }
        });
        let dialer = dialer(first.info.redis_settings().clone());
        let mut addresses = Vec::new();
        for seed in seeds {
            if !addresses.contains(&seed.address) {
                addresses.push(seed.address);
            }
        }
        Ok(Self { seeds: addresses, dialer, sentinel })
    }
}

/// One URL.
struct Seed {
    address: Address,
    tls: bool,
    service: Option<String>,
    info: ConnectionInfo,
    parameters: BTreeMap<String, String>,
}

impl Seed {
    fn parse(text: &str) -> Result<Self, String> {
        const ESCAPE: &str = "percent-encode any of `,/?#@%` in a password";
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (tls, sentinel) = match scheme.to_ascii_lowercase().as_str() {
            "redis" => (false, false),
            "rediss" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            _ => return Err("it must begin with redis://, rediss:// or redis[s]+sentinel://".into()),
        };
        let plain = format!("{}://{rest}", if tls { "rediss" } else { "redis" });
        let mut url = Url::parse(&plain).map_err(|error| format!("{error}; {ESCAPE}"))?;
        let parameters: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        if url.fragment().is_some() || parameters.keys().any(|name| !PARAMETERS.contains(&name.as_str())) {
            return Err(format!("only the parameters {} are known; {ESCAPE}", PARAMETERS.join(", ")));
        }

        let mut service = None;
        if sentinel {
            let path = url.path().trim_matches('/').to_owned();
            let (name, database) = path.split_once('/').unwrap_or((&path, ""));
            if name.is_empty() {
                return Err("it must name the primary, as in redis+sentinel://host:26379/mymaster".into());
            }
            service = Some(name.to_owned());
            url.set_path(database);
        }
        let port = url.port().unwrap_or(if sentinel { 26379 } else { 6379 });
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).into();
        let info = url.into_connection_info().map_err(|error| format!("{error}; {ESCAPE}"))?;
        Ok(Self { address: Address { host, port }, tls, service, info, parameters })
    }

    /// Nodes that are discovered get the first URL's settings, so the others may only repeat or omit them.
    fn agrees_with(&self, first: &Self) -> bool {
        let (own, firsts) = (self.info.redis_settings(), first.info.redis_settings());
        self.tls == first.tls
            && (self.service == first.service)
            && (own.username().is_none() || own.username() == firsts.username())
            && (own.password().is_none() || own.password() == firsts.password())
            && (own.db() == 0 || own.db() == firsts.db())
            && (self.parameters.is_empty() || self.parameters == first.parameters)
    }

    fn file(&self, parameter: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(path) = self.parameters.get(parameter) else { return Ok(None) };
        read_pem(Path::new(path), format_args!("the URL's `{parameter}` file")).map(Some)
    }

    fn tls(&self, ca_file: Option<&Path>) -> Result<Option<TlsConnector>, Error> {
        let root_cert = match (self.file("ca")?, ca_file) {
            (None, Some(path)) => Some(read_pem(path, format_args!("the CA file {}", path.display()))?),
            (from_url, _) => from_url,
        };
        let client_tls = match (self.file("cert")?, self.file("key")?) {
            (Some(client_cert), Some(client_key)) => Some((client_cert, client_key)),
            (None, None) => None,
            _ => return Err(invalid("the URL needs both `cert` and `key`, or neither")),
        };
        if !self.tls {
            return match root_cert.is_some() || client_tls.is_some() {
                true => Err(invalid("certificates were given, but the URL does not begin with rediss")),
                false => Ok(None),
            };
        }
        let mut roots = RootCertStore::empty();
        match root_cert {
            Some(pem) => {
                let added = certificates(&pem, "the CA file")?.into_iter().try_for_each(|it| roots.add(it));
                added.map_err(|error| invalid(format_args!("the CA file: {error}")))?;
            }
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        // A program that has chosen a provider of its own keeps it.
        let provider =
            CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(invalid)?.with_root_certificates(roots);
        let config = match client_tls {
            Some((cert, key)) => {
                let key = PrivateKeyDer::from_pem_slice(&key)
                    .map_err(|_| invalid("the URL's `key` file holds no PEM private key"))?;
                let config = config.with_client_auth_cert(certificates(&cert, "the URL's `cert` file")?, key);
                config.map_err(|error| invalid(format_args!("the URL's `cert` and `key`: {error}")))?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Some(Arc::new(config).into()))
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| invalid(format_args!("{what} holds no PEM certificate, or a damaged one")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(urls: &str) -> Result<Config, Error> {
        Config::parse(urls, Options::default())
    }

    #[test]
    fn later_urls_take_the_settings_of_the_first() {
        let config = parse(" REDIS://app:p%2Cw@a:1/2 , redis://[::1],\r\n").unwrap();
        assert_eq!(config.seeds.iter().map(Address::to_string).collect::<Vec<_>>(), ["a:1", "[::1]:6379"]);
        let login = &config.dialer.login;
        assert_eq!((login.username(), login.password(), login.db()), (Some("app"), Some("p,w"), 2));
    }

    #[test]
    fn sentinels_have_a_login_of_their_own() {
        let config = parse("redis+sentinel://:data@s/main/3?sentinel_password=watch").unwrap();
        let (seed, sentinel) = (&config.seeds[0], config.sentinel.unwrap());
        assert_eq!((seed.port, sentinel.service.as_str()), (26379, "main"));
        let (data, watch) = (&config.dialer.login, &sentinel.dialer.login);
        assert_eq!((data.password(), data.db()), (Some("data"), 3));
        assert_eq!((watch.password(), watch.db()), (Some("watch"), 0));
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (urls, cause) in [
            ("", "no URL"),
            ("http://:hunter2@a", "must begin"),
            ("redis://:hunter2,x@a", "percent-encode"),
            ("redis://a:1/hunter2@b", "database"),
            ("redis://a:1?hunter2@b", "parameters"),
            ("redis://a:1#hunter2@b", "parameters"),
            ("redis://:hunter2@a,redis://:other@b", "URL 2 differs"),
            ("redis+sentinel://:hunter2@a", "name the primary"),
            ("rediss://:hunter2@a?ca=/no/such/file", "`ca` file"),
            ("rediss://:hunter2@a?ca=Cargo.toml", "no PEM"),
            ("rediss://:hunter2@a?cert=Cargo.toml", "both"),
            ("rediss://:hunter2@a?cert=Cargo.toml&key=Cargo.toml", "no PEM private key"),
            ("redis://:hunter2@a?ca=Cargo.toml", "rediss"),
        ] {
            let error = parse(urls).err().expect(urls).to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{urls}: {error}");
        }
    }

    #[test]
    fn fuzz_no_error_repeats_a_urls_password() {
        let samples = [
            "redis://app:hunter2@a:6379/1,redis://b:2",
            "rediss://:hunter2@[::1]:7000",
            "redis+sentinel://:hunter2@a:26379/main",
        ];
        rsc_testkit::fuzz(&samples, |bytes| {
            if let Err(error) = parse(&String::from_utf8_lossy(bytes)) {
                assert!(!error.to_string().contains("hunter2"), "{error}");
            }
        });
    }
}
