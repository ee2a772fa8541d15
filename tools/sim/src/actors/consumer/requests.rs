//! Carries out a reader's requests on its shard, checks each as it runs, and gives the reader the answer.

use std::collections::VecDeque;

use rsc_logic::consumer::{Answer, Request, RequestError, RetryAction};
use rsc_model::StreamEntry;
use rsc_protocol::shard::{Commit, ConnectionId, DeadLetterOutcome, Denied, Fetch, Grant};

use super::with_reader;
use crate::clients::ReaderId;
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Pid;
use crate::world::{ConnectionError, World};

fn flatten<T>(result: Result<Result<T, Denied>, ConnectionError>) -> Answer<T> {
    result.map_err(|_| RequestError::Redis)?.map_err(RequestError::Denied)
}

pub(super) fn run_retry_action(
    world: &mut World,
    pid: Pid,
    id: ReaderId,
    action: RetryAction,
    isolation_queue: &mut VecDeque<ReaderId>,
) {
    trace!(world, "{pid} {action:?}");
    match action {
        RetryAction::LockIsolation => {
            world.hit(Probe::Trial);
            isolation_queue.push_back(id);
        }
        RetryAction::UnlockIsolation => isolation_queue.retain(|&queued| queued != id),
        RetryAction::StoreDeadLetter(letter) => {
            let key = letter.grant.shard.key.clone();
            let run = move |world: &mut World, _| {
                let grant = &letter.grant;
                let (answer, gone) = world
                    .on_held(&grant.shard.key, &grant.group, |shard, _| shard.store_dead_letter(&letter));
                match answer {
                    Ok(DeadLetterOutcome::Stored(_)) if letter.held.is_some() => {
                        world.hit(Probe::HeldLetter);
                        world.check_owner(grant, "stored a dead letter");
                        world.note_letters(&grant.group, Some(grant), &gone);
                    }
                    Ok(DeadLetterOutcome::Stored(_)) => {
                        world.hit(Probe::DeadLetter);
                        world.check_owner(grant, "stored a dead letter");
                        world.note_dead_letter(&grant.shard.key, &grant.group, Some(grant), letter.id);
                    }
                    Ok(DeadLetterOutcome::Settled) => world.hit(Probe::RepeatedLetter),
                    _ => {}
                }
                answer
            };
            world.call_script(pid, key, run, move |world, answer| {
                with_reader(world, pid, id, |world, reader| {
                    reader.on_dead_letter_stored(world.now, flatten(answer))
                });
            });
        }
        RetryAction::UpdateHeld(update) => {
            let key = update.grant.shard.key.clone();
            if update.keys.iter().any(|it| !it.add.is_empty()) && world.injects(Feature::RedisRollback, 8) {
                world.lose_next_write(key.clone());
            }
            let run = move |world: &mut World, _| {
                let grant = &update.grant;
                let (answer, gone) = world.on_held(&grant.shard.key, &grant.group, |shard, now_ms| {
                    shard.update_held(now_ms, &update)
                });
                trace!(
                    world,
                    "{pid} update {} of {} for {} -> {answer:?}", update.updates, grant.slice, grant.group
                );
                match answer {
                    Ok(_) => world.note_outputs(update.outputs.as_ref(), Probe::HeldOutput),
                    Err(_) => update.outputs.iter().for_each(|_| world.hit(Probe::OutputsRefused)),
                }
                world.check_update(&update, &answer, &gone);
                answer
            };
            world.call_script(pid, key, run, move |world, answer| {
                with_reader(world, pid, id, |world, reader| {
                    reader.on_held_updated(world.now, flatten(answer))
                });
            });
        }
        RetryAction::UpdateAttempts(update) => {
            let key = update.grant.shard.key.clone();
            let run = move |world: &mut World, _| {
                world.on_shard(&update.grant.shard.key, |shard, _| shard.update_attempts(&update))
            };
            world.call_script(pid, key, run, move |world, answer| {
                with_reader(world, pid, id, |world, reader| {
                    reader.on_attempts_updated(world.now, flatten(answer))
                });
            });
        }
    }
}

