//! A shard's notifications, and the records that come with them.
//!
//! A message is empty, or has a small append: a signature, the incarnation, the generation, the id before it, its first
//! id and the number of its records, each followed by a space, and then the records as a sealed batch. Whatever was not
//! signed and sealed with the guard's [`Secret`] counts as empty.

use futures_util::FutureExt;
use rsc_protocol::limits::NOTIFIED_RECORDS;
use rsc_protocol::shard::Notification;
use rsc_protocol::{Entry, EntryId, Generation, Incarnation, ShardKey};
use rsc_redis::{ConnectionKind, Listener, Redis, cmd};
use tokio::task::JoinHandle;

use crate::batch;
use crate::keys::guard_key;
use crate::secret::Secret;
use crate::shards::Shards;

/// One shard's notifications. The subscription ends with its last handle.
#[derive(Debug)]
pub struct Notifications {
    listener: Listener,
    redis: Redis,
    guard: String,
    secret: Option<Secret>,
    /// It runs in the background, so that a slow Redis delays no notification of a fence.
    secret_read: Option<JoinHandle<Option<Secret>>>,
}

impl Notifications {
    /// Waits for the next one. `None` only says that something has changed, or that some may have been lost. The first
    /// that has records is `None` too, as the guard's secret is read only then. Cancel-safe.
    pub async fn next(&mut self) -> Option<Notification> {
        let message = self.listener.next().await;
        if message.is_empty() {
            return None;
        }
        if let Some(read) = self.secret_read.take_if(|read| read.is_finished()) {
            self.secret = tokio::task::unconstrained(read).now_or_never().and_then(Result::ok).flatten();
        }
        let notification = self.secret.as_ref().and_then(|secret| parse(&message, secret));
        if notification.is_none() && self.secret_read.is_none() {
            self.secret_read = Some(tokio::spawn(read_secret(self.redis.clone(), self.guard.clone())));
        }
        notification
    }
}

impl Shards {
    /// Like [`Self::watch`], with the records of small appends. The caller must read the shard once at the start.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(&self, key: &ShardKey) -> Notifications {
        let (redis, guard) = (self.redis.clone(), guard_key(key));
        Notifications { listener: redis.listen(&guard), redis, guard, secret: None, secret_read: None }
    }
}

/// An error needs no report: the reader fetches instead, and meets it there.
async fn read_secret(redis: Redis, guard: String) -> Option<Secret> {
    let reply = redis.command(ConnectionKind::Control, &guard, cmd("HGET").arg(&guard).arg("secret")).await;
    Secret::parse(&reply.ok()?.decode::<Option<String>>().ok()??, redis.database())
}

fn parse(message: &[u8], secret: &Secret) -> Option<Notification> {
    let mut parts = message.splitn(2, |&byte| byte == b' ');
    let (signature, signed) = (parts.next()?, parts.next()?);
    secret.has_signed(signed, signature).then(|| parse_signed(signed, secret))?
}

fn parse_signed(message: &[u8], secret: &Secret) -> Option<Notification> {
    let mut parts = message.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(parts.next()?).ok();
    let (incarnation, generation) = (Incarnation(word()?.parse().ok()?), Generation(word()?.parse().ok()?));
    let (previous, first): (EntryId, EntryId) = (word()?.parse().ok()?, word()?.parse().ok()?);
    let count = word()?.parse().ok().filter(|count| (1..=NOTIFIED_RECORDS).contains(count))?;
    first.seq.checked_add(count as u64)?;
    let mut entries = Vec::with_capacity(count);
    batch::decode(&secret.open(parts.next()?)?, count, 0, |record| {
        entries.push(Entry { id: first.plus(entries.len() as u64), record });
    })
    .ok()?;
    Some(Notification { incarnation, generation, previous, entries })
}

#[cfg(test)]
mod tests {
    use rsc_protocol::Record;

    use super::*;

    #[test]
    fn fuzz_a_changed_message_counts_as_empty_and_a_signed_one_has_consecutive_records() {
        let text = Secret::generate();
        let secret = Secret::parse(&text, 0).unwrap();
        let sign = |message: &[u8]| [&secret.signature(message)[..], b" ", message].concat();
        let records = [Record::new("a b").with_key("k"), Record::new("c")];
        let encoded = records.each_ref().map(|record| rsc_protocol::EncodedRecord::redriven(record).unwrap());
        let sealed = secret.seal((1, 1), batch::encode(&encoded).unwrap()).unwrap();
        let unsigned = [b"7 3 5-0 6-1 2 ", &sealed[..]].concat();
        let sample = sign(&unsigned);
        let id = |ms, seq| EntryId { ms, seq };
        let entries =
            Vec::from_iter((1..).zip(records).map(|(seq, record)| Entry { id: id(6, seq), record }));
        let (incarnation, generation) = (Incarnation(7), Generation(3));
        assert_eq!(
            parse(&sample, &secret),
            Some(Notification { incarnation, generation, previous: id(5, 0), entries })
        );
        for other in [Secret::parse(&text, 1), Secret::parse(&Secret::generate(), 0)] {
            assert_eq!(parse(&sample, &other.unwrap()), None);
        }
        assert!(!format!("{secret:?}").contains(&text[8..16]));
        rsc_testkit::fuzz(std::slice::from_ref(&sample), |message| {
            assert_eq!(parse(message, &secret).is_some(), message == sample);
        });
        rsc_testkit::fuzz(&[unsigned], |message| {
            let entries = parse(&sign(message), &secret).map_or(Vec::new(), |it| it.entries);
            assert!(entries.windows(2).all(|pair| pair[0].id.plus(1) == pair[1].id));
        });
    }
}
