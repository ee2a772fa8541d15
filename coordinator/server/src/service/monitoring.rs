//! Views of the leader's sample, for the console and `rscctl top`. `points` is how much history they include.

use rsc_protocol::http::{
    GroupDetail, GroupPreview, Overview, PrimaryPreview, ScalePreview, StreamDetail, StreamOverview,
};
use rsc_protocol::{GroupName, GroupOrder, ShardKey, SlotMap, StreamName};

use super::context::LeaderContext;
use crate::error::Result;
use crate::leader::{Sample, StreamSample};

/// The streams with their groups, and the times of their histories.
fn overviews(
    sample: &Sample,
    streams: &[&StreamSample],
    points: usize,
) -> Result<(Vec<StreamOverview>, Vec<i64>)> {
    let groups = streams.iter().map(|stream| stream.groups()).collect::<Result<Vec<_>, _>>()?;
    let history = sample.history();
    let overviews = streams.iter().zip(groups).map(|(stream, groups)| StreamOverview {
        groups: groups.iter().map(|group| group.brief(&history, points)).collect(),
        ..stream.overview(&history, points)
    });
    Ok((overviews.collect(), history.times(points)))
}

/// `streams` is one page of `total`.
pub(crate) fn overview(
    sample: &Sample,
    streams: &[&StreamSample],
    total: u64,
    points: usize,
) -> Result<Overview> {
    let (streams, history_times) = overviews(sample, streams, points)?;
    Ok(Overview { sampled_at: sample.time, history_times, total, streams })
}

pub(crate) fn stream(sample: &Sample, name: &StreamName, points: usize) -> Result<StreamDetail> {
    let stream = sample.stream(name)?;
    let (mut one, history_times) = overviews(sample, &[stream], points)?;
    Ok(StreamDetail {
        sampled_at: sample.time,
        history_times,
        stream: one.remove(0),
        autoscale_decisions: stream.decisions.clone(),
        shards: stream.shards.clone(),
        primaries: sample.primaries(stream),
    })
}

pub(crate) fn group(
    sample: &Sample,
    stream: &StreamName,
    group: &GroupName,
    points: usize,
) -> Result<GroupDetail> {
    let stream = sample.stream(stream)?;
    let group = stream.group(group)?;
    let history = sample.history();
    Ok(GroupDetail {
        sampled_at: sample.time,
        history_times: history.times(points),
        stream: stream.overview(&history, points),
        group: group.overview(&history, points),
        shards: group.shards.clone(),
        members: group.members.clone(),
        primaries: sample.primaries(stream),
    })
}

/// What a reshard to `to` shards would do now.
pub(crate) fn scale_preview(
    cx: &LeaderContext,
    sample: &Sample,
    name: &StreamName,
    to: u32,
) -> Result<ScalePreview> {
    let stream = sample.stream(name)?;
    let slots = match sample.owners.as_slice() {
        [] => SlotMap::single(),
        owners => SlotMap { primaries: owners.iter().map(|owner| owner.slots.clone()).collect() },
    };
    let slots = cx.read_stale(|state| state.keys_after_scale(name, to, &slots))?;
    let slots = Vec::from_iter(slots.iter().map(ShardKey::slot));
    let primaries = sample.owners.iter().zip(sample.primaries(stream)).map(|(owner, now)| PrimaryPreview {
        address: now.address,
        from_shard_count: now.shard_count,
        to_shard_count: slots.iter().filter(|&&slot| owner.serves(slot)).count() as u32,
    });
    let groups = stream.groups()?.into_iter().map(|group| GroupPreview {
        consumer_group: group.group.consumer_group.clone(),
        member_count: group.figures.member_count,
        idle_members: match group.group.order {
            GroupOrder::Key if to > 0 => 0,
            _ => group.figures.member_count.saturating_sub(to),
        },
        lag: group.figures.lag,
    });
    Ok(ScalePreview {
        from_shard_count: stream.stream.shard_count,
        to_shard_count: to,
        moved_key_share: moved_share(stream.stream.shard_count, to),
        groups: groups.collect(),
        primaries: primaries.collect(),
    })
}

/// A hash has the same remainder by both counts with the chance gcd / max.
fn moved_share(from: u32, to: u32) -> f64 {
    match (1..=from.min(to)).rfind(|&it| from.is_multiple_of(it) && to.is_multiple_of(it)) {
        Some(gcd) => 1.0 - f64::from(gcd) / f64::from(from.max(to)),
        None => f64::from(u8::from(from != to)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_of_moved_keys_is_that_of_real_routing() {
        for (from, to) in [(4, 8), (12, 8), (3, 7), (5, 5), (1, 3)] {
            let shard = |key: u32, count: u32| {
                rsc_protocol::shard_for_key(&key.to_le_bytes(), count.try_into().unwrap())
            };
            let moved = (0..10_000).filter(|&key| shard(key, from) != shard(key, to)).count();
            assert!(
                (moved as f64 / 10_000.0 - moved_share(from, to)).abs() < 0.02,
                "{from} to {to}: {moved}"
            );
        }
        assert_eq!([moved_share(0, 0), moved_share(4, 0), moved_share(0, 4)], [0.0, 1.0, 1.0]);
    }
}