pub(super) fn send_request(world: &mut World, pid: Pid, id: ReaderId, request: Request, is_old: bool) {
    match request {
        Request::Claim(claim) => {
            let key = claim.grant.shard.key.clone();
            let run = move |world: &mut World, connection| {
                let Grant { shard, group, epoch, slice, .. } = &claim.grant;
                let mut answer =
                    world.on_shard(&shard.key, |shard, now_ms| shard.claim(now_ms, connection, &claim));
                trace!(
                    world,
                    "{pid} claim {} of {slice} for {group} epoch {epoch} -> {answer:?}", claim.number
                );
                world.note_claim(&claim.grant, connection);
                if let Ok(claimed) = &mut answer
                    && is_old
                {
                    world.check_old_reader(&shard.key, group);
                    claimed.held.clear();
                }
                answer.inspect(|claimed| world.check_claim(&claim.grant, claimed))
            };
            world.call_script(pid, key, run, move |world, answer| {
                with_reader(world, pid, id, |world, reader| reader.on_claimed(world.now, flatten(answer)));
            });
        }
        Request::Fetch(fetch) if world.injects(Feature::Delay, 4) => {
            world.hit(Probe::SplitFetch);
            let key = fetch.grant.shard.key.clone();
            let run = move |world: &mut World, connection| {
                (connection, world.on_shard(&fetch.grant.shard.key, |shard, _| shard.xread(&fetch)), fetch)
            };
            world.call_redis(pid, key, run, move |world, answer| match answer {
                Ok((connection, entries, fetch)) => {
                    finish_fetch(world, pid, id, fetch, Some((connection, entries)))
                }
                Err(_) => with_reader(world, pid, id, |world, it| {
                    it.on_fetched(world.now, Err(RequestError::Redis))
                }),
            });
        }
        Request::Fetch(fetch) => finish_fetch(world, pid, id, fetch, None),
        Request::Commit(commit) => {
            let (key, claimed_in) = (commit.grant.shard.key.clone(), world.restarts_at_claim(&commit.grant));
            let run = move |world: &mut World, _| {
                let Grant { shard, group, epoch, slice, .. } = &commit.grant;
                let answer = world.on_shard(&shard.key, |shard, _| shard.commit(&commit));
                let Commit { through, release, progress, .. } = &commit;
                trace!(
                    world,
                    "{pid} commit {slice} for {group} epoch {epoch} {through} {release:?} {progress:?} -> {answer:?}"
                );
                match answer {
                    Ok(_) => {
                        world.excuse_commit_across_rollback(&commit, claimed_in);
                        world.check_commit(&commit);
                        world.note_outputs(commit.outputs.as_ref(), Probe::Output);
                    }
                    Err(Denied::Fenced) => world.hit(Probe::FencedCommit),
                    Err(_) => {}
                }
                answer
            };
            world.call_script(pid, key, run, move |world, answer| {
                with_reader(world, pid, id, |world, reader| reader.on_committed(world.now, flatten(answer)));
            });
        }
    }
}

/// Runs a fetch, or what is left of it if its entries were `read` earlier.
fn finish_fetch(
    world: &mut World,
    pid: Pid,
    id: ReaderId,
    fetch: Fetch,
    read: Option<(ConnectionId, Vec<StreamEntry>)>,
) {
    let key = fetch.grant.shard.key.clone();
    let run = move |world: &mut World, connection| {
        // Both halves go over one connection.
        if read.as_ref().is_some_and(|(first, _)| *first != connection) {
            return Err(ConnectionError { may_have_run: true });
        }
        let mut answer = world.on_shard(&fetch.grant.shard.key, |shard, _| {
            let entries = read.map_or_else(|| shard.xread(&fetch), |(_, entries)| entries);
            shard.fetch(connection, &fetch, entries)
        });
        // Records have no size here, so any answer may be one that was too large.
        if let Ok(fetched) = &mut answer
            && fetched.entries.len() > 1
            && world.injects(Feature::Delay, 4)
        {
            world.hit(Probe::AbridgedFetch);
            fetched.entries.truncate(world.rng.usize(1..fetched.entries.len()));
            fetched.truncated = fetch.orphans_through.is_none();
        }
        match answer {
            Ok(_) => world.check_owner(&fetch.grant, "fetched"),
            Err(Denied::Fenced) => world.hit(Probe::FencedFetch),
            Err(_) => {}
        }
        Ok(answer)
    };
    world.call_redis(pid, key, run, move |world, answer| {
        with_reader(world, pid, id, |world, reader| reader.on_fetched(world.now, flatten(answer.flatten())));
    });
}
