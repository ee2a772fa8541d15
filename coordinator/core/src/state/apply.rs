//! Applies a command of the log to the state.
//!
//! A command is either rejected and changes nothing, or takes full effect under one new version (checkpoints need
//! none). No input may cause a panic: that would stop every replica, and stop it again at each restart.

use rsc_protocol::Version;

use super::State;
use crate::changes::{Changes, FenceCause, Tx};
use crate::command::{Command, Op, check_timings};
use crate::limits;
use crate::outcome::{Effect, Outcome};
use crate::rejection::{Rejection, check_text};

impl State {
    /// Applies the next command of the log.
    pub fn apply(&mut self, command: Command) -> (Result<Outcome, Rejection>, Changes) {
        let Command { at_ms, request_id, op } = command;
        let mut tx = Tx::new(Version(self.version.0 + 1), at_ms, self.format(), op.stream().clone());
        if op.format() > self.format() {
            // Not remembered, since a snapshot of this format cannot hold it.
            let early = format!("the cluster has not switched to format {}", op.format());
            return (Err(Rejection::Invalid(early)), tx.changes);
        }
        let request = request_id.and_then(|id| Some((id, op.dedup_key()?)));
        if let Some((id, asked)) = &request {
            if let Err(rejection) = check_text("the request id", id, limits::TEXT_BYTES) {
                return (Err(rejection), tx.changes);
            }
            if let Some(first) = self.requests.first_result(id, asked) {
                return (first.clone(), tx.changes);
            }
        }
        let result = self.run(op, &mut tx).map(Outcome);
        if !tx.changes.is_empty() {
            self.version = tx.version;
            if let Some(stream) = self.streams.get_mut(&tx.changes.stream) {
                stream.finish(&mut tx);
            }
        }
        if let Some((id, asked)) = request {
            self.requests.remember(id, asked, result.clone());
        }
        (result, tx.changes)
    }

