//! Who may call a route. A handler gets its [`ApiRequest`] only from one of these extractors, so none can forget
//! the check, and a body is read only after it.
//!
//! A role is needed on the stream in the route's path, and on every stream if the path names none. So a route
//! is closed to limited users until it opts in, with [`Lister`], to filtering for them.
//!
//! Credentials are accepted on this node's own copy of the users, which works without a quorum, and again by
//! the leader. They are refused only once that copy is known to be current.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rsc_protocol::http::{Credentials, ErrorCode};

use super::app::App;
use super::audit::AuditAction;
use super::internal;
use super::request::ApiRequest;
use crate::auth::{AuthStore, Credential, Role, Scope, User, unauthorized};
use crate::error::{Error, Result};
use crate::limits;
use crate::sync::lock;

/// An extractor that checks a route's caller. The API's description is made from the same roles.
pub(super) trait Authorized {
    /// The caller needs one of these, or with none just to be a user. `None` if no user is needed.
    const ROLES: Option<&[Role]>;
}

pub(super) fn parse_authorization(header: &HeaderValue) -> Option<Credential> {
    let (scheme, value) = header.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(Credential::Token(value.trim().to_owned())),
        "basic" => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            let (username, password) = pair.split_once(':')?;
            Some(Credential::Password(Credentials { username: username.into(), password: password.into() }))
        }
        _ => None,
    }
}

impl ApiRequest {
    async fn check(
        &self,
        auth: &AuthStore,
        credential: &Credential,
        roles: &[Role],
        scope: Scope<'_>,
    ) -> Result<Arc<User>> {
        if let Credential::Password(Credentials { username, .. }) = credential {
            lock(&self.audit).user = auth.user(username).map(|user| user.name.clone());
        }
        // A follower that forwards a request has already throttled its client.
        let client = self.connection.as_ref().filter(|_| self.forwarded.is_none());
        let client = client.map(|client| (client.origin(), &client.verified));
        let user =
            self.app.coordinator.authenticator.authenticate(auth, credential, client, self.deadline).await?;
        lock(&self.audit).user = Some(user.name.clone());
        user.require(roles, scope).map(|()| user)
    }

    async fn authorize(
        &self,
        credential: &Credential,
        roles: &[Role],
        scope: Scope<'_>,
    ) -> Result<Arc<User>> {
        let auth = self.app.coordinator.replica.auth();
        let revision = auth.revision();
        let verdict = self.check(&auth, credential, roles, scope).await;
        if verdict.as_ref().is_err_and(|error| error.code != ErrorCode::RateLimitExceeded) {
            // Boxed, as this step is rare and a held request's future is as large as its largest step.
            Box::pin(internal::sync_users(&self.app, 1, self.deadline)).await?;
            self.check_cluster(&self.headers)?;
            let auth = self.app.coordinator.replica.auth();
            if auth.revision() != revision {
                return self.check(&auth, credential, roles, scope).await;
            }
        }
        verdict
    }

    pub(super) async fn identify(&self, credential: &Credential) -> Result<Arc<User>> {
        self.authorize(credential, &[], Scope::AnyStream).await
    }

    /// The user in the `Authorization` header, if they have one of `roles` within `scope`.
    pub(super) async fn authorize_header(&self, roles: &[Role], scope: Scope<'_>) -> Result<Arc<User>> {
        let known = self.multiplexed.as_ref().and_then(|it| it.user(&self.app.coordinator.replica.auth()));
        if let Some(user) = known.filter(|user| user.require(roles, scope).is_ok()) {
            lock(&self.audit).user = Some(user.name.clone());
            return Ok(user);
        }
        let header = self
            .headers
            .get(AUTHORIZATION)
            .ok_or_else(|| unauthorized("there is no Authorization header"))?;
        let credential = parse_authorization(header).ok_or_else(|| {
            unauthorized("the Authorization header is neither `Bearer TOKEN` nor valid `Basic`")
        })?;
        // On the heap, so that a multiplexed request does not pay for the room.
        Box::pin(self.authorize(&credential, roles, scope)).await
    }

