//! From URLs to the settings of a connection.
//!
//! A URL may hold a password anywhere if it is malformed, so no error quotes any part of one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};
use url::Url;

use crate::credentials::{Authenticator, CredentialsProvider};
use crate::error::{Error, invalid};
use crate::limits;
use crate::tls::{PemFile, Tls};

const PARAMETERS: [&str; 7] = [
    "ca",
    "cert",
    "key",
    "password_file",
    "sentinel_username",
    "sentinel_password",
    "sentinel_password_file",
];

/// Settings that a URL does not carry.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The longest that one call takes, connecting and redirects included.
    pub timeout: Duration,
    /// A file of PEM certificates to trust in place of the system's. A URL's `?ca=FILE` overrides it.
    pub ca_file: Option<PathBuf>,
    /// Where the password comes from, if it can change. A URL's `?password_file=FILE` overrides it.
    pub credentials: Option<CredentialsProvider>,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: limits::CALL_TIMEOUT, ca_file: None, credentials: None }
    }
}

/// Where a node listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// A node that this one names. An empty host means this one's own.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Self {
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
pub(crate) struct Dialer {
    pub tls: Option<Arc<Tls>>,
    pub login: Arc<Authenticator>,
    pub timeout: Duration,
    /// Where replies to `XREAD` are cut short.
    pub entry_bytes: Option<usize>,
    /// Whether a replica outside a Cluster will do.
    pub accepts_replica: bool,
}

/// The Sentinels' name for the primary, and how to connect to them.
pub(crate) struct Sentinel {
    pub service: String,
    pub dialer: Dialer,
}

pub(crate) struct Config {
    /// Never empty. They are Sentinels if `sentinel` is set.
    pub seeds: Vec<Address>,
    pub dialer: Dialer,
    pub sentinel: Option<Sentinel>,
}

impl Config {
    pub(crate) fn parse(urls: &str, options: Options) -> Result<Self, Error> {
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
        let tls = first.tls(options.ca_file.as_deref(), seeds.iter().map(|seed| &*seed.address.host))?;
        let dialer = |login: RedisConnectionInfo, provider| {
            let login = login.set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
            let (tls, login) = (tls.clone(), Arc::new(Authenticator::new(login, provider)?));
            Ok::<_, Error>(Dialer { tls, login, timeout, entry_bytes: None, accepts_replica: false })
        };
        let password_file = |name: &str| first.parameters.get(name).map(CredentialsProvider::password_file);
        let sentinel = first.service.clone().map(|service| {
            let mut login = RedisConnectionInfo::default();
            if let Some(username) = first.parameters.get("sentinel_username") {
                login = login.set_username(username);
            }
            if let Some(password) = first.parameters.get("sentinel_password") {
                login = login.set_password(password);
            }
            dialer(login, password_file("sentinel_password_file")).map(|dialer| Sentinel { service, dialer })
        });
        let sentinel = sentinel.transpose()?;
        let provider = password_file("password_file").or(options.credentials);
        let dialer = dialer(first.info.redis_settings().clone(), provider)?;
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
        let (this, other) = (self.info.redis_settings(), first.info.redis_settings());
        self.tls == first.tls
            && (self.service == first.service)
            && (this.username().is_none() || this.username() == other.username())
            && (this.password().is_none() || this.password() == other.password())
            && (this.db() == 0 || this.db() == other.db())
            && (self.parameters.is_empty() || self.parameters == first.parameters)
    }

    fn tls<'a>(
        &self,
        ca_file: Option<&Path>,
        hosts: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Arc<Tls>>, Error> {
        let file = |parameter: &str| {
            let path = self.parameters.get(parameter)?.into();
            Some(PemFile { path, name: format!("the URL's `{parameter}` file") })
        };
        let ca_file = ca_file
            .map(|path| PemFile { path: path.into(), name: format!("the CA file {}", path.display()) });
        let files = [file("ca").or(ca_file), file("cert"), file("key")];
        if self.tls {
            Ok(Some(Arc::new(Tls::new(files, hosts)?)))
        } else if files.iter().any(Option::is_some) {
            Err(invalid("certificates were given, but the URL does not begin with rediss"))
        } else {
            Ok(None)
        }
    }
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
        let login = &config.dialer.login.fixed;
        assert_eq!((login.username(), login.password(), login.db()), (Some("app"), Some("p,w"), 2));
    }

    #[test]
    fn sentinels_have_a_login_of_their_own() {
        let config = parse("redis+sentinel://:data@s/main/3?sentinel_password=watch").unwrap();
        let (seed, sentinel) = (&config.seeds[0], config.sentinel.unwrap());
        assert_eq!((seed.port, sentinel.service.as_str()), (26379, "main"));
        let (data, watch) = (&config.dialer.login.fixed, &sentinel.dialer.login.fixed);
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
            ("redis://:hunter2@a?password_file=Cargo.toml", "keep one"),
            ("redis://a?password_file=hunter2", "password file cannot be read"),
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
