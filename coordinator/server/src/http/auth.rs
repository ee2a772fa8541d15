//! Who may call a route. A handler gets its [`Call`] only from one of these extractors, so none can forget
//! the check, and a body is read only after it.
//!
//! A role is needed on the stream in the route's path, and on every stream if the path names none. So a route
//! is closed to limited users until it opts in, with [`Lister`], to filtering for them.
//!
//! Credentials are accepted on this node's own copy of the users, which works without a quorum, and again by
//! the leader. They are refused only once that copy is known to be current.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rsc_protocol::StreamName;
use rsc_protocol::http::{Credentials, ErrorCode, PREFIX};
use tokio::time::{Instant, timeout_at};

use super::audit::Deed;
use super::call::Call;
use super::internal;
use super::reply::ApiError;
use crate::access::{Access, Guesses, Reach, Role, User};
use crate::app::App;
use crate::bounds;
use crate::budget::Exhausted;
use crate::port::Crowded;
use crate::rate::{Allowance, Rate};
use crate::sync::lock;

/// What this node keeps in order to let callers in.
pub(crate) struct Gate {
    pub(super) token_life: Duration,
    guesses: Guesses,
    changes_per_second: u32,
    changes: Mutex<HashMap<String, Allowance>>,
    /// When the leader was last asked, with success, for the users' revision.
    pub(super) asked: tokio::sync::Mutex<Option<Instant>>,
}

impl Gate {
    pub(crate) fn new(token_life: Duration, changes_per_second: u32) -> Self {
        let (changes, asked) = Default::default();
        Self { token_life, guesses: Guesses::new(), changes_per_second, changes, asked }
    }

    fn count_change(&self, user: &str) -> Result<(), ApiError> {
        let per_second = self.changes_per_second;
        let Some(every) = Duration::from_secs(1).checked_div(per_second) else { return Ok(()) };
        let rate = Rate { every, burst: per_second.saturating_mul(bounds::CHANGE_BURST_SECONDS) };
        let (now, mut changes) = (Instant::now(), lock(&self.changes));
        if !changes.contains_key(user) {
            changes.retain(|_, allowance| !allowance.is_full(now));
        }
        if changes.entry(user.to_owned()).or_default().spend(rate, now) {
            return Ok(());
        }
        Err(too_many(format!(
            "user {user:?} is over the limit of {per_second} changes a second (--change-rate)"
        )))
    }
}

pub(super) enum Proof {
    Token(String),
    Password(Credentials),
}

fn unauthorized(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        ErrorCode::Unauthorized,
        format!("{cause}; sign in with `rscctl login` or POST {PREFIX}/auth/login"),
    )
}

fn too_many(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::RateLimitExceeded, format!("{cause}; try again in a second"))
}

impl From<Crowded> for ApiError {
    fn from(crowded: Crowded) -> Self {
        too_many(crowded)
    }
}

impl From<Exhausted> for ApiError {
    fn from(exhausted: Exhausted) -> Self {
        too_many(exhausted)
    }
}

impl Proof {
    pub(super) fn parse(header: &HeaderValue) -> Option<Self> {
        let (scheme, value) = header.to_str().ok()?.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Self::Token(value.trim().to_owned())),
            "basic" => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
                let (username, password) = pair.split_once(':')?;
                Some(Self::Password(Credentials { username: username.into(), password: password.into() }))
            }
            _ => None,
        }
    }
}

/// Any of `roles` within `reach`, or just to be a user if there are no roles.
fn require(user: &User, roles: &[Role], reach: Reach<'_>) -> Result<(), ApiError> {
    if roles.is_empty() || roles.iter().any(|&role| user.has(role, reach)) {
        return Ok(());
    }
    let needed = Vec::from_iter(roles.iter().map(|role| role.name())).join(" or ");
    let place = match reach {
        Reach::Everywhere => " on every stream".to_owned(),
        Reach::Stream(stream) => format!(" on stream {stream:?}"),
        Reach::Somewhere => String::new(),
    };
    Err(ApiError::new(ErrorCode::Forbidden, format!("user {:?} lacks the role {needed}{place}", user.name)))
}

impl Call {
    async fn check(&self, access: &Access, proof: &Proof) -> Result<Arc<User>, ApiError> {
        let Credentials { username, password } = match proof {
            Proof::Token(token) => return access.bearer(token).cloned().map_err(unauthorized),
            Proof::Password(credentials) => credentials,
        };
        let (app, user) = (&self.app, access.user(username));
        lock(&self.trail).user = user.map(|user| user.name.clone());
        let matches = async {
            // The node that sent a hop has already paced its client.
            match self.connection.as_ref().filter(|_| self.hop.is_none()) {
                Some(client) => {
                    let from = (client.origin(), &client.proven);
                    app.gate.guesses.check(&app.hasher, from, (username, user), password).await
                }
                None => app.hasher.verify(user, password).await,
            }
        };
        let busy = |_| too_many("too many passwords wait to be checked");
        let matches = timeout_at(self.deadline - bounds::MARGIN, Box::pin(matches)).await.map_err(busy)?;
        user.filter(|_| matches).cloned().ok_or_else(|| unauthorized("wrong user name or password"))
    }