    fn run(&mut self, op: Op, tx: &mut Tx) -> Result<Effect, Rejection> {
        self.check_group_shards(&op)?;
        let (name, format) = (op.stream().clone(), self.format());
        let stream = self.streams.get_mut(&name).filter(|it| it.ready);
        let stream = stream.ok_or_else(|| Rejection::UnknownStream(name.clone()));
        let changed = |group, spec_version| Ok(Effect::Change { stream: name.clone(), group, spec_version });
        match op {
            Op::CreateStream { new, .. } => self.create_stream(&new, tx),
            Op::CreateGroup { group, new, new_stream, .. } => self.create_group(group, new, &new_stream, tx),
            Op::UpdateStream { settings, .. } => {
                let stream = stream?;
                let settings = settings.applied_to(stream.settings)?;
                if settings == stream.settings {
                    return changed(None, stream.spec_version);
                }
                stream.update(settings, tx)?;
                changed(None, tx.version)
            }
            Op::DeleteStream { force, .. } => {
                self.check_not_feed(&name)?;
                self.delete_stream(force, tx)
            }
            Op::Scale { group, shards, slots, .. } => {
                let stream = stream?;
                group.map(|group| stream.group(&group)).transpose()?;
                let id = stream.scale(shards, &slots, &mut self.placed, tx)?;
                Ok(Effect::Reshard { stream: name, incarnation: stream.incarnation, id, rollback: false })
            }
            Op::Rollback { group, resharding_id, .. } => {
                let stream = stream?;
                group.map(|group| stream.group(&group)).transpose()?;
                let id = stream.roll_back(&resharding_id, tx)?;
                Ok(Effect::Reshard { stream: name, incarnation: stream.incarnation, id, rollback: true })
            }
            Op::DeleteGroup { group, force, .. } => stream?.delete_group(&group, force, tx),
            Op::Seek { group, to, .. } => {
                let (sought, layout) = stream?.group_mut(&group)?;
                sought.seek(to, layout, tx);
                changed(Some(group), tx.version)
            }
            Op::SetPaused { group, paused, .. } => {
                stream?.group_mut(&group)?.0.set_paused(paused, tx);
                changed(Some(group), Version(0))
            }
            Op::Evict { group, member, .. } => {
                let (from, _) = stream?.group_mut(&group)?;
                if !from.members.contains_key(&member) {
                    return Err(Rejection::UnknownMember(name, group, member));
                }
                from.fence_members(&[member], FenceCause::Evicted, tx);
                changed(Some(group), Version(0))
            }
            Op::Heartbeat { group, mut heartbeat, .. } => {
                let stream = stream?;
                heartbeat.fit(format);
                let is_refused = stream.refusal(stream.group(&group)?, &heartbeat).is_some();
                let (joined, layout) = stream.group_mut(&group)?;
                if heartbeat.group_incarnation.is_some_and(|meant| meant != joined.incarnation) {
                    return Err(Rejection::Recreated(name, group));
                } else if !is_refused {
                    joined.heartbeat(heartbeat, layout, tx);
                }
                Ok(Effect::Nothing)
            }
            Op::Expire { group, members, .. } => {
                let (group, _) = stream?.group_mut(&group)?;
                let current =
                    |(id, joined): &(_, _)| group.members.get(id).is_some_and(|it| it.joined == *joined);
                let expired: Vec<_> = members.into_iter().filter(current).map(|(id, _)| id).collect();
                group.fence_members(&expired, FenceCause::Expired, tx);
                Ok(Effect::Nothing)
            }
            Op::RebalanceTimeout { group, member, revoked, .. } => {
                stream?.group_mut(&group)?.0.time_out_revocations(&member, revoked, tx);
                Ok(Effect::Nothing)
            }
            Op::Found { incarnation, finding, .. } => {
                self.apply_finding(incarnation, finding, tx);
                Ok(Effect::Nothing)
            }
            Op::CreateCategory { new, buckets, .. } => self.create_category(&new, buckets, tx),
            Op::ConfirmCategory { feed, .. } => self.confirm_category(feed, tx),
            Op::AuditCategory { feed, heads, lost, .. } => Ok(self.audit_category(feed, heads, lost, tx)),
            Op::DeleteCategory { force, .. } => self.delete_category(force, tx),
            Op::AdoptStream { new, groups, .. } => self.adopt_stream(&new, groups, tx),
            Op::UpdateGroup { group, order, lease_ms, rebalance_timeout_ms, .. } => {
                let (updated, layout) = stream?.group_mut(&group)?;
                check_timings(lease_ms, rebalance_timeout_ms)?;
                order.map_or(Ok(()), |order| updated.set_order(order, layout, tx))?;
                updated.set_timings(lease_ms, rebalance_timeout_ms, tx);
                changed(Some(group), Version(0))
            }
            Op::Assign { group, incarnation, epoch, slices, paces, .. } => {
                let (group, _) = stream?.group_mut(&group)?;
                if (group.incarnation, group.epoch) == (incarnation, epoch) {
                    group.assign(slices, paces, tx);
                }
                Ok(Effect::Nothing)
            }
            Op::Autoscale { version, number, decision, slots, .. } => {
                stream?.autoscale((version, number), *decision, &slots, &mut self.placed, tx)?;
                Ok(Effect::Nothing)
            }
        }
    }

    /// Refuses a change that would take a stream's shards times its groups past the limit, or further past it.
    /// Earlier formats had no such limit, and their logs must replay as they were first applied.
    fn check_group_shards(&self, op: &Op) -> Result<(), Rejection> {
        let (shards, groups) = match (op, self.streams.get(op.stream())) {
            _ if self.format() < 3 => return Ok(()),
            (Op::CreateGroup { group, .. }, Some(stream)) if !stream.groups.contains_key(group) => {
                let target = stream.reshard.as_ref().map_or(0, |reshard| reshard.to);
                (stream.layout.count().max(target), stream.groups.len() + 1)
            }
            (Op::Scale { shards, .. }, Some(stream)) if *shards > stream.layout.count() => {
                (*shards, stream.groups.len())
            }
            (Op::AdoptStream { new, groups, .. }, None) => (new.shards, groups.len()),
            _ => return Ok(()),
        };
        if shards > limits::SHARDS || (shards as usize).saturating_mul(groups) <= limits::GROUP_SHARDS {
            return Ok(());
        }
        Err(Rejection::Invalid(format!(
            "stream `{}` would have {groups} groups on {shards} shards, and groups times shards is limited to {}; \
             delete a group, or use fewer shards",
            op.stream(),
            limits::GROUP_SHARDS
        )))
    }
}
