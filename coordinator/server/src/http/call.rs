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

use super::audit::Trail;
use super::hop::{self, Hop};
use super::memory;
use super::queries::BadQuery;
use super::reply::ApiError;
use crate::access::User;
use crate::app::App;
use crate::bounds;
use crate::budget::{Charge, Exhausted};
use crate::port::{Connection, CountedHop};
use crate::sync::lock;

pub(crate) struct Call {
    pub(super) app: Arc<App>,
    pub(super) method: Method,
    uri: Uri,
    pub(super) headers: HeaderMap,
    params: Result<RawPathParams, ApiError>,
    pub(super) body: Bytes,
    /// The same for every try, here or at the leader.
    pub(super) request_id: HeaderValue,
    /// Tells this request from every other, whatever ids the client chose.
    pub(super) ticket: u64,
    pub(super) arrived: Instant,
    /// When a call that is not held must have its answer.
    pub(super) deadline: Instant,
    /// Set if another node faces the client.
    pub(super) hop: Option<Hop>,
    pub(super) counted_hop: Option<CountedHop>,
    /// `None` for this node's own request.
    pub(super) connection: Option<Arc<Connection>>,
    /// `None` on a route that needs no user.
    pub(super) user: Option<Arc<User>>,
    pub(super) trail: Trail,
    /// For the head and the body, if they are large.
    charge: Option<Charge>,
    bad_query: Option<BadQuery>,
}

pub(super) fn new_request_id() -> HeaderValue {
    HeaderValue::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII")
}

fn forged() -> ApiError {
    ApiError::new(ErrorCode::Forbidden, format!("only a node of this cluster may send {}", hop::HEADER))
}

impl Call {
    /// A request that this node makes of the leader.
    pub(super) fn own(app: &Arc<App>, method: Method, uri: Uri, body: Bytes) -> Self {
        let arrived = Instant::now();
        Self {
            app: app.clone(),
            method,
            uri,
            headers: HeaderMap::new(),
            params: Err(ApiError::internal("the request has no route")),
            body,
            request_id: new_request_id(),
            ticket: fastrand::u64(..),
            arrived,
            deadline: arrived + bounds::PATIENCE,
            hop: None,
            counted_hop: None,
            connection: None,
            user: None,
            trail: Trail::default(),
            charge: None,
            bad_query: None,
        }
    }

    /// Takes a request in, but leaves its body unread until the caller is known.
    pub(super) async fn receive(app: &Arc<App>, request: Request) -> Result<(Self, Body), ApiError> {
        let (mut parts, body) = request.into_parts();
        let Ok(OriginalUri(uri)) = OriginalUri::from_request_parts(&mut parts, &()).await;
        let mut call = Self::own(app, parts.method.clone(), uri, Bytes::new());
        call.params = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(ApiError::invalid);
        call.headers = parts.headers;
        call.connection = parts.extensions.remove();
        call.bad_query = parts.extensions.remove();
        call.trail = parts.extensions.remove().unwrap_or_default();
        if let Some(id) = call.headers.get(REQUEST_ID_HEADER) {
            call.request_id = id.clone();
        }
        if let Some(ms) = call.headers.get(PATIENCE_HEADER).and_then(|ms| ms.to_str().ok()?.parse().ok()) {
            let patience = Duration::from_millis(ms).clamp(bounds::LEAST_PATIENCE, bounds::PATIENCE);
            call.deadline = call.arrived + patience;
        }
        // Checking a password can take seconds, and until then the head is a stranger's.
        call.charge = call.try_charge(memory::head_bytes(&call.uri, &call.headers))?;
        call.check_cluster()?;
        if let Some(header) = call.headers.get(hop::HEADER) {
            let hop = app.hops.open(&call, header).ok_or_else(forged)?;
            (call.deadline, call.ticket) = (call.arrived + hop.budget, hop.ticket);
            call.hop = Some(hop);
            call.connection.iter().for_each(|connection| connection.count_as_node());
            lock(&call.trail).forwarded = true;
        }
        Ok((call, body))
    }

