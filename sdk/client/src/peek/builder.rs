//! The options of a reader without a group, and the stream that it is.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::reader::{Options, Reader};
use super::record::PeekedRecord;
use crate::error::{Error, Result};
use crate::transport::connections::Connections;

/// The options of a [`Peek`]. Await it to start.
///
/// ```no_run
/// use futures_util::TryStreamExt;
///
/// async fn history(client: &rsc::Client) -> rsc::Result<()> {
///     let mut records = client.peek("orders").key("customer-42").await?;
///     while let Some(record) = records.try_next().await? {
///         println!("{} {}", record.id, String::from_utf8_lossy(record.payload()));
///     }
///     Ok(())
/// }
/// ```
#[must_use = "it starts only when it is awaited"]
pub struct PeekBuilder {
    connections: Connections,
    stream: String,
    options: Options,
}

impl PeekBuilder {
    pub(crate) fn new(connections: Connections, stream: &str) -> Self {
        Self { connections, stream: stream.into(), options: Options::default() }
    }

    /// Gives only the records with this key, and reads only the shards that it goes or went to.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.options.key = Some(key.into());
        self
    }

    /// Gives only the records stored at this time or later, by Redis's clock and to the millisecond.
    pub fn since(mut self, time: impl Into<SystemTime>) -> Self {
        self.options.since_ms = Some(milliseconds(time.into()));
        self
    }

    /// Gives only the records stored before this time. A reader that follows ends when Redis's clock reaches it.
    pub fn until(mut self, time: impl Into<SystemTime>) -> Self {
        self.options.until_ms = Some(milliseconds(time.into()));
        self
    }

    /// Waits for new records. Otherwise the reader ends after those that were stored when it started.
    pub fn follow(mut self, follow: bool) -> Self {
        self.options.follow = follow;
        self
    }

    async fn start(self) -> Result<Peek> {
        if self.options.since_ms.zip(self.options.until_ms).is_some_and(|(since, until)| since > until) {
            return Err(Error::Config("`since` must not be after `until`".into()));
        }
        let reader = Reader::start(&self.connections, self.stream.parse()?, self.options).await?;
        let records = stream::unfold(reader, async |mut reader| Some((reader.next().await?, reader)));
        Ok(Peek(records.fuse().boxed()))
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

impl IntoFuture for PeekBuilder {
    type Output = Result<Peek>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for PeekBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeekBuilder").field("stream", &self.stream).finish_non_exhaustive()
    }
}

/// A stream's records from the oldest that is kept, each key in order, also through reshards. It is no member of a
/// group, so it holds back neither producers nor trimming.
///
/// It goes on after [`Error::Trimmed`] and [`Error::DamagedBatch`], and ends after any other error. An outage is waited
/// out: for ever if it follows, and otherwise for the client's timeout. Waiting for the next record is cancel-safe.
#[must_use = "it reads only while it is polled"]
pub struct Peek(BoxStream<'static, Result<PeekedRecord>>);

impl Stream for Peek {
    type Item = Result<PeekedRecord>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Peek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek").finish_non_exhaustive()
    }
}
