//! `rscctl consume --post`: sends each record to an HTTP endpoint, and judges the record by the answer.
//!
//! An endpoint that cannot be reached has not seen the record, so that is waited out and uses up no attempt.

mod endpoint;
mod headers;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Method, Request, Response, StatusCode};
use rsc::{ConsumerBuilder, Message};
use rsc_logic::Throttle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::endpoint::Endpoint;
use super::handling::{HANDLER, Handling, name, release};
use crate::limits::{
    ERROR_TAIL_BYTES, OWN_FILES, POST_ANSWER_BYTES, POST_ANSWER_WAIT, POST_BACKOFF, POST_CONNECT,
    POST_LEAST_DELAY, POST_REQUESTS, POST_TIMEOUT, POST_WARNINGS,
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Send each record to this HTTP endpoint, in place of printing it
    ///
    /// The payload is the body of a POST, with the headers Rsc-Key, Rsc-Stream, Rsc-Shard, Rsc-Record-Id, Rsc-Sequence,
    /// Rsc-Attempt and Rsc-Fencing-Token. 2xx acknowledges, 422 makes a dead letter, and anything else is retried, after
    /// Retry-After if there is one.
    // Parsed later, because clap would quote a bad value with its secrets.
    #[arg(long, value_name = "URL", conflicts_with = "max", group = HANDLER)]
    post: Option<String>,
    /// Add `Name: value` to each request, or with `@FILE` that file's lines. Put secrets in a file or in RSC_POST_HEADERS
    #[arg(long, short = 'H', value_name = "HEADER", requires = "post")]
    header: Vec<String>,
    /// How long the endpoint may take to answer [default: 30s]
    #[arg(long, value_name = "DURATION", requires = "post", value_parser = time_limit)]
    timeout: Option<Duration>,
}

fn time_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    ensure!(!limit.is_zero(), "it must be above 0");
    Ok(limit)
}

pub(super) struct Post {
    handling: Arc<Handling>,
    endpoint: Endpoint,
    client: reqwest::Client,
    timeout: Duration,
    slots: Semaphore,
    warnings: Throttle,
}

/// How a request that may have reached the endpoint ended.
enum Answer {
    Status { status: StatusCode, delay: Option<Duration>, body: Vec<u8> },
    Missing(String),
}

impl Post {
    /// None without `--post`.
    pub(super) fn new(args: Args, handling: Arc<Handling>) -> Result<Option<Arc<Self>>> {
        let Some(url) = &args.post else { return Ok(None) };
        let (endpoint, timeout) = (Endpoint::new(url, &args.header)?, args.timeout.unwrap_or(POST_TIMEOUT));
        let files = rlimit::increase_nofile_limit(POST_REQUESTS + OWN_FILES)?;
        let slots = (files - OWN_FILES.min(files / 2)).clamp(1, POST_REQUESTS);
        Ok(Some(Arc::new(Self {
            handling,
            // A host that drops packets must be found unreachable before the request counts as unanswered.
            client: endpoint.client(POST_CONNECT.min(timeout / 2))?,
            endpoint,
            timeout,
            slots: Semaphore::new(slots as usize),
            warnings: Throttle::new(POST_WARNINGS.0, POST_WARNINGS.1),
        })))
    }

    pub(super) async fn run(self: &Arc<Self>, consumer: ConsumerBuilder) -> Result<()> {
        let post = self.clone();
        self.handling.run(consumer, move |message| post.clone().handle(message)).await
    }

