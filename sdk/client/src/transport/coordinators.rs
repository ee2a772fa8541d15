//! Carries requests to whichever coordinator node can serve them, and signs in when it must.
//!
//! Every call ends by its deadline, and its error says which part is down. Every future here is
//! cancel-safe: dropping it cancels its request, or closes the connection that the request has to itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use rsc_logic::discovery::Discovery;
use rsc_protocol::http::{
    CLUSTER_ID_HEADER, Cluster, Credentials, ErrorBody, ErrorCode, LEADER_HEADER, Login,
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::http::{bearer, http_client};
use super::links::Links;
use super::request::{Request, node_url};
use crate::error::{Error, Result};
use crate::limits::{ATTEMPT_TIMEOUT, CALL_BACKOFF, MIN_RETRY_BUDGET, REDIS_RETRY_DELAY};

/// The client's token or password. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub(crate) enum Secret {
    Token(String),
    Password(Credentials),
}

pub(crate) struct Coordinators {
    links: Links,
    /// The deadline of a call.
    timeout: Duration,
    /// The schemes that a learned address may have: those of the seeds, so that a token meant for TLS
    /// never travels without it. Empty if the client keeps to its seeds.
    learned_schemes: Vec<&'static str>,
    credentials: Option<Credentials>,
    bearer: tokio::sync::Mutex<Option<HeaderValue>>,
    discovery: Mutex<Discovery>,
    redis_is_cluster: OnceLock<bool>,
    started: Instant,
    /// The end of the latest `Retry-After`. Limits are per user, so it holds for every call that meets one.
    retry_after: Mutex<Instant>,
    /// When the view is next fetched. The refresher ends when this is dropped.
    next_refresh: watch::Sender<Duration>,
}

impl Coordinators {
    /// Checks the comma-separated `urls` and starts the refresher. It sends nothing yet.
    pub(crate) fn new(
        urls: &str,
        secret: Secret,
        ca_file: Option<&Path>,
        timeout: Duration,
        learn: bool,
    ) -> Result<Arc<Self>> {
        let seeds =
            urls.split(',').map(str::trim).filter(|url| !url.is_empty()).zip(1..).map(|(url, place)| {
                node_url(url)
                    .map_err(|why| Error::Config(format!("coordinator URL {place} is not valid: {why}")))
            });
        let seeds = seeds.collect::<Result<Vec<_>>>()?;
        let discovery = Discovery::new(seeds.iter().map(|url| url.as_str().into()))
            .ok_or_else(|| Error::Config("no coordinator URL was given".into()))?;
        let seeded = |scheme: &str| seeds.iter().any(|url| url.starts_with(scheme));

        let http = http_client(seeded("https:"), ca_file)?;
        let (bearer, credentials) = match secret {
            Secret::Token(token) => (Some(bearer(&token)?), None),
            Secret::Password(credentials) => (None, Some(credentials)),
        };
        let (next_refresh, due) = watch::channel(discovery.next_refresh());
        let coordinators = Arc::new(Self {
            links: Links::new(http, timeout),
            timeout,
            learned_schemes: ["http:", "https:"]
                .into_iter()
                .filter(|scheme| learn && seeded(scheme))
                .collect(),
            credentials,
            bearer: bearer.into(),
            discovery: discovery.into(),
            redis_is_cluster: OnceLock::new(),
            started: Instant::now(),
            retry_after: Instant::now().into(),
            next_refresh,
        });
        tokio::spawn(refresh(Arc::downgrade(&coordinators), coordinators.started, due));
        Ok(coordinators)
    }

