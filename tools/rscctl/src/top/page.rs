//! Turns a snapshot into two tables, for the live view and for print alike.
//!
//! Every text of a [`Row`] has passed [`one_line`], so whoever draws it need not know where it came from.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indicatif::{HumanBytes, HumanCount};
use rsc::api::{
    GroupDetail, GroupOverview, GroupShardFigures, HeldCounts, HeldKey, Obstacle, ObstacleKind,
    StreamOverview,
};
use rsc::{GroupName, GroupOrder, StreamName};

use super::rank::{Severity, Snapshot, causes_by_shard, group_severity, severity, sort_key};
use crate::display::{age, handover, member_load, order_warning, owners, reshard_summary, slice_status};
use crate::group::held;
use crate::limits::{SHOWN_PROBLEMS, TOP_POINTS};
use crate::terminal::{self, count, list, one_line, or_dash, word};

/// The column that is left out where there is no room or no history.
pub(super) const TREND: &str = "TREND";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum View {
    All,
    Stream(StreamName),
    Group(StreamName, GroupName),
}

pub(super) struct Row {
    /// The first names the row.
    pub(super) cells: Vec<String>,
    pub(super) severity: Severity,
    /// Causes and next steps.
    pub(super) notes: Vec<String>,
    /// What else there is to know, though it does not make the row count as held up.
    pub(super) remarks: Vec<String>,
    pub(super) opens: Option<View>,
}

impl Row {
    fn new(cells: &[String], severity: Severity, notes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let notes = notes.into_iter().take(SHOWN_PROBLEMS).map(|note| one_line(note.as_ref())).collect();
        let cells = cells.iter().map(|cell| one_line(cell)).collect();
        Self { cells, severity, notes, remarks: Vec::new(), opens: None }
    }

    fn with_remarks(self, remarks: impl IntoIterator<Item = String>) -> Self {
        Self { remarks: remarks.into_iter().map(|remark| one_line(&remark)).collect(), ..self }
    }

    fn is_held_up(&self) -> bool {
        self.severity > Severity::None && !self.notes.is_empty()
    }
}

pub(super) struct Section {
    pub(super) title: &'static str,
    /// The first column is a name, and the last a status.
    pub(super) header: &'static [&'static str],
    pub(super) rows: Vec<Row>,
}

/// A summary line, a short table, and the main table.
pub(super) struct Page {
    pub(super) summary: String,
    pub(super) sections: [Section; 2],
}

