//! The audit log: one line for each change, sign-in and refusal, under the log target `audit`.
//!
//! Every change that was let in is logged, also if its client hangs up. Sign-ins and refusals cost their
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

use super::hop::NOT_LEADER;
use crate::app::App;
use crate::bounds;
use crate::logs::AUDIT;
use crate::port::Connection;
use crate::rate::Allowance;
use crate::sync::lock;

/// What a request was let in to do.
#[derive(Clone, Copy)]
pub(super) enum Deed {
    Change,
    /// A read that only an administrator may make, such as a backup.
    AdminRead,
    SignIn,
}

/// What the checks have learned about a request.
#[derive(Default)]
pub(super) struct Facts {
    /// Only ever a user that exists: people type passwords where the name belongs.
    pub(super) user: Option<String>,
    pub(super) deed: Option<Deed>,
    pub(super) forwarded: bool,
    /// The credentials were wrong, on a route that answers all the same.
    pub(super) is_impostor: bool,
    reason: Option<String>,
    requested_by: Option<String>,
    details: Option<String>,
}

pub(super) type Trail = Arc<Mutex<Facts>>;

fn clip(text: &str) -> String {
    text.chars().take(bounds::AUDIT_CHARS).collect()
}

impl Facts {
    /// Of a body's texts it takes only those that are meant for the record, so none can be a secret.
    pub(super) fn read(&mut self, body: &[u8]) {
        if self.deed.is_none() {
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
            name == "roles" || (is_plain && !name.to_ascii_lowercase().contains("pass"))
        });
        fields.extend(url.map(|url| ("url".into(), url.origin().ascii_serialization().into())));
        self.details = (!fields.is_empty()).then(|| clip(&Value::from(fields).to_string()));
    }
}

#[derive(Default)]
struct Quota(Mutex<(Allowance, u64)>);

impl Quota {
    /// If a line may be written, how many were left out since the last.
    fn take(&self) -> Option<u64> {
        let (allowance, left_out) = &mut *lock(&self.0);
        if allowance.spend(bounds::AUDIT_LINES, Instant::now()) {
            return Some(std::mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}

/// Apart, so that strangers cannot drown out what users do.
#[derive(Default)]
pub(crate) struct Audit {
    sign_ins: Quota,
    strangers: Quota,
    users: Quota,
}

/// Written when dropped.
pub(super) struct Line {
    app: Arc<App>,
    trail: Trail,
    from: Option<IpAddr>,
    method: Method,
    uri: axum::http::Uri,
    request_id: Option<axum::http::HeaderValue>,
    status: Option<StatusCode>,
    error: Option<ErrorBody>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let (facts, audit) = (lock(&self.trail), &self.app.audit);
        let (event, left_out) = match (facts.deed, self.status) {
            (_, Some(NOT_LEADER)) => return,
            (Some(Deed::Change), _) => ("change", Some(0)),
            (Some(Deed::AdminRead), _) => ("admin-read", Some(0)),
            (Some(Deed::SignIn), _) => ("sign-in", audit.sign_ins.take()),
            (None, Some(StatusCode::UNAUTHORIZED)) => ("refusal", audit.strangers.take()),
            (None, Some(StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS)) => {
                ("refusal", if facts.user.is_some() { &audit.users } else { &audit.strangers }.take())
            }
            (None, _) if facts.is_impostor => ("refusal", audit.strangers.take()),
            (None, _) => return,
        };
        let Some(left_out) = left_out else { return };
        let outcome = match self.status {
            _ if facts.is_impostor => "refused",
            Some(status) if status.is_success() => "done",
            Some(status) if status.is_client_error() => "refused",
            _ => "unknown",
        };
        let request_id = self.request_id.as_ref().map(|id| clip(&String::from_utf8_lossy(id.as_bytes())));
        tracing::info!(
            target: AUDIT,
            user = facts.user.as_deref(),
            from = self.from.map(tracing::field::display),
            forwarded = facts.forwarded.then_some(true),
            method = clip(self.method.as_str()).as_str(),
            path = clip(self.uri.path()).as_str(),
            details = facts.details.as_deref(),
            reason = facts.reason.as_deref(),
            requested_by = facts.requested_by.as_deref(),
            request_id = request_id.as_deref(),
            outcome,
            status = self.status.map(|status| status.as_u16()),
            cause = self.error.as_ref().map(|error| error.message.as_str()),
            left_out = (left_out > 0).then_some(left_out),
            "{event}",
        );
    }
}

impl Line {
    /// Gives `request` its [`Trail`].
    pub(super) fn begin(app: &Arc<App>, request: &mut Request) -> Self {
        let trail = Trail::default();
        request.extensions_mut().insert(trail.clone());
        Self {
            app: app.clone(),
            trail,
            from: request.extensions().get::<Arc<Connection>>().map(|connection| connection.address),
            method: request.method().clone(),
            uri: request.uri().clone(),
            request_id: request.headers().get(REQUEST_ID_HEADER).cloned(),
            status: None,
            error: None,
        }
    }

    pub(super) fn trail(&self) -> &Trail {
        &self.trail
    }

    pub(super) fn is_forwarded(&self) -> bool {
        lock(&self.trail).forwarded
    }

    pub(super) fn end(mut self, response: &mut Response) {
        (self.status, self.error) = (Some(response.status()), response.extensions_mut().remove());
        let (method, path, status) = (&self.method, self.uri.path(), response.status().as_u16());
        tracing::debug!(%method, ?path, status, request_id = self.request_id.as_ref().map(tracing::field::debug), "answered");
    }
}
