//! A consumer's options and callbacks. The options are all checked before it joins its group.

use std::time::Duration;

use futures_util::future::BoxFuture;
use rsc_logic::consumer::ReaderConfig;
use rsc_protocol::MemberId;
use rsc_protocol::limits::OUTPUT_STREAMS;

use crate::error::{Error, Result};
use crate::limits::{
    DEFAULT_BATCH_SIZE, DEFAULT_RETRY_BACKOFF, DEFAULT_SHUTDOWN_TIMEOUT, MAX_ATTEMPTS, MAX_BATCH_SIZE,
    MAX_CONCURRENCY, MAX_DURATION, MAX_PARALLELISM,
};
use crate::message::{DataLoss, ShardLease};

pub(super) type Callback = Box<dyn Fn(ShardLease) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) assigned: Option<Callback>,
    pub(super) revoked: Option<Callback>,
    pub(super) lost: Option<Callback>,
    pub(super) data_loss: Option<Box<dyn Fn(DataLoss) + Send + Sync>>,
}

#[derive(Debug)]
pub(super) struct Options {
    pub(super) stream: String,
    pub(super) group: String,
    pub(super) member_id: Option<String>,
    pub(super) static_member: bool,
    pub(super) concurrency: usize,
    pub(super) batch_size: usize,
    pub(super) parallelism: Option<usize>,
    pub(super) retry: (Duration, Duration),
    pub(super) max_attempts: Option<u32>,
    pub(super) shutdown_timeout: Duration,
    pub(super) outputs: Vec<String>,
}

impl Options {
    pub(super) fn new(stream: &str, group: &str) -> Self {
        Self {
            stream: stream.into(),
            group: group.into(),
            member_id: None,
            static_member: false,
            concurrency: 1,
            batch_size: DEFAULT_BATCH_SIZE,
            parallelism: None,
            retry: DEFAULT_RETRY_BACKOFF,
            max_attempts: None,
            outputs: Vec::new(),
            shutdown_timeout: DEFAULT_SHUTDOWN_TIMEOUT,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("concurrency", self.concurrency, MAX_CONCURRENCY),
            ("max_attempts", self.max_attempts.unwrap_or(1) as usize, MAX_ATTEMPTS),
            ("the number of outputs", self.outputs.len().max(1), OUTPUT_STREAMS),
            ("batch_size", self.batch_size, MAX_BATCH_SIZE),
            ("parallelism", self.reader().parallelism, MAX_PARALLELISM),
        ];
        if let Some((name, count, most)) = counts.iter().find(|(_, count, most)| !(1..=*most).contains(count))
        {
            return Err(Error::Config(format!("{name} is {count}; it must be from 1 to {most}")));
        }
        let (first, longest) = self.retry;
        let times = [
            ("the longest pause of retry_backoff", longest, MAX_DURATION),
            ("the first pause of retry_backoff", first, longest),
            ("shutdown_timeout", self.shutdown_timeout, MAX_DURATION),
        ];
        if let Some((name, time, most)) = times.iter().find(|(_, time, most)| time.is_zero() || time > most) {
            return Err(Error::Config(format!(
                "{name} is {time:?}; it must be above 0 and at most {most:?}"
            )));
        }
        if self.static_member && self.member_id.is_none() {
            return Err(Error::Config(
                "a static member needs a member_id that is the same after a restart".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn reader(&self) -> ReaderConfig {
        ReaderConfig {
            batch_size: self.batch_size,
            parallelism: self.parallelism.unwrap_or(1),
            retry: self.retry,
        }
    }

    pub(super) fn member_ids(&self) -> Result<Vec<MemberId>> {
        let base: MemberId = self.member_id.clone().unwrap_or_else(default_member_id).parse()?;
        match self.concurrency {
            1 => Ok(vec![base]),
            members => (0..members).map(|index| Ok(format!("{base}-m{index}").parse()?)).collect(),
        }
    }
}

/// The process id is for people. It is 1 in most containers, so the random part keeps consumers apart.
fn default_member_id() -> String {
    let pod = std::env::var("POD_IP").ok().filter(|ip| !ip.trim().is_empty());
    let host = pod.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let host: String =
        host.chars().filter(|&c| c.is_ascii_alphanumeric() || ".:-_".contains(c)).take(128).collect();
    format!("{host}-{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0)
}
