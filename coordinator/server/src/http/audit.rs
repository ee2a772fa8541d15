//! The audit log: one line for each change, sign-in and refusal, under the log target `audit`.
//!
//! Every change that was authorized is logged, also if its client hangs up. Sign-ins and refusals cost their
//! sender nothing, so they are logged up to a rate, and the next line counts those left out. Users' text
//! appears only as a field's value, which both log formats quote.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use rsc_protocol::http::{ErrorBody, REQUEST_ID_HEADER};
use serde_json::{Map, Value};
use tokio::time::Instant;
use url::Url;

use super::forwarding::NOT_LEADER;
use crate::limits;
use crate::metadata::AUDIT_TARGET;
use crate::net::Connection;
use crate::rate::RateLimiter;
use crate::sync::lock;

/// What a request was authorized to do.
#[derive(Clone, Copy)]
pub(super) enum AuditAction {
    Change,
    /// A read that only an administrator may make, such as a backup.
    AdminRead,
    SignIn,
}

/// What the checks have learned about a request.
#[derive(Default)]
pub(super) struct AuditFields {
    /// Only ever a user that exists: people type passwords where the name belongs.
    pub(super) user: Option<String>,
    pub(super) action: Option<AuditAction>,
    pub(super) forwarded: bool,
    /// The credentials were wrong, on a route that answers all the same.
    pub(super) has_bad_credentials: bool,
    reason: Option<String>,
    requested_by: Option<String>,
    details: Option<String>,
}

pub(super) type AuditRecord = Arc<Mutex<AuditFields>>;

fn clip(text: &str) -> String {
    text.chars().take(limits::AUDIT_CHARS).collect()
}

impl AuditFields {
    /// Notes a body's numbers and flags. Of its strings it takes only those meant for the log, so none can be a secret.
    pub(super) fn note_body(&mut self, body: &[u8]) {
        if self.action.is_none() {
            return;
        }
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(body) else { return };
        let text = |name| fields.get(name).and_then(Value::as_str).map(clip);
        (self.reason, self.requested_by) = (text("reason"), text("requestedBy"));
        // A node's address, without any password that was written into it.
        let url = text("url").and_then(|url| Url::parse(&url).ok());
        fields.retain(|name, value| {
            let is_plain = value.is_number() || value.is_boolean();
            ["roles", "order", "keyHash", "autoscale"].contains(&name.as_str())
                || (is_plain && !name.to_ascii_lowercase().contains("pass"))
        });
        fields.extend(url.map(|url| ("url".into(), url.origin().ascii_serialization().into())));
        self.details = (!fields.is_empty()).then(|| clip(&Value::from(fields).to_string()));
    }
}

#[derive(Default)]
struct Quota(Mutex<(RateLimiter, u64)>);

impl Quota {
    /// If a line may be written, how many were left out since the last.
    fn take(&self) -> Option<u64> {
        let (limiter, left_out) = &mut *lock(&self.0);
        if limiter.try_acquire(limits::AUDIT_LINES, Instant::now()) {
            return Some(std::mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}

/// Separate quotas, so that anonymous clients cannot drown out what users do.
#[derive(Default)]
pub(crate) struct AuditLog {
    sign_ins: Quota,
    anonymous: Quota,
    users: Quota,
}

/// One request's line. It is written when dropped, so also if the request is cancelled.
pub(super) struct AuditLine {
    log: Arc<AuditLog>,
    record: AuditRecord,
    from: Option<IpAddr>,
    method: Method,
    uri: axum::http::Uri,
    request_id: Option<axum::http::HeaderValue>,
    status: Option<StatusCode>,
    error: Option<ErrorBody>,
}

impl Drop for AuditLine {
    fn drop(&mut self) {
        let (fields, log) = (lock(&self.record), &self.log);
        let (event, left_out) = match (fields.action, self.status) {
            (_, Some(NOT_LEADER)) => return,
            (Some(AuditAction::Change), _) => ("change", Some(0)),
            (Some(AuditAction::AdminRead), _) => ("admin-read", Some(0)),
            (Some(AuditAction::SignIn), _) => ("sign-in", log.sign_ins.take()),
            (None, Some(StatusCode::UNAUTHORIZED)) => ("refusal", log.anonymous.take()),
            (None, Some(StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS)) => {
                ("refusal", if fields.user.is_some() { &log.users } else { &log.anonymous }.take())
            }
            (None, _) if fields.has_bad_credentials => ("refusal", log.anonymous.take()),
            (None, _) => return,
        };
        let Some(left_out) = left_out else { return };
        let outcome = match self.status {
            _ if fields.has_bad_credentials => "refused",
            Some(status) if status.is_success() => "done",
            Some(status) if status.is_client_error() => "refused",
            _ => "unknown",
        };
        let request_id = self.request_id.as_ref().map(|id| clip(&String::from_utf8_lossy(id.as_bytes())));
        tracing::info!(
            target: AUDIT_TARGET,
            user = fields.user.as_deref(),
            from = self.from.map(tracing::field::display),
            forwarded = fields.forwarded.then_some(true),
            method = clip(self.method.as_str()).as_str(),
            path = clip(self.uri.path()).as_str(),
            details = fields.details.as_deref(),
            reason = fields.reason.as_deref(),
            requested_by = fields.requested_by.as_deref(),
            request_id = request_id.as_deref(),
            outcome,
            status = self.status.map(|status| status.as_u16()),
            cause = self.error.as_ref().map(|error| error.message.as_str()),
            left_out = (left_out > 0).then_some(left_out),
            "{event}",
        );
    }
}

impl AuditLine {
    /// Gives `request` its [`AuditRecord`].
    pub(super) fn begin<B>(log: &Arc<AuditLog>, request: &mut Request<B>) -> Self {
        let record = AuditRecord::default();
        request.extensions_mut().insert(record.clone());
        Self {
            log: log.clone(),
            record,
            from: request.extensions().get::<Arc<Connection>>().map(|connection| connection.address),
            method: request.method().clone(),
            uri: request.uri().clone(),
            request_id: request.headers().get(REQUEST_ID_HEADER).cloned(),
            status: None,
            error: None,
        }
    }

    pub(super) fn record(&self) -> &AuditRecord {
        &self.record
    }

    pub(super) fn is_forwarded(&self) -> bool {
        lock(&self.record).forwarded
    }

    pub(super) fn end(mut self, response: &mut Response) {
        (self.status, self.error) = (Some(response.status()), response.extensions_mut().remove());
        let (method, path, status) = (&self.method, self.uri.path(), response.status().as_u16());
        tracing::debug!(%method, ?path, status, request_id = self.request_id.as_ref().map(tracing::field::debug), "answered");
    }
}
