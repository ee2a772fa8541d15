//! Writes records as JSON lines.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rsc::{EntryId, Message, ShardIndex};
use serde::{Serialize, Serializer};
use tokio_util::sync::CancellationToken;

use super::idle::Activity;
use super::sink::{Sink, Written};
use crate::terminal::{escape, output_error};

#[derive(Clone)]
pub(super) struct Output {
    sink: Sink,
    is_terminal: bool,
    activity: Arc<Activity>,
    stop: CancellationToken,
}

impl Output {
    pub(super) fn new(stdout: Sink, activity: Arc<Activity>, stop: CancellationToken) -> Self {
        Self { sink: stdout, is_terminal: io::stdout().is_terminal(), activity, stop }
    }

    pub(super) async fn write(&self, messages: impl IntoIterator<Item = &Message>) -> Result<Written> {
        let mut lines = Vec::new();
        for message in messages {
            let (key, fields) = (message.key().map(Text::of), Fields(message.fields()));
            serde_json::to_writer(
                &mut lines,
                &Line { shard: message.shard(), id: message.id(), key, fields },
            )?;
            lines.push(b'\n');
        }
        if self.is_terminal {
            lines = escape(&String::from_utf8(lines)?).into_bytes();
        }

        let _busy = self.activity.writing();
        // A consumer that is leaving still writes what it can at once, but joins no queue.
        let mut writer = tokio::select! {
            biased;
            writer = self.sink.lock() => writer,
            () = self.stop.cancelled() => return Ok(Written::GivenUp),
        };
        writer.write(lines).await.map_err(output_error)
    }
}

#[derive(Serialize)]
struct Line<'a> {
    shard: ShardIndex,
    id: EntryId,
    key: Option<Text<'a>>,
    fields: Fields<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Text<'a> {
    Utf8(&'a str),
    Binary { base64: String },
}

impl<'a> Text<'a> {
    pub(crate) fn of(bytes: &'a Bytes) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) }, Self::Utf8)
    }
}

pub(crate) struct Fields<'a>(pub(crate) &'a [(Bytes, Bytes)]);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| {
            // JSON allows only a string as a name.
            let name = match Text::of(name) {
                Text::Utf8(name) => std::borrow::Cow::Borrowed(name),
                Text::Binary { base64 } => format!("base64:{base64}").into(),
            };
            (name, Text::of(value))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_that_are_not_text_are_base64() {
        let fields = [("a".into(), "é".into()), (Bytes::from_static(b"\xff"), Bytes::from_static(b"\xfe"))];
        let json = serde_json::to_string(&Fields(&fields)).unwrap();
        assert_eq!(json, r#"{"a":"é","base64:/w==":{"base64":"/g=="}}"#);
    }
}
