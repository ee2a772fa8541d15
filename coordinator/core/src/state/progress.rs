//! Says when a change may be acknowledged, and with what.
//!
//! A create, a seek or a reshard succeeds only once Redis has it. That takes further commands, so the
//! answer depends on the state, and the caller asks again whenever the stream changes.

use rsc_protocol::{Incarnation, Version, http};

use super::reshard::Phase;
use super::{State, Stream};
use crate::command::Did;
use crate::{Outcome, Rejection};

/// How far a change is.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// It is over.
    Done(Result<Answer, Rejection>),
    /// It waits for Redis. If there is an answer, it is true already, and a caller that can wait no
    /// longer may send it.
    Waiting(Option<Answer>),
}

/// The body of the reply to a change.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// The change was the leader's own.
    Nothing,
    /// A stream was created, updated or deleted.
    Stream(http::Stream),
    /// A group was created, changed or deleted.
    Group(http::Group),
    /// A stream was scaled or rolled back. It lists exactly one migration.
    Scaled(http::Scaled),
}

impl Progress {
    fn of(answer: Answer, done: bool) -> Self {
        if done { Self::Done(Ok(answer)) } else { Self::Waiting(Some(answer)) }
    }
}

impl State {
    /// How far the change that yielded `outcome` is.
    pub fn progress(&self, outcome: &Outcome) -> Progress {
        self.try_progress(&outcome.0).unwrap_or_else(|rejection| Progress::Done(Err(rejection)))
    }

    fn try_progress(&self, did: &Did) -> Result<Progress, Rejection> {
        let done = |answer| Ok(Progress::Done(Ok(answer)));
        let undone = |create: Incarnation| self.undone.get(&create).cloned().map_or(Ok(()), Err);
        match did {
            Did::Nothing => done(Answer::Nothing),
            Did::CreateStream { stream: created, rival } => {
                undone(created.incarnation)?;
                match self.streams.get(&created.name).filter(|it| it.incarnation == created.incarnation) {
                    Some(stream) if !stream.live => Ok(Progress::Waiting(None)),
                    _ if *rival => Err(Rejection::StreamExists(created.name.clone())),
                    Some(stream) => done(Answer::Stream(stream.view())),
                    None => done(Answer::Stream(created.view())),
                }
            }
            Did::CreateGroup { group: created, rival } => {
                undone(created.incarnation)?;
                let found = self
                    .streams
                    .get(&created.stream)
                    .and_then(|it| Some((it, it.groups.get(&created.name)?)));
                match found.filter(|(_, group)| group.incarnation == created.incarnation) {
                    Some((_, group)) if !group.live => Ok(Progress::Waiting(None)),
                    _ if *rival => Err(Rejection::GroupExists(created.stream.clone(), created.name.clone())),
                    Some((stream, group)) => done(Answer::Group(stream.group_view(group))),
                    None => done(Answer::Group(created.view())),
                }
            }
            Did::Change { stream, group, stamp } => {
                let stream = self.live(stream)?;
                let synced = stream.synced >= *stamp;
                match group.as_ref().map(|group| stream.group(group)).transpose()? {
                    // A seek. Its target is read when it reaches a shard, so answered before that, it could
                    // pass over records that were sent after the answer.
                    Some(_) if !synced => Ok(Progress::Waiting(None)),
                    Some(group) => done(Answer::Group(stream.group_view(group))),
                    None => Ok(Progress::of(Answer::Stream(stream.view()), synced)),
                }
            }
            Did::Reshard { stream: name, incarnation, id, rollback } => match self.live(name)? {
                stream if stream.incarnation == *incarnation => stream.reshard_progress(*id, *rollback),
                _ => Err(Rejection::UnknownStream(name.clone())),
            },
            Did::DeleteStream(deleted) => Ok(Progress::of(
                Answer::Stream(deleted.view()),
                !self.graves.contains_key(&deleted.incarnation),
            )),
            Did::DeleteGroup(deleted) => {
                let synced = |stream: &Stream| stream.synced >= deleted.version;
                Ok(Progress::of(
                    Answer::Group(deleted.view()),
                    self.live(&deleted.stream).ok().is_none_or(synced),
                ))
            }
        }
    }
}

impl Stream {
    fn reshard_progress(&self, id: Version, rollback: bool) -> Result<Progress, Rejection> {
        let view = self.migration_view_by_id(&id.to_string())?;
        let mut done = true;
        if let Some(migration) = self.migrations.iter().find(|migration| migration.id == id) {
            let failed =
                if rollback { migration.phase != Phase::RolledBack } else { migration.published.is_none() };
            if let Some(cause) = migration.failure.as_ref().filter(|_| failed) {
                return Err(Rejection::RedisFailed(self.name.clone(), cause.clone()));
            }
            done = migration.phase != if rollback { Phase::RollingBack } else { Phase::Preparing };
        }
        let scaled = http::Scaled {
            stream_prefix: self.name.clone(),
            target_shard_count: if rollback { view.from_shard_count } else { view.to_shard_count },
            affected_consumer_groups: self.live_groups().map(|group| group.name.clone()).collect(),
            migrations: vec![view],
        };
        Ok(Progress::of(Answer::Scaled(scaled), done))
    }
}
