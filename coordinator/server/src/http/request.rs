//! One request, kept whole so that it can be tried again elsewhere, and the reading of its input.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, OriginalUri, Query, RawPathParams, Request};
use axum::http::{HeaderMap, HeaderValue, Method, Uri};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use futures_util::StreamExt;
use rsc_protocol::http::{CLUSTER_ID_HEADER, ErrorCode, PATIENCE_HEADER, REQUEST_ID_HEADER};
use rsc_protocol::{GroupName, InvalidName, StreamName};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::app::App;
use super::audit::AuditRecord;
use super::forwarding::{FORWARDED_HEADER, Forwarded, RequestHead};
use super::memory::head_bytes;
use super::multiplexed::{Multiplexed, NotHeld};
use super::queries::BadQuery;
use crate::budget::{BudgetExceeded, Reservation};
use crate::error::{Error, Result};
use crate::limits;
use crate::net::{Connection, CountedForward, Upgrade};
use crate::service::Caller;
use crate::sync::lock;

pub(crate) struct ApiRequest {
    pub(super) app: Arc<App>,
    pub(super) method: Method,
    uri: Uri,
    pub(super) headers: HeaderMap,
    /// `None` if it did not go through the router.
    params: Option<Result<RawPathParams>>,
    pub(super) body: Bytes,
    /// The same for every try, here or at the leader.
    pub(super) request_id: HeaderValue,
    /// Tells this request from every other, whatever ids the client chose.
    pub(super) unique_id: u64,
    pub(super) arrived: Instant,
    /// When a request that is not held must have its answer.
    pub(super) deadline: Instant,
    /// False if it is to be answered at once, whatever hold it asks for.
    pub(super) may_hold: bool,
    /// Set if a follower forwarded it.
    pub(super) forwarded: Option<Forwarded>,
    pub(super) counted_forward: Option<CountedForward>,
    /// `None` for this node's own request.
    pub(super) connection: Option<Arc<Connection>>,
    /// Set if it came in a frame of that connection.
    pub(super) multiplexed: Option<Arc<Multiplexed>>,
    /// Set if it asks for another protocol.
    pub(super) upgrade: Option<Arc<Upgrade>>,
    pub(super) caller: Caller,
    pub(super) audit: AuditRecord,
    /// For the head and the body, if they are large.
    reservation: Option<Reservation>,
    bad_query: Option<BadQuery>,
}

pub(super) fn new_request_id() -> HeaderValue {
    HeaderValue::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII")
}

fn forged() -> Error {
    Error::new(ErrorCode::Forbidden, format!("only a node of this cluster may send {FORWARDED_HEADER}"))
}

impl ApiRequest {
    /// A request that this node makes of the leader.
    pub(super) fn own(app: &Arc<App>, method: Method, uri: Uri, body: Bytes) -> Self {
        Self::new(app, (method, uri), &HeaderMap::new(), body)
    }

    fn new(app: &Arc<App>, (method, uri): (Method, Uri), headers: &HeaderMap, body: Bytes) -> Self {
        let arrived = Instant::now();
        Self {
            app: app.clone(),
            method,
            uri,
            headers: HeaderMap::new(),
            params: None,
            body,
            request_id: headers.get(REQUEST_ID_HEADER).cloned().unwrap_or_else(new_request_id),
            unique_id: fastrand::u64(..),
            arrived,
            deadline: arrived + limits::REQUEST_TIMEOUT,
            may_hold: true,
            forwarded: None,
            counted_forward: None,
            connection: None,
            multiplexed: None,
            upgrade: None,
            caller: Caller::default(),
            audit: AuditRecord::default(),
            reservation: None,
            bad_query: None,
        }
    }

