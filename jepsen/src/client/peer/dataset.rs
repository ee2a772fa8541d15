//! Publishes, subscribes and writes in one dataset.
//!
//! When told to rest, it stops writing and says so in a last event. Once it has seen every peer's last event, nothing
//! changes any more, and it records its copies beside what Redis has.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use rsc_toolkit::{Change, Error, Event, Events, List, Map, Stored, Toolkit, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::common::{is_transient, name_at, pause, retry_transient};
use crate::client::context::ClientContext;
use crate::history::{Contents, Kind, Peer, Tag};
use crate::limits::{PEER_GAP_MS, PEER_HISTORY, PEER_KEYS, PEERS};

#[derive(Serialize, Deserialize)]
struct Note {
    tag: Tag,
    /// The peer's id, if this is its last event.
    last_of: Option<u32>,
}

impl Event for Note {
    const NAME: &'static str = "note";
}

pub(super) struct Dataset<'a> {
    ctx: &'a ClientContext,
    toolkit: &'a Toolkit,
    number: usize,
    topic: Events,
    map: Map<u32, Tag>,
    list: List<Tag>,
    counter: Value<i64>,
}

impl<'a> Dataset<'a> {
    pub(super) async fn open(ctx: &'a ClientContext, toolkit: &'a Toolkit, number: usize) -> Result<Self> {
        let name = |kind| name_at(number, kind);
        // In all datasets but one the history is short, so a subscriber that is cut off for a few seconds misses
        // events.
        let history = if number == 0 { rsc_toolkit::limits::EVENT_HISTORY_BYTES } else { PEER_HISTORY };
        let topic = retry_transient(async || toolkit.events(&name("topic")).history(history).await).await?;
        let map = retry_transient(async || toolkit.map(&name("map")).await).await?;
        let list = retry_transient(async || toolkit.list(&name("list")).await).await?;
        let counter = retry_transient(async || toolkit.value(&name("counter")).await).await?;
        Ok(Self { ctx, toolkit, number, topic, map, list, counter })
    }

    fn record(&self, did: Peer) {
        self.ctx.journal.record(Kind::Peer { dataset: self.number, did });
    }

    fn record_change(&self, change: Result<Change<u32, Tag>, Error>) -> Result<()> {
        let change = change?;
        let (old, new) = (change.old_value()?.map(|tag| *tag), change.new_value()?.map(|tag| *tag));
        self.record(Peer::Changed { key: change.key, old, new, net: change.origin.is_none() });
        Ok(())
    }

    pub(super) async fn work(&self, peer_id: u32, rest: &CancellationToken) -> Result<()> {
        let (mut notes, mut changes) =
            (retry_transient(async || self.topic.subscribe::<Note>().await).await?, self.map.watch());
        self.record(Peer::Ready);
        let read = async {
            let mut resting = BTreeSet::new();
            while resting.len() < PEERS as usize {
                tokio::select! {
                    change = changes.recv() => self.record_change(change)?,
                    note = notes.recv() => self.record(match note {
                        Ok(note) => {
                            resting.extend(note.last_of);
                            Peer::Saw { event: note.tag, sequence: note.sequence }
                        }
                        Err(Error::Lagged(events)) => Peer::Lagged { events },
                        Err(Error::Reset) => Peer::Reset,
                        Err(error) => return Err(error.into()),
                    })
                }
            }
            Ok(())
        };
        tokio::try_join!(self.write(peer_id, rest), read)?;

        // A write of a killed process can still be on its way, so Redis must be the same before and after.
        loop {
            let before = self.stored().await?;
            retry_transient(async || {
                tokio::try_join!(self.map.sync(), self.list.sync(), self.counter.sync())
            })
            .await?;
            while let Some(change) = changes.recv().now_or_never() {
                self.record_change(change)?;
            }
            let copy = self.copy()?;
            if self.stored().await? == before {
                self.record(Peer::AtRest { copy: copy.into(), redis: before.into() });
                return Ok(());
            }
        }
    }

    async fn write(&self, peer_id: u32, rest: &CancellationToken) -> Result<()> {
        for count in 1.. {
            let (tag, key) = (Tag(self.ctx.config.process, count), fastrand::u32(..PEER_KEYS));
            let last_of = rest.is_cancelled().then_some(peer_id);
            let outcome = match if last_of.is_some() { 0 } else { fastrand::u32(..12) } {
                0..=4 => {
                    let steps = [
                        Peer::Publish { event: tag },
                        Peer::Published { event: tag },
                        Peer::NotPublished { event: tag },
                    ];
                    self.recorded(steps, self.topic.publish(&Note { tag, last_of })).await
                }
                5 | 6 => {
                    let steps = [
                        Peer::Increment { write: tag },
                        Peer::Incremented { write: tag },
                        Peer::NotIncremented { write: tag },
                    ];
                    self.recorded(steps, self.counter.incr(1)).await
                }
                7 | 8 => self.map.insert(key, tag).await.map(drop),
                9 => self.map.remove(&key).await.map(drop),
                _ if self.list.len() < PEER_KEYS as usize => self.list.insert(key as usize, tag).await,
                _ => self.list.remove_at(key as usize).await.map(drop),
            };
            match outcome {
                Ok(()) if last_of.is_some() => break,
                Err(error) if !is_transient(&error) => return Err(error.into()),
                _ => pause(PEER_GAP_MS).await,
            }
        }
        Ok(())
    }

    async fn recorded<T>(
        &self,
        [intent, done, refused]: [Peer; 3],
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<(), Error> {
        self.record(intent);
        let outcome = write.await.map(drop);
        match &outcome {
            Ok(()) => self.record(done),
            Err(Error::InDoubt(_)) => {}
            Err(_) => self.record(refused),
        }
        outcome
    }

    fn copy(&self) -> Result<Contents> {
        let mut map = Vec::from_iter(self.map.snapshot()?.into_iter().map(|(key, tag)| (key, *tag)));
        map.sort();
        let list = self.list.snapshot()?.into_iter().map(|tag| *tag).collect();
        Ok(Contents { map, list, count: self.counter.get()?.map_or(0, |count| *count) })
    }

    async fn stored(&self) -> Result<Contents> {
        fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
            Ok(serde_json::from_slice(json)?)
        }
        let mut contents = Contents::default();
        for kind in ["map", "list", "counter"] {
            match retry_transient(async || self.toolkit.inspect(&name_at(self.number, kind)).await).await? {
                Some(Stored::Map(entries)) => {
                    let entries = entries.iter().map(|(key, tag)| Ok((decode(key)?, decode(tag)?)));
                    contents.map = entries.collect::<Result<_>>()?;
                }
                Some(Stored::List(tags)) => {
                    contents.list = tags.iter().map(|tag| decode(tag)).collect::<Result<_>>()?
                }
                Some(Stored::Value(Some(count))) => contents.count = decode(&count)?,
                Some(Stored::Value(None)) | None => {}
                Some(Stored::Set(_)) => bail!("the {kind} has become a set"),
            }
        }
        contents.map.sort();
        Ok(contents)
    }
}