    async fn authorize(
        &self,
        proof: &Proof,
        roles: &[Role],
        reach: Reach<'_>,
    ) -> Result<Arc<User>, ApiError> {
        let judge = async |access: Arc<Access>| {
            let user = self.check(&access, proof).await?;
            lock(&self.trail).user = Some(user.name.clone());
            require(&user, roles, reach).map(|()| user)
        };
        let access = self.app.replica.access();
        let revision = access.revision();
        let verdict = judge(access).await;
        if verdict.as_ref().is_err_and(|error| error.code != ErrorCode::RateLimitExceeded) {
            // Rare steps go on the heap: a held request keeps the room of its largest one.
            Box::pin(internal::catch_up(&self.app, 1, self.deadline)).await?;
            self.check_cluster()?;
            let access = self.app.replica.access();
            if access.revision() != revision {
                return judge(access).await;
            }
        }
        verdict
    }

    pub(super) async fn identify(&self, proof: &Proof) -> Result<Arc<User>, ApiError> {
        self.authorize(proof, &[], Reach::Somewhere).await
    }

    /// The user in the `Authorization` header, if they have one of `roles` within `reach`.
    pub(super) async fn caller(&self, roles: &[Role], reach: Reach<'_>) -> Result<Arc<User>, ApiError> {
        let header = self
            .headers
            .get(AUTHORIZATION)
            .ok_or_else(|| unauthorized("there is no Authorization header"))?;
        let proof = Proof::parse(header).ok_or_else(|| {
            unauthorized("the Authorization header is neither `Bearer TOKEN` nor valid `Basic`")
        })?;
        self.authorize(&proof, roles, reach).await
    }

    /// Whether a list may show this stream to the caller.
    pub(super) fn may_read(&self, stream: &StreamName) -> bool {
        self.user.as_ref().is_some_and(|user| user.has(Role::Read, Reach::Stream(stream.as_str())))
    }

    /// The one place where a request's stream is taken for the check of its roles.
    async fn admit(&mut self, roles: &[Role], reach: Option<Reach<'static>>) -> Result<(), ApiError> {
        let in_path = || self.param("streamPrefix").map_or(Reach::Everywhere, Reach::Stream);
        let user = self.caller(roles, reach.unwrap_or_else(in_path)).await?;
        if let Some(connection) = &self.connection {
            connection.count_as_user(&user.name)?;
            let client = self.hop.as_ref().and_then(|hop| hop.client);
            self.counted_hop = client.map(|client| connection.count_hop(client, &user.name)).transpose()?;
        }
        // What a member posts is its heartbeat, which must never be held back.
        let deed = match roles {
            [Role::Member] => None,
            _ if !self.method.is_safe() => Some(Deed::Change),
            [Role::Admin] => Some(Deed::AdminRead),
            _ => None,
        };
        if deed.is_some() && self.hop.is_none() {
            self.app.gate.count_change(&user.name)?;
        }
        lock(&self.trail).deed = deed;
        self.user = Some(user);
        Ok(())
    }
}

macro_rules! callers {
    ($($(#[$doc:meta])* $name:ident, $limit:ident, |$call:ident| $check:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name(pub(super) Call);

        impl FromRequest<Arc<App>> for $name {
            type Rejection = ApiError;

            async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
                let (mut call, body) = Call::receive(app, request).await?;
                let $call = &mut call;
                $check;
                call.read_body(body, bounds::$limit).await.map(Self)
            }
        }
    )*};
}

callers! {
    /// Needs no credentials.
    Anyone, BODY_BYTES, |_call| {};
    /// Is any user. The route must tell nothing about streams.
    SignedIn, BODY_BYTES, |call| call.admit(&[], Some(Reach::Somewhere)).await?;
    /// Has `READ` on some stream. The route must show only what [`Call::may_read`] allows.
    Lister, BODY_BYTES, |call| call.admit(&[Role::Read], Some(Reach::Somewhere)).await?;
    /// Has `READ`.
    Reader, BODY_BYTES, |call| call.admit(&[Role::Read], None).await?;
    /// Has `WRITE`.
    Writer, BODY_BYTES, |call| call.admit(&[Role::Write], None).await?;
    /// Has `ADMIN`, for every stream.
    Admin, BODY_BYTES, |call| call.admit(&[Role::Admin], Some(Reach::Everywhere)).await?;
    /// Has `MEMBER`.
    Member, HEARTBEAT_BYTES, |call| call.admit(&[Role::Member], None).await?;
    /// Has `READ` or `MEMBER`.
    ReaderOrMember, BODY_BYTES, |call| call.admit(&[Role::Read, Role::Member], None).await?;
    /// Is another node of this cluster.
    Peer, BODY_BYTES, |call| call.hop.as_ref().ok_or_else(|| ApiError::new(ErrorCode::Forbidden, "this route is for the cluster's nodes"))?;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_basic_credentials_are_read_as_they_were_written() {
        rsc_testkit::fuzz(&["Basic YWRtaW46cDp3", "bearer  a.b.c", "user:pass:wörd"], |bytes| {
            drop(HeaderValue::from_bytes(bytes).map(|header| Proof::parse(&header)));
            let header = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(bytes))).unwrap();
            if let Some(Proof::Password(Credentials { username, password })) = Proof::parse(&header) {
                assert_eq!(format!("{username}:{password}").as_bytes(), bytes);
            }
        });
    }
}
