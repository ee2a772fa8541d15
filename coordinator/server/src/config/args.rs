//! Resolves the settings of `serve`: a flag, else its `RSC_*` variable, else its key in the file.
//!
//! Secrets are never flags, which `ps` would show.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use rsc_consensus::Timings;
use url::Url;

use super::file::{ConfigError, File, read_text};
use super::settings::{Config, LogFormat, TlsFiles};
use super::values::{Address, LogFilter, Peer, RaftHeartbeat, RequestMemory, TokenLife};
use crate::limits;

/// The arguments of `rsc-coordinator serve`. They have no `Debug`, because a Redis URL may hold a password.
#[derive(Clone, clap::Args)]
#[command(after_help = "Secrets come from RSC_ADMIN_PASSWORD and RSC_CLUSTER_SECRET, or from their files.")]
pub struct Serve {
    /// A TOML file with any of these settings, under the names of their flags
    #[arg(long, env = "RSC_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// This node's id among the peers [default without --peers: 1]
    #[arg(long, env = "RSC_NODE_ID", value_name = "ID")]
    node_id: Option<u64>,
    /// Where to serve clients and peers [default: 127.0.0.1:8080]
    #[arg(long, env = "RSC_LISTEN", value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// Where this node keeps its copy of the metadata
    #[arg(long, env = "RSC_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Redis, or one or more nodes of a Redis Cluster
    #[arg(long, env = "RSC_REDIS", hide_env_values = true, value_name = "URL", value_delimiter = ',', num_args = 1..)]
    redis: Vec<String>,
    /// PEM certificates to trust for Redis, in place of the system's
    #[arg(long, env = "RSC_REDIS_CA", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
    /// A file with Redis's password, which is read again for each new connection
    #[arg(long, env = "RSC_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// Every node of the cluster, this one too [default: a cluster of one]
    #[arg(long, env = "RSC_PEERS", value_name = "ID=URL", value_delimiter = ',', num_args = 1..)]
    peers: Vec<Peer>,
    /// With an empty data directory, wait to be taken into a running cluster, and never found one
    #[arg(long, env = "RSC_JOIN", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    join: Option<bool>,
    /// A file with the secret that the nodes share, in place of RSC_CLUSTER_SECRET
    #[arg(long, env = "RSC_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// A file with a second secret that peers may use during a rotation, in place of RSC_CLUSTER_SECRET_ALSO
    #[arg(long, env = "RSC_CLUSTER_SECRET_ALSO_FILE", value_name = "FILE")]
    cluster_secret_also_file: Option<PathBuf>,
    /// A file with the first password of the user `admin`, in place of RSC_ADMIN_PASSWORD
    #[arg(long, env = "RSC_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    admin_password_file: Option<PathBuf>,
    /// Replace the stored password of `admin` with this node's, which ends all of its tokens
    #[arg(long, env = "RSC_RESET_ADMIN_PASSWORD", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    reset_admin_password: Option<bool>,
    /// This node's PEM certificate, followed by any intermediate ones. It turns TLS on
    #[arg(long, env = "RSC_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, env = "RSC_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// PEM certificates to trust for peers, in place of the system's
    #[arg(long, env = "RSC_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback, or call peers, without TLS, so that passwords and tokens cross the network in the clear
    #[arg(long, env = "RSC_ALLOW_PLAINTEXT", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_plaintext: Option<bool>,
    /// How long a token from this node lasts [default: 7d]
    #[arg(long, env = "RSC_TOKEN_LIFE", value_name = "TIME")]
    token_life: Option<TokenLife>,
    /// Changes a second for each user, who may make 30 seconds' worth at once; 0 for no limit [default: 100]
    #[arg(long, env = "RSC_CHANGE_RATE", value_name = "N")]
    change_rate: Option<u32>,
    /// Memory for users' members, open requests and unread replies; one user gets half [default: 256]
    #[arg(long, env = "RSC_REQUEST_MEMORY", value_name = "MIB")]
    request_memory: Option<RequestMemory>,
    /// Connections of users [default: what the limits on open files and on memory allow, up to 65536]
    #[arg(long, env = "RSC_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroUsize>,
    /// Connections of users from one address [default: 3/4 of --max-connections]
    #[arg(long, env = "RSC_MAX_CONNECTIONS_PER_ADDRESS", value_name = "N")]
    max_connections_per_address: Option<NonZeroUsize>,
    /// Raft entries between two snapshots [default: 5000]
    #[arg(long, env = "RSC_SNAPSHOT_EVERY", value_name = "N")]
    snapshot_every: Option<NonZeroU32>,
    /// The time between Raft heartbeats, up to 300ms. Elections wait in proportion [default: 75ms]
    #[arg(long, env = "RSC_RAFT_HEARTBEAT", value_name = "TIME")]
    raft_heartbeat: Option<RaftHeartbeat>,
    /// What to log, such as `debug` or `info,openraft=debug` [default: info]
    #[arg(long, env = "RSC_LOG", value_name = "FILTER")]
    log: Option<LogFilter>,
    /// `text` or `json` [default: text]
    #[arg(long, env = "RSC_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

fn missing(flag: &str) -> ConfigError {
    let variable = flag.to_ascii_uppercase().replace('-', "_");
    ConfigError(format!("--{flag} is required (or RSC_{variable}, or `{flag}` in the --config file)"))
}

/// An empty variable counts as unset, as Compose and systemd pass one for a missing value.
fn secret(variable: &str, file: Option<&Path>) -> Result<Option<String>, ConfigError> {
    let from_variable = match env::var(variable) {
        Ok(text) => Some(text).filter(|text| !text.is_empty()),
        Err(VarError::NotPresent) => None,
        Err(VarError::NotUnicode(_)) => return Err(ConfigError(format!("{variable} is not UTF-8"))),
    };
    let Some(path) = file else { return Ok(from_variable) };
    if from_variable.is_some() {
        return Err(ConfigError(format!(
            "both {variable} and its file {} are set; keep one",
            path.display()
        )));
    }
    match read_text(path)?.trim_matches(['\r', '\n']) {
        "" => Err(ConfigError(format!("{}, the file for {variable}, is empty", path.display()))),
        text => Ok(Some(text.to_owned())),
    }
}

fn distinct(listed: Vec<Peer>) -> Result<BTreeMap<u64, Url>, ConfigError> {
    let mut peers = BTreeMap::new();
    for Peer(id, url) in listed {
        if peers.values().any(|other| *other == url) {
            return Err(ConfigError(format!("--peers lists {url} twice")));
        }
        if peers.insert(id, url).is_some() {
            return Err(ConfigError(format!("--peers lists node {id} twice")));
        }
    }
    Ok(peers)
}

impl Serve {
    fn fill_from(&mut self, mut file: File) -> Result<(), ConfigError> {
        file.fill("node-id", &mut self.node_id)?;
        file.fill("listen", &mut self.listen)?;
        file.fill("data-dir", &mut self.data_dir)?;
        file.fill_list("redis", &mut self.redis)?;
        file.fill("redis-ca", &mut self.redis_ca)?;
        file.fill("redis-password-file", &mut self.redis_password_file)?;
        file.fill_list("peers", &mut self.peers)?;
        file.fill("join", &mut self.join)?;
        file.fill("cluster-secret-file", &mut self.cluster_secret_file)?;
        file.fill("cluster-secret-also-file", &mut self.cluster_secret_also_file)?;
        file.fill("admin-password-file", &mut self.admin_password_file)?;
        file.fill("reset-admin-password", &mut self.reset_admin_password)?;
        file.fill("tls-cert", &mut self.tls_cert)?;
        file.fill("tls-key", &mut self.tls_key)?;
        file.fill("tls-ca", &mut self.tls_ca)?;
        file.fill("allow-plaintext", &mut self.allow_plaintext)?;
        file.fill("token-life", &mut self.token_life)?;
        file.fill("change-rate", &mut self.change_rate)?;
        file.fill("request-memory", &mut self.request_memory)?;
        file.fill("max-connections", &mut self.max_connections)?;
        file.fill("max-connections-per-address", &mut self.max_connections_per_address)?;
        file.fill("snapshot-every", &mut self.snapshot_every)?;
        file.fill("raft-heartbeat", &mut self.raft_heartbeat)?;
        file.fill("log", &mut self.log)?;
        file.fill("log-format", &mut self.log_format)?;
        file.finish()
    }

