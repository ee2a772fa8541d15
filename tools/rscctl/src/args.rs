//! Arguments and value parsers that several commands share.

use anyhow::{Context, Result};
use rsc::api::Change;
use rsc::{GroupName, GroupOrder, KeyLayout, Overflow, StartFrom, StreamFormat, StreamName};

use crate::connection::change;
use crate::terminal;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Layout {
    /// `orders:3`, which version 1 consumers can read
    Plain,
    /// Spread evenly over a Redis Cluster's primaries
    Balanced,
}

impl From<Layout> for KeyLayout {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Plain => Self::Plain,
            Layout::Balanced => Self::Balanced,
        }
    }
}

/// What a destructive command needs to go ahead.
#[derive(clap::Args)]
pub(crate) struct Confirmation {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Go ahead although consumers are running
    #[arg(long)]
    force: bool,
}

impl Confirmation {
    pub(crate) fn confirm(&self, action: &str) -> Result<Change> {
        terminal::confirm_unless(self.yes, action)?;
        Ok(Change { force: Some(self.force), ..change() })
    }
}

pub(crate) fn shard_count(least: i64) -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(least..=i64::from(rsc::limits::SHARDS))
}

pub(crate) fn milliseconds(text: &str) -> Result<u64> {
    u64::try_from(humantime::parse_duration(text)?.as_millis()).context("it is too long")
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Start {
    /// At the oldest record that is kept
    Earliest,
    /// After the records that exist now
    Latest,
}

impl From<Start> for StartFrom {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => Self::Earliest,
            Start::Latest => Self::Latest,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Policy {
    /// Producers wait until the slowest group catches up
    PushBack,
    /// The oldest records are dropped, read or not
    DropOldest,
}

impl From<Policy> for Overflow {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::PushBack => Self::PushBack,
            Policy::DropOldest => Self::DropOldest,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum StorageFormat {
    /// One Redis entry for each record, which any Redis client can read
    Plain,
    /// One compressed entry for each batch, which only rscctl and SDKs after 0.1.0 can read
    Packed,
}

impl From<StorageFormat> for StreamFormat {
    fn from(format: StorageFormat) -> Self {
        match format {
            StorageFormat::Plain => Self::Plain,
            StorageFormat::Packed => Self::Packed,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Order {
    /// A shard has one owner, which handles it in order. A record that fails holds it up
    Shard,
    /// Members share shards, and each key is in order. A record that fails holds up only its key
    Key,
}

impl From<Order> for GroupOrder {
    fn from(order: Order) -> Self {
        match order {
            Order::Shard => Self::Shard,
            Order::Key => Self::Key,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct GroupPath {
    pub(crate) stream: StreamName,
    pub(crate) group: GroupName,
}