    /// The deadline of a call.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Sends `request` to one node after another, until one serves it or the deadline passes. It is also sent
    /// again while the node says that Redis needs more time.
    pub(crate) async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let deadline = Instant::now() + request.hold + self.timeout;
        let mut failures = BTreeMap::new();
        let mut backoff = CALL_BACKOFF;
        loop {
            let node = self.discovery().pick();
            let limit = deadline.min(Instant::now() + request.hold + ATTEMPT_TIMEOUT);
            let error = match self.attempt_at(&node, request, limit).await {
                Err(Error::Refused { code: ErrorCode::RedisStreamProvisioningFailed, message }) => {
                    let slow = Error::RedisUnavailable(message);
                    if Instant::now() + REDIS_RETRY_DELAY + MIN_RETRY_BUDGET >= deadline {
                        return Err(slow);
                    }
                    failures = BTreeMap::from([(node, slow)]);
                    sleep(REDIS_RETRY_DELAY).await;
                    continue;
                }
                Err(error)
                    if is_node_failure(&error) || error.code() == Some(ErrorCode::RateLimitExceeded) =>
                {
                    error
                }
                outcome => return outcome,
            };
            if !is_node_failure(&error) {
                let allowed = *self.retry_after();
                if allowed >= deadline {
                    return Err(error);
                }
                sleep_until(allowed).await;
            }
            let wait = self.discovery().exhausted() || !is_node_failure(&error);
            // Keep the node's earlier error if the deadline cut this attempt short: it says more.
            if Instant::now() < deadline || !failures.contains_key(&node) {
                failures.insert(node, error);
            }
            if wait {
                sleep_until(deadline.min(Instant::now() + backoff.next_jittered())).await;
            }
            if Instant::now() >= deadline {
                return Err(summarize(failures.into_values()));
            }
        }
    }

    /// Sends `request` to the best node, once, and waits at most `timeout`. If that node is at fault, the
    /// next attempt goes to another. The caller paces its attempts.
    pub(crate) async fn attempt<T: DeserializeOwned>(
        &self,
        request: &Request,
        timeout: Duration,
    ) -> Result<T> {
        let node = self.discovery().pick();
        self.attempt_at(&node, request, Instant::now() + timeout).await
    }

    /// Fetches one node's view of the cluster, and learns from it.
    pub(crate) async fn cluster(&self) -> Result<Cluster> {
        let view = self.call(&Request::new(&["cluster"])).await?;
        self.learn(&view)?;
        Ok(view)
    }

    /// Whether the coordinator's Redis is a Redis Cluster. A node that has just started may not know yet.
    pub(crate) async fn redis_is_cluster(&self) -> Result<bool> {
        let deadline = Instant::now() + self.timeout;
        let down = || Error::RedisUnavailable("the coordinator has not reached it since it started".into());
        if self.redis_is_cluster.get().is_none() {
            self.cluster().await?;
        }
        loop {
            if let Some(&clustered) = self.redis_is_cluster.get() {
                return Ok(clustered);
            }
            let again = async {
                sleep(REDIS_RETRY_DELAY).await;
                self.cluster().await
            };
            timeout_at(deadline, again).await.map_err(|_| down())??;
        }
    }

    fn learn(&self, view: &Cluster) -> Result<()> {
        if let Some(clustered) = view.redis_cluster {
            self.redis_is_cluster.get_or_init(|| clustered);
        }
        let mut view = view.clone();
        view.nodes.retain_mut(|node| {
            node.url = node_url(&node.url).unwrap_or_default();
            self.learned_schemes.iter().any(|scheme| node.url.starts_with(scheme))
        });
        self.discovery().on_view(&view).map_err(|wrong| Error::WrongCluster(wrong.to_string()))
    }

    async fn attempt_at<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &Request,
        limit: Instant,
    ) -> Result<T> {
        let silent = || {
            self.links.note_timeout(node);
            Err(Error::CoordinatorsUnreachable(format!("{node} did not answer in time")))
        };
        let outcome = tokio::select! {
            outcome = timeout_at(limit, self.authenticated(node, request, limit)) => outcome.unwrap_or_else(|_| silent()),
            () = self.links.until_frozen(node, request) => silent(),
        };
        if let Some(error) = outcome.as_ref().err().filter(|error| is_node_failure(error)) {
            tracing::debug!(node, %error, "a coordinator node failed");
            self.update(|discovery| discovery.on_failure(node));
        }
        outcome
    }

    /// Sends `request` with the token, and once more after signing in again if the token has expired.
    async fn authenticated<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &Request,
        limit: Instant,
    ) -> Result<T> {
        let token = self.token(node, None, limit).await?;
        match self.exchange(node, request, Some(&token), limit).await {
            Err(Error::Unauthorized(_)) if self.credentials.is_some() => {
                let token = self.token(node, Some(&token), limit).await?;
                self.exchange(node, request, Some(&token), limit).await
            }
            outcome => outcome,
        }
    }

    /// A token other than `refused`. The lock makes many tasks share one sign-in, which is costly by design.
    async fn token(&self, node: &str, refused: Option<&HeaderValue>, limit: Instant) -> Result<HeaderValue> {
        let mut held = self.bearer.lock().await;
        if let Some(token) = held.as_ref().filter(|&token| Some(token) != refused) {
            return Ok(token.clone());
        }
        let request = Request::new(&["auth", "login"]).post(&self.credentials);
        let login: Login = Box::pin(self.exchange(node, &request, None, limit)).await?;
        Ok(held.insert(bearer(&login.access_token)?).clone())
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &Request,
        token: Option<&HeaderValue>,
        limit: Instant,
    ) -> Result<T> {
        let reply = self.links.send(node, request, token, limit, |http| self.signed(http, token)).await?;
        let status = reply.status();
        let header = |name: &str| reply.headers().get(name).and_then(|value| value.to_str().ok());
        let leader = header(LEADER_HEADER).and_then(|id| id.parse().ok());
        if let Some(found) = header(CLUSTER_ID_HEADER) {
            let checked = self.discovery().check_cluster(found);
            checked.map_err(|wrong| Error::WrongCluster(format!("{node}: {wrong}")))?;
        }
        let retry_after = header(RETRY_AFTER.as_str()).and_then(|text| text.parse::<u16>().ok());
        if let Some(seconds) = retry_after.filter(|_| status.is_client_error()) {
            *self.retry_after() = Instant::now() + Duration::from_secs(seconds.into());
        }
        // A proxy's error page, or some other service on that port. The body may hold a token.
        let foreign =
            |_| Error::CoordinatorsUnreachable(format!("{node} answered {status}, but not as a coordinator"));
        let outcome = if status.is_success() {
            Ok(serde_json::from_slice(reply.body()).map_err(foreign)?)
        } else {
            let body: ErrorBody = serde_json::from_slice(reply.body()).map_err(foreign)?;
            Err(request.refused(body, retry_after.is_some()))
        };
        if !outcome.as_ref().is_err_and(is_node_failure) {
            self.update(|discovery| discovery.on_success(node, leader));
        }
        outcome
    }

    /// Adds the token, and the only cluster that may serve the request.
    fn signed(&self, mut http: RequestBuilder, token: Option<&HeaderValue>) -> RequestBuilder {
        if let Some(token) = token {
            http = http.header(AUTHORIZATION, token);
        }
        match self.discovery().cluster_id() {
            Some(cluster_id) => http.header(CLUSTER_ID_HEADER, cluster_id),
            None => http,
        }
    }

    fn retry_after(&self) -> MutexGuard<'_, Instant> {
        self.retry_after.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn discovery(&self) -> MutexGuard<'_, Discovery> {
        self.discovery.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Updates discovery, and tells the refresher if its next refresh has moved.
    fn update(&self, change: impl FnOnce(&mut Discovery)) {
        let mut discovery = self.discovery();
        change(&mut discovery);
        let next = discovery.next_refresh();
        self.next_refresh.send_if_modified(|due| std::mem::replace(due, next) != next);
    }

    async fn refresh_from(&self, node: &str) {
        let view = self.attempt_at(node, &Request::new(&["cluster"]), Instant::now() + ATTEMPT_TIMEOUT).await;
        if let Err(error) = view.and_then(|view| self.learn(&view)) {
            tracing::debug!(node, %error, "could not refresh the view of the cluster");
        }
    }
}

