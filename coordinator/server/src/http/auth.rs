//! Who may call a route. A handler gets its [`Call`] only from one of these extractors, so none can forget
//! the check, and a body is read only after it.
//!
//! Credentials are accepted on this node's own copy of the users, which works without a quorum, and again by
//! the leader. They are refused only once that copy is known to be current.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rsc_protocol::http::{Credentials, ErrorCode, PREFIX};
use tokio::time::timeout_at;

use super::call::Call;
use super::internal;
use super::reply::ApiError;
use crate::access::{Role, User};
use crate::app::App;
use crate::bounds;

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

impl Proof {
    fn parse(header: &HeaderValue) -> Option<Self> {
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

impl Call {
    async fn check(&self, proof: &Proof) -> Result<User, ApiError> {
        let access = self.app.replica.access();
        match proof {
            Proof::Token(token) => access.bearer(token).cloned().map_err(unauthorized),
            Proof::Password(Credentials { username, password }) => {
                let user = access.user(username);
                let busy = |_| {
                    ApiError::new(
                        ErrorCode::RateLimitExceeded,
                        "too many passwords wait to be checked; try again",
                    )
                };
                let matches =
                    timeout_at(self.deadline, self.app.hasher.verify(user, password)).await.map_err(busy)?;
                user.filter(|_| matches).cloned().ok_or_else(|| unauthorized("wrong user name or password"))
            }
        }
    }

    pub(super) async fn identify(&self, proof: &Proof) -> Result<User, ApiError> {
        let revision = self.app.replica.access().revision();
        let verdict = self.check(proof).await;
        if verdict.as_ref().is_err_and(|error| error.code == ErrorCode::Unauthorized) {
            internal::catch_up(&self.app, 1, self.deadline).await?;
            self.check_cluster()?;
            if self.app.replica.access().revision() != revision {
                return self.check(proof).await;
            }
        }
        verdict
    }

    pub(super) async fn admit(&mut self, roles: &[Role]) -> Result<(), ApiError> {
        let header = self
            .headers
            .get(AUTHORIZATION)
            .ok_or_else(|| unauthorized("there is no Authorization header"))?;
        let proof = Proof::parse(header).ok_or_else(|| {
            unauthorized("the Authorization header is neither `Bearer TOKEN` nor valid `Basic`")
        })?;
        let user = self.identify(&proof).await?;
        if !roles.iter().any(|&role| user.has(role)) {
            let needed = Vec::from_iter(roles.iter().map(|role| role.name())).join(" or ");
            return Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("user {:?} lacks the role {needed}", user.name),
            ));
        }
        self.user = user.name;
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
    /// Has `READ`.
    Reader, BODY_BYTES, |call| call.admit(&[Role::Read]).await?;
    /// Has `WRITE`.
    Writer, BODY_BYTES, |call| call.admit(&[Role::Write]).await?;
    /// Has `ADMIN`, for every stream.
    Admin, BODY_BYTES, |call| call.admit(&[Role::Admin]).await?;
    /// Has `MEMBER`.
    Member, HEARTBEAT_BYTES, |call| call.admit(&[Role::Member]).await?;
    /// Has `READ` or `MEMBER`.
    ReaderOrMember, BODY_BYTES, |call| call.admit(&[Role::Read, Role::Member]).await?;
    /// Is another node of this cluster.
    Peer, BODY_BYTES, |call| call.hop.as_ref().ok_or_else(|| ApiError::new(ErrorCode::Forbidden, "this route is for the cluster's nodes"))?;
}
