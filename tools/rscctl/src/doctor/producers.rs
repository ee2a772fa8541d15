//! The check of a stream's named producers: whether one was cut short, and whether there is room for more.

use rsc::Admin;
use rsc::api::StreamOverview;
use rsc::limits::{PRODUCER_NAMES, SOURCE_MEMORY_MS};

use super::report::Level::Warning;
use super::report::Report;
use crate::display::age;
use crate::limits::{ABANDONED_PRODUCER_MS, MANY_PRODUCER_NAMES};
use crate::terminal::count;

pub(super) async fn check(report: &mut Report, admin: &Admin, overview: &StreamOverview) {
    let (stream, names) = (&overview.stream_prefix, overview.named_producers.unwrap_or(0));
    if names == 0 {
        return;
    }
    let list = format!("`rscctl stream producers {stream}`");
    if names >= MANY_PRODUCER_NAMES {
        let message =
            format!("stream `{stream}` has {names} of the {PRODUCER_NAMES} named producers that it may");
        let advice = format!("see {list}, and free old names with `rscctl stream forget-producer`");
        report.add("producers", Warning, message, advice);
    }
    let (finding, advice) = match admin.producers(stream.as_str()).await {
        Err(error) => (format!("named producers that cannot be listed: {error}"), format!("try {list}")),
        Ok(mut silent) => {
            silent.retain(|it| !it.closed && it.idle_ms >= ABANDONED_PRODUCER_MS);
            let Some(oldest) = silent.iter().max_by_key(|it| it.idle_ms) else { return };
            let finding = format!(
                "{} that did not finish: `{}` was last heard of {} ago",
                count(silent.len(), "named producer"),
                oldest.producer_name,
                age(Some(oldest.idle_ms))
            );
            let memory = age(Some(SOURCE_MEMORY_MS));
            (
                finding,
                format!(
                    "run it again within {memory} of that, or free the name with `rscctl stream forget-producer`"
                ),
            )
        }
    };
    report.add("producers", Warning, format!("stream `{stream}` has {finding}"), advice);
}