    pub(crate) fn resolve(mut self) -> Result<Config, ConfigError> {
        if let Some(path) = &self.config {
            self.fill_from(File::open(path)?)?;
        }
        let peers = distinct(self.peers)?;
        let join = self.join.unwrap_or(false);
        let node_id =
            self.node_id.or((peers.is_empty() && !join).then_some(1)).ok_or_else(|| missing("node-id"))?;
        if !peers.is_empty() && !peers.contains_key(&node_id) {
            let listed = Vec::from_iter(peers.keys());
            return Err(ConfigError(format!(
                "--node-id {node_id} is not in --peers, which lists {listed:?}"
            )));
        }
        let data_dir = self.data_dir.filter(|dir| dir != Path::new("")).ok_or_else(|| missing("data-dir"))?;
        let redis = self.redis.iter().map(|url| url.trim().to_owned());
        let redis = Vec::from_iter(redis.filter(|url| !url.is_empty()));
        if redis.is_empty() {
            return Err(missing("redis"));
        }
        let cluster_secret = secret("RSC_CLUSTER_SECRET", self.cluster_secret_file.as_deref())?;
        if cluster_secret.is_none() && (peers.len() > 1 || join) {
            return Err(ConfigError(
                "set RSC_CLUSTER_SECRET (or --cluster-secret-file) to the same long random text on every node".into(),
            ));
        }
        let also = secret("RSC_CLUSTER_SECRET_ALSO", self.cluster_secret_also_file.as_deref())?;
        let tls = match (self.tls_cert, self.tls_key) {
            (Some(cert), Some(key)) => Some(TlsFiles { cert, key }),
            (None, None) => None,
            _ => return Err(ConfigError("--tls-cert and --tls-key go together".into())),
        };
        let allow_plaintext = self.allow_plaintext.unwrap_or(false);
        let tls_only = tls.is_some() && !allow_plaintext;
        if let Some((id, _)) = peers.iter().find(|(_, url)| tls_only && url.scheme() != "https") {
            return Err(ConfigError(format!("with --tls-cert, node {id} in --peers needs an https:// URL")));
        }
        let admin_password =
            secret("RSC_ADMIN_PASSWORD", self.admin_password_file.as_deref())?.ok_or_else(|| {
                ConfigError(
                    "set RSC_ADMIN_PASSWORD (or --admin-password-file): `admin` has no default password"
                        .into(),
                )
            })?;
        if admin_password.len() > limits::PASSWORD_BYTES {
            return Err(ConfigError(format!("RSC_ADMIN_PASSWORD is over {} bytes", limits::PASSWORD_BYTES)));
        }
        let default = Config::new(data_dir, redis, admin_password);
        let own_secret = cluster_secret.map_or(default.cluster_secrets, |secret| vec![secret]);
        Ok(Config {
            node_id,
            listen: self.listen.map_or(default.listen, |address| address.0),
            redis_ca: self.redis_ca,
            redis_password_file: self.redis_password_file,
            peers,
            join,
            cluster_secrets: own_secret.into_iter().chain(also).collect(),
            tls,
            tls_ca: self.tls_ca,
            allow_plaintext,
            token_life: self.token_life.map_or(default.token_life, |life| life.0),
            change_rate: self.change_rate.unwrap_or(default.change_rate),
            request_memory: self.request_memory.map_or(default.request_memory, |it| it.0),
            max_connections: self.max_connections.map(usize::from),
            max_connections_per_address: self.max_connections_per_address.map(usize::from),
            reset_admin_password: self.reset_admin_password.unwrap_or(false),
            snapshot_every: self.snapshot_every,
            timings: self.raft_heartbeat.map_or(default.timings, |it| Timings::with_heartbeat(it.0)),
            log: self.log.map_or(default.log, |log| log.0),
            log_format: self.log_format.unwrap_or(default.log_format),
            ..default
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_file_gives_settings_or_names_a_line_and_never_the_password() {
        use clap::{Args, Command, FromArgMatches};

        let sample = "node-id = 1\nlisten = \"a:1\"\r\nredis = [\"redis://:hunter2@b:2\"]\nlog = \"info,a=debug\"\n\
                      peers = \"1=https://a:1,2=https://[::1]:2\"\ntoken_life = \"12h\"\nchange-rate = 5\njoin = true\n";
        let blank =
            Serve::from_arg_matches(&Serve::augment_args(Command::new("serve")).get_matches_from([""]))
                .unwrap();
        rsc_testkit::fuzz(&[sample], |bytes| {
            let file = File::of(Path::new("c.toml"), &String::from_utf8_lossy(bytes));
            if let Err(ConfigError(said)) = file.and_then(|file| blank.clone().fill_from(file)) {
                assert!(bytes != sample.as_bytes() && !said.contains(":hunter2@"), "{said}");
                assert!(said.contains(", line "), "{said}");
            }
        });
    }
}