impl Page {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        match snapshot {
            Snapshot::Streams(overview) => Self::of_streams(&overview.streams),
            Snapshot::Group { detail, held_keys } => Self::of_group(detail, held_keys),
        }
    }

    fn of_streams(streams: &[StreamOverview]) -> Self {
        let mut groups = Vec::from_iter(
            streams.iter().flat_map(|stream| stream.groups.iter().map(move |group| (stream, group))),
        );
        groups.sort_by_key(|(_, group)| Reverse(sort_key(group)));
        let groups = Vec::from_iter(groups.into_iter().map(|(stream, group)| group_row(stream, group)));
        let held = groups.iter().filter(|row| row.is_held_up()).count();
        Self {
            summary: format!(
                "{}, {}, {held} held up",
                count(streams.len(), "stream"),
                count(groups.len(), "group")
            ),
            sections: [
                Section {
                    title: "Streams",
                    header: &["STREAM", "SHARDS", "IN/S", TREND, "RECORDS", "MEMORY", "STATUS"],
                    rows: streams.iter().map(stream_row).collect(),
                },
                Section {
                    title: "Groups",
                    header: &["GROUP", "MEMBERS", "OUT/S", "LAG", TREND, "BEHIND", "DEAD", "STATUS"],
                    rows: groups,
                },
            ],
        }
    }

    fn of_group(detail: &GroupDetail, held_keys: &[HeldKey]) -> Self {
        let GroupDetail { stream, group, sampled_at, .. } = detail;
        let unguarded = BTreeSet::from_iter(&group.unguarded_members);
        let members = detail.members.iter().map(|member| {
            let causes = Vec::from_iter(
                group.obstacles.iter().filter(|it| it.member_id.as_ref() == Some(&member.member_id)),
            );
            let silence = sampled_at.duration_since(member.last_heartbeat_at).as_millis();
            let cells = [
                member.member_id.to_string(),
                member.current_assignment.len().to_string(),
                member.target_assignment.len().to_string(),
                or_dash(member.active_consumer_workers),
                member_load(member.load_percent),
                age(Some(silence.try_into().unwrap_or(0))),
                status(&causes).unwrap_or_else(|| word(member.state).to_lowercase()),
            ];
            Row::new(&cells, severity(group, &causes), causes.iter().map(|it| &it.message))
                .with_remarks(unguarded.get(&member.member_id).and_then(|_| unordered(group)))
        });
        let shards = detail.shards.iter().zip(causes_by_shard(detail));
        let shards = shards.flat_map(|(shard, causes)| shard_rows(detail, shard, &causes, held_keys));
        let member_header: &[_] = match group.order {
            GroupOrder::Shard => &["MEMBER", "SHARDS", "TARGET", "BUSY", "LOAD", "HEARD", "STATUS"],
            GroupOrder::Key => &["MEMBER", "SLICES", "TARGET", "BUSY", "LOAD", "HEARD", "STATUS"],
        };
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|row| Reverse(row.severity));
        Self {
            summary: format!(
                "{}, lag {}, {} behind, {}/s in, {}/s out",
                group_status(group),
                number(group.lag),
                age(group.lag_ms),
                rate(stream.produced_per_second),
                rate(group.consumed_per_second),
            ),
            sections: [
                Section { title: "Members", header: member_header, rows: members },
                Section {
                    title: "Shards",
                    header: &["SHARD", "OWNER", "IN/S", "OUT/S", "LAG", "DEAD", "STATUS"],
                    rows: shards.collect(),
                },
            ],
        }
    }

    /// The whole page for print. Its list has one item for each group that the summary counts or, on a group's
    /// own page, for each cause.
    pub(super) fn text(&self) -> String {
        let mut text = self.summary.clone();
        for Section { header, rows, .. } in self.sections.iter().filter(|section| !section.rows.is_empty()) {
            let names = Vec::from_iter(header.iter().map(ToString::to_string));
            let lines = [&names].into_iter().chain(rows.iter().map(|row| &row.cells));
            let lines = lines.map(|cells| {
                cells.iter().zip(*header).filter(|(_, name)| **name != TREND).map(|(cell, _)| cell.clone())
            });
            text += &format!("\n\n{}", terminal::columns(lines));
        }
        let rows = || self.sections.iter().flat_map(|section| &section.rows);
        let subject =
            |row: &Row| row.opens.as_ref().map(|_| format!("{}: ", row.cells[0])).unwrap_or_default();
        let remarks = rows().flat_map(|row| row.remarks.iter().map(move |it| subject(row) + it));
        let causes = rows().filter(|row| row.is_held_up()).flat_map(|row| match row.opens {
            Some(_) => vec![format!("- {}{}", subject(row), row.notes.join("\n  "))],
            None => row.notes.iter().map(|note| format!("- {note}")).collect(),
        });
        for (heading, mut lines) in [("\n", Vec::from_iter(remarks)), ("\n\nHeld up by:", causes.collect())] {
            let mut told = BTreeSet::new();
            lines.retain(|line| told.insert(line.clone()));
            if !lines.is_empty() {
                text += &format!("{heading}\n{}", lines.join("\n"));
            }
        }
        text
    }
}

