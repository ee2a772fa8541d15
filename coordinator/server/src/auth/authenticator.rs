//! Checks credentials against the users, and limits how fast each user may make changes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rsc_protocol::http::{Credentials, ErrorCode, PREFIX};
use tokio::time::{Instant, timeout_at};

use super::hasher::Hasher;
use super::login_throttle::{LoginThrottle, VerifiedPassword};
use super::store::{AuthStore, User};
use crate::error::{Error, Result};
use crate::limits;
use crate::rate::{Rate, RateLimiter};
use crate::sync::lock;

pub(crate) enum Credential {
    Token(String),
    Password(Credentials),
}

pub(crate) fn unauthorized(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorCode::Unauthorized,
        format!("{cause}; sign in with `rscctl login` or POST {PREFIX}/auth/login"),
    )
}

/// One node's caches and rate limits. None of it is replicated.
pub(crate) struct Authenticator {
    pub(crate) hasher: Hasher,
    pub(crate) token_life: Duration,
    login_throttle: LoginThrottle,
    changes_per_second: u32,
    changes: Mutex<HashMap<String, RateLimiter>>,
}

impl Authenticator {
    pub(crate) fn new(token_life: Duration, changes_per_second: u32) -> Self {
        let (hasher, login_throttle) = (Hasher::new(), LoginThrottle::new());
        Self { hasher, token_life, login_throttle, changes_per_second, changes: Mutex::default() }
    }

    /// The user whom `credential` identifies. A password is throttled if its `client` is given.
    pub(crate) async fn authenticate(
        &self,
        store: &AuthStore,
        credential: &Credential,
        client: Option<(IpAddr, &VerifiedPassword)>,
        deadline: Instant,
    ) -> Result<Arc<User>> {
        let Credentials { username, password } = match credential {
            Credential::Token(token) => return store.bearer(token).cloned().map_err(unauthorized),
            Credential::Password(credentials) => credentials,
        };
        let user = store.user(username);
        let matches = async {
            match client {
                Some(client) => {
                    self.login_throttle.check(&self.hasher, client, (username, user), password).await
                }
                None => self.hasher.verify(user, password).await,
            }
        };
        let busy = |_| Error::rate_limited("too many passwords wait to be checked");
        let matches = timeout_at(deadline - limits::MARGIN, Box::pin(matches)).await.map_err(busy)?;
        user.filter(|_| matches).cloned().ok_or_else(|| unauthorized("wrong user name or password"))
    }

    pub(crate) fn count_change(&self, user: &str) -> Result<()> {
        let per_second = self.changes_per_second;
        let Some(every) = Duration::from_secs(1).checked_div(per_second) else { return Ok(()) };
        let rate = Rate { every, burst: per_second.saturating_mul(limits::CHANGE_BURST_SECONDS) };
        let (now, mut changes) = (Instant::now(), lock(&self.changes));
        if !changes.contains_key(user) {
            changes.retain(|_, limiter| !limiter.is_full(now));
        }
        if changes.entry(user.to_owned()).or_default().try_acquire(rate, now) {
            return Ok(());
        }
        Err(Error::rate_limited(format!(
            "user {user:?} is over the limit of {per_second} changes a second (--change-rate)"
        )))
    }
}
