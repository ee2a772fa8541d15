//! Creates, changes, reshards and describes streams.

use rsc_protocol::http::{
    Adopt, Adoption, Change, Create, ErrorCode, Migration, Migrations, Routing, Scale, Scaled, Stream,
    StreamShards, Streams, Update,
};
use rsc_protocol::{Autoscale, StreamFormat, StreamSettings};

use super::handle::Admin;
use crate::error::{Error, Result};
use crate::transport::request::Request;

impl Admin {
    /// Every stream, by name.
    pub async fn streams(&self) -> Result<Vec<Stream>> {
        Ok(self.coordinators.call::<Streams>(&Request::new(&["streams"])).await?.streams)
    }

    /// Creates a stream, and returns once Redis has it. On a Redis Cluster the key layout is `balanced`
    /// unless `options` names one.
    pub async fn create_stream(&self, stream: &str, options: Create) -> Result<Stream> {
        let request = Request::stream(&stream.parse()?, &[]);
        let (format, autoscale) = (options.format, options.autoscale);
        let created: Stream =
            self.coordinators.call(&request.post(&self.with_layout(options).await?)).await?;
        check_autoscale(stream, autoscale, &created.settings)?;
        check_format(stream, format, created.settings.format).map(|()| created)
    }

    /// Checks the settings of a stream that was created with something else, whose reply lacks them.
    pub(super) async fn check_created(&self, stream: &str, asked: &Create) -> Result<()> {
        if !has_later_settings(asked) {
            return Ok(());
        }
        let settings = self.stream(stream).await?.settings;
        check_autoscale(stream, asked.autoscale, &settings)?;
        check_format(stream, asked.format, settings.format)
    }

    /// Takes over the keys `stream:0`, `stream:1`, … that another program made, with their Redis groups where
    /// they stand. With `options.dry_run` it only checks and counts.
    pub async fn adopt_stream(&self, stream: &str, options: Adopt) -> Result<Adoption> {
        let request = Request::stream(&stream.parse()?, &["adopt"]).post(&options);
        let adoption: Adoption = self.coordinators.call(&request).await?;
        check_autoscale(stream, options.autoscale, &adoption.settings)?;
        check_format(stream, options.format, adoption.settings.format).map(|()| adoption)
    }

    /// Describes a stream.
    pub async fn stream(&self, stream: &str) -> Result<Stream> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &[])).await
    }

    /// A stream with the place and size of each shard in Redis, and their sums by primary.
    pub async fn stream_shards(&self, stream: &str) -> Result<StreamShards> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &["shards"])).await
    }

    /// Changes the settings that `update` names. Running producers and consumers need no restart.
    ///
    /// A change of format to [`StreamFormat::Packed`] stops SDKs of release 0.1.0 on this stream for good, and other
    /// Redis clients no longer see its records. It is refused while members read Redis themselves.
    pub async fn update_stream(&self, stream: &str, update: Update) -> Result<Stream> {
        let request = Request::stream(&stream.parse()?, &[]).patch(&update);
        let updated: Stream = match self.coordinators.call(&request).await {
            Err(Error::Refused { message, .. })
                if message == NO_KNOWN_SETTING && update != Update::default() =>
            {
                return Err(old_leader("does not know these settings", "try again"));
            }
            reply => reply?,
        };
        check_autoscale(stream, update.autoscale, &updated.settings)?;
        // Another request may have made it plain again since.
        let format = if updated.ever_packed { StreamFormat::Packed } else { updated.settings.format };
        check_format(stream, update.format, format).map(|()| updated)
    }

    /// Deletes a stream with its groups and records. With live members it needs `change.force`.
    pub async fn delete_stream(&self, stream: &str, change: Change) -> Result<Stream> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &[]).delete(&change)).await
    }

    /// Starts a reshard to `shards` shards. Follow it with [`Self::migration`].
    pub async fn scale(&self, stream: &str, shards: u32, change: Change) -> Result<Scaled> {
        let scale =
            Scale { target_shard_count: shards, requested_by: change.requested_by, reason: change.reason };
        self.coordinators.call(&Request::stream(&stream.parse()?, &["scale"]).post(&scale)).await
    }

    /// A stream's recent reshards.
    pub async fn migrations(&self, stream: &str) -> Result<Migrations> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &["migrations"])).await
    }

    /// One reshard.
    pub async fn migration(&self, stream: &str, id: &str) -> Result<Migration> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &["migrations", reshard_id(id)?])).await
    }

    /// Brings back the shard count from before the stream's latest reshard, which `id` must name.
    pub async fn rollback(&self, stream: &str, id: &str, change: Change) -> Result<Migration> {
        let request = Request::stream(&stream.parse()?, &["migrations", reshard_id(id)?, "rollback"]);
        self.coordinators.call(&request.post(&change)).await
    }

    /// The shards that producers write to.
    pub async fn routing(&self, stream: &str) -> Result<Routing> {
        self.coordinators.call(&Request::stream(&stream.parse()?, &["producer-routing"])).await
    }
}

/// How a leader of release 0.1.0 refuses an update that has only later settings.
const NO_KNOWN_SETTING: &str =
    "the body names no setting; give keep, retentionMs, maxLen, overflow or minReplicas";

/// The error for what a leader of release 0.1.0 refused or ignored.
pub(super) fn old_leader(what: &str, then: &str) -> Error {
    let message = format!("the leader {what}; upgrade every coordinator, and then {then}");
    Error::Refused { code: ErrorCode::UpgradeUnfinished, message }
}

/// Whether `options` has a stream's setting that a leader of release 0.1.0 would ignore.
pub(super) fn has_later_settings(options: &Create) -> bool {
    options.format == Some(StreamFormat::Packed) || options.autoscale.unwrap_or_default() != Autoscale::Off
}

/// A leader of release 0.1.0 ignores `format`, which must not pass for a success.
fn check_format(stream: &str, asked: Option<StreamFormat>, actual: StreamFormat) -> Result<()> {
    if (asked, actual) != (Some(StreamFormat::Packed), StreamFormat::Plain) {
        return Ok(());
    }
    let what = format!(
        "carried out the request but left stream `{stream}` plain, as it does not know the format `packed`"
    );
    Err(old_leader(&what, "update the stream"))
}

/// The same for `autoscale`.
fn check_autoscale(stream: &str, asked: Option<Autoscale>, actual: &StreamSettings) -> Result<()> {
    if asked.unwrap_or_default() == Autoscale::Off || actual.autoscale != Autoscale::Off {
        return Ok(());
    }
    let message = format!(
        "the leader carried out the request, but stream `{stream}` is not autoscaled; unless another request has just \
         turned that off, upgrade every coordinator, and then update the stream"
    );
    Err(Error::Refused { code: ErrorCode::UpgradeUnfinished, message })
}

/// A URL drops these segments, which would make the request mean another route.
fn reshard_id(id: &str) -> Result<&str> {
    match id {
        "" | "." | ".." => Err(Error::Config(format!("invalid reshard id {id:?}"))),
        _ => Ok(id),
    }
}
