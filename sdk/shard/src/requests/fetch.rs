//! Reads entries with proof of ownership.
//!
//! The guard is read after the entries, on the same connection. Epochs only rise, so a grant that still holds then
//! also held when the entries were read. Lua costs several times as much as a plain read, so entries pass through it
//! only where nothing else bounds their size: see [`Fetch::plan`].

use redis::{Value, cmd};
use rsc_protocol::http::LetterCause;
use rsc_protocol::limits::FETCH_BYTES;
use rsc_protocol::shard::{
    ConnectionId, DamagedBatch, DeadLetterOutcome, DeadLetterReason, Denied, Fetch, Fetched, Grant, ReadPlan,
    SizeHint, StoreDeadLetter,
};
use rsc_protocol::{Entry, EntryId, Generation, GroupOrder, KeyRange};
use rsc_redis::{ConnectionKind, Error, ErrorKind};

use super::grant::grant_call;
use crate::batch::BatchError;
use crate::keys::guard_key;
use crate::raw_entry::parse_entry;
use crate::reply::{ReplyList, malformed, parse};
use crate::scripts;
use crate::shards::{Shards, on_shard};
use crate::unpack::Batch;

const STEPWISE: &str = include_str!("../lua/fetch.lua");

impl Shards {
    /// Reads entries and the proof that the grant still held after them. It never blocks. Entries
    /// past [`FETCH_BYTES`] are not kept. Redis may still send up to
    /// [`FETCH_CEILING_BYTES`](rsc_protocol::limits::FETCH_CEILING_BYTES), so ask for fewer where records are large.
    ///
    /// If the next records are in a damaged batch, it stores that batch as a dead letter and names them.
    pub async fn fetch(&self, fetch: &Fetch) -> Result<Result<Fetched, Denied>, Error> {
        let key = &fetch.grant.shard.key;
        let read = async {
            match fetch.orphans_through.filter(|&through| fetch.count > 0 && through > fetch.after) {
                Some(through) => self.fetch_orphans(fetch, through).await,
                None => self.fetch_entries(fetch).await,
            }
        };
        let mut fetched = match on_shard(key, read).await? {
            Ok(fetched) => fetched,
            denied => return Ok(denied),
        };
        if let Err((damaged, problem)) = unpack(fetch, &mut fetched) {
            // A rare path, and its future is large.
            if let Err(denied) = Box::pin(self.set_aside(&fetch.grant, damaged, problem)).await? {
                return Ok(Err(denied));
            }
            fetched.damaged = Some(damaged);
        }
        Ok(Ok(fetched))
    }

    /// Keeps a damaged batch as a dead letter. The reader may go past it only if this succeeds.
    async fn set_aside(
        &self,
        grant: &Grant,
        DamagedBatch { first, last }: DamagedBatch,
        problem: BatchError,
    ) -> Result<Result<(), Denied>, Error> {
        let error = format!("the packed batch of the records {first} to {last} cannot be read: {problem}");
        let refuse =
            |kind, more| Err(Error::new(kind, format_args!("shard `{}`: {error}{more}", grant.shard.key)));
        if let BatchError::Newer(_) = problem {
            return refuse(ErrorKind::Unsupported, "");
        }
        let reason =
            DeadLetterReason { cause: LetterCause::Handler, attempts: 0, error: error.as_str().into() };
        match self
            .store_dead_letter(&StoreDeadLetter { grant: grant.clone(), id: last, reason, held: None })
            .await?
        {
            Ok(DeadLetterOutcome::Full) => refuse(
                ErrorKind::Unavailable,
                "; the group's dead letters have no room for it, so redrive or purge some",
            ),
            outcome => Ok(outcome.map(drop)),
        }
    }