    /// Authorizes the request within `scope`, or else on the stream in its path, and applies the user's quotas.
    async fn admit(&mut self, roles: &[Role], scope: Option<Scope<'static>>) -> Result<()> {
        let in_path = || self.param("streamPrefix").map_or(Scope::AllStreams, Scope::Stream);
        let user = self.authorize_header(roles, scope.unwrap_or_else(in_path)).await?;
        // A multiplexed connection was counted when it was opened.
        if let Some(connection) = self.connection.as_ref().filter(|_| self.multiplexed.is_none()) {
            connection.count_as_user(&user.name)?;
            let client = self.forwarded.as_ref().and_then(|forwarded| forwarded.client);
            self.counted_forward =
                client.map(|client| connection.count_forward(client, &user.name)).transpose()?;
        }
        // What a member posts is its heartbeat, which must never be held back.
        let action = match roles {
            [Role::Member] => None,
            _ if !self.method.is_safe() => Some(AuditAction::Change),
            [Role::Admin] => Some(AuditAction::AdminRead),
            _ => None,
        };
        if action.is_some() && self.forwarded.is_none() {
            self.app.coordinator.authenticator.count_change(&user.name)?;
        }
        lock(&self.audit).action = action;
        self.caller.user = Some(user);
        Ok(())
    }
}

/// Defines an extractor from its roles, their scope, and the most bytes in its body.
macro_rules! extractors {
    ($($(#[$doc:meta])* $name:ident: $roles:expr, $scope:expr, $limit:ident;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name(pub(super) ApiRequest);

        impl Authorized for $name {
            const ROLES: Option<&[Role]> = $roles;
        }

        impl FromRequest<Arc<App>> for $name {
            type Rejection = Error;

            async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
                let (mut req, body) = ApiRequest::receive(app, request).await?;
                if let Some(roles) = Self::ROLES {
                    req.admit(roles, $scope).await?;
                }
                req.read_body(body, limits::$limit).await.map(Self)
            }
        }
    )*};
}

const STREAM_IN_PATH: Option<Scope> = None;

extractors! {
    /// Needs no credentials.
    Anyone: None, None, BODY_BYTES;
    /// Any user. The route must tell nothing about streams.
    SignedIn: Some(&[]), Some(Scope::AnyStream), BODY_BYTES;
    /// The route must show only what `Caller::may_read` allows.
    Lister: Some(&[Role::Read]), Some(Scope::AnyStream), BODY_BYTES;
    Reader: Some(&[Role::Read]), STREAM_IN_PATH, BODY_BYTES;
    Writer: Some(&[Role::Write]), STREAM_IN_PATH, BODY_BYTES;
    Admin: Some(&[Role::Admin]), Some(Scope::AllStreams), BODY_BYTES;
    Member: Some(&[Role::Member]), STREAM_IN_PATH, HEARTBEAT_BYTES;
    ReaderOrMember: Some(&[Role::Read, Role::Member]), STREAM_IN_PATH, BODY_BYTES;
}

/// Another node of this cluster.
pub(super) struct Peer(pub(super) ApiRequest);

impl FromRequest<Arc<App>> for Peer {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (req, body) = ApiRequest::receive(app, request).await?;
        if req.forwarded.is_none() {
            return Err(Error::new(ErrorCode::Forbidden, "this route is for the cluster's nodes"));
        }
        req.read_body(body, limits::BODY_BYTES).await.map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_basic_credentials_are_read_as_they_were_written() {
        rsc_testkit::fuzz(&["Basic YWRtaW46cDp3", "bearer  a.b.c", "user:pass:wörd"], |bytes| {
            drop(HeaderValue::from_bytes(bytes).map(|header| parse_authorization(&header)));
            let header = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(bytes))).unwrap();
            if let Some(Credential::Password(Credentials { username, password })) =
                parse_authorization(&header)
            {
                assert_eq!(format!("{username}:{password}").as_bytes(), bytes);
            }
        });
    }
}
