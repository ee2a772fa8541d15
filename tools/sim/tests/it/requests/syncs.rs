//! The leader's syncs, which change the stream and its groups.

use rsc_protocol::shard::*;
use rsc_protocol::*;

use super::{FUTURE_MS, Request, Requests};

impl Requests {
    /// Half the syncs name only the groups that they change.
    pub(super) fn sync_or_delta(&mut self) -> Request {
        let old = self.spec.clone();
        let mut request = self.sync();
        if let Request::Sync(spec) = &mut request
            && self.one_in(2)
        {
            let names = old.groups.iter().map(|group| group.name.clone());
            let removed = names.filter(|name| spec.groups.iter().all(|it| it.name != *name)).collect();
            spec.groups.retain(|group| !old.groups.contains(group));
            spec.delta = Some(Delta { base: old.version, after: self.id(), removed });
        }
        request
    }

    pub(super) fn sync(&mut self) -> Request {
        let (now, name, id) = (self.tick(), self.name(), self.id());
        let raised = (self.by_key && self.one_in(2)).then(|| self.raised_ranges());
        let (spec, rng) = (&mut self.spec, &mut self.rng);
        spec.fresh = self.past.is_empty();
        if rng.u8(..10) > 0 {
            spec.version = Version(now);
        }
        if self.changes_format && rng.u8(..if spec.format == StreamFormat::Packed { 10 } else { 3 }) == 0 {
            (spec.format, spec.layout) = match spec.format {
                StreamFormat::Plain => (StreamFormat::Packed, GuardLayout::V2),
                // A coordinator that was restored from a backup has forgotten the layout.
                StreamFormat::Packed if rng.u8(..4) == 0 => (StreamFormat::Plain, GuardLayout::V1),
                StreamFormat::Packed => (StreamFormat::Plain, GuardLayout::V2),
            };
        }
        match (rng.u8(..20), spec.groups.iter().position(|group| group.name == name)) {
            (0..10, _) if spec.gate == Gate::Sealed => {
                let cut = match self.view.as_ref().and_then(|view| view.cut) {
                    _ if rng.u8(..10) == 0 => EntryId { ms: FUTURE_MS + now, seq: 0 },
                    cut => cut.unwrap_or(id),
                };
                spec.cuts.push((spec.generation, cut));
                spec.cuts.drain(..rng.usize(..spec.cuts.len()));
                (spec.generation, spec.gate) = (spec.generation.next(), Gate::Open);
            }
            (0..4, _) => spec.gate = Gate::Sealed,
            (4, _) => spec.gate = Gate::Closed,
            (_, None) => {
                let incarnation = Incarnation(now);
                spec.groups.push(GroupSpec {
                    name,
                    incarnation,
                    epoch: GrantEpoch(0),
                    rewind: false,
                    reset: None,
                    slices: Vec::new(),
                });
            }
            (5..10 | 16.., Some(at)) if raised.is_some() => {
                spec.groups[at].slices = raised.unwrap_or_default()
            }
            (5..10, Some(at)) => {
                (spec.groups[at].epoch, spec.groups[at].rewind) = (GrantEpoch(now), rng.bool())
            }
            (10..12, Some(at)) => {
                spec.groups[at].reset =
                    Some((Version(now), if rng.bool() { Reset::Latest } else { Reset::After(id) }));
            }
            (12, Some(at)) if rng.bool() => _ = spec.groups.remove(at),
            (12, Some(at)) => spec.groups[at].incarnation = Incarnation(now),
            (13..15, _) => {
                spec.max_len = rng.u64(2..20);
                spec.overflow = if rng.bool() { Overflow::PushBack } else { Overflow::DropOldest };
            }
            (15, _) if rng.bool() => {
                (spec.shard.incarnation, spec.fresh) = (Incarnation(now), true);
                // No group outlives its stream, and a group's incarnation names its dead letters.
                spec.groups.clear();
            }
            (15, _) => {
                return Request::Sync(ShardSpec { cluster: "theirs".into(), fresh: true, ..spec.clone() });
            }
            _ => spec.gate = Gate::Open,
        }
        Request::Sync(spec.clone())
    }
}