    async fn fetch_entries(&self, fetch: &Fetch) -> Result<Result<Fetched, Denied>, Error> {
        let grant = &fetch.grant;
        let key = grant.shard.key.as_str();
        let (plan, after) = (fetch.plan(), fetch.after.to_string());
        let mut commands = Vec::with_capacity(3);
        commands.extend(match plan {
            ReadPlan::Nothing => None,
            ReadPlan::Few(count) => {
                Some(cmd("XREAD").arg("COUNT").arg(count).arg("STREAMS").arg(key).arg(after).take())
            }
            ReadPlan::Range { through, count } => {
                let range = [format!("({after}"), through.to_string()];
                Some(cmd("XRANGE").arg(key).arg(&range).arg("COUNT").arg(count).take())
            }
            ReadPlan::Stepwise(count) => {
                let bounds = [count, ReadPlan::FEW, FETCH_BYTES];
                Some(cmd("EVAL").arg(STEPWISE).arg(1).arg(key).arg(after).arg(&bounds).take())
            }
        });
        commands.push(cmd("EXISTS").arg(key).take());
        let mut guard = cmd("HMGET");
        guard.arg(guard_key(&grant.shard.key)).arg(&["layout", "incarnation", "version", "gate"]);
        guard.arg(format!("group:{}", grant.group));
        if grant.order == GroupOrder::Key {
            guard.arg(format!("slices:{}", grant.group));
            guard.arg(format!("slice:{}/{:04x}", grant.group, grant.slice.keys.first()));
        }
        guard.arg("generation").arg(format!("cut:{}", grant.generation)).arg("run");
        commands.push(guard);

        let mut reply = self.redis.read(key, &commands).await?;
        let mut guard = ReplyList::of(reply.value.pop().unwrap_or_default())?;
        if let Some(denied) = check_claim(grant, &mut guard)? {
            return Ok(Err(denied));
        }
        if reply.value.pop() != Some(Value::Int(1)) {
            return Ok(Err(Denied::NoGuard));
        }
        let mut listed = match reply.value.pop().unwrap_or_default() {
            Value::Nil => ReplyList::default(),
            Value::Map(mut streams) => ReplyList::of(streams.pop().unwrap_or_default().1)?,
            list => ReplyList::of(list)?,
        };
        let dropped = listed.drop_last_nulls();
        let entries =
            listed.each(|items| parse_entry(items.bytes()?).ok_or_else(|| malformed("an entry")))?;
        let truncated = dropped || fetch.is_truncated(&entries);
        let fetched = fetched(grant, reply.connection_id, guard.take()?, guard.optional()?, entries);
        let size_hint = guard.optional::<String>()?.as_deref().map(parse_size_hint).transpose()?;
        Ok(Ok(Fetched { truncated, size_hint, ..fetched }))
    }

    async fn fetch_orphans(&self, fetch: &Fetch, through: EntryId) -> Result<Result<Fetched, Denied>, Error> {
        let grant = &fetch.grant;
        let mut call = grant_call(&scripts::ORPHANS, grant)?;
        call.arg(grant.generation.0).arg(fetch.after.to_string()).arg(through.to_string()).arg(fetch.count);
        let (mut items, connection) = match self.run_to_end(ConnectionKind::Fetch, &call).await? {
            Ok(answer) => answer,
            Err(denied) => return Ok(Err(denied)),
        };
        Ok(Ok(fetched(
            grant,
            connection,
            items.take()?,
            items.optional()?,
            items.list()?.each(ReplyList::entry)?,
        )))
    }
}

/// Replaces the packed batches among the fetched entries by their records, until there are enough. It stops before a
/// damaged batch, which is an error only if it comes first.
fn unpack(fetch: &Fetch, fetched: &mut Fetched) -> Result<(), (DamagedBatch, BatchError)> {
    fetched.batch_records = fetched.entries.len().min(1);
    if fetched.entries.iter().all(|entry| Batch::of(entry).is_none()) {
        return Ok(());
    }
    let (stored, mut bytes) = (std::mem::take(&mut fetched.entries), 0);
    let records = &mut fetched.entries;
    for entry in stored {
        if records.len() >= fetch.count || bytes > FETCH_BYTES {
            fetched.truncated = true;
            break;
        }
        let (after, start) = (records.last().map_or(fetch.after, |last| last.id), records.len());
        match Batch::of(&entry).map(|batch| (batch.first_after(after), batch.unpack(after, records))) {
            None => records.push(entry),
            Some((_, Ok(()))) => fetched.batch_records = fetched.batch_records.max(records.len() - start),
            // A batch past the cut is for a later grant, so to this one the shard ends here.
            Some(_) if fetched.cut.is_some_and(|cut| entry.id > cut) => {
                fetched.truncated = false;
                break;
            }
            Some((first, Err(problem))) if start == 0 => {
                return Err((DamagedBatch { first, last: entry.id }, problem));
            }
            Some(_) => {
                fetched.truncated = true;
                break;
            }
        }
        bytes += records[start..].iter().map(|entry| entry.record.size()).sum::<usize>();
    }
    Ok(())
}

