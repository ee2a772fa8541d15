//! Shows the demo as it runs: a live panel on a terminal, and plain lines anywhere else.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rsc::api::GroupShards;

use crate::display::{lag, owner, reshard_summary};
use crate::limits::DEMO_LOG_EVERY;
use crate::terminal::{self, Format, count, word};

/// What is known at one moment.
pub(super) struct Frame<'a> {
    pub(super) total: usize,
    pub(super) stored: usize,
    pub(super) handled: usize,
    pub(super) handled_by_shard: &'a BTreeMap<u32, u64>,
    /// Absent while there is no leader to ask.
    pub(super) group: Option<&'a GroupShards>,
    /// Each coordinator's role.
    pub(super) nodes: String,
}

pub(super) struct Screen {
    format: Format,
    started: Instant,
    panel: Option<ProgressBar>,
    /// The owners that were last printed, and when.
    logged: RefCell<(String, Instant)>,
}

impl Screen {
    pub(super) fn new(format: Format) -> Self {
        let target = ProgressDrawTarget::stdout();
        let live = format == Format::Text && io::stdout().is_terminal() && !target.is_hidden();
        let panel = live.then(|| {
            let style = ProgressStyle::with_template("{msg}").expect("the template is a constant");
            ProgressBar::with_draw_target(None, target)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear)
        });
        Self { format, started: Instant::now(), panel, logged: RefCell::new((String::new(), Instant::now())) }
    }

    /// Prints lines that stay.
    pub(super) fn print(&self, text: &str) -> Result<()> {
        match (&self.panel, self.format) {
            (Some(panel), _) => panel.suspend(|| terminal::print(text))?,
            (None, Format::Text) => terminal::print(text)?,
            (None, Format::Json) => terminal::note(text),
        }
        Ok(())
    }

    /// Prints an event with its time.
    pub(super) fn event(&self, event: &str) -> Result<()> {
        self.print(&format!("{:5.1}s  {event}", self.started.elapsed().as_secs_f32()))
    }

    pub(super) fn draw(&self, frame: &Frame) -> Result<()> {
        if let Some(panel) = &self.panel {
            panel.set_message(frame.panel());
            return Ok(());
        }
        let owners = frame.owners();
        let (last_owners, last_time) = &mut *self.logged.borrow_mut();
        if owners == *last_owners && last_time.elapsed() < DEMO_LOG_EVERY {
            return Ok(());
        }
        self.event(&format!("   {}, lag {} | {owners}", frame.counts(), frame.lag()))?;
        (*last_owners, *last_time) = (owners, Instant::now());
        Ok(())
    }

    /// Ends the live panel, and leaves its last state on the screen.
    pub(super) fn finish(&self, frame: &Frame) -> Result<()> {
        if let Some(panel) = &self.panel {
            panel.finish_and_clear();
        }
        self.print(&frame.panel())
    }
}

impl Frame<'_> {
    fn counts(&self) -> String {
        format!("stored {}, handled {}", HumanCount(self.stored as u64), HumanCount(self.handled as u64))
    }

    fn lag(&self) -> String {
        lag(self.group.and_then(|view| view.total_lag))
    }

    fn owners(&self) -> String {
        let Some(view) = self.group else { return "no leader; records go on without one".into() };
        let mut shards_of = BTreeMap::<_, Vec<_>>::new();
        for shard in &view.shards {
            if let Some(owner) = &shard.owner {
                shards_of.entry(owner).or_default().push(shard.shard_index.to_string());
            }
        }
        let owners: Vec<_> =
            shards_of.iter().map(|(owner, shards)| format!("{owner} [{}]", shards.join(" "))).collect();
        format!("{}: {}", count(view.group.shard_count, "shard"), owners.join(" "))
    }

    fn panel(&self) -> String {
        let group = self.group.map_or_else(
            || self.owners(),
            |GroupShards { group, .. }| {
                let reshard = group
                    .active_migration
                    .as_ref()
                    .map(|reshard| format!(", reshard {}", reshard_summary(reshard)));
                let (shards, state) = (count(group.shard_count, "shard"), word(group.state));
                format!("{shards}, {state}, lag {}{}", self.lag(), reshard.unwrap_or_default())
            },
        );
        let summary = terminal::properties([
            (
                "Records",
                format!(
                    "{} {} of {}",
                    bar(self.handled as u64, self.total as u64),
                    self.counts(),
                    HumanCount(self.total as u64)
                ),
            ),
            ("Coordinators", self.nodes.clone()),
            ("Group", group),
        ]);
        let busiest = self.handled_by_shard.values().copied().max().unwrap_or(0);
        let shards = self
            .group
            .iter()
            .flat_map(|view| view.shards.iter().map(|shard| (shard, view.group.shard_count)));
        let rows = shards.map(|(shard, shard_count)| {
            let handled = self.handled_by_shard.get(&shard.shard_index.0).copied().unwrap_or(0);
            let removed = shard.shard_index.0 >= shard_count && shard.owner.is_none();
            [
                shard.shard_index.to_string(),
                // Padded, so that the columns stand still while shards change hands.
                format!("{:14}", if removed { "(removed)".into() } else { owner(shard) }),
                format!("{:5}", lag(shard.lag)),
                format!("{} {}", bar(handled, busiest), HumanCount(handled)),
            ]
        });
        format!("\n{summary}\n\n{}", terminal::table(["SHARD", "OWNER", "LAG", "HANDLED"], rows))
    }
}

fn bar(part: u64, whole: u64) -> String {
    const WIDTH: u64 = 20;
    let filled = (part * WIDTH / whole.max(1)).min(WIDTH);
    "█".repeat(filled as usize) + &"░".repeat((WIDTH - filled) as usize)
}
