//! What a request ends in. Every failure is an [`ErrorBody`].

use std::fmt::Display;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use rsc_consensus::CallError;
use rsc_core::Rejection;
use rsc_protocol::InvalidName;
use rsc_protocol::http::{ErrorBody, ErrorCode};
use serde::Serialize;

use crate::bounds;

pub(crate) type Outcome = Result<Reply, ApiError>;

/// A JSON reply, made here or by the leader.
#[derive(Clone)]
pub(crate) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Bytes,
    /// It has a `Retry-After`: the same request is welcome again.
    pub(super) retry: bool,
}

impl Reply {
    pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Outcome {
        Ok(Self { status, body: serde_json::to_vec(value).map_err(ApiError::internal)?.into(), retry: false })
    }

    pub(super) fn ok(value: &impl Serialize) -> Outcome {
        Self::json(StatusCode::OK, value)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let error = (!self.status.is_success()).then(|| serde_json::from_slice::<ErrorBody>(&self.body));
        let mut response = (self.status, [(CONTENT_TYPE, "application/json")], self.body).into_response();
        if let Some(Ok(error)) = error {
            // For the audit log.
            response.extensions_mut().insert(error);
        }
        if self.retry || self.status == StatusCode::TOO_MANY_REQUESTS {
            // The header counts whole seconds, and every allowance here refills within one.
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            // Not `Basic`, at which a browser would open its own dialog.
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub(crate) code: ErrorCode,
    message: String,
    retry: bool,
}

impl ApiError {
    pub(crate) fn new(code: ErrorCode, message: impl Display) -> Self {
        // Parsers quote their input, and messages end up in terminals.
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let message = message.to_string().chars().take(bounds::MESSAGE_CHARS).map(printable).collect();
        Self { code, message, retry: false }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::InternalError, message)
    }

    pub(crate) fn redis(message: impl Display) -> Self {
        Self::new(ErrorCode::RedisStreamProvisioningFailed, message)
    }

    /// Redis needs more time than one request has. A repeat under the same id acts once, and waits again.
    pub(crate) fn redis_is_slow(message: impl Display) -> Self {
        Self { retry: true, ..Self::redis(message) }
    }

    /// Until the request's deadline, this one means: try again, wherever the leader is now.
    pub(crate) fn no_quorum() -> Self {
        Self::new(
            ErrorCode::QuorumUnavailable,
            "no leader with a quorum of coordinator nodes answered in time; check that most nodes are up and \
             reach each other. A change may yet take effect: send it again with the same X-Request-Id",
        )
    }
}

impl From<InvalidName> for ApiError {
    fn from(error: InvalidName) -> Self {
        Self::invalid(error)
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.code(), rejection)
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotLeader | CallError::TimedOut | CallError::Stopped(_) => Self::no_quorum(),
            CallError::TooLarge(_) => Self::new(ErrorCode::PayloadTooLarge, error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = ErrorBody { status: self.code.status(), error_code: self.code, message: self.message };
        let status = StatusCode::from_u16(body.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let reply = Reply::json(status, &body).map(|reply| Reply { retry: self.retry, ..reply });
        reply.map_or_else(|_| status.into_response(), Reply::into_response)
    }
}
