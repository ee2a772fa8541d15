//! What must be true of the state after every command.

use rsc_protocol::{GroupName, StreamFormat, StreamName};

use super::State;
use crate::group::Group;
use crate::group::order::HeldKeys;
use crate::layout::Layout;
use crate::rejection::Rejection;
use crate::slices::overlapping;
use crate::stream::{Packing, Stream};

impl State {
    /// Each invariant that does not hold. Anything here is a bug. It takes time linear in the state.
    pub fn invariant_violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        for stream in self.streams.values() {
            let name = &stream.name;
            let mut report = |what: &str| found.push(format!("stream `{name}`: {what}"));
            if stream.synced > stream.spec_version || stream.spec_version.max(stream.version) > self.version {
                report("its versions are out of order");
            }
            check_stream(stream, &mut report);
            for group in stream.groups.values() {
                let mut report =
                    |what: &str| found.push(format!("group `{}` of `{name}`: {what}", group.name));
                if group.version > self.version {
                    report("its version is ahead of the counter");
                }
                check_target(group, &stream.layout, &mut report);
                check_grants(group, &stream.layout, &mut report);
            }
        }
        found
    }

    /// The same for one group's target and grants.
    pub fn group_violations(&self, stream: &StreamName, group: &GroupName) -> Result<Vec<String>, Rejection> {
        let ((stream, group), mut found) = (self.ready_group(stream, group)?, Vec::new());
        let mut report = |what: &str| found.push(what.to_owned());
        check_target(group, &stream.layout, &mut report);
        check_grants(group, &stream.layout, &mut report);
        Ok(found)
    }
}

fn check_stream(stream: &Stream, report: &mut impl FnMut(&str)) {
    let layout = &stream.layout;
    if (stream.settings.format == StreamFormat::Packed) != (stream.packing == Packing::Packed) {
        report("its format and its phase of packing disagree");
    }
    if stream.packing.may_hold_batches() && stream.groups.values().any(|group| group.unguarded > 0) {
        report("it may hold packed batches, and has a member that reads Redis itself");
    }
    let needed = layout.count().max(stream.reshard.as_ref().map_or(0, |reshard| reshard.to));
    if layout.kept().filter(|(index, _)| index.0 < needed).count() != needed as usize {
        report("a shard that it needs is missing or being deleted");
    }
    for (&index, shard) in &layout.shards {
        let in_order = shard.cuts.is_sorted_by(|a, b| a.0.next() == b.0 && a.1 <= b.1);
        if !in_order || shard.cuts.last().is_some_and(|(sealed, _)| sealed.next() != layout.published()) {
            report(&format!("shard {index} lacks a cut, or its cuts fall"));
        }
        if layout.key(index).is_none() {
            report(&format!("shard {index} has no key"));
        }
    }
}

fn check_target(group: &Group, layout: &Layout, report: &mut impl FnMut(&str)) {
    if !(layout.oldest..=layout.published()).contains(&group.generation) || group.must_skip_barrier(layout) {
        report("it is in a generation that it cannot be in");
    }
    let readable = &layout.shards_of(group.generation) | &group.extra_shards;
    if group.ready && !group.target.shards().eq(readable) {
        report("its target does not cover exactly its readable shards");
    }
    if !group.target.is_consistent(group.members.keys()) {
        report("its target is not an assignment of each key to one of its members");
    }
    if group.unguarded != group.unguarded_members().count() {
        report("it miscounts its unguarded members");
    }
    let modern = group.members.values().filter(|member| member.process.key_order).count();
    if group.modern != modern {
        report("it miscounts its members that know slices");
    }
    if group.may_have_slices() && modern != group.members.len() {
        report("it may have slices, and has a member that does not know them");
    }
    if (group.target.is_split() && !group.may_split())
        || (group.held_keys != HeldKeys::InPlace && !group.may_have_slices())
    {
        report("it has slices, or moves held keys, in a phase that has none");
    }
    if group
        .running_move()
        .is_some_and(|version| layout.shards.keys().any(|&it| group.epoch_of(it).0 != version.0))
    {
        report("its held keys are moved under another epoch than its shards have");
    }
    let mut slices = group.target.slices();
    if let Some((slice, _)) =
        slices.find(|(it, owner)| group.may_grant() && owner.is_some() && group.is_free(*it))
    {
        report(&format!("shard {slice} is free and not granted"));
    }
}

fn check_grants(group: &Group, layout: &Layout, report: &mut impl FnMut(&str)) {
    for (id, member) in &group.members {
        for slice in member.held.iter().chain(member.revoking.keys()) {
            if group.grants.get(slice).is_none_or(|grant| grant.holder != *id) {
                report(&format!("{id:?} holds shard {slice} without its grant"));
            }
        }
    }
    for (&slice, grant) in &group.grants {
        let Some(member) = group.members.get(&grant.holder).filter(|it| it.held.contains(&slice)) else {
            report(&format!("shard {slice} is granted to {:?}, which does not hold it", grant.holder));
            continue;
        };
        if group.is_unwanted(slice, grant) && !member.revoking.contains_key(&slice) {
            report(&format!("shard {slice} should be revoked and is not"));
        }
        if overlapping(&group.grants, slice).count() > 1 {
            report(&format!("the grant of shard {slice} overlaps another"));
        }
        let fits_order = if grant.by_key { group.may_have_slices() } else { slice.is_whole() };
        if !fits_order {
            report(&format!("the grant of shard {slice} does not fit the group's order"));
        }
        let rewound = grant.generation.is_none() && grant.epoch < group.epoch_in(slice);
        if (grant.epoch != group.epoch_in(slice) && !rewound) || group.reset.is_some() {
            report(&format!("the grant of shard {slice} outlived a fence"));
        }
        if group.outdated > 0 && grant.generation == Some(group.generation) {
            report(&format!("shard {slice} is granted while an earlier generation is still held"));
        }
        if layout.shards.get(&slice.shard).is_none_or(|shard| shard.retiring.is_some()) {
            report(&format!("shard {slice} is granted and being deleted"));
        }
    }
    if group.outdated != group.grants.values().filter(|grant| group.is_outdated(grant)).count() {
        report("it miscounts its grants of earlier generations");
    }
}
