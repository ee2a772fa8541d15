//! A shard's notifications, and the records that come with them.
//!
//! A message is empty, or has a small append: its incarnation, its generation, the id before it, its first id, the
//! number of its records and its database, each followed by a space, and then the records as a packed batch. Anything
//! else counts as empty. So does an append in another database, where another cluster may have a shard of this name.

use rsc_protocol::limits::NOTIFIED_RECORDS;
use rsc_protocol::shard::Notification;
use rsc_protocol::{Entry, EntryId, Generation, Incarnation, ShardKey};
use rsc_redis::Listener;

use crate::batch;
use crate::keys::guard_key;
use crate::shards::Shards;

/// One shard's notifications. The subscription ends with its last handle.
#[derive(Debug)]
pub struct Notifications {
    listener: Listener,
    database: i64,
}

impl Notifications {
    /// Waits for the next one. `None` only says that something has changed, or that some may have been lost.
    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Notification> {
        parse(&self.listener.next().await, self.database)
    }
}

impl Shards {
    /// Like [`Self::watch`], with the records of small appends. The caller must read the shard once at the start.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(&self, key: &ShardKey) -> Notifications {
        Notifications { listener: self.redis.listen(&guard_key(key)), database: self.redis.database() }
    }
}

fn parse(message: &[u8], database: i64) -> Option<Notification> {
    let mut parts = message.splitn(7, |&byte| byte == b' ');
    let mut word = || str::from_utf8(parts.next()?).ok();
    let (incarnation, generation) = (Incarnation(word()?.parse().ok()?), Generation(word()?.parse().ok()?));
    let (previous, first): (EntryId, EntryId) = (word()?.parse().ok()?, word()?.parse().ok()?);
    let count = word()?.parse().ok().filter(|count| (1..=NOTIFIED_RECORDS).contains(count))?;
    word()?.parse().ok().filter(|&origin: &i64| origin == database)?;
    first.seq.checked_add(count as u64)?;
    let mut entries = Vec::with_capacity(count);
    batch::decode(parts.next()?, count, 0, |record| {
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
    fn fuzz_a_message_has_consecutive_records_or_counts_as_empty() {
        let records = [Record::new("a b").with_key("k"), Record::new("c")];
        let sample = [b"7 3 5-0 6-1 2 0 ", &batch::encode(&records).unwrap()[..]].concat();
        let id = |ms, seq| EntryId { ms, seq };
        let entries =
            Vec::from_iter((1..).zip(records).map(|(seq, record)| Entry { id: id(6, seq), record }));
        let (incarnation, generation) = (Incarnation(7), Generation(3));
        assert_eq!(
            parse(&sample, 0),
            Some(Notification { incarnation, generation, previous: id(5, 0), entries })
        );
        assert_eq!((parse(b"", 0), parse(&sample[..sample.len() - 1], 0)), (None, None));
        rsc_testkit::fuzz(&[sample], |message| {
            let entries = parse(message, 0).map_or(Vec::new(), |notification| notification.entries);
            assert!(entries.windows(2).all(|pair| pair[0].id.plus(1) == pair[1].id));
        });
    }
}