    async fn handle(self: Arc<Self>, message: Message) -> Result<()> {
        let _busy = self.handling.activity.writing();
        let body = match self.handling.input(&message) {
            Ok(body) => body,
            Err(error) => return self.handling.abandon(&message, error).await,
        };
        let failure = match self.send(&message, body).await {
            None => return release(&message).await,
            Some(Answer::Missing(cause)) => cause,
            Some(Answer::Status { status, .. }) if status.is_success() => return Ok(()),
            Some(Answer::Status { status: StatusCode::UNPROCESSABLE_ENTITY, body, .. }) => {
                let failure = self.describe(StatusCode::UNPROCESSABLE_ENTITY, &body);
                message.dead_letter(&failure);
                bail!(failure);
            }
            Some(Answer::Status { status, delay, body }) => {
                delay.inspect(|&delay| message.retry_after(delay.max(POST_LEAST_DELAY)));
                // The endpoint is busy, which is not the record's fault.
                let is_busy =
                    matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
                if is_busy && delay.is_some() {
                    return Ok(());
                }
                self.describe(status, &body)
            }
        };
        self.warn(|| format!("{}, attempt {}: {failure}", name(&message), message.attempt())).await;
        self.handling.fail(&message, failure).await
    }

    /// Returns `None` if the record's shard is given up before the endpoint was reached.
    async fn send(&self, message: &Message, body: &Bytes) -> Option<Answer> {
        let _slot = tokio::select! {
            biased;
            slot = self.slots.acquire() => slot.ok()?,
            () = message.revoked() => return None,
        };
        let (mut unreached, mut was_cut) = (0, false);
        loop {
            let mut request = Request::new(Method::POST, self.endpoint.url.clone());
            *request.headers_mut() = headers::describe(self.endpoint.headers.clone(), message, body);
            *request.body_mut() = Some(body.clone().into());
            let error = match timeout(self.timeout, self.client.execute(request)).await {
                Ok(Ok(response)) => return Some(read(response).await),
                Ok(Err(error)) => error.without_url(),
                Err(_) => {
                    let limit = humantime::format_duration(self.timeout);
                    return Some(Answer::Missing(format!("no answer in {limit}")));
                }
            };
            let is_unreached = error.is_connect();
            let cause = self.endpoint.redact(&anyhow::Error::from(error).root_cause().to_string());
            if is_unreached {
                self.warn(|| format!("cannot reach {}: {cause}; trying again", self.endpoint.origin())).await;
                let pause = POST_BACKOFF.delay_with_light_jitter(unreached, &mut fastrand::Rng::new());
                unreached = unreached.saturating_add(1);
                tokio::select! {
                    () = sleep(pause) => {}
                    () = message.revoked() => return None,
                }
            } else if std::mem::replace(&mut was_cut, true) {
                // The first time, the server may have closed a kept connection just as the request went out.
                return Some(Answer::Missing(format!("no answer: {cause}")));
            }
        }
    }

    fn describe(&self, status: StatusCode, body: &[u8]) -> String {
        if status.is_redirection() {
            return format!("HTTP {status}: redirects are not followed; give --post the final URL");
        }
        let text = self.endpoint.redact(String::from_utf8_lossy(body).trim());
        match &text[..text.floor_char_boundary(ERROR_TAIL_BYTES)] {
            "" => format!("HTTP {status}"),
            text => format!("HTTP {status}: {text}"),
        }
    }

    async fn warn(&self, text: impl FnOnce() -> String) {
        match self.warnings.admit(Instant::now()) {
            Some(0) => self.handling.warn(text()).await,
            Some(more) => self.handling.warn(format!("{} ({more} earlier warnings not shown)", text())).await,
            None => {}
        }
    }
}

/// The status decides, whatever becomes of the body. That is read so that the connection can be used again.
async fn read(mut response: Response) -> Answer {
    let (status, delay, mut body) = (response.status(), asked_delay(response.headers()), Vec::new());
    let read_body = async {
        while body.len() < POST_ANSWER_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = timeout(POST_ANSWER_WAIT, read_body).await;
    Answer::Status { status, delay, body }
}

/// `Retry-After` holds seconds or a date.
fn asked_delay(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().map(Duration::from_secs).ok().or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |text: &str| asked_delay(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(delay("120"), Some(Duration::from_secs(120)));
        assert_eq!(delay("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        let in_an_hour = delay(&httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600)));
        assert!((3000..=3600).contains(&in_an_hour.unwrap().as_secs()));
        assert_eq!((delay("-1"), delay("soon")), (None, None));
    }
}