/// Each kind of cause, once.
fn status(causes: &[&Obstacle]) -> Option<String> {
    let mut kinds = Vec::new();
    for cause in causes {
        let kind = match cause.kind {
            ObstacleKind::Redis => "Redis fails",
            ObstacleKind::Paused => "paused",
            ObstacleKind::NoMembers => "no members",
            ObstacleKind::SilentMember => "silent member",
            ObstacleKind::StuckRecord => "stuck record",
            ObstacleKind::RevokeBlocked => "handover blocked",
            ObstacleKind::Barrier => "finishing old shards",
            ObstacleKind::DelayedRecord => "delayed record",
            ObstacleKind::IdleMembers => "idle members",
            ObstacleKind::HeldKeysFull => "held keys full",
            ObstacleKind::WaitingOutputs => "outputs wait",
            _ => "held up",
        };
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    (!kinds.is_empty()).then(|| list(kinds))
}

fn group_status(group: &GroupOverview) -> String {
    let causes =
        Vec::from_iter(status(&Vec::from_iter(&group.obstacles)).into_iter().chain(held_status(group.held)));
    let state = causes.is_empty().then(|| word(group.state).to_lowercase());
    let slices = (group.slice_count > 0).then(|| count(group.slice_count, "slice"));
    let unordered = (group.unguarded_member_count > 0).then(|| "no order across reshards".into());
    let outputs = outputs_status(group.waiting_outputs);
    list(causes.into_iter().chain(state).chain(slices).chain(outputs).chain(unordered))
}

fn outputs_status(waiting: Option<u64>) -> Option<String> {
    waiting.filter(|&outputs| outputs > 0).map(|outputs| count(outputs, "waiting output"))
}

fn held_status(held: Option<HeldCounts>) -> Option<String> {
    held.filter(|held| held.keys > 0).map(|held| count(held.keys, "held key"))
}

fn held_note(stream: &StreamOverview, group: &GroupOverview, held: HeldCounts) -> String {
    let (keys, records) = (count(held.keys, "key"), count(held.records, "record"));
    let (stream, group) = (&stream.stream_prefix, &group.consumer_group);
    format!("it holds {keys} with {records}; `rscctl group held {stream} {group}` shows why")
}

/// A shard, and then its slices if it has several.
fn shard_rows(
    GroupDetail { stream, group, .. }: &GroupDetail,
    shard: &GroupShardFigures,
    causes: &[&Obstacle],
    held_keys: &[HeldKey],
) -> Vec<Row> {
    let index = shard.shard.shard_index;
    let removed = (causes.is_empty() && shard.shard.removed).then(|| "removed".into());
    let cells = [
        index.to_string(),
        owners(&shard.slices).unwrap_or_else(|| handover(&shard.owner, &shard.target_owner)),
        rate(shard.shard.produced_per_second),
        rate(shard.consumed_per_second),
        number(shard.lag),
        number(shard.dead_letters),
        Vec::from_iter(
            [status(causes), held_status(shard.held), outputs_status(shard.waiting_outputs), removed]
                .into_iter()
                .flatten(),
        )
        .join(", "),
    ];
    let (held, mut severity) = (shard.held.unwrap_or_default(), severity(group, causes));
    let mut notes = Vec::from_iter(causes.iter().map(|it| it.message.clone()));
    if held.keys > 0 {
        severity = severity.max(Severity::Waiting);
        let listed = Vec::from_iter(held_keys.iter().filter(|it| it.shard_index == index).map(held::summary));
        let more = (held.keys > listed.len() as u64)
            .then(|| format!("shard {index}: {}", held_note(stream, group, held)));
        notes.extend(listed.into_iter().chain(more));
    } else if causes.is_empty() {
        let (key, primary) = (&shard.shard.stream_key, or_dash(shard.shard.primary.as_ref()));
        notes.extend(
            shard.position.map(|position| format!("{key} on {primary} is committed up to {position}")),
        );
    }
    let slices = shard.slices.iter().filter(|_| shard.slices.len() > 1).map(|slice| {
        let mut cells = vec![String::new(); cells.len() - 1];
        cells[0] = format!("{index}/{}", slice.keys);
        cells[1] = handover(&slice.owner, &slice.target_owner);
        cells.push(slice_status(slice));
        Row::new(
            &cells,
            Severity::None,
            slice.position.map(|position| format!("it is committed up to {position}")),
        )
    });
    [Row::new(&cells, severity, notes)].into_iter().chain(slices).collect()
}

fn unordered(group: &GroupOverview) -> Option<String> {
    order_warning(&group.unguarded_members, group.unguarded_member_count as usize)
}

fn stream_row(stream: &StreamOverview) -> Row {
    let (severity, status) = match (&stream.problem, &stream.active_migration) {
        (Some(_), _) => (Severity::Fault, "Redis fails".into()),
        (None, Some(reshard)) => (Severity::Waiting, reshard_summary(reshard).to_lowercase()),
        (None, None) => (Severity::None, String::new()),
    };
    let awaited = stream.active_migration.iter().filter(|reshard| !reshard.waiting_for.is_empty());
    let awaited = awaited.map(|reshard| format!("the reshard waits for {}", list(&reshard.waiting_for)));
    let cells = [
        stream.stream_prefix.to_string(),
        stream.shard_count.to_string(),
        rate(stream.produced_per_second),
        format!("{:>TOP_POINTS$}", trend(&stream.produced_history)),
        number(stream.length),
        or_dash(stream.memory_bytes.map(HumanBytes)),
        status,
    ];
    let opens = Some(View::Stream(stream.stream_prefix.clone()));
    Row { opens, ..Row::new(&cells, severity, [""; 0]) }
        .with_remarks(stream.problem.clone().into_iter().chain(awaited))
}

fn group_row(stream: &StreamOverview, group: &GroupOverview) -> Row {
    let lags = Vec::from_iter(group.lag_history.iter().map(|lag| lag.map(|lag| lag as f64)));
    let cells = [
        format!("{}/{}", stream.stream_prefix, group.consumer_group),
        group.member_count.to_string(),
        rate(group.consumed_per_second),
        number(group.lag),
        format!("{:>TOP_POINTS$}", trend(&lags)),
        age(group.lag_ms),
        number(group.dead_letters),
        group_status(group),
    ];
    let opens = Some(View::Group(stream.stream_prefix.clone(), group.consumer_group.clone()));
    let held = group.held.filter(|held| held.keys > 0).map(|held| held_note(stream, group, held));
    let notes = group.obstacles.iter().map(|it| &it.message).chain(&held);
    Row { opens, ..Row::new(&cells, group_severity(group), notes) }.with_remarks(unordered(group))
}

fn number(value: Option<u64>) -> String {
    or_dash(value.map(HumanCount))
}

fn rate(value: Option<f64>) -> String {
    match value {
        Some(rate) if rate > 0.0 && rate < 9.95 => format!("{rate:.1}"),
        _ => number(value.map(|rate| rate.round() as u64)),
    }
}

/// A bar for each value, from 0 to the greatest, and a gap for an unknown one.
fn trend(values: &[Option<f64>]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = values.iter().flatten().fold(f64::MIN_POSITIVE, |top, &value| top.max(value));
    values.iter().map(|value| value.map_or(' ', |value| BARS[(value / top * 7.0).round() as usize])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_unknown_never_looks_like_nothing() {
        assert_eq!(trend(&[None, Some(0.0), Some(40.0), Some(70.0)]), " ▁▅█");
        assert_eq!(trend(&[Some(0.0)]), "▁");
        assert_eq!([None, Some(0.0), Some(0.4), Some(1234.5)].map(rate), ["-", "0", "0.4", "1,235"]);
        assert_eq!(
            [None, Some(119_999), Some(120_000), Some(200_000_000)].map(age),
            ["-", "119s", "2m", "2d"]
        );
    }
}