    pub(super) fn check_cluster(&self) -> Result<(), ApiError> {
        match (self.headers.get(CLUSTER_ID_HEADER), self.app.cluster_id()) {
            (Some(meant), Some(ours)) if !meant.as_bytes().eq_ignore_ascii_case(ours.as_bytes()) => {
                let message =
                    format!("this node belongs to cluster {ours}, and the request is for {meant:?}");
                Err(ApiError::new(ErrorCode::WrongCluster, message))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn read_body(mut self, body: Body, limit: usize) -> Result<Self, ApiError> {
        let head = memory::head_bytes(&self.uri, &self.headers);
        self.charge = self.try_charge(head)?;
        let declared = body.size_hint().exact().map(|length| length.min(limit as u64) as usize);
        let (mut chunks, mut bytes, mut has_room) = (body.into_data_stream(), Vec::new(), false);
        let late = |_| ApiError::invalid("the body did not arrive before the request's deadline");
        while let Some(chunk) = timeout_at(self.deadline, chunks.next()).await.map_err(late)? {
            let chunk =
                chunk.map_err(|error| ApiError::invalid(format!("the body cannot be read: {error}")))?;
            if bytes.len() + chunk.len() > limit {
                let message = format!("the body is over this route's limit of {limit} bytes");
                return Err(ApiError::new(ErrorCode::PayloadTooLarge, message));
            }
            // Room for all of it at once: bodies that each had half could wait for each other.
            if !has_room && bytes.len() + chunk.len() > bounds::UNCOUNTED_BYTES {
                self.charge = Some(self.reserve(head + declared.unwrap_or(limit), self.deadline).await?);
                bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
                has_room = true;
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        if let Some(charge) = self.charge.as_mut().filter(|_| has_room) {
            charge.try_resize(head + bytes.len())?;
        }
        if self.hop.as_ref().is_some_and(|hop| !hop.covers(&bytes)) {
            return Err(forged());
        }
        lock(&self.trail).read(&bytes);
        if let Some(BadQuery(refusal)) = self.bad_query {
            return Err(refusal);
        }
        self.body = bytes.into();
        Ok(self)
    }

    fn open_charge(&self) -> Charge {
        memory::open_charge(&self.app, self.user.as_ref().map(|user| &*user.name), self.connection.as_deref())
    }

    /// Counts `bytes` for the caller unless they are few, and fails at once if there is no room.
    pub(super) fn try_charge(&self, bytes: usize) -> Result<Option<Charge>, Exhausted> {
        if bytes <= bounds::UNCOUNTED_BYTES {
            return Ok(None);
        }
        let mut charge = self.open_charge();
        charge.try_resize(bytes).map(|()| Some(charge))
    }

    /// Sets `bytes` of the caller's memory aside. It waits for room for part of the time until `deadline`.
    pub(super) async fn reserve(&self, bytes: usize, deadline: Instant) -> Result<Charge, Exhausted> {
        let mut charge = self.open_charge();
        // The rest of the time is for the work, which would otherwise blame Redis or the quorum for the wait.
        let now = Instant::now();
        charge.resize(bytes, now + (deadline - now) * 2 / 3).await.map(|()| charge)
    }

    /// Empty on a route that needs no user.
    pub(super) fn user_name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    pub(super) fn path_and_query(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    /// The body, whatever its `Content-Type` says. An empty one is an empty object.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        let text = match self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii_end()
        {
            b"" => b"{}",
            text => text,
        };
        // Serde would fill a struct from an array, by position.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        let mut reader = serde_json::Deserializer::from_slice(text);
        let invalid =
            |error: &dyn std::error::Error| ApiError::invalid(format!("invalid JSON body: {error}"));
        let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| invalid(&error))?;
        reader.end().map_err(|error| invalid(&error))?;
        Ok(value)
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|error| ApiError::invalid(error.body_text()))
    }

    pub(super) fn param(&self, name: &str) -> Result<&str, ApiError> {
        let found = self.params.as_ref().map_err(Clone::clone)?.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value).ok_or_else(|| ApiError::internal(format!("the route has no {name}")))
    }

    pub(super) fn name<T: FromStr<Err = InvalidName>>(&self, param: &str) -> Result<T, ApiError> {
        Ok(self.param(param)?.parse()?)
    }

    pub(super) fn stream(&self) -> Result<StreamName, ApiError> {
        self.name("streamPrefix")
    }

    pub(super) fn group(&self) -> Result<(StreamName, GroupName), ApiError> {
        Ok((self.stream()?, self.name("consumerGroup")?))
    }

    /// For a route that exists both on a stream and on a group.
    pub(super) fn stream_or_group(&self) -> Result<(StreamName, Option<GroupName>), ApiError> {
        Ok((self.stream()?, self.param("consumerGroup").ok().map(str::parse).transpose()?))
    }

    /// The same for a repeat of this change, and for nothing else: tracing proxies give many requests one id.
    pub(super) fn fingerprint(&self) -> String {
        let mut context = digest::Context::new(&digest::SHA256);
        let (user, method) = (self.user_name().as_bytes(), self.method.as_str().as_bytes());
        for part in [user, self.request_id.as_bytes(), method, self.uri.path().as_bytes(), &self.body] {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        BASE64_STANDARD_NO_PAD.encode(&context.finish().as_ref()[..18])
    }
}
