//! Compares what is declared with what exists. It does no I/O.
//!
//! A plan deletes only what a flag has asked for, and last, so that a run that fails half-way has lost nothing.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use rsc::api::{Create, Group, MigrationState, Stream, Update, UpdateGroup};
use rsc::{GroupName, InvalidName, StreamName, StreamSettings};

use super::file::{DeclaredGroup, DeclaredStream};
use super::problems::Problems;
use crate::connection::change;
use crate::display::duration;
use crate::settings::{Settings, drops_more, is_autoscaled, packs};
use crate::terminal::{count, word};

/// Streams, written as in a role: `orders`, `pay-*` or `*`.
#[derive(Clone)]
pub(super) struct Pattern(String);

impl FromStr for Pattern {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if text != "*" {
            text.strip_suffix('*').unwrap_or(text).parse::<StreamName>()?;
        }
        Ok(Self(text.into()))
    }
}

impl Pattern {
    pub(super) fn covers(&self, stream: &StreamName) -> bool {
        self.0
            .strip_suffix('*')
            .map_or(self.0 == stream.as_str(), |prefix| stream.as_str().starts_with(prefix))
    }
}

/// What may be deleted.
#[derive(clap::Args)]
pub(super) struct Pruning {
    /// Delete the groups of the declared streams that the file does not declare
    #[arg(long = "prune")]
    groups: bool,
    /// Delete the streams that match, such as 'pay-*', and that the file does not declare
    #[arg(long = "prune-streams", value_name = "PATTERN")]
    streams: Vec<Pattern>,
}

impl Pruning {
    pub(super) fn covers(&self, stream: &StreamName) -> bool {
        self.streams.iter().any(|pattern| pattern.covers(stream))
    }
}

pub(super) struct Existing {
    pub(super) stream: Stream,
    pub(super) groups: Vec<Group>,
}

/// The shard count of a reshard that is not yet published. Until it is, the stream accepts no other reshard.
pub(super) fn unpublished(stream: &Stream) -> Option<u32> {
    let reshard = stream.active_migration.as_ref()?;
    let coming = match reshard.state {
        MigrationState::Preparing => reshard.to_shard_count,
        MigrationState::RollingBack => reshard.from_shard_count,
        _ => return None,
    };
    (coming != stream.shard_count).then_some(coming)
}

pub(super) enum Action {
    CreateStream(Create),
    CreateGroup(GroupName, Create),
    UpdateGroup(GroupName, UpdateGroup),
    UpdateStream { update: Update, drops_unread: bool, packs: bool },
    ScaleStream(u32),
    DeleteGroup { group: GroupName, members: usize },
    DeleteStream { members: usize },
}

pub(super) struct Step {
    pub(super) stream: StreamName,
    pub(super) action: Action,
    /// The line of the file that asks for it. A deletion has none.
    pub(super) line: Option<usize>,
    pub(super) summary: String,
    pub(super) done: Cell<bool>,
}

impl Step {
    pub(super) fn packs(&self) -> bool {
        matches!(self.action, Action::UpdateStream { packs: true, .. })
    }

    pub(super) fn deletes(&self) -> bool {
        matches!(self.action, Action::DeleteGroup { .. } | Action::DeleteStream { .. })
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// Groups of declared streams that are left alone.
    pub(super) undeclared: Vec<(StreamName, GroupName)>,
}

pub(super) fn plan(
    declared: &[DeclaredStream],
    mut existing: BTreeMap<StreamName, Existing>,
    pruning: &Pruning,
    problems: &mut Problems,
) -> Plan {
    let mut plan = Plan::default();
    for stream in declared {
        match existing.remove(&stream.name.value) {
            Some(existing) => plan.change(stream, &existing, pruning, problems),
            None => plan.create(stream, problems),
        }
    }
    for (name, Existing { groups, .. }) in existing.into_iter().filter(|(name, _)| pruning.covers(name)) {
        let members = groups.iter().map(|group| group.current_assignment_summary.len()).sum();
        let summary =
            format!("delete stream {name}, its {} and all its records", count(groups.len(), "group"));
        plan.add(&name, None, Action::DeleteStream { members }, summary);
    }
    plan.steps.sort_by_key(Step::deletes);
    plan
}

impl Plan {
    pub(super) fn done(&self) -> usize {
        self.steps.iter().filter(|step| step.done.get()).count()
    }

    fn add(&mut self, stream: &StreamName, line: Option<usize>, action: Action, summary: String) {
        self.steps.push(Step { stream: stream.clone(), action, line, summary, done: Cell::new(false) });
    }

    fn create(&mut self, declared: &DeclaredStream, problems: &mut Problems) {
        let DeclaredStream { name, shards, key_layout, settings, groups } = declared;
        if shards.value == 0 {
            problems
                .add(shards.line, format!("stream `{}` is new, so it needs at least 1 shard", name.value));
        }

        let key_layout = key_layout.map(|at| at.value);
        let range = settings.autoscale.filter(|_| is_autoscaled(&StreamSettings::default(), settings));
        let shards = range.unwrap_or_default().nearest(shards.value);
        let options = Create { initial_shard_count: Some(shards), key_layout, ..settings.request().into() };
        let mut summary = format!("create stream {} with {}", name.value, count(shards, "shard"));
        let given = [("key-layout".to_owned(), key_layout.map(word))].into_iter().chain(settings.spelled());
        summary.extend(given.filter_map(|(key, value)| Some(format!(", {key} {}", value?))));
        self.add(&name.value, Some(name.line), Action::CreateStream(options), summary);
        groups.iter().for_each(|group| self.create_group(&name.value, group));
    }

