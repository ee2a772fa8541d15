//! Which cluster a command talks to, and as whom.
//!
//! `RSC_TOKEN` wins over `RSC_PASSWORD`, and that over a stored login. A stored token goes only to the cluster
//! that issued it.

use anyhow::{Context, Result, bail};
use rsc::api::Change;
use rsc::{Admin, Client, ClientBuilder, CredentialsProvider};
use rsc_redis::{Options, Redis};

use crate::token_store::TokenStore;

/// It has no `Debug`, because a Redis URL may hold a password.
#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The coordinators, separated by commas; one live node is enough [default: those of the last login]
    #[arg(long, env = "RSC_URL", global = true, hide_env_values = true, value_name = "URLS")]
    url: Option<String>,
    /// PEM certificates to trust for the coordinators, in place of the system's
    #[arg(long, env = "RSC_CA_FILE", global = true, value_name = "FILE")]
    ca_file: Option<String>,
    /// The coordinators' Redis, for the commands that read or write records and other data
    #[arg(long, env = "RSC_REDIS", global = true, hide_env_values = true, value_name = "URLS")]
    redis: Option<String>,
    /// PEM certificates to trust for Redis, in place of the system's
    #[arg(long, env = "RSC_REDIS_CA", global = true, value_name = "FILE")]
    redis_ca: Option<String>,
    /// A file with Redis's password, which is read again for each new connection
    #[arg(long, env = "RSC_REDIS_PASSWORD_FILE", global = true, value_name = "FILE")]
    redis_password_file: Option<String>,
}

/// A cluster's addresses, and the credentials for it.
pub(crate) struct Session {
    urls: String,
    ca_file: Option<String>,
    credentials: Credentials,
}

pub(crate) enum Credentials {
    Token(String),
    Password { username: String, password: String },
}

impl Session {
    pub(crate) fn builder(&self) -> ClientBuilder {
        self.builder_for(&self.urls)
    }

    /// For a node that the cluster itself has named.
    pub(crate) fn builder_for(&self, url: &str) -> ClientBuilder {
        let builder = match &self.credentials {
            Credentials::Token(token) => Client::builder(url).token(token),
            Credentials::Password { username, password } => {
                Client::builder(url).credentials(username, password)
            }
        };
        self.ca_file.iter().fold(builder, ClientBuilder::ca_file)
    }
}

/// Scripts often set a variable to nothing in place of unsetting it.
fn given(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}

impl Connection {
    pub(crate) fn urls(&self) -> Result<String> {
        match given(self.url.as_deref()) {
            Some(urls) => Ok(urls.to_owned()),
            None => TokenStore::open()?.latest_urls().context(
                "no cluster is named; set RSC_URL or pass --url (`rscctl dev` starts one and prints it)",
            ),
        }
    }

    pub(crate) fn session(&self) -> Result<Session> {
        let variable = |name| {
            let value = std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
            value.filter(|value| !value.trim().is_empty())
        };
        self.session_with(match ["RSC_TOKEN", "RSC_USERNAME", "RSC_PASSWORD"].map(variable) {
            [Some(token), ..] => Credentials::Token(token),
            [_, Some(username), Some(password)] => Credentials::Password { username, password },
            [_, None, None] => {
                let urls = self.urls()?;
                Credentials::Token(TokenStore::open()?.token_for(&urls, jiff::Timestamp::now())?)
            }
            _ => bail!("RSC_USERNAME and RSC_PASSWORD go together"),
        })
    }

    pub(crate) fn session_with(&self, credentials: Credentials) -> Result<Session> {
        Ok(Session {
            urls: self.urls()?,
            ca_file: given(self.ca_file.as_deref()).map(Into::into),
            credentials,
        })
    }

    pub(crate) fn redis(&self) -> Result<&str> {
        given(self.redis.as_deref()).context("records live in Redis; set RSC_REDIS or pass --redis")
    }

    fn redis_credentials(&self) -> Option<CredentialsProvider> {
        given(self.redis_password_file.as_deref()).map(CredentialsProvider::password_file)
    }

    /// A direct connection to Redis, bypassing the SDK. It connects on first use.
    pub(crate) fn direct_redis(&self) -> Result<Redis> {
        let mut options = Options::default();
        options.ca_file = given(self.redis_ca.as_deref()).map(Into::into);
        options.credentials = self.redis_credentials();
        Ok(Redis::lazy_with(self.redis()?, options)?)
    }

    pub(crate) async fn admin(&self) -> Result<Admin> {
        Ok(self.session()?.builder().connect().await?.admin())
    }

    /// A client that can also produce and consume.
    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(self.client_builder()?.connect().await?)
    }

    pub(crate) fn client_builder(&self) -> Result<ClientBuilder> {
        let builder = self.session()?.builder().redis(self.redis()?);
        let builder = self.redis_credentials().into_iter().fold(builder, ClientBuilder::redis_credentials);
        Ok(given(self.redis_ca.as_deref()).into_iter().fold(builder, ClientBuilder::redis_ca))
    }
}

/// A change request that names rscctl as its author.
pub(crate) fn change() -> Change {
    Change { requested_by: Some("rscctl".into()), ..Change::default() }
}
