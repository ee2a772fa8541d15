//! `rscctl top`: which group is behind, and why.
//!
//! It only reads, and from the leader's memory, but for a group's held keys. Once it shows something, no failure ends it: the last figures
//! stay, marked as old, until the cluster answers again.

mod page;
mod rank;
mod screen;

use std::io::{self, BufWriter, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event;
use rsc::api::Overview;
use rsc::{Admin, GroupName, StreamName};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use self::page::{Page, View};
use self::rank::{Snapshot, put_worst_first};
use self::screen::{Request, Screen};
use crate::connection::Connection;
use crate::group::held;
use crate::limits::{SHOWN_HELD_KEYS, TOP_INTERVAL, TOP_POINTS};
use crate::signals::Signals;
use crate::stdio;
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show only this stream
    stream: Option<StreamName>,
    /// Show this group's members, shards, slices and held keys
    group: Option<GroupName>,
    /// The pause between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Print once and exit, as it does when not on a terminal
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(TOP_INTERVAL.contains(&interval), "it must be from 100ms to 1h");
    Ok(interval)
}

/// Fetches a view's data, with the worst first in every list.
async fn fetch(admin: &Admin, view: &View, points: usize) -> rsc::Result<Snapshot> {
    let mut snapshot = match view {
        View::All => Snapshot::Streams(admin.overview(points).await?),
        View::Stream(stream) => {
            let detail = admin.stream_detail(stream.as_str(), points).await?;
            let (sampled_at, history_times) = (detail.sampled_at, detail.history_times);
            Snapshot::Streams(Overview { sampled_at, history_times, total: 1, streams: vec![detail.stream] })
        }
        View::Group(stream, group) => {
            let detail = admin.group_detail(stream.as_str(), group.as_str(), points).await?;
            let mut held_keys = Vec::new();
            if detail.group.held.is_some_and(|held| held.keys > 0) {
                // Without the list, the page still has their number.
                let page = held::read(admin, stream.as_str(), group.as_str(), None, SHOWN_HELD_KEYS).await;
                held_keys = page.map(|page| page.keys).unwrap_or_default();
            }
            Snapshot::Group { detail: detail.into(), held_keys }
        }
    };
    put_worst_first(&mut snapshot);
    Ok(snapshot)
}

pub(crate) async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let view = match (args.stream, args.group) {
        (Some(stream), Some(group)) => View::Group(stream, group),
        (Some(stream), None) => View::Stream(stream),
        (None, _) => View::All,
    };
    let admin = connection.admin().await?;
    let watched = io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if args.once || format == Format::Json || !watched {
        let snapshot = fetch(&admin, &view, 0).await?;
        return format.show(&snapshot, || Page::of(&snapshot).text());
    }
    // A wrong name or password is an ordinary error, and stays readable.
    let first = refresh(&admin, view.clone(), Duration::ZERO).await?;
    watch(&admin, Screen::new(view, first, args.interval), args.interval).await
}

/// A page and the leader's id.
async fn refresh(admin: &Admin, view: View, pause: Duration) -> rsc::Result<(Page, Option<u64>)> {
    sleep(pause).await;
    let (snapshot, cluster) = tokio::try_join!(fetch(admin, &view, TOP_POINTS), admin.cluster())?;
    Ok((Page::of(&snapshot), cluster.leader_id))
}

/// Gives the terminal back, however the view ends. For a panic, ratatui's hook has done so before.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

async fn watch(admin: &Admin, mut screen: Screen, interval: Duration) -> Result<()> {
    let mut signals = Signals::catch()?;
    let _restore = Restore;
    ratatui::try_init().context("cannot take the terminal over; try --once")?;
    let mut terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(stdio::stdout())))?;
    let (sender, mut events) = mpsc::channel(1);
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {});

    let mut next = refresh(admin, screen.view().clone(), interval).boxed();
    let mut clock = tokio::time::interval(Duration::from_secs(1));
    clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        terminal.draw(|frame| screen.draw(frame, Instant::now()))?;
        tokio::select! {
            result = &mut next => {
                screen.update(result);
                next = refresh(admin, screen.view().clone(), interval).boxed();
            }
            event = events.recv() => {
                let Some(key) = event.context("cannot read the keyboard")?.as_key_press_event() else { continue };
                match screen.press(key) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Refresh) => next = refresh(admin, screen.view().clone(), Duration::ZERO).boxed(),
                    None => {}
                }
            }
            _ = clock.tick() => {}
            () = signals.next() => return Ok(()),
        }
    }
}