    /// Takes a request in, but leaves its body unread until the caller is known.
    pub(super) async fn receive(app: &Arc<App>, request: Request) -> Result<(Self, Body)> {
        let (mut parts, body) = request.into_parts();
        let Ok(OriginalUri(uri)) = OriginalUri::from_request_parts(&mut parts, &()).await;
        let mut req = Self::new(app, (parts.method.clone(), uri), &parts.headers, Bytes::new());
        req.params = Some(RawPathParams::from_request_parts(&mut parts, &()).await.map_err(Error::invalid));
        req.connection = parts.extensions.remove();
        req.multiplexed = parts.extensions.remove();
        req.may_hold = parts.extensions.get::<NotHeld>().is_none();
        req.upgrade = parts.extensions.remove();
        req.bad_query = parts.extensions.remove();
        req.audit = parts.extensions.remove().unwrap_or(req.audit);
        req.read_head(&parts.headers)?;
        req.headers = parts.headers;
        // Checking a password can take seconds, and until then the head counts as an anonymous client's.
        req.reservation = req.try_reserve(head_bytes(&req.uri, &req.headers))?;
        Ok((req, body))
    }

    /// Takes in a frame that skips the router. It keeps no headers, and its caller is yet to be checked.
    pub(super) fn of_frame(
        app: &Arc<App>,
        (connection, multiplexed): (&Arc<Connection>, &Arc<Multiplexed>),
        frame: &Request<Bytes>,
    ) -> Result<Self> {
        let line = (frame.method().clone(), frame.uri().clone());
        let mut req = Self::new(app, line, frame.headers(), frame.body().clone());
        (req.connection, req.multiplexed) = (Some(connection.clone()), Some(multiplexed.clone()));
        req.read_head(frame.headers())?;
        req.check_signed_body(&req.body).map(|()| req)
    }

    fn read_head(&mut self, headers: &HeaderMap) -> Result<()> {
        self.caller.origin = self.connection.as_ref().map(|connection| connection.origin());
        if let Some(ms) = headers.get(PATIENCE_HEADER).and_then(|ms| ms.to_str().ok()?.parse().ok()) {
            let timeout =
                Duration::from_millis(ms).clamp(limits::MIN_REQUEST_TIMEOUT, limits::REQUEST_TIMEOUT);
            self.deadline = self.arrived + timeout;
        }
        self.check_cluster(headers)?;
        if let Some(header) = headers.get(FORWARDED_HEADER) {
            let forwarded =
                self.app.forwarder.verify(self.head(self.path_and_query()), header).ok_or_else(forged)?;
            (self.deadline, self.unique_id) = (self.arrived + forwarded.timeout, forwarded.unique_id);
            self.forwarded = Some(forwarded);
            self.connection.iter().for_each(|connection| connection.count_as_node());
            lock(&self.audit).forwarded = true;
        }
        Ok(())
    }

    fn check_signed_body(&self, body: &[u8]) -> Result<()> {
        if self.forwarded.as_ref().is_some_and(|it| !it.covers(body)) { Err(forged()) } else { Ok(()) }
    }

