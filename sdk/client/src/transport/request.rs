//! One request to the coordinator's API, in a form that can be sent again unchanged.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use rsc_protocol::http::{ErrorBody, ErrorCode, PREFIX};
use rsc_protocol::{GroupName, StreamName, Version};
use serde::Serialize;
use url::{Position, Url};

use crate::error::Error;

/// A request. Every attempt carries the same id, so a change acts once.
#[derive(Clone)]
pub(crate) struct Request {
    pub(super) method: Method,
    pub(super) id: String,
    pub(super) body: Option<Bytes>,
    pub(super) hold: Duration,
    segments: Vec<String>,
    query: Option<String>,
    stream: Option<StreamName>,
    group: Option<GroupName>,
}

impl Request {
    /// A `GET` of `/coord/v1/{segments}`. Every segment is percent-encoded.
    pub(crate) fn new(segments: &[&str]) -> Self {
        Self {
            method: Method::GET,
            id: uuid::Uuid::new_v4().to_string(),
            body: None,
            hold: Duration::ZERO,
            segments: segments.iter().map(|&segment| segment.to_owned()).collect(),
            query: None,
            stream: None,
            group: None,
        }
    }

    /// A `GET` of `/streams/{stream}/{rest}`.
    pub(crate) fn stream(stream: &StreamName, rest: &[&str]) -> Self {
        Self { stream: Some(stream.clone()), ..Self::new(&[&["streams", stream.as_str()], rest].concat()) }
    }

    /// A `GET` of `/streams/{stream}/groups/{group}/{rest}`.
    pub(crate) fn group(stream: &StreamName, group: &GroupName, rest: &[&str]) -> Self {
        let rest = [&["groups", group.as_str()], rest].concat();
        Self { group: Some(group.clone()), ..Self::stream(stream, &rest) }
    }

    /// Makes it a `POST` of `body`.
    pub(crate) fn post(self, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("the API's types are plain JSON");
        Self { method: Method::POST, body: Some(body.into()), ..self }
    }

    /// Makes it a `PUT` of `body`.
    pub(crate) fn put(self, body: &impl Serialize) -> Self {
        Self { method: Method::PUT, ..self.post(body) }
    }

    /// Makes it a `PATCH` with `body`.
    pub(crate) fn patch(self, body: &impl Serialize) -> Self {
        Self { method: Method::PATCH, ..self.post(body) }
    }

    /// Makes it a `DELETE` with `body`.
    pub(crate) fn delete(self, body: &impl Serialize) -> Self {
        Self { method: Method::DELETE, ..self.post(body) }
    }

    /// Adds a query, which must need no escaping.
    pub(crate) fn query(self, query: String) -> Self {
        Self { query: Some(query), ..self }
    }

    /// Marks a long poll, which the node may hold for `hold`. It gets no health probe before that.
    pub(crate) fn held(self, hold: Duration) -> Self {
        Self { hold, ..self }
    }

    /// Asks the node to hold the reply for up to `hold`, until the metadata is newer than `version`.
    pub(crate) fn after(self, version: Version, hold: Duration) -> Self {
        Self { query: Some(format!("afterVersion={version}&holdMs={}", hold.as_millis())), ..self.held(hold) }
    }

    /// Adds to [`Self::after`] the shards that Redis lacks, for the leader to repair first.
    pub(crate) fn missing(mut self, shards: impl Iterator<Item = rsc_protocol::ShardIndex>) -> Self {
        let shards = Vec::from_iter(shards.map(|shard| shard.to_string()));
        if let Some(query) = self.query.as_mut().filter(|_| !shards.is_empty()) {
            *query += &format!("&missingShards={}", shards.join(","));
        }
        self
    }

    /// Whether it shares the node's multiplexed connection. Other reads do not, as their replies can be so large that
    /// heartbeats would wait behind them.
    pub(super) fn is_multiplexed(&self) -> bool {
        self.method != Method::GET || self.segments.last().is_some_and(|last| last == "producer-routing")
    }

    pub(super) fn url(&self, node: &str) -> Url {
        self.under(Url::parse(&format!("{node}{PREFIX}")).expect("node addresses are validated"))
    }

    /// The path and the query as the node sees them, whatever a proxy puts in front.
    pub(super) fn target(&self) -> String {
        static API: LazyLock<Url> =
            LazyLock::new(|| Url::parse(&format!("http://node{PREFIX}")).expect("the prefix is a path"));
        self.under(API.clone())[Position::BeforePath..].to_owned()
    }

    fn under(&self, mut url: Url) -> Url {
        url.path_segments_mut().expect("an HTTP URL has a path").extend(&self.segments);
        url.set_query(self.query.as_deref());
        url
    }

    /// Turns an error reply into the user's error. If Redis was only slow, the reply has a `Retry-After`, and
    /// the error keeps its code so that the call is retried.
    pub(super) fn refused(&self, body: ErrorBody, has_retry_after: bool) -> Error {
        let message = body.message.replace(char::is_control, " ");
        match (body.error_code, self.stream.clone(), self.group.clone()) {
            (ErrorCode::StreamNotFound, Some(stream), _) => Error::UnknownStream(stream),
            (ErrorCode::GroupNotFound, Some(stream), Some(group)) => Error::UnknownGroup { stream, group },
            (ErrorCode::Unauthorized, ..) => Error::Unauthorized(message),
            (ErrorCode::WrongCluster, ..) => Error::WrongCluster(message),
            (ErrorCode::QuorumUnavailable, ..) => Error::QuorumUnavailable(message),
            (ErrorCode::CoordinatorTerminating, ..) => Error::CoordinatorsUnreachable(message),
            (ErrorCode::RedisStreamProvisioningFailed, ..) if !has_retry_after => {
                Error::RedisUnavailable(message)
            }
            (code, ..) => Error::Refused { code, message },
        }
    }
}

/// A node's address in the one spelling that discovery compares, or what is wrong with it. The problem
/// never repeats the text, which may hold a password.
pub(crate) fn node_url(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("it is not of the form http://host:port or https://host:port")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("it holds a user or password; pass those as credentials");
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("it has a query or a fragment");
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_id_stays_one_path_segment() {
        let request = Request::new(&["members", "a b?c#%2e/é", "heartbeat"]);
        assert_eq!(
            request.url("http://c1/behind/proxy").as_str(),
            "http://c1/behind/proxy/coord/v1/members/a%20b%3Fc%23%252e%2F%C3%A9/heartbeat"
        );
        assert_eq!(request.target(), "/coord/v1/members/a%20b%3Fc%23%252e%2F%C3%A9/heartbeat");
    }

    #[test]
    fn addresses_have_one_spelling() {
        assert_eq!(node_url("HTTP://C1:80/").unwrap(), "http://c1");
        for (bad, problem) in [
            ("c1:8080", "not of the form"),
            ("redis://c1", "not of the form"),
            ("", "not of the form"),
            ("http://u:p@c1", "user or password"),
            ("http://c1?x", "query"),
        ] {
            assert!(node_url(bad).unwrap_err().contains(problem), "{bad}");
        }
    }
}
