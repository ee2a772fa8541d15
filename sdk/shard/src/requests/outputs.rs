//! What a stage adds to a commit or an update of held keys.

use rsc_protocol::EncodedRecord;
use rsc_protocol::limits::{OUTBOX_BATCH_OVERHEAD, OUTPUT_STREAMS};
use rsc_protocol::shard::{Denied, Grant, Outboxed, Outputs};
use rsc_redis::{ConnectionKind, Error, ErrorKind, ScriptCall};

use super::grant::{denial, ids_text};
use super::store::check_bytes;
use crate::reply::ReplyList;
use crate::scripts::exact;
use crate::shards::Shards;
use crate::source_format::{encode_records, take_mark};

impl Shards {
    /// Runs a reader's script. With outputs that is one call, which waits for their replicas.
    pub(super) async fn run_with_outputs(
        &self,
        call: &ScriptCall<'_>,
        outputs: Option<&Outputs>,
    ) -> Result<Result<ReplyList, Denied>, Error> {
        let Some(outputs) = outputs else {
            return Ok(self.run_to_end(ConnectionKind::Control, call).await?.map(|(items, _)| items));
        };
        let (reply, replicated) = self.redis.run_replicated(call, outputs.min_replicas).await?;
        let mut items = ReplyList::of(reply.value)?;
        match denial(&items.take::<String>()?)? {
            Some(denied) => Ok(Err(denied)),
            None => replicated.map(|()| Ok(items)),
        }
    }
}

/// Adds the arguments of `outputs.lua`.
pub(super) fn add_outputs(call: &mut ScriptCall<'_>, grant: &Grant, outputs: &Outputs) -> Result<(), Error> {
    let Outputs { claim, acked, token, batches, .. } = outputs;
    let invalid = |problem: String| Err(Error::new(ErrorKind::Invalid, problem));
    if batches.len() > OUTPUT_STREAMS {
        return invalid(format!("outputs go to {} streams and the limit is {OUTPUT_STREAMS}", batches.len()));
    }
    call.arg(format!("{} {token:016x} {} {}", exact(*claim)?, batches.len(), grant.generation));
    call.arg(ids_text(acked));
    let mut total = 0;
    for (index, (stream, records)) in batches.iter().enumerate() {
        if records.is_empty() || batches[..index].iter().any(|(earlier, _)| earlier == stream) {
            return invalid(format!("the outputs for `{stream}` must be one batch that is not empty"));
        }
        let bytes: usize = records.iter().map(EncodedRecord::as_bytes).map(<[u8]>::len).sum();
        total += bytes;
        check_bytes(total)?;
        call.arg(stream.as_str()).arg(records.len()).arg(bytes as u64 + OUTBOX_BATCH_OVERHEAD);
        call.arg(encode_records(records, bytes));
    }
    Ok(())
}

/// The end of a reply, which is empty without outputs.
pub(super) fn outboxed(mut items: ReplyList) -> Result<Vec<Outboxed>, Error> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    items.list()?.each(|batches| {
        let mut batch = batches.list()?;
        Ok(Outboxed { after: take_mark(&mut batch)?, bytes: batch.take()? })
    })
}
