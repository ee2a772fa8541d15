//! Appends a producer's batch.

use rsc_protocol::shard::{Append, Appended, Refusal};
use rsc_protocol::{KEY_FIELD, Record};
use rsc_redis::{Error, ErrorKind, ScriptCall};

use crate::keys::guard_key;
use crate::limits;
use crate::reply::parse;
use crate::scripts::{self, exact};
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Stores a batch, all of it or none. After an error the sequence is undecided, even if this attempt
    /// did not run: repeat it or void it.
    pub async fn append(&self, append: &Append) -> Result<Appended, Error> {
        on_shard(&append.shard.key, async {
            let (reply, replicated) =
                self.redis.run_replicated(&encode(append)?, append.min_replicas).await?;
            let decision = match reply.decode::<String>()?.as_str() {
                "late" => return Ok(Appended::Late),
                "gap" => Appended::Gap,
                "no-guard" => return Ok(Appended::NoGuard),
                "gone" => return Ok(Appended::Gone),
                "sealed" => Appended::Refused(Refusal::Sealed),
                "stale-generation" => Appended::Refused(Refusal::StaleGeneration),
                "not-open" => Appended::Refused(Refusal::NotOpen),
                "full" => Appended::Refused(Refusal::Full),
                "out-of-memory" => Appended::Refused(Refusal::OutOfMemory),
                "voided" => Appended::Refused(Refusal::Voided),
                id => Appended::Stored { first: parse(id)? },
            };
            replicated.map(|()| decision)
        })
        .await
    }
}

/// The names and values of a record's entry.
fn entry_fields(record: &Record) -> impl Iterator<Item = (&[u8], &[u8])> {
    let key = record.key.iter().map(|key| (KEY_FIELD.as_bytes(), &key[..]));
    key.chain(record.fields.iter().map(|(name, value)| (&name[..], &value[..])))
}

fn names(record: &Record) -> impl Iterator<Item = &[u8]> {
    entry_fields(record).map(|(name, _)| name)
}

/// Checks everything that could fail an `XADD`, since a script cannot undo the earlier ones.
fn encode(append: &Append) -> Result<ScriptCall<'static>, Error> {
    let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
    let (mut args, mut bytes, mut largest) = (0, 0, 0);
    for (index, record) in append.records.iter().enumerate() {
        record
            .validate_redriven()
            .map_err(|problem| invalid(format!("record {index} of the batch: {problem}")))?;
        args += record.fields.len() + 1;
        let size = record.size() + KEY_FIELD.len();
        (bytes, largest) = (bytes + size, size.max(largest));
    }
    if bytes > limits::BATCH_BYTES {
        return Err(invalid(format!("the batch has {bytes} bytes and the limit is {}", limits::BATCH_BYTES)));
    }
    if append.sequence == 0 {
        return Err(invalid("sequences start at 1".into()));
    }

    let key = &append.shard.key;
    let mut call =
        scripts::APPEND.call_with_capacity(&[key.as_str(), &guard_key(key)], args + 8, bytes + 128);
    call.arg(exact(append.shard.incarnation.0)?).arg(exact(append.generation.0)?);
    call.arg(format!("producer:{}", append.producer)).arg(exact(append.sequence)?);
    // Each argument costs Redis a Lua string, so records with the same field names send them once.
    for group in append.records.chunk_by(|a, b| names(a).eq(names(b))) {
        call.arg(group.len()).arg(names(&group[0]).count());
        for name in names(&group[0]) {
            call.arg(name);
        }
        for (_, value) in group.iter().flat_map(entry_fields) {
            call.arg(value);
        }
    }
    call.arg(largest);
    Ok(call)
}