fn fetched(
    grant: &Grant,
    connection: ConnectionId,
    generation: u64,
    cut: Option<EntryId>,
    entries: Vec<Entry>,
) -> Fetched {
    let generation = Generation(generation);
    // If the grant's generation has ended and has no cut here, none of its entries are in this shard.
    let cut = cut.or((generation > grant.generation).then_some(EntryId::ZERO));
    Fetched {
        connection,
        entries,
        truncated: false,
        generation,
        cut,
        size_hint: None,
        batch_records: 0,
        damaged: None,
    }
}

/// Reads what `size_hint.lua` writes.
fn parse_size_hint(text: &str) -> Result<SizeHint, Error> {
    let mut words = text.split(' ');
    let mut word = || words.next().unwrap_or_default();
    Ok(SizeHint { first: parse(word())?, last: parse(word())?, entry_bytes: parse(word())? })
}

/// The checks of `check_claim` in `grant.lua`, in the same order. Takes the fields up to the group's and its slice's.
fn check_claim(grant: &Grant, guard: &mut ReplyList) -> Result<Option<Denied>, Error> {
    match guard.optional::<String>()?.as_deref() {
        None => return Ok(Some(Denied::NoGuard)),
        Some("1" | "2") => {}
        Some(_) => {
            let problem = "the guard was written by a newer release; upgrade this program";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
    }
    let (incarnation, version, gate): (u64, u64, String) = (guard.take()?, guard.take()?, guard.take()?);
    if incarnation < grant.shard.incarnation.0 {
        return Ok(Some(Denied::NoGuard));
    } else if incarnation > grant.shard.incarnation.0 || gate == "deleted" {
        return Ok(Some(Denied::Gone));
    } else if gate == "removed" {
        return Ok(Some(if grant.epoch.0 > version { Denied::NoGuard } else { Denied::Fenced }));
    }
    let Some(group) = guard.optional::<String>()? else {
        return Ok(Some(if version >= grant.group_incarnation.0 { Denied::Gone } else { Denied::NoGuard }));
    };
    let mut numbers = group.split(' ');
    let mut number = || parse::<u64>(numbers.next().unwrap_or_default());
    let (incarnation, mut epoch, mut claimed) = (number()?, number()?, number()? == 1);
    if grant.order == GroupOrder::Key {
        (epoch, claimed) = slice_claim(grant.slice.keys, epoch, guard)?;
    }
    Ok(if incarnation < grant.group_incarnation.0 {
        Some(Denied::NoGuard)
    } else if incarnation > grant.group_incarnation.0 {
        Some(Denied::Gone)
    } else if epoch > grant.epoch.0 {
        Some(Denied::Fenced)
    } else if epoch < grant.epoch.0 || !claimed {
        Some(Denied::Unclaimed)
    } else {
        None
    })
}

/// The epoch that a grant of these keys has to have, and whether that is claimed. `highest` is the group's epoch.
fn slice_claim(keys: KeyRange, highest: u64, guard: &mut ReplyList) -> Result<(u64, bool), Error> {
    let (index, slice) = (guard.optional::<String>()?, guard.optional::<String>()?);
    let Some(mut index) = index.as_deref().map(|index| index.split(' ')) else { return Ok((highest, false)) };
    if index.next() != Some("1") {
        let problem = "the group's slices were written by a newer release; upgrade this program";
        return Err(Error::new(ErrorKind::Unsupported, problem));
    } else if parse::<u64>(index.next().unwrap_or_default())? != highest {
        return Ok((highest, false));
    }
    let mut words = slice.as_deref().unwrap_or_default().split(' ');
    if u16::from_str_radix(words.next().unwrap_or_default(), 16) != Ok(keys.last()) {
        return Ok((0, false));
    }
    Ok((parse(words.next().unwrap_or_default())?, words.next() == Some("1")))
}
