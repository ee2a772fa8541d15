//! Turns the bodies of HTTP requests into commands.
//!
//! A bad body is refused here, before it costs a log entry. Applying a command checks its numbers again.

use rsc_protocol::http::{Adopt, Change, Create, Scale, Seek, SeekTarget, Update, UpdateGroup};
use rsc_protocol::{GroupName, KeyLayout, SlotMap, StreamName, StreamSettings};

use crate::command::{
    Deployment, NewGroup, NewStream, Op, SeekTo, SettingsPatch, check_target, check_timings,
};
use crate::limits;
use crate::rejection::{Rejection, check_range, check_text};

impl SettingsPatch {
    /// The settings in a body. [`Create`] and [`Adopt`] convert to an [`Update`].
    fn from_body(body: &Update) -> Result<Self, Rejection> {
        let Update { keep, retention_ms, max_len, overflow, min_replicas, min_replicas_auto, format, .. } =
            *body;
        let Update { autoscale, target_rate, autoscale_dry_run, .. } = *body;
        check_texts(&body.requested_by, &body.reason)?;
        Ok(Self {
            keep,
            retention_ms,
            max_len,
            overflow,
            min_replicas,
            min_replicas_auto,
            format,
            autoscale,
            target_rate,
            autoscale_dry_run,
        })
    }
}

impl Op {
    /// `POST S`.
    pub fn create_stream(stream: StreamName, body: &Create, redis: Deployment) -> Result<Self, Rejection> {
        Ok(Self::CreateStream { stream, new: NewStream::from_body(body, redis)? })
    }

    /// `PATCH S`.
    pub fn update_stream(stream: StreamName, body: &Update) -> Result<Self, Rejection> {
        let settings = SettingsPatch::from_body(body)?;
        // Unknown fields are ignored, so a misspelt one would otherwise pass for a change.
        if settings == SettingsPatch::default() {
            let fields = "keep, retentionMs, maxLen, overflow, minReplicas, minReplicasAuto, format, autoscale, \
                          targetRate or autoscaleDryRun";
            return Err(Rejection::Invalid(format!("the body names no setting; give {fields}")));
        }
        settings.applied_to(StreamSettings::default())?;
        Ok(Self::UpdateStream { stream, settings })
    }

    /// `POST G`.
    pub fn create_group(
        stream: StreamName,
        group: GroupName,
        body: &Create,
        redis: Deployment,
    ) -> Result<Self, Rejection> {
        let new = NewGroup {
            start_from: body.start_from.unwrap_or_default(),
            lease_ms: body.member_lease_ms.unwrap_or(limits::DEFAULT_LEASE_MS),
            rebalance_timeout_ms: body.rebalance_timeout_ms.unwrap_or(limits::DEFAULT_REBALANCE_TIMEOUT_MS),
            order: body.order.unwrap_or_default(),
        };
        new.check()?;
        Ok(Self::CreateGroup { stream, group, new, new_stream: NewStream::from_body(body, redis)? })
    }

    /// `PATCH G`.
    pub fn update_group(stream: StreamName, group: GroupName, body: &UpdateGroup) -> Result<Self, Rejection> {
        let UpdateGroup { order, member_lease_ms: lease_ms, rebalance_timeout_ms, .. } = *body;
        if (order, lease_ms, rebalance_timeout_ms) == (None, None, None) {
            let fields = "order, memberLeaseMs or rebalanceTimeoutMs";
            return Err(Rejection::Invalid(format!("the body names no setting; give {fields}")));
        }
        check_timings(lease_ms, rebalance_timeout_ms)?;
        Ok(Self::UpdateGroup { stream, group, order, lease_ms, rebalance_timeout_ms })
    }

    /// `DELETE S`, or with a group `DELETE G`.
    pub fn delete(stream: StreamName, group: Option<GroupName>, body: &Change) -> Result<Self, Rejection> {
        check_texts(&body.requested_by, &body.reason)?;
        let force = body.force.unwrap_or(false);
        Ok(match group {
            Some(group) => Self::DeleteGroup { stream, group, force },
            None => Self::DeleteStream { stream, force },
        })
    }

