//! Decides whose memory a request takes, and counts a reply for its caller until it has been written.

use std::net::{IpAddr, Ipv4Addr};

use axum::body::{HttpBody, to_bytes};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use rsc_protocol::http::ErrorCode;

use super::audit::{Deed, Trail};
use super::reply::ApiError;
use crate::app::App;
use crate::bounds;
use crate::budget::{Charge, Exhausted};
use crate::port::Connection;
use crate::sync::lock;

pub(super) fn head_bytes(uri: &Uri, headers: &HeaderMap) -> usize {
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    target + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

/// An empty charge to the user, or without one to the address.
pub(super) fn open_charge(app: &App, user: Option<&str>, connection: Option<&Connection>) -> Charge {
    match user {
        Some(name) => app.memory.users.open(name),
        None => {
            let origin = connection.map_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED), Connection::origin);
            app.memory.strangers.open(&origin.to_string())
        }
    }
}

/// What takes the place of a reply that there is no room for. A 429 would say that nothing has changed.
pub(super) fn unsent(trail: &Trail, cause: Exhausted) -> ApiError {
    match lock(trail).deed {
        Some(Deed::Change) => ApiError::new(
            ErrorCode::ReplyDropped,
            format!("the change was made, but {cause}; a repeat with the same X-Request-Id gets its reply"),
        ),
        _ => cause.into(),
    }
}

/// Every reply is whole in memory, so this never waits. Replies thus cannot pile up before they are counted.
pub(super) async fn count_reply(
    app: &App,
    trail: &Trail,
    connection: Option<&Connection>,
    response: Response,
) -> Result<Response, ApiError> {
    let length = response.body().size_hint().lower() as usize;
    // The messages of errors are short.
    if length <= bounds::UNCOUNTED_BYTES || !response.status().is_success() {
        return Ok(response);
    }
    let mut charge = {
        let facts = lock(trail);
        open_charge(app, facts.user.as_deref().filter(|_| !facts.is_impostor), connection)
    };
    charge.try_resize(length).map_err(|cause| unsent(trail, cause))?;
    let (parts, body) = response.into_parts();
    let body = to_bytes(body, length).await.map_err(ApiError::internal)?;
    Ok(Response::from_parts(parts, charge.attach(body).into()))
}
