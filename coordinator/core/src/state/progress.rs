//! Says when a change may be acknowledged, and with what.
//!
//! A create, a seek or a reshard succeeds only once Redis has it. That takes further commands, so the
//! answer depends on the state, and the caller asks again whenever the stream changes.

use rsc_protocol::{Incarnation, Version, http};

use super::State;
use crate::migration::Phase;
use crate::outcome::{Effect, Outcome};
use crate::rejection::Rejection;
use crate::stream::Stream;

/// The progress of a change.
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
    /// The progress of the change that yielded `outcome`.
    pub fn progress(&self, outcome: &Outcome) -> Progress {
        self.try_progress(&outcome.0).unwrap_or_else(|rejection| Progress::Done(Err(rejection)))
    }

    fn try_progress(&self, effect: &Effect) -> Result<Progress, Rejection> {
        let done = |answer| Ok(Progress::Done(Ok(answer)));
        let undone = |create: Incarnation| self.undone.get(&create).cloned().map_or(Ok(()), Err);
        match effect {
            Effect::Nothing => done(Answer::Nothing),
            Effect::CreateStream { stream: created, concurrent } => {
                undone(created.incarnation)?;
                match self.streams.get(&created.name).filter(|it| it.incarnation == created.incarnation) {
                    Some(stream) if !stream.ready => Ok(Progress::Waiting(None)),
                    _ if *concurrent => Err(Rejection::StreamExists(created.name.clone())),
                    Some(stream) => done(Answer::Stream(stream.view())),
                    None => done(Answer::Stream(created.view())),
                }
            }
            Effect::CreateGroup { group: created, concurrent } => {
                undone(created.incarnation)?;
                let found = self
                    .streams
                    .get(&created.stream)
                    .and_then(|it| Some((it, it.groups.get(&created.name)?)));
                match found.filter(|(_, group)| group.incarnation == created.incarnation) {
                    Some((_, group)) if !group.ready => Ok(Progress::Waiting(None)),
                    _ if *concurrent => {
                        Err(Rejection::GroupExists(created.stream.clone(), created.name.clone()))
                    }
                    Some((stream, group)) => done(Answer::Group(stream.group_view(group))),
                    None => done(Answer::Group(created.view())),
                }
            }
            Effect::Change { stream, group, spec_version } => {
                let stream = self.ready_stream(stream)?;
                let synced = stream.synced >= *spec_version;
                match group.as_ref().map(|group| stream.group(group)).transpose()? {
                    // A seek to the latest record is resolved when it reaches each shard. If it were answered
                    // before that, it could skip records that were sent after the answer.
                    Some(_) if !synced => Ok(Progress::Waiting(None)),
                    Some(group) => done(Answer::Group(stream.group_view(group))),
                    None => Ok(Progress::of(Answer::Stream(stream.view()), synced)),
                }
            }
            Effect::Reshard { stream: name, incarnation, id, rollback } => match self.ready_stream(name)? {
                stream if stream.incarnation == *incarnation => stream.reshard_progress(*id, *rollback),
                _ => Err(Rejection::UnknownStream(name.clone())),
            },
            Effect::DeleteStream(deleted) => Ok(Progress::of(
                Answer::Stream(deleted.view()),
                !self.tombstones.contains_key(&deleted.incarnation),
            )),
            Effect::DeleteGroup(deleted) => {
                let synced = |stream: &Stream| stream.synced >= deleted.version;
                Ok(Progress::of(
                    Answer::Group(deleted.view()),
                    self.ready_stream(&deleted.stream).ok().is_none_or(synced),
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
            affected_consumer_groups: self.ready_groups().map(|group| group.name.clone()).collect(),
            migrations: vec![view],
        };
        Ok(Progress::of(Answer::Scaled(scaled), done))
    }
}
