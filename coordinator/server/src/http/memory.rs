//! Counts a reply against its caller's memory until it has been written.

use axum::body::{HttpBody, to_bytes};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use rsc_protocol::http::ErrorCode;

use super::audit::{AuditAction, AuditRecord};
use crate::budget::{BudgetExceeded, MemoryBudgets};
use crate::error::{Error, Result};
use crate::limits;
use crate::net::Connection;
use crate::sync::lock;

pub(super) fn head_bytes(uri: &Uri, headers: &HeaderMap) -> usize {
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    target + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

/// The error in place of a reply that there is no room for. After a change, a 429 would wrongly say that none was made.
pub(super) fn reply_dropped(record: &AuditRecord, cause: BudgetExceeded) -> Error {
    match lock(record).action {
        Some(AuditAction::Change) => Error::new(
            ErrorCode::ReplyDropped,
            format!("the change was made, but {cause}; a repeat with the same X-Request-Id gets its reply"),
        ),
        _ => cause.into(),
    }
}

/// Every reply is whole in memory, so this never waits. Replies thus cannot pile up before they are counted.
pub(super) async fn count_reply(
    memory: &MemoryBudgets,
    record: &AuditRecord,
    connection: Option<&Connection>,
    response: Response,
) -> Result<Response> {
    let length = response.body().size_hint().lower() as usize;
    // The messages of errors are short.
    if length <= limits::UNCOUNTED_BYTES || !response.status().is_success() {
        return Ok(response);
    }
    let mut reservation = {
        let fields = lock(record);
        memory.open(
            fields.user.as_deref().filter(|_| !fields.has_bad_credentials),
            connection.map(Connection::origin),
        )
    };
    reservation.try_resize(length).map_err(|cause| reply_dropped(record, cause))?;
    let (parts, body) = response.into_parts();
    let body = to_bytes(body, length).await.map_err(Error::internal)?;
    Ok(Response::from_parts(parts, reservation.attach(body).into()))
}
