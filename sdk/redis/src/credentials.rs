//! Where the user and the password for Redis come from. They are fetched again for every connection.
//!
//! A rotation cannot change Redis and every client's copy at one instant. So once a provider's password has
//! worked, a refusal counts as an outage for a while, which producers and consumers wait out.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use redis::RedisConnectionInfo;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::limits;
use crate::sync::lock;

/// A password for Redis, and perhaps a user.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    username: Option<String>,
    password: String,
}

impl Credentials {
    /// A user and its password or token.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: password.into() }
    }

    /// A password for the URL's user.
    pub fn password(password: impl Into<String>) -> Self {
        Self { username: None, password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

/// Gives the credentials for each new connection, and again if Redis refuses them.
#[derive(Clone)]
pub struct CredentialsProvider(Source);

#[derive(Clone)]
enum Source {
    File(PathBuf),
    Function(Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>),
}

impl CredentialsProvider {
    /// Calls `fetch`, which should keep what is slow to get: a process has several connections to each node.
    /// Its errors are logged, so they must hold no secret.
    pub fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self(Source::Function(Arc::new(move || {
            let fetching = fetch();
            Box::pin(async move { fetching.await.map_err(|error| error.to_string()) })
        })))
    }

    /// Reads the password from a file that holds it on one line.
    pub fn password_file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    async fn fetch(&self) -> Result<Credentials, Error> {
        match &self.0 {
            Source::File(path) => read_password(path),
            Source::Function(fetch) => fetch().await.map_err(|error| {
                Error::new(ErrorKind::Unavailable, format_args!("the credentials provider failed: {error}"))
            }),
        }
    }
}

impl fmt::Debug for CredentialsProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Source::File(_) => "the password file",
            Source::Function(_) => "the credentials provider",
        })
    }
}

/// No error names the path, in case the password itself was given in its place.
fn read_password(path: &Path) -> Result<Credentials, Error> {
    let invalid = |problem: &str| Error::new(ErrorKind::Invalid, format_args!("the password file {problem}"));
    let (mut bytes, most) = (Vec::new(), limits::PASSWORD_FILE_BYTES);
    let read = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| invalid(&format!("cannot be read: {error}")))? > most {
        return Err(invalid(&format!("is over {most} bytes")));
    }
    let text = String::from_utf8(bytes).map_err(|_| invalid("is not UTF-8"))?;
    match text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']) {
        "" => Err(invalid("is empty")),
        lines if lines.contains('\n') => Err(invalid("has more than one line")),
        password => Ok(Credentials::password(password)),
    }
}

/// How to sign in to the nodes of one kind.
pub(crate) struct Authenticator {
    /// From the URL.
    pub fixed: RedisConnectionInfo,
    provider: Option<CredentialsProvider>,
    state: Mutex<AuthState>,
}

#[derive(Clone, Copy)]
enum AuthState {
    NeverAccepted,
    Accepted,
    RefusedSince(Instant),
}

impl Authenticator {
    pub(crate) fn new(
        fixed: RedisConnectionInfo,
        provider: Option<CredentialsProvider>,
    ) -> Result<Self, Error> {
        if let Some(provider) = &provider {
            if fixed.password().is_some() {
                let problem = format_args!("both the URL and {provider:?} give a password; keep one");
                return Err(Error::new(ErrorKind::Invalid, problem));
            }
            if let Source::File(path) = &provider.0 {
                read_password(path)?;
            }
        }
        Ok(Self { fixed, provider, state: Mutex::new(AuthState::NeverAccepted) })
    }

    /// Calls `connect` with the present credentials, and once more if they were refused and have changed.
    pub(crate) async fn sign_in<T, F: Future<Output = Result<T, Error>>>(
        &self,
        connect: impl Fn(RedisConnectionInfo) -> F,
    ) -> Result<T, Error> {
        let Some(provider) = &self.provider else { return connect(self.fixed.clone()).await };
        let connect_as = |Credentials { username, password }| {
            let login = self.fixed.clone().set_password(password);
            connect(username.into_iter().fold(login, RedisConnectionInfo::set_username))
        };
        let is_refusal = |error: &Error| error.kind() == ErrorKind::Auth;

        let first = provider.fetch().await.map_err(|error| self.during_rotation(error))?;
        let mut outcome = connect_as(first.clone()).await;
        if outcome.as_ref().is_err_and(is_refusal)
            && let Some(second) = provider.fetch().await.ok().filter(|second| *second != first)
        {
            outcome = connect_as(second).await;
        }
        match outcome {
            Ok(_) => *lock(&self.state) = AuthState::Accepted,
            Err(error) if is_refusal(&error) => {
                return Err(self.during_rotation(error.about(format_args!("from {provider:?}"))));
            }
            Err(_) => {}
        }
        outcome
    }

    /// Makes the error retryable if the cause may only be that the provider does not have the new password yet.
    fn during_rotation(&self, error: Error) -> Error {
        let mut state = lock(&self.state);
        if let AuthState::Accepted = *state {
            *state = AuthState::RefusedSince(Instant::now());
        }
        match *state {
            AuthState::RefusedSince(since)
                if since.elapsed() < limits::ROTATION_GRACE && !error.is_retryable() =>
            {
                Error::new(ErrorKind::Unavailable, format_args!("waiting for a new password, as {error}"))
            }
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refusal_is_waited_out_only_for_a_while_after_the_password_worked() {
        let provider = CredentialsProvider::new(async || Ok::<_, Error>(Credentials::password("a")));
        let login = Authenticator::new(RedisConnectionInfo::default(), Some(provider)).unwrap();
        let refused = async || {
            let refuse = |_| async { Err::<(), _>(Error::new(ErrorKind::Auth, "WRONGPASS")) };
            login.sign_in(refuse).await.unwrap_err().kind()
        };
        assert_eq!(refused().await, ErrorKind::Auth);
        login.sign_in(|_| async { Ok(()) }).await.unwrap();
        assert_eq!(refused().await, ErrorKind::Unavailable);
        *lock(&login.state) = AuthState::RefusedSince(Instant::now() - limits::ROTATION_GRACE);
        assert_eq!(refused().await, ErrorKind::Auth);
    }
}