    /// `POST S/scale`, or with a group `POST G/scale`.
    pub fn scale(
        stream: StreamName,
        group: Option<GroupName>,
        body: &Scale,
        slots: SlotMap,
    ) -> Result<Self, Rejection> {
        check_texts(&body.requested_by, &body.reason)?;
        check_target(body.target_shard_count)?;
        Ok(Self::Scale { stream, group, shards: body.target_shard_count, slots })
    }

    /// `POST …/migrations/{reshardingId}/rollback`.
    pub fn rollback(
        stream: StreamName,
        group: Option<GroupName>,
        resharding_id: &str,
        body: &Change,
    ) -> Result<Self, Rejection> {
        check_texts(&body.requested_by, &body.reason)?;
        check_text("reshardingId", resharding_id, limits::NAME_BYTES)?;
        Ok(Self::Rollback { stream, group, resharding_id: resharding_id.into() })
    }

    /// `POST C`.
    pub fn create_category(stream: StreamName, body: &Create, redis: Deployment) -> Result<Self, Rejection> {
        Ok(Self::CreateCategory { stream, new: NewStream::from_body(body, redis)?, buckets: limits::BUCKETS })
    }

    /// `DELETE C`.
    pub fn delete_category(stream: StreamName, body: &Change) -> Result<Self, Rejection> {
        check_texts(&body.requested_by, &body.reason)?;
        Ok(Self::DeleteCategory { stream, force: body.force.unwrap_or(false) })
    }
}

impl NewStream {
    /// The stream that `body` makes of `shards` existing keys, and its settings. Nothing is trimmed unless `body`
    /// asks for that, since the records were written under another retention than ours.
    pub fn adopted(
        body: &Adopt,
        shards: u32,
        redis: Deployment,
    ) -> Result<(Self, StreamSettings), Rejection> {
        check_range("shardCount", shards.into(), 1, limits::SHARDS.into())?;
        let mut settings = SettingsPatch::from_body(&body.clone().into())?;
        settings.keep.get_or_insert(limits::MAX_SETTING);
        settings.retention_ms.get_or_insert(limits::MAX_SETTING);
        Self { shards, layout: KeyLayout::Plain, settings, redis }.finish()
    }

    fn from_body(body: &Create, redis: Deployment) -> Result<Self, Rejection> {
        let settings = SettingsPatch::from_body(&body.clone().into())?;
        let autoscale = body.autoscale.unwrap_or_default();
        let shards = body.initial_shard_count.unwrap_or(autoscale.nearest(limits::DEFAULT_SHARDS));
        if autoscale.nearest(shards) != shards && body.autoscale_dry_run != Some(true) {
            return Err(Rejection::Invalid(format!(
                "the stream would start with {shards} shard(s), outside its autoscale range {autoscale}; change either"
            )));
        }
        let layout = body.key_layout.unwrap_or_default();
        Ok(Self { shards, layout, settings, redis }.finish()?.0)
    }

    /// Makes `minReplicas` `auto` unless a number was given, and checks the result.
    fn finish(mut self) -> Result<(Self, StreamSettings), Rejection> {
        if self.settings.min_replicas.is_none() {
            self.settings.min_replicas_auto.get_or_insert(true);
        }
        self.checked_settings().map(|settings| (self, settings))
    }
}

impl SeekTo {
    /// `POST G/seek`.
    pub fn from_body(body: &Seek) -> Result<Self, Rejection> {
        match (body.to, body.time) {
            (SeekTarget::Earliest, None) => Ok(Self::Earliest),
            (SeekTarget::Latest, None) => Ok(Self::Latest),
            (SeekTarget::Time, Some(time)) => Ok(Self::Time(time.as_millisecond().try_into().unwrap_or(0))),
            _ => Err(Rejection::Invalid("give `time` if `to` is TIME, and only then".into())),
        }
    }
}

fn check_texts(requested_by: &Option<String>, reason: &Option<String>) -> Result<(), Rejection> {
    check_text("requestedBy", requested_by.as_deref().unwrap_or_default(), limits::TEXT_BYTES)?;
    check_text("reason", reason.as_deref().unwrap_or_default(), limits::TEXT_BYTES)
}
