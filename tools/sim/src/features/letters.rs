//! An operator gives up the record that a group is about to handle, or has in hand.

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{Buried, Skip, Verdict};

use crate::coverage::Seen;
use crate::world::World;

pub(super) fn skip(world: &mut World) {
    let group = world.fleet.groups[world.rng.usize(..world.fleet.groups.len())].name.clone();
    let places = world.coordinator.state.group_refs(&world.stream, &group).unwrap_or_default();
    let Some((_, of)) = world.rng.choice(places).filter(|_| world.is_at_rest(&group)) else { return };
    let seen =
        world.redis.view(&of.shard).and_then(|view| view.groups.into_iter().find(|it| it.name == group));
    let Some(id) = seen.and_then(|seen| seen.next_unread) else { return };
    let verdict = Verdict { cause: LetterCause::Operator, attempts: 0, error: String::new() };
    let skip = Skip { of, id, verdict, vacant_at: None };
    let answer = world.on_shard(&skip.of.shard.key, |shard, _| shard.skip(&skip));
    trace!(world, "skip {id} of {} for {group} -> {answer:?}", skip.of.shard.key);
    if let Ok(Buried::Stored(_)) = answer {
        world.saw(Seen::Skipped);
        world.note_letter(&skip.of.shard.key, &group, None, id);
    }
}
