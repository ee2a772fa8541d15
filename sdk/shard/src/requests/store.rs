//! Sends a batch of records to a script that stores them, for a producer or a relay.

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::Refusal;
use rsc_protocol::{EncodedRecord, KEY_FIELD, MinReplicas, Routable, ShardKey, StreamFormat};
use rsc_redis::{Error, ErrorKind, Script, ScriptCall, Value, decode};

use crate::keys::guard_key;
use crate::reply::ReplyList;
use crate::secret::Secret;
use crate::shards::Shards;
use crate::{batch, limits};

pub(super) struct Batch<'a> {
    pub(super) key: &'a ShardKey,
    pub(super) records: &'a [EncodedRecord],
    pub(super) format: StreamFormat,
    pub(super) min_replicas: MinReplicas,
    /// Differs from batch to batch: something random, and a counter.
    pub(super) nonce: (u64, u64),
    /// For plain entries, and for a packed batch.
    pub(super) scripts: [&'static Script; 2],
    /// Bytes of the script's first five arguments, beyond a few numbers.
    pub(super) head_bytes: usize,
}

/// The script's answer, what follows it if it is a list, and whether the replicas have it.
type Answer = (String, ReplyList, Result<(), Error>);

impl Shards {
    /// `head` adds the script's first five arguments.
    pub(super) async fn store(
        &self,
        batch: &Batch<'_>,
        head: impl Fn(&mut ScriptCall<'_>),
    ) -> Result<Answer, Error> {
        let size = batch.size()?;
        let notified = self.notified(batch, size);
        if let Some(call) = batch.packed_call(&head, &notified) {
            let answer = self.run_store(&call, batch).await?;
            if answer.0 != "not-packed" {
                return Ok(answer);
            }
        }
        self.run_store(&batch.plain_call(&head, size, &notified), batch).await
    }

    /// The last argument, which `sequence.lua` describes.
    fn notified(&self, batch: &Batch<'_>, size: usize) -> Vec<u8> {
        if !(1..=NOTIFIED_RECORDS).contains(&batch.records.len()) || size > NOTIFIED_BYTES {
            return Vec::new();
        }
        match self.secrets.get(batch.key) {
            // Uncompressed, so that its length says nothing of what it holds.
            Some(secret) => batch::encode_uncompressed(batch.records)
                .and_then(|encoded| secret.seal(batch.nonce, encoded))
                .unwrap_or_default(),
            None => format!("?{}", Secret::generate()).into_bytes(),
        }
    }

    async fn run_store(&self, call: &ScriptCall<'_>, batch: &Batch<'_>) -> Result<Answer, Error> {
        let (reply, replicated) = self.redis.run_replicated(call, batch.min_replicas).await?;
        if matches!(reply.value, Value::Array(_)) {
            let mut items = ReplyList::of(reply.value)?;
            return Ok((items.take()?, items, replicated));
        }
        let mut answer: String = decode(reply.value)?;
        if let Some((first, secret)) = answer.split_once(' ') {
            self.secrets.set(batch.key, Secret::parse(secret, self.redis.database()));
            answer.truncate(first.len());
        }
        Ok((answer, ReplyList::default(), replicated))
    }
}

pub(super) fn refusal(answer: &str) -> Option<Refusal> {
    Some(match answer {
        "sealed" => Refusal::Sealed,
        "stale-generation" => Refusal::StaleGeneration,
        "not-open" => Refusal::NotOpen,
        "full" => Refusal::Full,
        "out-of-memory" => Refusal::OutOfMemory,
        "voided" => Refusal::Voided,
        _ => return None,
    })
}

/// Refuses more bytes than one request may carry.
pub(super) fn check_bytes(bytes: usize) -> Result<(), Error> {
    if bytes > limits::BATCH_BYTES {
        let problem = format_args!("the batch has {bytes} bytes and the limit is {}", limits::BATCH_BYTES);
        return Err(Error::new(ErrorKind::Invalid, problem));
    }
    Ok(())
}

impl Batch<'_> {
    /// The size of its records.
    fn size(&self) -> Result<usize, Error> {
        let size: usize = self.records.iter().map(Routable::size).sum();
        check_bytes(size + self.records.len() * KEY_FIELD.len()).map(|()| size)
    }

    /// Begins a call with room for the head, and for `args` more with `bytes` in all.
    fn begin(&self, script: &'static Script, args: usize, bytes: usize) -> ScriptCall<'static> {
        let keys = [self.key.as_str(), &guard_key(self.key)];
        script.call_with_capacity(&keys, args + 9, bytes + self.head_bytes + 160)
    }

    fn packed_call(
        &self,
        head: impl Fn(&mut ScriptCall<'_>),
        notified: &[u8],
    ) -> Option<ScriptCall<'static>> {
        let packed = (self.format == StreamFormat::Packed).then(|| batch::pack(self.records))??;
        let mut call = self.begin(self.scripts[1], 3, packed.len() + notified.len());
        head(&mut call);
        call.arg(self.records.len()).arg(&packed[..]).arg(notified);
        Some(call)
    }

    fn plain_call(
        &self,
        head: impl Fn(&mut ScriptCall<'_>),
        size: usize,
        notified: &[u8],
    ) -> ScriptCall<'static> {
        let args: usize = self.records.iter().map(|record| record.width() + 1).sum();
        let mut call = self.begin(self.scripts[0], args + 2, size + KEY_FIELD.len() + notified.len());
        head(&mut call);
        // Each argument costs Redis a Lua string, so records with the same field names send them once.
        for group in self.records.chunk_by(EncodedRecord::has_names_of) {
            call.arg(group.len()).arg(group[0].entry_names().count());
            for name in group[0].entry_names() {
                call.arg(name);
            }
            for value in group.iter().flat_map(EncodedRecord::entry_values) {
                call.arg(value);
            }
        }
        if let Some(largest) = self.records.iter().map(Routable::size).max() {
            call.arg(largest + KEY_FIELD.len());
        }
        call.arg(notified);
        call
    }
}
