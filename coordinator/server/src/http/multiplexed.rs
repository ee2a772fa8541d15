//! What the requests of one multiplexed connection share: its credentials and, on a follower, a channel to the leader.
//!
//! The credentials are those of the upgrade, and each request is checked against them anew. So an expired token, a
//! removed user or a lost role takes effect as it does for any other request.

use std::sync::{Arc, Mutex};

use axum::http::HeaderValue;
use jiff::Timestamp;
use rsc_multiplex::Channel;

use crate::auth::{AuthStore, User};
use crate::error::Result;
use crate::net::CountedForward;
use crate::sync::lock;

pub(super) struct Multiplexed {
    pub(super) authorization: HeaderValue,
    /// `None` for a password.
    token: Option<String>,
    verified: Mutex<Option<VerifiedToken>>,
    upstream: Mutex<Option<Upstream>>,
}

/// Among a request's extensions, says that there is no room to hold it.
#[derive(Clone, Copy)]
pub(super) struct NotHeld;

/// The verdict on a token stands until it expires or the users change.
struct VerifiedToken {
    user: Arc<User>,
    revision: u64,
    expires_at: i64,
}

struct Upstream {
    leader: String,
    channel: Channel,
    _counted: Option<CountedForward>,
}

impl Multiplexed {
    pub(super) fn new(authorization: HeaderValue, token: Option<String>) -> Self {
        Self { authorization, token, verified: Mutex::default(), upstream: Mutex::default() }
    }

    /// The token's user, if it is valid. Otherwise the full check says why not.
    pub(super) fn user(&self, auth: &AuthStore) -> Option<Arc<User>> {
        let (mut verified, revision) = (lock(&self.verified), auth.revision());
        let stands =
            |it: &VerifiedToken| it.revision == revision && Timestamp::now().as_second() < it.expires_at;
        if !verified.as_ref().is_some_and(stands) {
            let found = auth.bearer_until(self.token.as_ref()?).ok();
            *verified =
                found.map(|(user, expires_at)| VerifiedToken { user: user.clone(), revision, expires_at });
        }
        verified.as_ref().map(|it| it.user.clone())
    }

    /// The channel on which to forward to `leader`. `open` makes one if there is none.
    pub(super) fn upstream(
        &self,
        leader: &str,
        open: impl FnOnce() -> Result<(Channel, Option<CountedForward>)>,
    ) -> Result<Channel> {
        let mut upstream = lock(&self.upstream);
        if let Some(current) = upstream.as_ref().filter(|it| it.leader == leader && it.channel.is_current()) {
            return Ok(current.channel.clone());
        }
        // First, so that the old one's place in the quotas is free.
        *upstream = None;
        let (channel, _counted) = open()?;
        *upstream = Some(Upstream { leader: leader.to_owned(), channel: channel.clone(), _counted });
        Ok(channel)
    }
}