    fn create_group(&mut self, stream: &StreamName, declared: &DeclaredGroup) {
        let &DeclaredGroup { ref name, start_from, member_lease_ms, order } = declared;
        let mut summary = format!("create group {} of {stream}, start-from {}", name.value, word(start_from));
        summary.extend(order.map(|order| format!(", order {}", word(order))));
        summary.extend(member_lease_ms.map(|lease| format!(", member-lease {}", duration(lease))));
        let options = Create {
            requested_by: change().requested_by,
            start_from: Some(start_from),
            order,
            member_lease_ms,
            ..Create::default()
        };
        self.add(stream, Some(name.line), Action::CreateGroup(name.value.clone(), options), summary);
    }

    fn change_group(&mut self, declared: &DeclaredGroup, actual: &Group) {
        let update = UpdateGroup {
            order: declared.order.filter(|&order| order != actual.order),
            member_lease_ms: declared.member_lease_ms.filter(|&lease| lease != actual.member_lease_ms),
            ..UpdateGroup::default()
        };
        let order = update.order.map(|order| format!("order {} -> {}", word(actual.order), word(order)));
        let lease = update
            .member_lease_ms
            .map(|lease| format!("member-lease {} -> {}", duration(actual.member_lease_ms), duration(lease)));
        let differences = Vec::from_iter(order.into_iter().chain(lease));
        if !differences.is_empty() {
            let (stream, group) = (&actual.stream_prefix, &actual.consumer_group);
            let summary = format!("update group {group} of {stream}: {}", differences.join(", "));
            self.add(stream, Some(declared.name.line), Action::UpdateGroup(group.clone(), update), summary);
        }
    }

    fn change(
        &mut self,
        declared: &DeclaredStream,
        existing: &Existing,
        pruning: &Pruning,
        problems: &mut Problems,
    ) {
        let (name, stream) = (&declared.name.value, &existing.stream);
        if let Some(layout) = declared.key_layout.filter(|layout| layout.value != stream.key_layout) {
            let actual = word(stream.key_layout);
            problems.add(
                layout.line,
                format!("stream `{name}` has the key layout {actual}, which cannot change"),
            );
        }

        // Groups come first: shorter retention could remove the records that a new one is to start with.
        let groups = BTreeMap::from_iter(existing.groups.iter().map(|group| (&group.consumer_group, group)));
        for group in &declared.groups {
            match groups.get(&group.name.value) {
                None => self.create_group(name, group),
                Some(actual) => self.change_group(group, actual),
            }
        }

        let differences = differences(&stream.settings, &declared.settings);
        if !differences.is_empty() {
            let drops_unread = drops_more(&stream.settings, &declared.settings).is_some();
            let warning = if drops_unread { " (can drop unread records)" } else { "" };
            let mut summary = format!("update stream {name}: {}{warning}", differences.join(", "));
            let packs = packs(&stream.settings, &declared.settings);
            if packs {
                summary +=
                    " (stops SDKs of release 0.1.0 for good, and hides records from other Redis clients)";
            }
            let action = Action::UpdateStream { update: declared.settings.request(), drops_unread, packs };
            self.add(name, Some(declared.name.line), action, summary);
        }

        let shards = declared.shards;
        // The autoscaler neither drains a stream nor brings a drained one back, so those are still the file's to say.
        let is_automatic =
            is_autoscaled(&stream.settings, &declared.settings) && shards.value > 0 && stream.shard_count > 0;
        match unpublished(stream) {
            _ if is_automatic => {}
            Some(coming) if coming != shards.value => {
                let coming = count(coming, "shard");
                problems.add(shards.line, format!("stream `{name}` is in the midst of a change to {coming}; apply again once that is published"));
            }
            // Scale even if a reshard to this count is under way, because that one may still be rolled back.
            _ if stream.shard_count != shards.value => {
                let summary = format!(
                    "scale stream {name} from {} to {}",
                    stream.shard_count,
                    count(shards.value, "shard")
                );
                self.add(name, Some(shards.line), Action::ScaleStream(shards.value), summary);
            }
            _ => {}
        }

        let wanted = BTreeSet::from_iter(declared.groups.iter().map(|group| &group.name.value));
        for (group, actual) in groups.into_iter().filter(|(group, _)| !wanted.contains(group)) {
            if pruning.groups {
                let summary = format!("delete group {group} of {name} with its positions and dead letters");
                let members = actual.current_assignment_summary.len();
                self.add(name, None, Action::DeleteGroup { group: group.clone(), members }, summary);
            } else {
                self.undeclared.push((name.clone(), group.clone()));
            }
        }
    }
}

fn differences(actual: &StreamSettings, declared: &Settings) -> Vec<String> {
    let pairs = Settings::of(actual).spelled().into_iter().zip(declared.spelled());
    pairs
        .filter_map(|((key, old), (_, new))| Some((key, old?, new?)))
        .filter(|(_, old, new)| old != new)
        .map(|(key, old, new)| format!("{key} {old} -> {new}"))
        .collect()
}