    pub(super) fn check_cluster(&self, headers: &HeaderMap) -> Result<()> {
        match (headers.get(CLUSTER_ID_HEADER), self.app.coordinator.cluster_id()) {
            (Some(meant), Some(ours)) if !meant.as_bytes().eq_ignore_ascii_case(ours.as_bytes()) => {
                let message =
                    format!("this node belongs to cluster {ours}, and the request is for {meant:?}");
                Err(Error::new(ErrorCode::WrongCluster, message))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn read_body(mut self, body: Body, limit: usize) -> Result<Self> {
        let head = head_bytes(&self.uri, &self.headers);
        self.reservation = self.try_reserve(head)?;
        let declared = body.size_hint().exact().map(|length| length.min(limit as u64) as usize);
        let (mut chunks, mut bytes, mut has_room) = (body.into_data_stream(), Vec::new(), false);
        let late = |_| Error::invalid("the body did not arrive before the request's deadline");
        while let Some(chunk) = timeout_at(self.deadline, chunks.next()).await.map_err(late)? {
            let chunk = chunk.map_err(|error| Error::invalid(format!("the body cannot be read: {error}")))?;
            if bytes.len() + chunk.len() > limit {
                let message = format!("the body is over this route's limit of {limit} bytes");
                return Err(Error::new(ErrorCode::PayloadTooLarge, message));
            }
            // Reserve all of it at once, or bodies that each had half could deadlock.
            if !has_room && bytes.len() + chunk.len() > limits::UNCOUNTED_BYTES {
                let (memory, size) = (&self.app.coordinator.memory, head + declared.unwrap_or(limit));
                self.reservation = Some(self.caller.reserve(memory, size, self.deadline).await?);
                bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
                has_room = true;
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        if let Some(reservation) = self.reservation.as_mut().filter(|_| has_room) {
            reservation.try_resize(head + bytes.len())?;
        }
        self.check_signed_body(&bytes)?;
        lock(&self.audit).note_body(&bytes);
        if let Some(BadQuery(refusal)) = self.bad_query {
            return Err(refusal);
        }
        self.body = bytes.into();
        Ok(self)
    }

    /// Counts `bytes` for the caller unless they are few, and fails at once if there is no room.
    pub(super) fn try_reserve(&self, bytes: usize) -> Result<Option<Reservation>, BudgetExceeded> {
        if bytes <= limits::UNCOUNTED_BYTES {
            return Ok(None);
        }
        let mut reservation = self.caller.open_reservation(&self.app.coordinator.memory);
        reservation.try_resize(bytes).map(|()| Some(reservation))
    }

    pub(super) fn head<'a>(&'a self, target: &'a str) -> RequestHead<'a> {
        RequestHead { method: &self.method, target, request_id: &self.request_id }
    }

    pub(super) fn path(&self) -> &str {
        self.uri.path()
    }

    pub(super) fn path_and_query(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    /// The body, whatever its `Content-Type` says. An empty one is an empty object.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = match self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii_end()
        {
            b"" => b"{}",
            text => text,
        };
        // Serde would fill a struct from an array, by position.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(Error::invalid("the body must be a JSON object"));
        }
        // Tracking the path allocates for every field, so it is done only to say where an error is.
        if let Ok(value) = serde_json::from_slice(text) {
            return Ok(value);
        }
        let mut reader = serde_json::Deserializer::from_slice(text);
        let invalid = |error: &dyn std::error::Error| Error::invalid(format!("invalid JSON body: {error}"));
        let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| invalid(&error))?;
        reader.end().map_err(|error| invalid(&error))?;
        Ok(value)
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.uri).map(|query| query.0).map_err(|error| Error::invalid(error.body_text()))
    }

    pub(super) fn param(&self, name: &str) -> Result<&str> {
        let params = self.params.as_ref().map(Result::as_ref).transpose().map_err(Clone::clone)?;
        let found = params.into_iter().flatten().find(|(key, _)| *key == name);
        found.map(|(_, value)| value).ok_or_else(|| Error::internal(format!("the route has no {name}")))
    }

    pub(super) fn name<T: FromStr<Err = InvalidName>>(&self, param: &str) -> Result<T> {
        Ok(self.param(param)?.parse()?)
    }

    pub(super) fn stream(&self) -> Result<StreamName> {
        self.name("streamPrefix")
    }

    pub(super) fn group(&self) -> Result<(StreamName, GroupName)> {
        Ok((self.stream()?, self.name("consumerGroup")?))
    }

    /// For a route that exists both on a stream and on a group.
    pub(super) fn stream_or_group(&self) -> Result<(StreamName, Option<GroupName>)> {
        Ok((self.stream()?, self.param("consumerGroup").ok().map(str::parse).transpose()?))
    }

    /// The same for a repeat of this change, and for nothing else. The id alone will not do, as tracing proxies give
    /// many requests the same one.
    pub(super) fn idempotency_key(&self) -> String {
        let mut context = digest::Context::new(&digest::SHA256);
        let (user, method) = (self.caller.name().as_bytes(), self.method.as_str().as_bytes());
        for part in [user, self.request_id.as_bytes(), method, self.uri.path().as_bytes(), &self.body] {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        BASE64_STANDARD_NO_PAD.encode(&context.finish().as_ref()[..18])
    }
}

/// A list's `limit`, if it is from 1 to `most`.
pub(super) fn page_limit(limit: usize, most: usize) -> Result<usize> {
    if !(1..=most).contains(&limit) {
        return Err(Error::invalid(format!("limit is {limit}; it must be from 1 to {most}")));
    }
    Ok(limit)
}
