//! The tokens that `rscctl login` has stored. Only their owner can read the file, and a token is handed out
//! only for URLs of the cluster that issued it.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::limits::LOGINS;
use crate::private_file;

const VERSION: u32 = 1;
const FILE_NAME: &str = "logins.json";

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    /// The latest first.
    logins: Vec<Login>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Login {
    urls: Vec<String>,
    token: String,
    expires_at: Timestamp,
}

impl Login {
    pub(crate) fn new<'a>(urls: impl Iterator<Item = &'a str>, token: String, expires_at: Timestamp) -> Self {
        let mut distinct = Vec::new();
        for url in normalize(urls) {
            if !distinct.contains(&url) {
                distinct.push(url);
            }
        }
        Self { urls: distinct, token, expires_at }
    }
}

fn normalize<'a>(urls: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    urls.map(|url| url.trim().trim_end_matches('/').to_owned()).filter(|url| !url.is_empty())
}

pub(crate) struct TokenStore {
    /// Absent for a user without a home.
    directory: Option<PathBuf>,
    logins: Vec<Login>,
}

impl TokenStore {
    pub(crate) fn open() -> Result<Self> {
        let configured =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        match configured.or_else(|| Some(std::env::home_dir()?.join(".config"))) {
            Some(config) => Self::open_in(&config.join("rscctl")),
            None => Ok(Self { directory: None, logins: Vec::new() }),
        }
    }

    fn open_in(directory: &Path) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let read = || -> Result<_> {
            let file: File = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(
                file.version == VERSION,
                "it has version {}, and this rscctl reads {VERSION}",
                file.version
            );
            Ok(file.logins)
        };
        let logins = read().with_context(|| {
            format!("cannot read {} (delete it and run `rscctl login` again)", path.display())
        })?;
        Ok(Self { directory: Some(directory.to_owned()), logins })
    }

    pub(crate) fn latest_urls(&self) -> Option<String> {
        self.logins.first().map(|login| login.urls.join(","))
    }

    /// Every one of `urls` may be sent the token, so every one must belong to its cluster.
    pub(crate) fn token_for(&self, urls: &str, now: Timestamp) -> Result<String> {
        let login = self
            .logins
            .iter()
            .find(|login| normalize(urls.split(',')).all(|url| login.urls.contains(&url)))
            .context("not signed in to this cluster; run `rscctl login`, or set RSC_TOKEN")?;
        ensure!(now < login.expires_at, "the login expired at {:.0}; run `rscctl login`", login.expires_at);
        Ok(login.token.clone())
    }

    /// Replaces the login of the same cluster, and returns the file's path.
    pub(crate) fn save(&mut self, login: Login) -> Result<PathBuf> {
        let directory = self.directory.as_ref().context("there is no home directory; set XDG_CONFIG_HOME")?;
        let mut logins = std::mem::take(&mut self.logins);
        logins.retain(|old| !old.urls.iter().any(|url| login.urls.contains(url)));
        logins.insert(0, login);
        logins.truncate(LOGINS);
        let file = File { version: VERSION, logins };

        let path = directory.join(FILE_NAME);
        let write = || -> Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            private_file::write(&path, &serde_json::to_vec_pretty(&file)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        self.logins = file.logins;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixture() -> TokenStore {
        TokenStore::open_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1")).unwrap()
    }

    fn day(date: &str) -> Timestamp {
        format!("{date}T00:00:00Z").parse().unwrap()
    }

    #[test]
    fn a_version_1_file_gives_each_cluster_its_own_token() {
        let store = fixture();
        assert_eq!(store.latest_urls().unwrap(), "http://a1:8080,http://a2:8080");
        assert_eq!(store.token_for("http://a2:8080/, http://a1:8080", day("2030-01-01")).unwrap(), "token-a");
        assert_eq!(store.token_for("http://b1:8080", day("2030-01-01")).unwrap(), "token-b");
    }

    #[test]
    fn a_token_is_withheld_if_any_url_is_foreign() {
        for urls in ["http://c1:8080", "http://a1:8080,http://c1:8080", "http://a1:8080,http://b1:8080"] {
            let error = fixture().token_for(urls, day("2030-01-01")).unwrap_err();
            assert!(error.to_string().contains("not signed in to this cluster"), "{urls}: {error}");
        }
    }

    #[test]
    fn an_expired_login_says_so() {
        let error = fixture().token_for("http://a1:8080", day("2031-01-01")).unwrap_err();
        assert!(error.to_string().contains("expired"), "{error}");
    }
}
