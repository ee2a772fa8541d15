//! A node's settings, complete and consistent. They have no `Debug`, as they hold secrets.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use rsc_consensus::Timings;
use tracing_subscriber::filter::{LevelFilter, Targets};
use url::Url;

use crate::limits;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) node_id: u64,
    pub(crate) listen: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) redis: Vec<String>,
    pub(crate) redis_ca: Option<PathBuf>,
    pub(crate) redis_password_file: Option<PathBuf>,
    /// Empty for a cluster of one, whose URL is known only once it listens.
    pub(crate) peers: BTreeMap<u64, Url>,
    pub(crate) join: bool,
    /// At least one. The first signs, and a peer may use any.
    pub(crate) cluster_secrets: Vec<String>,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) tls_ca: Option<PathBuf>,
    pub(crate) allow_plaintext: bool,
    pub(crate) token_life: Duration,
    pub(crate) change_rate: u32,
    /// In bytes.
    pub(crate) request_memory: usize,
    pub(crate) max_connections: Option<usize>,
    pub(crate) max_connections_per_address: Option<usize>,
    pub(crate) admin_password: String,
    pub(crate) reset_admin_password: bool,
    pub(crate) snapshot_every: Option<NonZeroU32>,
    pub(crate) timings: Timings,
    pub(crate) log: Targets,
    pub(crate) log_format: LogFormat,
}

impl Config {
    /// A cluster of one with the default of every other setting. It reads nothing from the environment.
    pub(crate) fn new(data_dir: PathBuf, redis: Vec<String>, admin_password: String) -> Self {
        Self {
            node_id: 1,
            listen: limits::LISTEN.into(),
            data_dir,
            redis,
            redis_ca: None,
            redis_password_file: None,
            peers: BTreeMap::new(),
            join: false,
            // A lone node has no peer to let in, so nobody needs to know its secret.
            cluster_secrets: vec![uuid::Uuid::new_v4().to_string()],
            tls: None,
            tls_ca: None,
            allow_plaintext: false,
            token_life: limits::TOKEN_LIFE,
            change_rate: limits::CHANGE_RATE,
            request_memory: limits::REQUEST_MEMORY,
            max_connections: None,
            max_connections_per_address: None,
            admin_password,
            reset_admin_password: false,
            snapshot_every: None,
            timings: Timings::default(),
            log: Targets::new().with_default(LevelFilter::INFO),
            log_format: LogFormat::Text,
        }
    }

    /// Whether this node refuses to call a peer without TLS.
    pub(crate) fn is_tls_only(&self) -> bool {
        self.tls.is_some() && !self.allow_plaintext
    }
}

#[derive(Clone)]
pub(crate) struct TlsFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

#[derive(Clone, Copy)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
