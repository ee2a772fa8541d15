//! What a request ends in. This is the one place that gives an [`Error`] its status and headers.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use rsc_core::Answer;
use rsc_protocol::http::ErrorBody;
use serde::Serialize;

use crate::error::{Error, Result};

/// A JSON reply, made here or by the leader.
#[derive(Clone)]
pub(crate) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Bytes,
    /// It has a `Retry-After`: the same request is welcome again.
    pub(super) retry: bool,
}

impl Reply {
    pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Result<Reply> {
        Ok(Self { status, body: serde_json::to_vec(value).map_err(Error::internal)?.into(), retry: false })
    }

    pub(super) fn ok(value: &impl Serialize) -> Result<Reply> {
        Self::json(StatusCode::OK, value)
    }

    /// The value of that header, which counts whole seconds. Every rate limit here refills within one.
    pub(super) fn retry_after(&self) -> Option<&'static str> {
        (self.retry || self.status == StatusCode::TOO_MANY_REQUESTS).then_some("1")
    }

    /// What a change answered with.
    pub(super) fn answer(status: StatusCode, answer: Answer) -> Result<Reply> {
        match answer {
            Answer::Stream(stream) => Self::json(status, &stream),
            Answer::Group(group) => Self::json(status, &group),
            Answer::Scaled(scaled) => Self::json(status, &scaled),
            Answer::Nothing => Self::json(status, &serde_json::Map::new()),
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let error = (!self.status.is_success()).then(|| serde_json::from_slice::<ErrorBody>(&self.body));
        let retry_after = self.retry_after();
        let mut response = (self.status, [(CONTENT_TYPE, "application/json")], self.body).into_response();
        if let Some(Ok(error)) = error {
            // For the audit log.
            response.extensions_mut().insert(error);
        }
        if let Some(seconds) = retry_after {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static(seconds));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            // Not `Basic`, at which a browser would open its own dialog.
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let body =
            ErrorBody { status: error.code.status(), error_code: error.code, message: error.to_string() };
        let status = StatusCode::from_u16(body.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, body: serde_json::to_vec(&body).unwrap_or_default().into(), retry: error.retry }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Reply::from(self).into_response()
    }
}
