//! What `rscctl stream` says of the autoscaler.

use rsc::api::{AutoscaleDecision, StreamDetail};
use rsc::{Autoscale, StreamSettings};

use crate::terminal::{self, or_dash, word};

/// Its verdict now and its latest decisions, if there are any.
pub(super) fn report(detail: &StreamDetail) -> impl Iterator<Item = String> {
    let now = detail.stream.autoscaling.as_ref().map(|it| match &it.current {
        Some(now) => format!("Autoscaler: {}: {}.", word(now.verdict), now.message),
        None if detail.stream.shard_count == 0 => {
            "Autoscaler: it leaves a stream with no shards alone.".into()
        }
        None => "Autoscaler: measuring.".into(),
    });
    let row = |it: &AutoscaleDecision| {
        [
            or_dash(it.decided_at.map(|at| format!("{at:.0}"))),
            word(it.verdict),
            format!("{} -> {}", it.from_shard_count, it.to_shard_count),
            it.records_per_second.to_string(),
            it.message.clone(),
        ]
    };
    let (header, decisions) =
        (["DECIDED", "VERDICT", "SHARDS", "RECORDS/S", "REASON"], &detail.autoscale_decisions);
    now.into_iter().chain((!decisions.is_empty()).then(|| terminal::table(header, decisions.iter().map(row))))
}

/// What to tell an operator who chooses a count that the autoscaler will not leave alone.
pub(super) fn override_note(settings: &StreamSettings, shards: u32) -> Option<String> {
    (settings.autoscale != Autoscale::Off && !settings.autoscale_dry_run && shards > 0).then(|| {
        format!(
            "note: the stream is autoscaled within {}, so this count may not last; --autoscale off keeps it",
            settings.autoscale
        )
    })
}
