//! Writes records as JSON lines, or copies them to the stream of `--to`.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::Result;
use rsc::{Message, StreamName};
use tokio_util::sync::CancellationToken;

use super::idle::Activity;
use super::stage;
use crate::record_json::write_line;
use crate::sink::{Sink, Written};
use crate::terminal::{escape, output_error};

#[derive(Clone)]
pub(super) struct Output {
    sink: Sink,
    to: Option<StreamName>,
    is_terminal: bool,
    activity: Arc<Activity>,
    stop: CancellationToken,
}

impl Output {
    pub(super) fn new(
        stdout: Sink,
        to: Option<StreamName>,
        activity: Arc<Activity>,
        stop: CancellationToken,
    ) -> Self {
        Self { sink: stdout, to, is_terminal: io::stdout().is_terminal(), activity, stop }
    }

    pub(super) async fn write(&self, messages: impl IntoIterator<Item = &Message>) -> Result<Written> {
        if let Some(to) = &self.to {
            let _busy = self.activity.writing();
            stage::copy(messages, to)?;
            return Ok(Written::All);
        }
        let mut lines = Vec::new();
        for message in messages {
            write_line(&mut lines, message.shard(), message.id(), message.record())?;
        }
        if self.is_terminal {
            lines = escape(&String::from_utf8(lines)?).into_bytes();
        }

        let _busy = self.activity.writing();
        // During shutdown, write if the lock is free, but do not wait for it.
        let mut writer = tokio::select! {
            biased;
            writer = self.sink.lock() => writer,
            () = self.stop.cancelled() => return Ok(Written::GivenUp),
        };
        writer.write(lines).await.map_err(output_error)
    }
}
