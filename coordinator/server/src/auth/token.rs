//! Bearer tokens: JWTs under the replicated key, so that every node accepts them.
//!
//! A token names a user and the revision of their password. Roles are looked up on each request.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rsc_protocol::http::Login;
use serde::{Deserialize, Serialize};

use super::store::{AuthStore, User};

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    iat: i64,
    exp: i64,
    /// The user's `password_revision`.
    rev: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("the token is not one of this cluster, or is from before a restore or a new token key")]
    Invalid,
    #[error("the token has expired")]
    Expired,
    #[error("the token's user was removed or has a new password")]
    Revoked,
}

impl AuthStore {
    fn key(&self) -> Result<&[u8; 32], Error> {
        self.token_key.as_ref().ok_or_else(|| ErrorKind::InvalidKeyFormat.into())
    }

    pub(crate) fn sign_in(&self, user: &User, now: Timestamp, life: Duration) -> Result<Login, Error> {
        let expires_at = now + life;
        let claims = Claims {
            sub: user.name.clone(),
            iat: now.as_second(),
            exp: expires_at.as_second(),
            rev: user.password_revision,
        };
        let key = EncodingKey::from_secret(self.key()?)?;
        Ok(Login {
            access_token: jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key)?,
            token_type: "Bearer".into(),
            expires_at,
            expires_in_seconds: life.as_secs(),
            roles: user.role_names(),
        })
    }

    pub(crate) fn bearer(&self, token: &str) -> Result<&Arc<User>, TokenError> {
        self.bearer_until(token).map(|(user, _)| user)
    }

    /// The token's user, and the Unix time at which it expires.
    pub(crate) fn bearer_until(&self, token: &str) -> Result<(&Arc<User>, i64), TokenError> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        let decode =
            || jsonwebtoken::decode::<Claims>(token, &DecodingKey::from_secret(self.key()?)?, &validation);
        let claims = decode().map(|token| token.claims).map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => TokenError::Expired,
            _ => TokenError::Invalid,
        })?;
        let user = self.user(&claims.sub).filter(|user| user.password_revision == claims.rev);
        Ok((user.ok_or(TokenError::Revoked)?, claims.exp))
    }
}