/// Keeps the view of the cluster fresh for as long as the transport lives.
async fn refresh(coordinators: Weak<Coordinators>, started: Instant, mut due: watch::Receiver<Duration>) {
    loop {
        let at = started + *due.borrow_and_update();
        match timeout_at(at, due.changed()).await {
            Ok(Ok(())) => continue,
            Ok(Err(_)) => return,
            Err(_) => {}
        }
        let Some(coordinators) = coordinators.upgrade() else { return };
        coordinators.update(|discovery| discovery.on_refresh(started.elapsed()));
        let node = coordinators.discovery().pick();
        coordinators.refresh_from(&node).await;
        let leader = coordinators.discovery().avoided_leader();
        if let Some(leader) = leader.filter(|leader| *leader != node) {
            coordinators.refresh_from(&leader).await;
        }
    }
}

/// Whether another node might serve the request.
fn is_node_failure(error: &Error) -> bool {
    matches!(error, Error::CoordinatorsUnreachable(_) | Error::QuorumUnavailable(_) | Error::WrongCluster(_))
}

/// One error for a call that no node served. Any node's answer says more than the others' silence.
fn summarize(failures: impl Iterator<Item = Error>) -> Error {
    let (mut silent, mut foreign) = (Vec::new(), None);
    for failure in failures {
        match failure {
            Error::CoordinatorsUnreachable(cause) => silent.push(cause),
            Error::WrongCluster(_) => foreign = Some(failure),
            answer => return answer,
        }
    }
    foreign.unwrap_or_else(|| Error::CoordinatorsUnreachable(silent.join("; ")))
}
